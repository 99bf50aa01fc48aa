"""Fitting, beside moments."""

import functools
import json
import sys
import tempfile
import time
from pathlib import Path

import moments
import numpy as np

import tsneural
from tests.benchmarks import sfs_models as models
from tests.benchmarks.harness import Row, duration, process_cost, real_data, seconds, speed_row
from tests.sfs.models import graph_of
from tsneural.demography.sources import free_options

UL = 0.09494
SIMPLEX = f"""
import functools
import json, sys, time
import moments, numpy
model, options, data, output = sys.argv[1:]
numpy.random.seed(1)
start = time.process_time()
data = moments.Spectrum.from_file(data)
result = moments.Demes.Inference.optimize(model, options, data, uL={UL}, perturb=1)
with open(output, "w") as stream:
    json.dump([time.process_time() - start, -result[2]], stream)
"""


def files_in(folder):
    return [folder / name for name in ("model.yaml", "options.yaml", "YRI_CEU.labelled.fs")]


def default_fit(folder, **options):
    *model, data = files_in(folder)
    return tsneural.fit(tsneural.Model(*model), data, uL=UL, random_seed=1, num_threads=1, **options)


def beside_the_simplex(folder):
    files, run = files_in(folder), functools.partial(default_fit, folder)
    with tempfile.TemporaryDirectory() as scratch:
        peer_wall, _ = process_cost(sys.executable, "-c", SIMPLEX, *files, Path(scratch, "moments.json"))
        peer_seconds, peer_score = json.loads(Path(scratch, "moments.json").read_text())
        command = (sys.executable, "-m", "tsneural", "fit", *files, scratch, "--uL", UL, "-t", 1, "--force")
        wall = min(process_cost(*command)[0] for _ in range(2))
    yield speed_row("YRI-CEU: default `fit`, against the simplex", seconds(run), peer_seconds, "100x")
    yield speed_row("the same as a whole process, with its plot", wall, peer_wall, "10x")
    yield Row("its log-likelihood", f"{run().log_likelihood:.3f}", f"{peer_score:.3f}", "", "-1066.367")


def yri_ceu(folder):
    run = functools.partial(default_fit, folder)
    plain, linked = run(), run(bootstraps=folder / "bootstraps")
    one = seconds(lambda: moments.Demes.SFS(plain.graph, samples={"YRI": 20, "CEU": 20}, theta=1))
    for label, result in (("", plain), (", adjusted by bootstraps", linked)):
        cost = seconds(lambda r=result: r.posterior(random_seed=1, num_threads=1), warm=False)
        yield Row(f"`fit.posterior()`{label}", duration(cost), "", f"{cost / one:.0f} moments spectra", "100")

    size, yri, first, last, growth, split, rate = linked.values.values()
    scaled = np.array(
        [
            yri / size,
            first / size,
            last / size,
            2 * size * rate,
            (growth - split) / 2 / size,
            split / 2 / size,
            linked.theta,
        ]
    )
    jacobian = np.zeros((7, 7))  # of dadi's parameters in the logarithms of ours
    jacobian[:, 0] = scaled * [-1, -1, -1, 1, -1, -1, 1]
    jacobian[[0, 1, 2, 3, 5], [1, 2, 3, 6, 5]] = scaled[[0, 1, 2, 3, 5]]
    jacobian[4, 4:6] = growth / 2 / size, -split / 2 / size
    lever = jacobian @ np.linalg.inv(linked.uncertainty.sensitivity)
    errors = np.sqrt(np.diag(lever @ linked.uncertainty.variability @ lever.T))
    published = {
        "nu1F": 0.238,
        "nu2B": 0.0116,
        "nu2F": 0.576,
        "m": 0.232,
        "Tp": 0.261,
        "T": 0.0173,
        "theta": 417,
    }
    for (name, theirs), ours in zip(published.items(), errors, strict=True):
        yield Row(f"Godambe error of `{name}`, against dadi's example", f"{ours:.3g}", f"{theirs:g}")
    test = tsneural.likelihood_ratio_test(linked, run(fixed={"m": 0}))
    yield Row("ratio test of migration: `statistic`", f"{test.statistic:.1f}")
    yield Row("its `host_statistic`", f"{test.host_statistic:.2f}", "4.19")


