"""Intervals against the likelihood itself, and the search for the best optimum."""

import json

import demes
import numpy as np
import pytest
from scipy import optimize, stats

from tests.benchmarks.sfs_models import all_free
from tests.sfs.fitting.problems import SAMPLES, epochs, simulated, two_way_split
from tsneural import Fit, expected_sfs, fit
from tsneural.data import Observed
from tsneural.demography.model import Inequalities
from tsneural.inference.units import Units
from tsneural.sfs.fitting import search
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.procedure import fit_objective
from tsneural.sfs.fitting.sources import SpectrumSource


class Counts(SpectrumSource):
    """Two entries with means ``a`` and ``a + b``: a source that is no demes model."""

    def __init__(self):
        self.names, self.samples, self.values = ["a", "b"], {"A": 3}, np.array([10.0, 10.0])
        self.lower, self.upper = np.zeros(2), np.full(2, np.inf)
        self.limits = Inequalities(np.zeros(2), np.eye(2), np.array([True, False]), ("a > 0", "b >= 0"))

    def solve(self, values, directions, anchor):
        return np.vstack([values, directions]) @ [[1, 1, 1, 1], [0, 0, 1, 0]]

    def identity(self):
        return "counts"

    def units(self, values, free, *, relative):
        return Units.absolute(["sites", "sites"])

    def root_size(self, values):
        return 1.0

    def graph(self, values):
        return demes.from_ms("", N0=1)


def fit_counts(first, second):
    data = Observed(np.array([0.0, first, second, 0]), np.array([True, False, False, True]))
    objective = Objective(Counts(), data, uL=1, misid=None, fixed={})
    return fit_objective(Fit, objective, num_starts=2, random_seed=1)


@pytest.mark.parametrize("counts", [(2000, 5000), (40, 90), (5, 30), (30, 36), (30, 22), (3, 4)])
def test_intervals_end_where_an_exact_profile_does(counts):
    def drop(b):
        def cost(a):
            return -stats.poisson.logpmf(counts, [a, a + b]).sum()

        return result.log_likelihood + optimize.minimize_scalar(cost, bounds=(1e-3, 1e4)).fun - 1.96**2 / 2

    result = fit_counts(*counts)
    estimate = max(counts[1] - counts[0], 0)
    low = optimize.brentq(drop, 0, estimate) if drop(0) > 0 else 0
    high = optimize.brentq(drop, estimate, 1e4)
    assert result.values["b"] == pytest.approx(estimate, rel=1e-2)
    assert result.intervals["b"] == pytest.approx((low, high), abs=0.03 * (high - low))


def test_any_source_gets_a_table_a_file_and_a_posterior():
    result = fit_counts(2000, 5000)
    assert result.standard_errors == pytest.approx({"a": 2000**0.5, "b": 7000**0.5}, rel=1e-3)
    assert json.loads(result.to_json())["intervals"]["b"] == list(result.intervals["b"])
    posterior = result.posterior(random_seed=1, num_threads=1)
    assert posterior.sd == pytest.approx([2000**0.5, 7000**0.5], rel=0.05)
    assert "sites" in result.summary() and "sites" in posterior.summary()


@pytest.mark.parametrize("copies", [1, 10])
def test_each_end_is_where_a_ratio_test_starts_to_reject(copies):
    model = all_free(epochs([1e4, 3e4], [4000]))
    data, uL = simulated(model.graph(), {"A": 16}, 1500 * copies, 3, copies)
    result = fit(model, data, uL=uL, random_seed=1, num_threads=1)
    for (name, ends), inflation in zip(result.intervals.items(), result.uncertainty.inflations, strict=True):
        assert inflation == pytest.approx(copies, rel=0.5)
        for end in ends:
            held = fit(model, data, uL=uL, fixed={name: end}, num_starts=2, random_seed=1, num_threads=1)
            z = np.sqrt(2 * (result.log_likelihood - held.log_likelihood) / inflation)
            assert z == pytest.approx(1.96, abs=0.1)


def test_a_root_that_the_data_hardly_see_gets_no_small_error():
    """An optimum at a recent split pins the root's size sharply, but an ancient split fits about as well."""
    model = all_free(two_way_split(2e3, 1e-4, 2e-4))
    verdicts = []
    for seed in range(6):
        data, uL = simulated(two_way_split(1e6, 1e-5, 3e-5), SAMPLES, 5e4, seed)
        result = fit(model, data, uL=uL, num_starts=2, random_seed=1, num_threads=1)
        value, error = result.values["R_0_start_size"], result.standard_errors["R_0_start_size"]
        low, high = result.intervals["R_0_start_size"]
        assert not abs(value - 1e4) > 3 * error and result.standard_errors["A_0_start_size"] < 300
        verdicts.append((result.uncertainty.relative_errors[0] < 0.1, low < 1e4 < high))
    assert (True, True) in verdicts  # the quadratic alone was confident and wrong


def test_starts_are_added_until_the_best_optimum_is_found_again():
    """The starts are made to end, in turn, at these heights."""

    def count(heights, ndim=2):
        def run(_, indices, **__):
            return [{"values": None, "log_likelihood": heights(i)} for i in indices]

        objective = Objective(
            Counts(), Observed(np.ones((4,) * ndim), np.zeros((4,) * ndim, bool)), uL=1, misid=None, fixed={}
        )
        return len(search.explore(objective, search.Search(None, 1, 1, None), None, run, None)[1])

    assert count(lambda i: -5 * (i == 3)) == 8
    assert count(lambda i: -5 * (i % 2)) == 24
    assert count(lambda i: -5 * (i % 15 != 4)) == 40
    assert [count(lambda i: i, ndim) for ndim in (1, 2, 3, 4)] == [256, 64, 24, 24]


def test_three_epochs_are_recovered_from_a_first_guess_that_leads_astray():
    truth = epochs([20_000, 1_500, 30_000], [9_000, 6_000])
    data = expected_sfs(truth, {"A": 40}, uL=3)
    model = all_free(epochs([5e3, 3e4, 2e4], [1_500, 200]))
    best = fit(all_free(truth), data, uL=3, num_starts=1).log_likelihood
    alone = fit(model, data, uL=3, num_starts=1)
    assert alone.log_likelihood < best - 1 and "better one may exist" in alone.summary()
    for seed in range(3):
        result = fit(model, data, uL=3, random_seed=seed, num_threads=1)
        assert result.log_likelihood == pytest.approx(best, abs=0.1)
        assert "better one may exist" not in result.summary()
