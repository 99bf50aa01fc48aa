import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from tsneural import InputError
from tsneural.inference import (
    Adagrad,
    Adam,
    ExpRegularization,
    ExpStepSize,
    GaussPrior,
    Likelihood,
    LogGaussPrior,
    RMSprop,
    SGDMomentum,
    svgd,
)

FLAT = GaussPrior(0, 1e9)


def gaussian(mean, covariance, **extras):
    precision = np.linalg.inv(np.atleast_2d(covariance))

    def value_and_gradient(points):
        gradients = (mean - points) @ precision
        return 0.5 * ((points - mean) * gradients).sum(axis=1), gradients

    return Likelihood(value_and_gradient, **extras)


def gamma(shape):
    return Likelihood(lambda x: (((shape - 1) * np.log(x) - x).sum(axis=1), (shape - 1) / x - 1))


def banana(bend):
    def value_and_gradient(points):
        x, off = points[:, 0], points[:, 1] - bend * points[:, 0] ** 2
        return -0.5 * (x**2 + off**2), np.column_stack([2 * bend * off * x - x, -off])

    return Likelihood(value_and_gradient)


@pytest.mark.parametrize("size", [1, 3, 6, 20])
def test_particles_and_draws_match_a_correlated_gaussian_in_any_units(size):
    rng = np.random.default_rng(size)
    root = (rng.normal(size=(size, size)) + 2) * 10 ** rng.uniform(-4, 4, size)
    sd = np.sqrt((root**2).sum(axis=0))
    posterior = svgd(gaussian(3 * sd, root.T @ root), np.ones(size), prior=FLAT, random_seed=1)
    assert posterior.converged and not posterior.check.repair_steps
    assert posterior.particles.std(axis=0) == pytest.approx(sd, rel=0.02)
    assert posterior.sd == pytest.approx(sd, rel=0.04)
    assert posterior.mean == pytest.approx(3 * sd, rel=0.02)
    assert posterior.map == pytest.approx(3 * sd, rel=1e-3)


@pytest.mark.parametrize(("lower", "upper"), [(0, None), (0, 200)])
def test_a_skewed_posterior_has_the_right_map_and_hpd(lower, upper):
    posterior = svgd(gamma(4), [50.0], lower=lower, upper=upper, prior=FLAT, random_seed=1)
    assert [*posterior.map, *posterior.mean, *posterior.sd] == pytest.approx([3, 4, 2], rel=0.02)
    ends = posterior.hpd()[0]
    assert np.diff(stats.gamma(4).cdf(ends)) == pytest.approx(0.95, abs=0.005)
    assert ends == pytest.approx([0.7125, 7.9483], abs=0.2)


def test_a_wall_fails_the_check_and_is_repaired():
    inner = gaussian(np.array([3.0, 5.0]), 0.01 * np.eye(2)).value_and_gradient
    walled = Likelihood(lambda x: (np.where(x[:, 0] > x[:, 1], inner(x)[0], -np.inf), inner(x)[1]))
    posterior = svgd(walled, [100.0, 1.0], lower=0, prior=FLAT, random_seed=1)
    assert not posterior.check.passed and posterior.converged
    assert "repair" in posterior.summary()
    assert (posterior.draws[:, 0] > posterior.draws[:, 1]).all()
    assert posterior.map == pytest.approx([4, 4], abs=0.01)
    assert posterior.sd == pytest.approx([0.1 / np.sqrt(2)] * 2, rel=0.08)


def test_a_wild_learning_rate_is_clipped_reported_and_repaired():
    posterior = svgd(gaussian(0, np.eye(2)), [1, 1], prior=FLAT, learning_rate=1e6, random_seed=1)
    assert np.linalg.norm(np.diff(posterior.history, axis=0), axis=2).max() <= 1 + 1e-6
    assert posterior.analyze_trace().settled_at is None
    assert posterior.sd == pytest.approx([1, 1], rel=0.06)


def test_particles_that_are_a_little_off_are_reweighted():
    posterior = svgd(gamma(3), [1], lower=0, prior=FLAT, learning_rate=0, random_seed=1)
    assert posterior.check.reweighted and not posterior.check.repair_steps
    assert [*posterior.mean, *posterior.sd] == pytest.approx([3, 3**0.5], rel=0.02)