def out_of_africa(path):
    model = models.all_free(models.OUT_OF_AFRICA, but=["YRI_0_start_size"])
    start = time.process_time()
    result = tsneural.fit(model, path, random_seed=1, num_threads=1)
    cost = time.process_time() - start
    one = seconds(
        lambda: moments.Demes.SFS(model.graph(), samples=result.objective.source.samples, theta=1), warm=False
    )
    work = "three human demes, 13 parameters: default `fit`"
    yield Row(work, duration(cost), "", f"{cost / one:.0f} moments spectra", "50")
    yield Row("its log-likelihood", f"{result.log_likelihood:.2f}", "", "", "-6315.2")


def function(path):
    """The host's optimiser runs once, from a start perturbed twofold."""
    data, bounds = moments.Spectrum.from_file(path), models.YRI_CEU_BOUNDS
    first = models.YRI_CEU_BEST * 2 ** np.random.default_rng(2).uniform(-1, 1, 6)

    def run():
        return tsneural.fit(models.yri_ceu, data, **bounds, start=first, random_seed=1, num_threads=1)

    ours, result, before = seconds(run), run(), time.process_time()
    found = moments.Inference.optimize_log(
        first, data, models.yri_ceu, lower_bound=bounds["lower"], upper_bound=bounds["upper"]
    )
    peer = time.process_time() - before
    yield speed_row(
        "YRI-CEU as a moments function: default `fit`, against `optimize_log`", ours, peer, "100x"
    )
    theirs = result.objective.refined().evaluate(found).log_likelihood
    yield Row("its log-likelihood, both by the solver", f"{result.log_likelihood:.3f}", f"{theirs:.3f}")


def secondary_contact(path):
    """Eight parameters on a ridge, two of them on bounds."""
    graph = graph_of(
        """
    demes:
    - {name: R, epochs: [{start_size: 1e4, end_time: 2e4}]}
    - {name: North, ancestors: [R], epochs: [{start_size: 1e4, end_time: 5e3}, {start_size: 1.1e4}]}
    - {name: South, ancestors: [R], epochs: [{start_size: 1e4, end_time: 5e3}, {start_size: 1.1e4}]}
    migrations:
    - {source: South, dest: North, rate: 5e-5, start_time: 5e3}
    - {source: North, dest: South, rate: 6e-5, start_time: 5e3}
    """.replace("\n    ", "\n")
    )
    places = free_options(graph)
    del places["parameters"][0]  # the root's size
    for entry in places["parameters"]:
        limits = {"N": (100, 3e5), "T": (200, 1.2e6), "m": (0, 1.5e-3)}[entry["name"][0]]
        entry["lower_bound"], entry["upper_bound"] = limits
    result = tsneural.fit(tsneural.Model(graph, places), path, random_seed=1, num_threads=1)
    start = time.process_time()
    posterior = result.posterior(random_seed=1, num_threads=1)
    verdict = f"R-hat {posterior.check.r_hat:.2f}"
    yield Row(
        "`fit.posterior()` of secondary contact, frogs", duration(time.process_time() - start), "", verdict
    )


def rows():
    if real_data():
        yield from beside_the_simplex(real_data("sfs", "yri_ceu"))
        yield from yri_ceu(real_data("sfs", "yri_ceu"))
        yield from function(real_data("sfs", "yri_ceu", "YRI_CEU.labelled.fs"))
        yield from out_of_africa(real_data("sfs", "ooa3", "YRI_CEU_CHB.fs"))
        yield from secondary_contact(real_data("sfs", "frog2", "North_South.fs"))
