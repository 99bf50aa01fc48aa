"""Ne(t) from 50 haplotypes over 10 Mb, 500 to 50,000 generations ago, beside tsinfer and tsdate"""

import msprime
import numpy as np

from tests.benchmarks import arg_peers
from tests.benchmarks.arg_scenarios import Scenario, demography_of, infer, simulate
from tests.benchmarks.harness import Row

WINDOWS = np.geomspace(500, 50_000, 13)
TIMES = np.sqrt(WINDOWS[1:] * WINDOWS[:-1])


def epochs(*rows):
    """From rows of start time, size then, and growth rate."""
    demography = msprime.Demography.isolated_model([rows[0][1]], growth_rate=[rows[0][2]])
    for time, size, growth in rows[1:]:
        demography.add_population_parameters_change(time, initial_size=size, growth_rate=growth)
    return demography


HISTORIES = {
    "constant": 15_000,
    "zigzag": "Zigzag_1S14",
    "African": "Africa_1T12",
    "bottleneck": epochs((0, 40_000, 1.5e-3), (2000, 2000, 0), (4000, 14_000, 0)),
    "decline": epochs((0, 3000, -2e-4), (10_000, 22_000, 0)),
    "ancient boom": epochs((0, 8000, 0), (6000, 35_000, 0), (25_000, 7000, 0)),
}


def true_sizes(history):
    return demography_of(history).debug().population_size_trajectory(TIMES)[:, 0]


def rows():
    with arg_peers.running() as peers:
        yield from history_rows(peers)


def history_rows(peers):
    inside, errors = [], []
    for seed, (name, history) in enumerate(HISTORIES.items(), start=1):
        case, truth = simulate(Scenario(history, 25, 1e7, recombination_rate=1e-8), seed), true_sizes(history)
        low, median, high = infer(case, return_fit=True, random_seed=1)[1].size_history.quantiles(times=TIMES)
        rates = peers(case)[0].pair_coalescence_rates(np.concatenate([[0], WINDOWS, [np.inf]]))[1:-1]
        errors.append([np.sqrt(np.nanmean(np.log(sizes / truth) ** 2)) for sizes in (median, 0.5 / rates)])
        inside.append(np.mean((low <= truth) & (truth <= high)))
        yield Row(f"{name}: RMS error of ln Ne", *(f"{e:.3f}" for e in errors[-1]))
        yield Row(f"{name}: coverage of the 90% band", f"{inside[-1]:.0%}")
    ours, peer = np.mean(errors, axis=0)
    yield Row("mean RMS error of ln Ne", f"{ours:.3f}", f"{peer:.3f}", f"{ours / peer:.2f}", "at most 0.5")
    yield Row("coverage of 90% bands", f"{np.mean(inside):.0%}", target="80-97%")