def test_a_curved_ridge_is_reported_as_a_failure(caplog):
    posterior = svgd(banana(20), [1, 1], prior=FLAT, random_seed=1)
    assert not posterior.converged and not posterior.as_dict()["converged"]
    assert "NOT CONVERGED" in posterior.summary() and "not reliable" in caplog.text


def test_a_ridge_between_bounds_is_repaired_and_the_bar_follows_every_stage(capsys):
    """Only the ratio is seen, so the log-uniform prior stays: ln a is uniform from 0 to ln 100."""

    def ratio(points):
        gap = np.log(points[:, 1] / points[:, 0] / 10) / 0.01
        return -0.5 * gap**2, (gap / 0.01)[:, None] * [1, -1] / points

    posterior = svgd(Likelihood(ratio), [5, 50], lower=1, upper=1000, random_seed=1, progress=True)
    assert posterior.converged and 0 < posterior.check.repair_steps < 600
    assert stats.kstest(np.log(posterior.draws[:, 0]), stats.uniform(0, np.log(100)).cdf).statistic < 0.04
    assert np.log(posterior.draws[:, 1] / posterior.draws[:, 0]).std() == pytest.approx(0.01, rel=0.06)
    shown = capsys.readouterr().err
    assert all(stage in shown for stage in ("peak", "SVGD", "check", "repair", "drawn: 100%"))


def test_many_skewed_parameters_are_repaired_by_langevin_steps():
    posterior = svgd(gamma(1), np.ones(14), lower=0, prior=FLAT, random_seed=1)
    assert posterior.converged and posterior.check.repair_steps
    assert stats.kstest(posterior.draws.ravel(), stats.expon.cdf).statistic < 0.02


def test_the_repair_keeps_to_its_bound():
    posterior = svgd(banana(20), [1, 1], prior=FLAT, max_repair_steps=300, random_seed=1)
    assert posterior.check.repair_steps == 300 and not posterior.converged


def test_a_second_peak_is_reported():
    two = Likelihood(lambda x: (-50 * ((np.abs(x) - 5) ** 2).sum(axis=1), -100 * (x - 5 * np.sign(x))))
    posterior = svgd(two, [[4.0], [-4.0]], prior=FLAT, random_seed=1)
    assert not posterior.converged and "another peak" in posterior.summary()


@pytest.mark.parametrize(("shift", "outcome"), [(0.01, "confirmed"), (0.3, "corrected"), (4, "corrected")])
def test_the_exact_likelihood_overrules_an_approximate_one(shift, outcome):
    exact = gaussian(shift, np.eye(2)).value_and_gradient
    posterior = svgd(gaussian(0, np.eye(2), exact=lambda x: exact(x)[0]), [1, 1], prior=FLAT, random_seed=1)
    assert outcome in posterior.summary()
    assert posterior.mean == pytest.approx([shift] * 2, abs=0.1)
    assert posterior.sd == pytest.approx([1, 1], rel=0.08)


@pytest.mark.parametrize("temper", [True, False])
def test_linkage_gives_the_sandwich_covariance_and_leaves_an_unseen_parameter_its_prior(temper):
    sensitivity = np.array([[1e4, 5e3, 0], [5e3, 1e4, 0], [0, 0, 1e-12]])
    variability = np.diag([1e6, 1e5, 0])
    likelihood = gaussian(
        5, np.linalg.inv(sensitivity), linkage=lambda _: (sensitivity, variability), temper=temper
    )
    posterior = svgd(likelihood, [1, 1, 1], lower=0, prior={2: LogGaussPrior(0, 0.5)}, random_seed=1)
    inverse = np.linalg.inv(sensitivity[:2, :2])
    assert np.cov(posterior.draws[:, :2].T) == pytest.approx(
        inverse @ variability[:2, :2] @ inverse, rel=0.08
    )
    assert np.log(posterior.draws[:, 2]).std() == pytest.approx(0.5, rel=0.04)


def test_a_plateau_that_only_tempering_raises_gives_way_to_the_main_peak():
    def peak_on_plateau(points):
        peak = -0.5 * (points**2).sum(axis=1)
        values = np.logaddexp(peak, -40)
        return values, -points * np.exp(peak - values)[:, None]

    likelihood = Likelihood(peak_on_plateau, linkage=lambda _: (np.eye(2), np.diag([36.0, 1])))
    posterior = svgd(likelihood, [0.1, 0.1], prior=GaussPrior(0, 100), random_seed=1)
    assert posterior.converged and "main peak" in posterior.summary()
    assert posterior.sd == pytest.approx([6, 1], rel=0.05)


