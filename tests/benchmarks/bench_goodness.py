"""How often `goodness_of_fit` rejects, on linked genomes from msprime."""

import collections
import dataclasses
import itertools

import msprime
import numpy as np

import tsneural
from tests.benchmarks import sfs_models as models
from tests.sfs.fitting.problems import epochs, two_way_split
from tsneural.data.spectra.observed import fold, project
from tsneural.sfs.fitting.checks.goodness import PLAINLY, goodness
from tsneural.sfs.fitting.procedure import make_objective, resamples_of
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.uncertainty import assess

HEADINGS = ("Fitted", "Genomes", "p < 0.05", '"misfits"', "p < 0.05 without blocks", "Target")
KINDS = {"epochs": "three epochs", "split": "a split with migration"}
SEEDS = range(5001, 5081)
RATE, LENGTH = 1.25e-8, 5e6


def random_genome(kind, seed):
    """Return a random graph, and the spectrum with blocks of a genome that evolved under it."""
    rng = np.random.default_rng(seed)

    def draw(low, high, count=None):
        return np.exp(rng.uniform(np.log(low), np.log(high), count)).tolist()

    if kind == "epochs":
        graph = epochs(draw(2e3, 2e4, 3), sorted(draw(300, 2e4, 2), reverse=True))
    else:
        graph = two_way_split(draw(3e3, 3e4), *draw(2e-5, 2e-4, 2), draw(2e3, 1e4, 3))
    ts = msprime.sim_ancestry(
        models.present(graph, 15 if kind == "epochs" else rng.integers(4, 11)),
        demography=msprime.Demography.from_demes(graph),
        sequence_length=LENGTH,
        recombination_rate=1e-8,
        random_seed=seed,
    )
    return graph, tsneural.build_sfs(msprime.sim_mutations(ts, rate=RATE, random_seed=seed))


def flawed(data, seed):
    """Return the data folded and projected, with most sites lost, some stretches far more than others."""
    rng = np.random.default_rng(seed)
    kept = rng.uniform(0, 0.6, len(data.blocks))
    blocks = rng.binomial(np.rint(data.blocks).astype(int).T, kept).T.astype(float)
    thinned = dataclasses.replace(
        data, values=blocks.sum(axis=0), blocks=blocks, contrasts=None, retained_fraction=kept.mean()
    )
    return fold(project(thinned, [2 * n // 3 for n in data.sample_sizes]))


def p_value(model, data, fixed=None):
    """Return `fit`'s p-values with and without blocks, its log-likelihood and inflation, from one start."""
    objective = make_objective(model, data, uL=RATE * LENGTH, fixed=fixed)
    point = climb(objective, objective.start, tolerance=1e-3, max_iterations=200).point
    resamples = resamples_of(data, None)
    errors = assess(objective, point, resamples)
    p_values = [goodness(objective, point, each, errors.at_bound).p_value for each in (resamples, None)]
    return *p_values, point.log_likelihood, errors.inflation


def rows():
    found = collections.defaultdict(list)
    for seed, (kind, name) in itertools.product(SEEDS, KINDS.items()):
        graph, data = random_genome(kind, seed)
        model = models.all_free(graph)
        found[f"the true model: {name}", "2-10%"].append(true := p_value(model, data))
        found[f"the same, folded, projected and full of gaps: {name}", "2-10%"].append(
            p_value(model, flawed(data, seed))
        )
        if kind == "split":
            isolation = p_value(model, data, {"m0": 0, "m1": 0})
            found["isolation, fitted to all those splits", ""].append(isolation)
            if graph["A"].start_time * sum(each.rate for each in graph.migrations) > 2:
                found["isolation, where time times both rates exceeds 2", ""].append(isolation)
            if 2 * (true[2] - isolation[2]) / true[3] > 25:
                found["isolation, where the ratio statistic of migration exceeds 25", "rejects"].append(
                    isolation
                )
    for (work, target), p_values in found.items():
        blocks, unlinked = np.transpose(p_values)[:2]
        shares = (np.mean(blocks < 0.05), np.mean(blocks < PLAINLY), np.mean(unlinked < 0.05))
        yield work, str(len(blocks)), *(f"{share:.0%}" for share in shares), target
