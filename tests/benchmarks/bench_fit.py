"""Fitting, beside moments."""

import json
import sys
import tempfile
import time
from pathlib import Path

import moments
import msprime
import numpy as np

import tsneural
from tests.benchmarks import sfs_models as models
from tests.benchmarks.harness import Row, duration, process_cost, real_data, seconds, speed_row
from tests.sfs.models import TRUTH, example_model, poisson_sample
from tsneural.data import load_observed
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.starts import draw_start

UL = 0.09494
SCREENING_SECONDS = 8
SIMPLEX = f"""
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


def yri_ceu(folder):
    files = [folder / name for name in ("model.yaml", "options.yaml", "YRI_CEU.labelled.fs")]

    def run(**options):
        return tsneural.fit(
            tsneural.Model(*files[:2]), files[2], uL=UL, random_seed=1, num_threads=1, **options
        )

    with tempfile.TemporaryDirectory() as scratch:
        peer_wall, _ = process_cost(sys.executable, "-c", SIMPLEX, *files, Path(scratch, "moments.json"))
        peer_seconds, peer_score = json.loads(Path(scratch, "moments.json").read_text())
        command = (sys.executable, "-m", "tsneural", "fit", *files, scratch, "--uL", UL, "-t", 1, "--force")
        wall = min(process_cost(*command)[0] for _ in range(2))
    yield speed_row("YRI-CEU: default `fit`, against the simplex", seconds(run), peer_seconds, "100x")
    yield speed_row("the same as a whole process, with its plot", wall, peer_wall, "10x")
    plain, linked = run(), run(bootstraps=folder / "bootstraps")
    yield Row("its log-likelihood", f"{plain.log_likelihood:.3f}", f"{peer_score:.3f}", "", "-1066.367")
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
    published = "0.238, 0.0116, 0.576, 0.232, 0.261, 0.0173, 417"
    yield Row(
        "Godambe errors in dadi's units, against those of its example",
        ", ".join(f"{e:.3g}" for e in errors),
        published,
    )
    test = tsneural.likelihood_ratio_test(linked, run(fixed={"m": 0}))
    yield Row(
        "ratio test of migration: `statistic`; `host_statistic`",
        f"{test.statistic:.1f}; {test.host_statistic:.2f}",
        "4.19",
    )


def out_of_africa(path):
    model = models.all_free(models.OUT_OF_AFRICA, but=["YRI_0_start_size"])
    start = time.process_time()
    result = tsneural.fit(model, path, random_seed=1, num_threads=1)
    cost = time.process_time() - start
    one = seconds(
        lambda: moments.Demes.SFS(model.graph(), samples=result.objective.samples, theta=1), warm=False
    )
    ours = f"{result.log_likelihood:.2f} in {duration(cost)}"
    yield Row(
        "three human demes, 13 parameters: default `fit`",
        ours,
        "",
        f"{cost / one:.0f} moments spectra",
        "-6315.2; 50",
    )


def screening(name, graph):
    """Starts drawn within tenfold of the truth run for a fixed time, on a million simulated sites."""
    model = models.all_free(graph)
    spectrum = tsneural.expected_sfs(graph, models.present(graph, 12), uL=1)
    uL = 1e6 / spectrum.sum()
    objective = Objective(model, load_observed(poisson_sample(uL * spectrum, 1)), uL=uL, misid=None, fixed={})
    best = climb(objective, model.values, tolerance=1e-4, max_iterations=200).log_likelihood
    for screen in (None, "solver", "neural"):
        rng, found = np.random.default_rng(1), []
        draw_start(objective, model.values, rng, screen)
        deadline = time.process_time() + SCREENING_SECONDS
        while time.process_time() < deadline:
            start = draw_start(objective, model.values, rng, screen)
            found.append(
                climb(objective, start, tolerance=1e-3, max_iterations=200).log_likelihood > best - 0.1
            )
        yield Row(
            f"{name}, `screen={screen!r}`: starts that find the best optimum in {SCREENING_SECONDS} s",
            f"{sum(found)} of {len(found)}",
        )


def coverage(name, model, truth, individuals, length, replicates):
    demography, covered = msprime.Demography.from_demes(model.graph(truth)), []
    for seed in range(1001, 1001 + replicates):
        ts = msprime.sim_ancestry(
            individuals,
            demography=demography,
            sequence_length=length,
            recombination_rate=1e-8,
            random_seed=seed,
        )
        ts = msprime.sim_mutations(ts, rate=1.25e-8, random_seed=seed)
        result = tsneural.fit(model, ts, uL=1.25e-8 * length, num_starts=1)
        gaps = abs(np.log(result.point.values / truth))
        errors = result.uncertainty.relative_errors
        covered.append(np.where(np.isnan(errors), np.nan, gaps < 1.96 * errors))
    shares = ", ".join(f"{share:.0%}" for share in np.nanmean(covered, axis=0))
    lacking = f"{np.isnan(covered).sum()} estimates on a bound have no interval"
    return Row(
        f"95% intervals that cover each parameter of {name}: {replicates} runs of {length / 1e6:.0f} Mb",
        shares,
        result=lacking,
    )


def rows():
    if real_data():
        yield from yri_ceu(real_data("sfs", "yri_ceu"))
        yield from out_of_africa(real_data("sfs", "ooa3", "YRI_CEU_CHB.fs"))
    yield coverage("the example", example_model(), list(TRUTH.values()), {"A": 8, "B": 8}, 1e7, 150)
    model = models.all_free(models.ADMIXTURE)
    yield coverage("an admixture", model, model.values, models.present(models.ADMIXTURE, 5), 1e7, 100)
    yield from screening("out of Africa", models.OUT_OF_AFRICA)
    yield from screening("admixture", models.ADMIXTURE)
