"""Distributions of fitness effects, beside dadi and fastDFE."""

import collections
import itertools
import json
import math
import os
import subprocess
import time

import demes
import numpy as np
from scipy import stats

import tsneural
from tests.benchmarks.harness import Row, real_data, seconds, speed_row
from tests.sfs.dfe import truth
from tsneural.data import load_observed
from tsneural.data.spectra.observed import fold
from tsneural.demography.random import log_uniform

SELECTED_UL, NEUTRAL_UL, MUTATION_RATE = 0.342556, 0.144198, 1.5e-8
SEEDS = range(1000, 1200)
CLASSES = list(itertools.pairwise((0, 1, 10, 100, math.inf)))
FAST_DFE = """
import json, sys, time
import fastdfe
neutral, selected = map(fastdfe.Spectrum, json.load(sys.stdin))
start = time.process_time()
inference = fastdfe.BaseInference(
    sfs_neut=neutral, sfs_sel=selected, fixed_params={"all": {"p_b": 0, "S_b": 1, "h": 0.5}},
    do_bootstrap=False, parallelize=False, include_divergence=False,
)
inference.run()
print(json.dumps([time.process_time() - start, inference.params_mle["b"]]))
"""


def in_dadi(graph, data, grids=(600, 800, 1000)):
    """The seconds, shape and log-likelihood of dadi's cache of 50 spectra and one fit on it."""
    import dadi
    import dadi.DFE

    root, plateau, growth = graph.in_generations().demes[0].epochs
    size = root.start_size

    def model(parameters, ns, pts):
        gamma, grid, span = parameters[-1], dadi.Numerics.default_grid(pts), growth.time_span / (2 * size)
        phi = dadi.PhiManip.phi_1D(grid, gamma=gamma)
        nu, ratio = plateau.start_size / size, growth.end_size / growth.start_size
        phi = dadi.Integration.one_pop(phi, grid, plateau.time_span / (2 * size), nu, gamma=gamma)
        phi = dadi.Integration.one_pop(phi, grid, span, lambda t: nu * ratio ** (t / span), gamma=gamma)
        return dadi.Spectrum.from_phi(phi, ns, (grid,))

    start = time.process_time()
    cache = dadi.DFE.Cache1D([], [30], model, list(grids), gamma_bounds=(1e-4, 2000), gamma_pts=50, cpus=1)
    values, score = dadi.Inference.opt(
        [0.25, 400, 0.02],
        dadi.Spectrum(data.values),
        dadi.Numerics.make_anc_state_misid_func(cache.integrate),
        None,
        func_args=[dadi.DFE.PDFs.gamma, 4 * size * SELECTED_UL],
        lower_bound=[1e-3, 1, 0],
        upper_bound=[10, 1e5, 0.5],
        multinom=False,
    )
    return time.process_time() - start, values[0], score


def in_fastdfe(python, neutral, selected):
    spectra = [
        [uL / MUTATION_RATE - data.values.sum(), *data.values[1:]]
        for data, uL in ((neutral, NEUTRAL_UL), (selected, SELECTED_UL))
    ]
    done = subprocess.run(
        [python, "-c", FAST_DFE], input=json.dumps(spectra), capture_output=True, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def mende(folder):
    graph = demes.load(folder / "msl_best_fit_model.yaml")
    neutral, data = (load_observed(folder / f"MSL.{kind}.fs", projection=30) for kind in ("syn", "mis"))
    options = {"fit_ancestral_misid": True, "random_seed": 1, "num_threads": 1}

    def whole(demography):
        dfe = tsneural.fit_dfe(demography, data, uL=SELECTED_UL, **options)
        dfe.summary()
        return dfe

    dfe, ours = whole(graph), seconds(lambda: whole(graph), budget=2)
    peer, shape, score = in_dadi(graph, data)
    yield speed_row(
        "Mende missense, gamma: spectra, fit and intervals (dadi: cache and fit)", ours, peer, "50x"
    )
    yield Row("its shape", f"{dfe.values['shape']:.5f}", f"{shape:.5f}", "", "0.1479")
    yield Row("its log-likelihood", f"{dfe.log_likelihood:.3f}", f"{score:.3f}", "", "-131.463")
    fitted = stats.gamma(dfe.values["shape"], scale=dfe.scale("2Ns").value)
    direct = truth.by_quadrature(graph, {"MSL": 30}, fitted, step=0.25)
    direct = dfe.objective.score(dfe.point.values, direct[None], np.empty((0, 4))).log_likelihood
    yield Row("the same by plain quadrature, with a solve at each of 77 points", f"{direct:.3f}")
    if python := os.environ.get("TSNEURAL_FASTDFE_PYTHON"):
        model = tsneural.Model(folder / "msl_initial_model.yaml", folder / "msl_options.yaml")

        def both():
            return whole(tsneural.fit(model, neutral, uL=NEUTRAL_UL, **options))

        peer, shape = in_fastdfe(python, neutral, data)
        work = "from both spectra, with the demography's fit (fastDFE, without its bootstrap)"
        yield speed_row(work, seconds(both, budget=2), peer)
        yield Row("its shape", f"{both().values['shape']:.4f}", f"{shape:.4f}")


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
    if folder := real_data("sfs", "msl"):
        yield from mende(folder)
    yield from coverage_rows(map(one_data_set, SEEDS))
