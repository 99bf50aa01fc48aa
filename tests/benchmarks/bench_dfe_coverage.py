"""The intervals of distributions of fitness effects, on simulated data."""

import collections
import itertools
import math

import numpy as np
from scipy import stats

import tsneural
from tests.benchmarks.harness import Row
from tests.sfs.dfe import truth
from tsneural.data.spectra.observed import fold
from tsneural.demography.random import log_uniform

SEEDS = range(2000, 2200)
BINNED_EVERY = 4  # data sets; a discrete fit is the slowest
CLASSES = list(itertools.pairwise((0, 1, 10, 100, math.inf)))


def random_history(rng):
    """One or two changes of size, up to fivefold down or tenfold up, 200 to 20,000 generations ago."""
    times = sorted((log_uniform(rng, (200, 20_000)) for _ in range(rng.integers(1, 3))), reverse=True)
    return truth.history(*((time, truth.SIZE * log_uniform(rng, (0.2, 10))) for time in times))


def random_dfe(rng):
    """A family's name, its distribution of 2Ns, and its parameters."""
    name = str(rng.choice(["gamma", "gamma", "lognormal", "exponential"]))
    if name == "gamma":
        shape = log_uniform(rng, (0.1, 1))
        scale = log_uniform(rng, (5, 1000)) / shape
        return name, stats.gamma(shape, scale=scale), {"shape": shape, "scale": scale / (2 * truth.SIZE)}
    scale, sigma = log_uniform(rng, (1, 100)), rng.uniform(1, 5)
    values = {"scale": scale / (2 * truth.SIZE)}
    if name == "lognormal":
        return name, stats.lognorm(sigma, scale=scale), values | {"sigma": sigma}
    return name, stats.expon(scale=scale), values


def covered(dfe, distribution, values):
    """Whether each interval holds the truth, by kind of quantity."""
    shares = [(distribution.sf(low) - distribution.sf(high), dfe.share(low, high)) for low, high in CLASSES]
    pairs = {
        "parameters": [(values[key], dfe.intervals[key]) for key in values],
        "the scale in 2Ns": [(values["scale"] * 2 * truth.SIZE, dfe.scale("2Ns")[1:3])],
        "the mean in 2Ns": [(distribution.mean(), dfe.mean("2Ns")[1:3])],
        "shares, not extrapolated": [(x, s[1:3]) for x, s in shares if not s.extrapolated and s.high > 0.01],
        "shares, extrapolated": [(x, s[1:3]) for x, s in shares if s.extrapolated],
    }
    return {kind: [low <= true <= high for true, (low, high) in each] for kind, each in pairs.items()}


def one_data_set(seed):
    """Simulate neutral and selected sites, fit the demography and the DFE, and say what is covered."""
    rng = np.random.default_rng(seed)
    graph, (name, distribution, values) = random_history(rng), random_dfe(rng)
    samples, uL = {"A": int(rng.integers(16, 61))}, log_uniform(rng, (0.03, 1))
    linkage = {"clump": 3, "num_blocks": 50} if rng.random() < 0.5 else {}
    view = fold if rng.random() < 0.3 else lambda data: data
    data = view(truth.sampled(rng, uL * truth.by_quadrature(graph, samples, distribution), **linkage))
    neutral = view(truth.sampled(rng, uL / 2.3 * tsneural.Solver(graph, samples).spectrum(), **linkage))
    guess = truth.history(*[(8000, 15_000), (1000, 10_000)][: len(graph["A"].epochs) - 1])
    model = tsneural.Model(guess, truth.model_options(guess))
    options = {"random_seed": seed, "num_threads": 1}
    demography = tsneural.fit(model, neutral, uL=uL / 2.3, num_starts=8, **options)
    options |= {"uL": uL, "distribution": name}
    hits = covered(tsneural.fit_dfe(demography, data, **options), distribution, values)
    for kind, given in (("the true graph", graph), ("the fitted graph taken as exact", demography.graph)):
        ends = tsneural.fit_dfe(given, data, num_starts=2, **options).intervals
        hits[f"parameters, given {kind}"] = [ends[key][0] <= x <= ends[key][1] for key, x in values.items()]
    if seed % BINNED_EVERY:
        return hits
    bins = tsneural.fit_dfe(demography, data, num_starts=3, **options | {"distribution": "discrete"})
    shares = [(distribution.sf(low) - distribution.sf(high), bins.share(low, high)) for low, high in CLASSES]
    hits["shares by discrete bins, which is the wrong family"] = [
        s.low <= x <= s.high for x, s in shares if max(x, s.high) > 0.01
    ]
    return hits


def coverage_rows(data_sets):
    hits = collections.defaultdict(list)
    for found in data_sets:
        for kind, each in found.items():
            hits[kind] += each
    for kind, each in hits.items():
        work = f"coverage of {len(each)} 95% intervals: {kind}"
        yield Row(work, f"{np.mean(each):.1%}", target="" if "exact" in kind else "90%")


def rows():
    yield from coverage_rows(map(one_data_set, SEEDS))
