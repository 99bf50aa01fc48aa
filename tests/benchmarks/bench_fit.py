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
from tests.sfs.fitting.problems import epochs, simulated, two_way_split
from tests.sfs.models import TRUTH, example_model, graph_of, poisson_sample
from tsneural.data import load_observed
from tsneural.demography.sources import free_options
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.sources import DemesSource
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


def screening(name, graph):
    """Starts drawn within tenfold of the truth run for a fixed time, on a million simulated sites."""
    model = models.all_free(graph)
    spectrum = tsneural.expected_sfs(graph, models.present(graph, 12), uL=1)
    uL = 1e6 / spectrum.sum()
    data = load_observed(poisson_sample(uL * spectrum, 1))
    objective = Objective(DemesSource(model, data), data, uL=uL, misid=None, fixed={})
    best = climb(objective, model.values, tolerance=1e-4, max_iterations=200).point.log_likelihood
    for screen in (None, "solver", "neural"):
        rng, found = np.random.default_rng(1), []
        draw_start(objective, model.values, rng, screen)
        deadline = time.process_time() + SCREENING_SECONDS
        while time.process_time() < deadline:
            start = draw_start(objective, model.values, rng, screen)
            found.append(
                climb(objective, start, tolerance=1e-3, max_iterations=200).point.log_likelihood > best - 0.1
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
        covered.append(
            [low < true < high for true, (low, high) in zip(truth, result.intervals.values(), strict=True)]
        )
    work = f"95% intervals that cover the truth in {name}: {replicates} runs of {length / 1e6:.0f} Mb"
    yield Row(work, f"{np.mean(covered):.1%}")
    yield Row("the same for its worst parameter", f"{np.mean(covered, axis=0).min():.0%}")


def random_model(rng, kind):
    """Return a true graph, a first guess that does not know it, and samples."""

    def draw(low, high, count=None):
        return np.exp(rng.uniform(np.log(low), np.log(high), count)).tolist()

    if kind == "split":
        truth = two_way_split(draw(500, 3e5), *draw(1e-6, 3e-4, 2), draw(2e3, 5e4, 3))
        return truth, two_way_split(5e3, 5e-5, 6e-5), {"A": 8, "B": 8}
    truth = epochs(draw(1e3, 1e5, kind), sorted(draw(200, 4e4, kind - 1), reverse=True))
    return truth, epochs([1e4] * kind, [20_000, 5_000, 1_000, 200][: kind - 1]), {"A": 30}


def random_coverage(name, kind, copies, count):
    """Default fits of random models, many of which have directions that the data hardly see."""
    outcomes = []
    for seed in range(count):
        truth, guess, samples = random_model(np.random.default_rng([copies, seed]), kind)
        data, uL = simulated(truth, samples, 3e4 * copies, seed, copies)
        result = tsneural.fit(models.all_free(guess), data, uL=uL, random_seed=seed, num_threads=1)
        true, (low, high) = models.all_free(truth).values, np.transpose(list(result.intervals.values()))
        values, errors = result.point.values, result.uncertainty.relative_errors
        widened = np.array(list(result.standard_errors.values())) / values
        gaps = np.abs(np.log(true / values))
        lenient = np.minimum(gaps, np.abs(true / values - 1))
        quadratic = ~(gaps > 1.96 * errors)  # an estimate with no error counts as covering
        outcomes.append(
            [(low <= true) & (true <= high), quadratic, lenient > 5 * widened, lenient > 5 * errors]
        )
    covered, quadratic, far, far_before = np.mean(outcomes, axis=(0, 2))
    yield Row(
        f"95% intervals that cover, {count} random {name} (quadratic)", f"{covered:.1%}", f"{quadratic:.1%}"
    )
    yield Row("estimates over 5 standard errors off (quadratic)", f"{far:.1%}", f"{far_before:.1%}")


def best_found(name, problems, num_seeds):
    """Count default fits, and their first 8 starts, that come within 0.1 of the best of all seeds."""
    found, costs = [], []
    for model, data, options in problems:
        start = time.process_time()
        fits = [
            tsneural.fit(model, data, random_seed=seed, num_threads=1, **options) for seed in range(num_seeds)
        ]
        costs.append((time.process_time() - start) / num_seeds)
        best = max(each.log_likelihood for each in fits) - 0.1
        found += [(each.log_likelihood > best, max(each.start_log_likelihoods[:8]) > best) for each in fits]
    default, eight = np.sum(found, axis=0)
    yield Row(f"{name}: fits of {len(found)} that find the best optimum (8 starts)", str(default), str(eight))
    yield Row("their mean time", duration(np.mean(costs)))


def local_optima():
    if real_data():
        options = {"uL": 0.144197, "pop_ids": ["A"], "fit_ancestral_misid": True}
        guesses = epochs([1e4] * 4, [20_000, 5_000, 1_000]), epochs([1e4] * 4, [3_000, 1_000, 100])
        problems = [
            (models.all_free(each), real_data("sfs", "msl", "MSL.syn.fs"), options) for each in guesses
        ]
        yield from best_found("four epochs, Mende", problems, 10)
    problems = []
    for seed in range(8):
        truth, guess, samples = random_model(np.random.default_rng(seed), 4)
        data, uL = simulated(truth, samples, 3e5, seed)
        problems.append((models.all_free(guess), data, {"uL": uL}))
    yield from best_found("8 random histories of four epochs", problems, 4)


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
        yield from yri_ceu(real_data("sfs", "yri_ceu"))
        yield from out_of_africa(real_data("sfs", "ooa3", "YRI_CEU_CHB.fs"))
        yield from secondary_contact(real_data("sfs", "frog2", "North_South.fs"))
    yield from local_optima()
    for copies, linkage in ((1, "unlinked"), (10, "linked")):
        yield from random_coverage(f"histories of three epochs, {linkage}", 3, copies, 40)
        yield from random_coverage(f"splits with migration, {linkage}", "split", copies, 40)
    yield from coverage("the example", example_model(), list(TRUTH.values()), {"A": 8, "B": 8}, 1e7, 150)
    model = models.all_free(models.ADMIXTURE)
    yield from coverage("an admixture", model, model.values, models.present(models.ADMIXTURE, 5), 1e7, 100)
    yield from screening("out of Africa", models.OUT_OF_AFRICA)
    yield from screening("admixture", models.ADMIXTURE)
