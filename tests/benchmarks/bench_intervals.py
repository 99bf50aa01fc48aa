"""How often fits find the best optimum, and how often their intervals cover the truth."""

import time

import msprime
import numpy as np

import tsneural
from tests.benchmarks import sfs_models as models
from tests.benchmarks.harness import Row, duration, real_data
from tests.sfs.fitting.problems import epochs, simulated, two_way_split
from tests.sfs.models import TRUTH, example_model, poisson_sample
from tsneural.data import load_observed
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.sources import DemesSource
from tsneural.sfs.fitting.starts import draw_start

SCREENING_SECONDS = 4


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
        result = tsneural.fit(model, ts, uL=1.25e-8 * length, num_starts=1, num_threads=1)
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
        yield from best_found("four epochs, Mende", problems, 4)
    problems = []
    for seed in range(8):
        truth, guess, samples = random_model(np.random.default_rng(seed), 4)
        data, uL = simulated(truth, samples, 3e5, seed)
        problems.append((models.all_free(guess), data, {"uL": uL}))
    yield from best_found("8 random histories of four epochs", problems, 2)


def rows():
    for copies, linkage in ((1, "unlinked"), (10, "linked")):
        yield from random_coverage(f"histories of three epochs, {linkage}", 3, copies, 25)
        yield from random_coverage(f"splits with migration, {linkage}", "split", copies, 25)
    yield from local_optima()
    yield from coverage("the example", example_model(), list(TRUTH.values()), {"A": 8, "B": 8}, 5e6, 60)
    yield from screening("out of Africa", models.OUT_OF_AFRICA)
