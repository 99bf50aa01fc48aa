"""The spectra of DFEs, against quadrature, and their derivatives."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.sfs.dfe import truth
from tests.sfs.models import error
from tests.sfs.solver.references import equilibrium_by_quadrature
from tsneural import Solver
from tsneural.sfs.dfe.background import Background
from tsneural.sfs.dfe.cache import Caches
from tsneural.sfs.dfe.distributions import family_named
from tsneural.sfs.dfe.mixture import EffectMixture, Parts
from tsneural.sfs.dfe.source import DfeSource

PER_S = 2 * truth.SIZE
SETTINGS = {
    "constant": (truth.history(), {"A": 10}),
    "growth": (truth.history((3000, 2000), (600, 50_000)), {"A": 10}),
    "split": (truth.SPLIT, {"A": 3, "B": 3}),
}


@functools.cache
def caches(setting):
    graph, samples = SETTINGS[setting]
    data = truth.exact(np.ones([n + 1 for n in samples.values()]), tuple(samples))
    return Caches(Background(graph, data))


def source_of(setting, family, h=0.5, neutral=False, beneficial=False, correlated=False):
    size = caches(setting).background.effective_size
    family = family_named(family, None, reference_size=truth.SIZE, effective_size=size)
    return DfeSource(EffectMixture(family, Parts(neutral, beneficial, correlated), size), caches(setting), h)


def spectrum(source, *values):
    flat = source.solve(np.array(values), np.empty((0, len(values))), None)[0]
    return flat.reshape([n + 1 for n in source.samples.values()])


def test_a_gamma_dfe_at_equilibrium_is_a_mixture_of_wrights_densities():
    gammas, distribution = np.exp(np.arange(-8.5, 7, 0.75)), stats.gamma(0.3, scale=50)
    weights = 0.75 * gammas * distribution.pdf(gammas)
    weights[0] += 1 - weights.sum()
    exact = 4 * truth.SIZE * weights @ [equilibrium_by_quadrature(10, -gamma, 0.2) for gamma in gammas]
    assert error(spectrum(source_of("constant", "gamma", 0.2), 0.3, 50 / PER_S, 0.2), exact) < 1e-4


@pytest.mark.parametrize(
    ("family", "values", "distribution", "h"),
    [
        ("gamma", (0.1, 3000 / PER_S), stats.gamma(0.1, scale=3000), 0.5),
        ("gamma", (2, 100 / PER_S), stats.gamma(2, scale=100), 0.5),
        ("gamma", (0.5, 300 / PER_S), stats.gamma(0.5, scale=300), 0.0),
        ("lognormal", (4, 30 / PER_S), stats.lognorm(4, scale=30), 0.5),
        ("exponential", (0.5 / PER_S,), stats.expon(scale=0.5), 0.5),
    ],
)
def test_families_match_a_solve_at_every_point(family, values, distribution, h):
    exact = truth.by_quadrature(*SETTINGS["growth"], distribution, h=h)
    assert error(spectrum(source_of("growth", family, h), *values, h), exact) < 5e-4


def test_bins_and_shares_add_up():
    graph, samples = SETTINGS["growth"]
    points, weights = np.polynomial.legendre.leggauss(6)
    points, weights = (points + 1) / 2, weights / 2
    first, second, fourth = (
        weights @ [Solver(graph, samples, gamma=-gamma).spectrum() for gamma in gammas]
        for gammas in (0.1 * points, 0.1 * 10**points, 10 * 10**points)
    )
    exact = 0.7 * (0.1 * first + 0.3 * second + 0.6 * fourth) + 0.25 * Solver(graph, samples).spectrum()
    exact += 0.05 * Solver(graph, samples, gamma=7).spectrum()
    source = source_of("growth", "discrete", neutral=True, beneficial=True)
    assert error(spectrum(source, 0.1, 0.3, 0, 0.6, 0.25, 0.05, 7 / PER_S, 0.5), exact) < 5e-4


@pytest.mark.parametrize("h", [0.01, 0.3])
def test_a_free_dominance_is_interpolated(h):
    exact = truth.by_quadrature(*SETTINGS["constant"], stats.gamma(0.4, scale=200), h=h)
    assert error(spectrum(source_of("constant", "gamma", None), 0.4, 200 / PER_S, h), exact) < 5e-4


def test_two_effects_are_shared_or_drawn_apart():
    graph, samples = SETTINGS["split"]
    points = np.linspace(-4, 4, 11)
    gammas, weights = 4 * np.exp(0.9 * points), 0.8 * stats.norm.pdf(points)
    solved = np.array(
        [[Solver(graph, samples, gamma={"A": -a, "B": -b}).spectrum() for b in gammas] for a in gammas]
    )
    shared, apart = np.einsum("a,aaij", weights, solved), np.einsum("a,b,abij", weights, weights, solved)
    source = source_of("split", "lognormal", correlated=True)
    assert error(spectrum(source, 0.9, 4 / PER_S, 0.3, 0.5), 0.3 * shared + 0.7 * apart) < 5e-4
    assert error(spectrum(source_of("split", "lognormal"), 0.9, 4 / PER_S, 0.5), shared) < 5e-4
    assert error(shared, apart) > 0.05


@pytest.mark.parametrize("gammas", [(0.5, 5000), (5000, 0.5)])
def test_an_effect_past_the_last_solve_follows_from_the_weaker_ones(gammas):
    cache = source_of("split", "gamma", correlated=True).cache
    first, second = cache.effects.weights(np.array(gammas) / PER_S)
    exact = Solver(*SETTINGS["split"], gamma={"A": -gammas[0], "B": -gammas[1]}).spectrum().ravel()
    found = np.einsum("a,b,abe", first, second, cache.pairs[0])
    assert np.abs(found - exact)[1:-1].sum() < 2e-3 * exact[1:-1].sum()


@given(st.sampled_from(["gamma", "lognormal", "exponential", "discrete"]), st.booleans(), st.integers(0, 999))
def test_derivatives_match_differences(family, correlated, seed):
    rng = np.random.default_rng(seed)
    source = (
        source_of("split", family, neutral=True, correlated=True)
        if correlated
        else source_of("constant", family, None, neutral=True)
        if seed % 2
        else source_of("growth", family, beneficial=True)
    )
    values, direction = source.values * rng.uniform(0.3, 1.2, len(source.values)), source.values.copy()
    direction *= rng.normal(size=len(values))
    if len(source.cache.dominances.nodes) == 1:
        values[-1], direction[-1] = 0.5, 0
    here, slope = source.solve(values, direction[None], None)
    up, down = (spectrum(source, *values + step * direction).ravel() for step in (1e-5, -1e-5))
    assert slope == pytest.approx((up - down) / 2e-5, abs=1e-6 * here.max())
