"""Genealogies and Ne(t) from flawed calls"""

import collections

import msprime
import numpy as np

from tests.benchmarks import arg_flaws, arg_peers
from tests.benchmarks.arg_scenarios import (
    SCENARIOS,
    Scenario,
    demography_of,
    infer_people,
    score_as_phased,
    simulate,
)
from tests.benchmarks.harness import Row
from tsneural import InputError

FIRST_SEED = 9100
RECENT_TIMES = np.geomspace(150, 10_000, 12)
BAND_TIMES = np.geomspace(100, 100_000, 16)
NUM_HISTORIES = 24
FLAWS = {
    "switch errors": arg_flaws.add_switches,
    "false heterozygotes": arg_flaws.add_false_heterozygotes,
    "missed heterozygotes": arg_flaws.miss_heterozygotes,
    "misstated recombination": arg_flaws.misstate_recombination,
    "gaps": arg_flaws.add_gaps,
}


def rows():
    yield from constant_rows()
    yield from band_rows()
    with arg_peers.running() as peers:
        yield from pair_time_rows(peers)


def band(case, times, **options):
    """A time before the history's first takes the band of that one."""
    history = infer_people(case, return_fit=True, random_seed=1, **options)[1].size_history
    return history.quantiles(times=times.clip(history.times[0]))


def constant_rows(first_seed=FIRST_SEED, repeats=3):
    for people in (10, 20, 30):
        scenario, factors = Scenario(1e4, people, 1e7, recombination_rate=1e-8), []
        for seed in range(first_seed + people, first_seed + people + repeats):
            median = band(arg_flaws.phased_by_beagle(simulate(scenario, seed)), RECENT_TIMES)[1]
            factors.append(np.exp(np.abs(np.log(median / 1e4)).max()))
        work = f"constant size, {people} people, Beagle: greatest factor of error in Ne"
        yield Row(f"{work}, median run", f"{np.median(factors):.2f}", target="at most 1.5")
        yield Row(f"{work}, worst run", f"{max(factors):.2f}", target="at most 1.5")


def random_history(rng):
    """Up to five epochs, each constant or exponential. No training history is drawn by this code."""
    starts = np.sort([0, *np.exp(rng.uniform(np.log(200), np.log(60_000), rng.integers(1, 5)))])
    sizes = np.exp(rng.uniform(np.log(2500), np.log(50_000), len(starts)))
    growth = np.append(-np.diff(np.log(sizes)) / np.diff(starts), 0) * (rng.random(len(starts)) < 0.4)
    demography = msprime.Demography.isolated_model(sizes[:1], growth_rate=growth[:1])
    for start, size, rate in list(zip(starts, sizes, growth, strict=True))[1:]:
        demography.add_population_parameters_change(start, initial_size=size, growth_rate=rate)
    return demography


def spoilt_cases(history, seed, rng):
    scenario = Scenario(history, int(rng.choice([6, 10, 16])), 4e6, recombination_rate=1e-8)
    clean = simulate(scenario, seed)
    yield "no flaw", clean
    yield "Beagle", arg_flaws.phased_by_beagle(clean)
    for name, spoil in FLAWS.items():
        yield name, spoil(clean, rng)
    case = simulate(scenario, seed, arg_flaws.hotspot_map(scenario, rng))
    yield "hotspots", case
    case = arg_flaws.miss_heterozygotes(arg_flaws.add_false_heterozygotes(case, rng), rng)
    case = arg_flaws.add_switches(arg_flaws.phased_by_beagle(case), rng)
    yield "all together", arg_flaws.add_gaps(arg_flaws.misstate_recombination(case, rng), rng)
    yield "one diploid", simulate(scenario._replace(people=1, length=1e7), seed)


def band_rows(first_seed=FIRST_SEED, count=NUM_HISTORIES):
    results, num_refused = collections.defaultdict(list), 0
    for seed in range(first_seed, first_seed + count):
        history = random_history(rng := np.random.default_rng(seed))
        truth = demography_of(history).debug().population_size_trajectory(BAND_TIMES)[:, 0]
        for name, case in spoilt_cases(history, seed, rng):
            try:
                sizes = band(case, BAND_TIMES)
            except InputError:
                sizes, num_refused = band(case, BAND_TIMES, check_density=False), num_refused + 1
            results[name].append(np.log(sizes / truth))
    yield Row("taken for sparse data", f"{num_refused} of {count * len(results)}")
    for name, errors in results.items():
        low, median, high = np.swapaxes(errors, 0, 1)
        covered = np.mean((low <= 0) & (high >= 0))
        yield Row(f"{name}: coverage of 90% bands", f"{covered:.0%}", target="at least 85%")
        yield Row(f"{name}: RMS error of ln Ne", f"{np.sqrt(np.mean(median**2)):.2f}")
        yield Row(f"{name}: top of the band over its bottom", f"{np.exp(np.mean(high - low)):.1f}")


def pair_time_rows(peers, first_seed=FIRST_SEED):
    ratios = []
    for name, scenario in {
        "constant, 10 people": SCENARIOS["constant"]._replace(people=10),
        "constant, 25 people": SCENARIOS["constant"],
        "zigzag": SCENARIOS["zigzag"],
        "ooa": SCENARIOS["ooa"],
    }.items():
        errors = []
        for seed in range(first_seed, first_seed + 3):
            case = arg_flaws.phased_by_beagle(clean := simulate(scenario, seed))
            sides = infer_people(case), peers(case, singletons_phased=False)[0]
            errors.append([score_as_phased(clean, case, ts) for ts in sides])
        ours, peer = np.mean(errors, axis=0)
        ratios.append(ours / peer)
        figures = f"{ours:.3f}", f"{peer:.3f}", f"{ours / peer:.2f}"
        yield Row(f"{name}, Beagle: squared error of ln pair time", *figures, "at most 0.6")
    yield Row("Beagle: mean ratio of errors", "", "", f"{np.mean(ratios):.2f}", "at most 0.6")