def test_fixed_and_tied_parameters():
    likelihood = gaussian(np.array([1.0, 3.0, 9.0]), np.eye(3))
    posterior = svgd(likelihood, [0, 0, 0], names=list("abc"), fixed={"c": 2}, tied=[("a", 1)], random_seed=1)
    assert posterior.mean == pytest.approx([2, 2, 2], abs=0.02)
    assert posterior.sd == pytest.approx([0.5**0.5, 0.5**0.5, 0], abs=0.02)
    assert (posterior.draws[:, 0] == posterior.draws[:, 1]).all()
    assert posterior.summary().splitlines()[3].split()[:3] == ["c", "yes", "2"]


def test_regularization_acts_early_and_leaves_no_trace():
    likelihood = gaussian(10, 1, moment_gaps=lambda points, _: points - 14)
    posterior = svgd(likelihood, [9], regularization=ExpRegularization(5, 5), random_seed=1)
    assert posterior.history[20].mean() > 12
    assert posterior.particles.mean() == pytest.approx(10, abs=0.05)
    assert posterior.particles.std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "optimizer", [Adam(), Adam(ExpStepSize(0.1, 0.01, 30)), SGDMomentum(), RMSprop(), Adagrad()], ids=repr
)
def test_every_optimiser_moves_the_particles_to_the_posterior(optimizer):
    posterior = svgd(gamma(3), [1], lower=0, prior=FLAT, optimizer=optimizer, n_iterations=150, random_seed=1)
    assert len(posterior.history) == 151
    assert abs(posterior.history[0].mean() - 3) > 0.4  # Laplace's approximation is off
    assert posterior.particles.mean() == pytest.approx(3, abs=0.1)


def test_functions_in_jax_or_scipy_serve_as_density_and_prior_and_leave_precision_alone():
    import jax.numpy as jnp

    def density(x):
        return -0.5 * jnp.sum((x - 1e6 - 0.02) ** 2) * 1e4  # beyond float32

    for prior in (lambda x: stats.norm.logpdf(x[0], 1e6, 0.01), [lambda x: -0.5e4 * (x - 1e6) ** 2]):
        options = {"n_particles": 8, "n_iterations": 10, "num_draws": 256, "random_seed": 1}
        posterior = svgd(density, [1e6 + 1], prior=prior, **options)
        assert posterior.mean - 1e6 == pytest.approx([0.01], abs=5e-4)
        assert posterior.sd == pytest.approx([0.01 / np.sqrt(2)], rel=0.06)
    assert jnp.ones(1).dtype == jnp.float32


def test_a_seed_repeats_a_fit_and_a_drawn_one_is_recorded():
    first = svgd(gamma(4), [1], lower=0)
    assert (svgd(gamma(4), [1], lower=0, random_seed=first.random_seed).draws == first.draws).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {0: 1, 1: 1}}, "every parameter is fixed"),
        ({"fixed": {"x": 1}}, "no parameter 'x'"),
        ({"fixed": [1, 2]}, "fixed must map"),
        ({"fixed": {0: -1}}, "outside its bounds"),
        ({"tied": [0, 1]}, "groups"),
        ({"prior": [FLAT]}, "2 parameters"),
        ({"prior": "wide"}, "a prior must be"),
        ({"names": ["a", "a"]}, "different names"),
        ({"upper": 0}, "no room"),
        ({"max_repair_steps": 10}, "at least 300"),
        ({"n_particles": 2}, "at least 4"),
        ({"n_particles": 10**5}, "limits"),
        ({"optimizer": "adam"}, "optimizer must be"),
        ({"learning_rate": -1}, "learning rate"),
        ({"regularization": 1}, "no moments"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        svgd(gamma(4), [1, 1], lower=0, **options)


def test_a_start_that_the_density_forbids_is_refused():
    with pytest.raises(InputError, match="not finite at the start"):
        svgd(gamma(4), [-1])


def test_a_default_fit_loads_no_framework():
    script = """
import sys
from tsneural.phasetype import block_counting
block_counting(3).svgd([0.5, 1.0, 2.0], num_draws=256).summary()
print(*sorted({"jax", "optax", "matplotlib", "numba", "torch"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
