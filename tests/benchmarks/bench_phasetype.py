"""Phase-type graphs and SVGD.

TSNEURAL_PEER_PYTHON names an interpreter that has phasic and PhaseGen; without it their columns stay
empty.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import demes
import msprime
import numpy as np
from scipy import integrate

import tsneural
from tests.benchmarks import phasetype_peers
from tests.benchmarks.harness import Row, duration, seconds, speed_row
from tsneural.demography.sources import free_options
from tsneural.phasetype import Graph, block_counting, from_demes

FIRST_FIT = """
import sys, time, numpy
from tests.benchmarks.phasetype_peers import block_mergers
from tsneural.phasetype import Graph
times, start = numpy.load(sys.argv[1]), time.process_time()
Graph(block_mergers, [4, 0, 0, 0]).svgd(times)
print(time.process_time() - start)
"""


def last_line(python, arguments, times=None):
    with tempfile.TemporaryDirectory() as folder:  # also takes the caches that phasic writes
        if times is not None:
            np.save(Path(folder, "times.npy"), times)
            arguments = [*arguments, Path(folder, "times.npy")]
        environment = {**os.environ, "HOME": folder, "PHASIC_CPUS": "1"}
        done = subprocess.run([python, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def peer(task, times=None):
    python = os.environ.get("TSNEURAL_PEER_PYTHON")
    return last_line(python, [phasetype_peers.__file__, task], times) if python else {}


def versus(work, ours, theirs, target, evaluations=1):
    if not theirs:
        return Row(work, duration(ours), target=target)
    return speed_row(work, ours, evaluations * theirs["seconds"], target)


def four_lineages(times, rate):
    x = np.exp(-rate * times)
    polynomial = 1 + 2 * x + 4 / 3 * x**2 + 2 / 3 * x**3
    return np.log(1.8 * rate * polynomial) - rate * times + 2 * np.log(-np.expm1(-rate * times))


def tutorial_rows():
    graph = Graph(phasetype_peers.block_mergers, [4, 0, 0, 0])
    graph.update_weights([7])
    times = graph.sample(10_000, random_seed=1)
    theirs, work = peer("phasic_fit", times), "four lineages, 10,000 times"
    yield versus(
        f"{work}: first fit; phasic", last_line(sys.executable, ["-c", FIRST_FIT], times), theirs, "20x"
    )
    yield versus(f"{work}: later fits; phasic", seconds(lambda: graph.svgd(times)), theirs, "80x")
    rates = np.linspace(6.5, 7.6, 221)
    logs = four_lineages(times, rates[:, None]).sum(axis=1)
    exact = np.sqrt(np.cov(rates, aweights=np.exp(logs - logs.max()), ddof=0))
    ours, other = graph.svgd(times, random_seed=1).sd[0], f"{theirs['sd']:.4f}" if theirs else ""
    yield Row(
        f"{work}: SD (quadrature {exact:.4f})", f"{ours:.4f}", other, f"{abs(ours / exact - 1):.1%} off", "2%"
    )


def one_deme(*epochs):
    return demes.Graph.fromdict(
        {"time_units": "generations", "demes": [{"name": "A", "epochs": list(epochs)}]}
    )


def reference_draws(likelihood, draws):
    """Random-walk Metropolis in the logarithms, under a flat prior, started wider than the fit."""
    rng, logs = np.random.default_rng(1), np.log(draws)
    steps = np.linalg.cholesky(np.cov(logs.T)).T * 2.4 / np.sqrt(draws.shape[1])
    chains = 2 * logs[:64] - logs.mean(axis=0)
    values, path = likelihood.value(np.exp(chains)), []
    for _ in range(1500):
        moved = chains + rng.standard_normal(chains.shape) @ steps
        new_values = likelihood.value(np.exp(moved))
        accepted = np.log(rng.random(64)) < new_values - values
        chains, values = np.where(accepted[:, None], moved, chains), np.where(accepted, new_values, values)
        path.append(chains)
    return np.exp(np.concatenate(path[300:]))


def correlated_rows():
    old, middle = {"start_size": 20_000, "end_time": 12_000}, {"start_size": 3000, "end_time": 4000}
    growth = {"start_size": 5000, "end_size": 20_000}
    short = one_deme(old, growth)
    sizes_alone = tsneural.Model(short, {"parameters": free_options(short)["parameters"][:3]})
    for demography in sizes_alone, one_deme(old, middle, growth):
        coalescent = from_demes(demography, {"A": 2})
        times = coalescent.sample(20_000, random_seed=1)
        posterior = coalescent.svgd(times, random_seed=1)
        reference = reference_draws(coalescent.likelihood(times), posterior.draws)
        ratios, size = posterior.sd / reference.std(axis=0), len(posterior.names)
        correlation = np.abs(np.corrcoef(reference.T) - np.eye(size)).max()
        work = (
            f"SD over that of 77,000 Metropolis draws, {size} parameters, correlations to {correlation:.2f}"
        )
        yield Row(work, f"{ratios.min():.2f}-{ratios.max():.2f}", target="0.9-1.1")


def build_rows():
    ours, phasic = seconds(lambda: block_counting(40)), peer("phasic_build")
    yield versus("block_counting(40); phasic", ours, phasic, "30x")
    yield versus("block_counting(40); PhaseGen", ours, peer("phasegen_build"), "10x")
    plain = seconds(lambda: Graph(phasetype_peers.block_mergers, [40] + [0] * 39), warm=False)
    yield versus("the same graph from a per-state Python callback; phasic", plain, phasic, "")


def growth_error():
    """Against a tight solve of the three states of a pair: both in A, one in each, both in B."""
    demography = msprime.Demography.island_model([1e5, 3000], 1e-3)
    demography[0].growth_rate = 2e-3
    demography.add_population_parameters_change(3000, population=0, growth_rate=0)

    def coalescence(time):
        return np.array([np.exp(2e-3 * min(time, 3000)) / 2e5, 0, 1 / 6000])

    moves, times = 1e-3 * np.array([[-2, 2, 0], [1, -2, 1], [0, 2, -2]]), np.geomspace(0.01, 1e5, 40)
    tight = {"method": "DOP853", "t_eval": times, "rtol": 1e-12, "atol": 1e-200, "first_step": 1e-4}
    solved = integrate.solve_ivp(lambda t, p: p @ moves - p * coalescence(t), (0, 1e5), [0, 1, 0], **tight)
    exact = np.log([p @ coalescence(time) for time, p in zip(times, solved.y.T, strict=True)])
    return np.abs(from_demes(demography, {"pop_0": 1, "pop_1": 1}).log_pdf(times) - exact).max()


def accuracy_rows():
    graph, times = block_counting(4), np.geomspace(1e-12, 1e3, 300)
    graph.update_weights([7])
    pooled = from_demes(one_deme({"start_size": 1 / 14}), {"A": 4})
    error = max(np.abs(each.log_pdf(times) - four_lineages(times, 7)).max() for each in (graph, pooled))
    yield Row("error of the log density, times 1e-12 to 1e3 at rate 7", f"{error:.0e}", target="1e-8")
    stiff = Graph(lambda state: [(state + 1, [1e4, 1][state[0]])] if state[0] < 2 else [], [0])
    exact = np.log(1e4 / 9999 * -np.expm1(-9999 * times)) - times
    yield Row("the same, rates 1e4 and 1", f"{np.abs(stiff.log_pdf(times) - exact).max():.0e}", target="1e-8")
    yield Row("the same, two demes with 400-fold growth", f"{growth_error():.0e}", target="1e-5")


def likelihood_rows():
    islands = "demes: [{name: A, epochs: [start_size: 5000]}, {name: B, epochs: [start_size: 2500]}]"
    split = (
        "demes: [{name: old, epochs: [{start_size: 5000, end_time: 10000}]},"
        " {name: A, ancestors: [old], epochs: [start_size: 5000]},"
        " {name: B, ancestors: [old], epochs: [start_size: 2500]}]"
    )
    for name, task, text, target in (
        ("islands", "phasegen_islands", islands, "300x"),
        ("isolation with migration", "phasegen_split", split, "50x"),
    ):
        graph = demes.loads(f"time_units: generations\n{text}\nmigrations: [{{demes: [A, B], rate: 5e-5}}]")
        coalescent = from_demes(graph, {"A": 4, "B": 4})
        times, theta = coalescent.sample(1_000_000, random_seed=1), coalescent.theta
        theirs, work = peer(task, times[:10_000] / 10_000), f"{name}, 4+4"
        if theirs:  # PhaseGen's split is a fast migration, so it agrees only roughly
            ours = (coalescent.log_pdf(times[:10_000]) + np.log(10_000)).sum()
            assert abs(theirs["value"] / ours - 1) < 0.01, (theirs, ours)
        few, many = (
            seconds(lambda likelihood=likelihood, theta=theta: likelihood(theta))
            for likelihood in (coalescent.likelihood(times[:10_000]), coalescent.likelihood(times))
        )
        yield versus(f"{work}, 10,000 times, with gradient; PhaseGen's value alone", few, theirs, target)
        work_in_full = f"{work}, 10,000 times, with gradient; PhaseGen by {len(theta)} forward differences"
        yield versus(work_in_full, few, theirs, target, len(theta) + 1)
        set_up = seconds(lambda coalescent=coalescent, times=times: coalescent.likelihood(times), budget=0)
        yield Row(f"{work}, a million times: set-up", duration(set_up))
        yield Row(f"{work}, a million times, with gradient", duration(many), target="as for 10,000")


def rows():
    for part in tutorial_rows, correlated_rows, build_rows, accuracy_rows, likelihood_rows:
        yield from part()
