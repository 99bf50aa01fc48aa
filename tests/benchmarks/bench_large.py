"""A default fit of four demes."""

import itertools
import time

import demes
import numpy as np

import tsneural
from tests.benchmarks import sfs_models as models
from tests.benchmarks.harness import Row, duration, seconds
from tests.sfs.fitting.problems import simulated
from tsneural.data import load_observed
from tsneural.sfs.fitting.procedure import make_objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.starts import perturbed


def four_demes():
    """Demes that branch off one after another and grow, with nine rates of migration: 21 parameters."""
    builder = demes.Builder()
    builder.add_deme("d0", epochs=[{"start_size": 7000, "end_time": 9000}, {"start_size": 1.2e4}])
    for i in range(1, 4):
        epochs = [{"start_size": 1000 + 1000 * i, "end_size": 9000 + 2000 * i}]
        builder.add_deme(f"d{i}", ancestors=[f"d{i - 1}"], start_time=2000 * (4 - i), epochs=epochs)
    for a, b in itertools.combinations(range(4), 2):
        if b == a + 1:
            builder.add_migration(source=f"d{a}", dest=f"d{b}", rate=(3 + a + b) * 1e-5)
            builder.add_migration(source=f"d{b}", dest=f"d{a}", rate=(5 + a + b) * 1e-5)
        else:
            builder.add_migration(demes=[f"d{a}", f"d{b}"], rate=(a + b) * 1e-5)
    return builder.resolve()


def guess_of(graph, seed):
    """Return the model of a graph, with a first guess that is up to threefold off in each parameter."""
    model = models.all_free(graph)
    axes = models.present(graph, 1)
    data = load_observed(np.ones([2] * len(axes)), pop_ids=list(axes))
    values = perturbed(make_objective(model, data), model.values, np.log(3), np.random.default_rng(seed))
    return models.all_free(model.graph(values))


def default_fit(name, graph, genomes, sites, seed, target=""):
    samples = models.present(graph, genomes)
    data, uL = simulated(graph, samples, sites, seed)
    model, one = guess_of(graph, seed), seconds(tsneural.Solver(graph, samples).spectrum)
    start = time.process_time()
    result = tsneural.fit(model, data, uL=uL, random_seed=seed, num_threads=1)
    cost = time.process_time() - start
    work = f"{name} of {genomes}, {len(model.names)} parameters, {sites:,} sites: default `fit`"
    yield Row(work, duration(cost), "", f"{cost / one:.0f} spectra", target)
    truth = models.all_free(graph).values
    best = climb(result.objective, truth, tolerance=1e-3, max_iterations=50).point.log_likelihood
    yield Row(
        "its log-likelihood, beside that of a climb from the truth",
        f"{result.log_likelihood:.2f}",
        f"{best:.2f}",
    )


def rows():
    yield from default_fit("four demes", four_demes(), 20, 1_000_000, 11, "400")
