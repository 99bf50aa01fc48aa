import pickle

import dadi
import demes
import moments
import numpy as np
import pytest

import tsneural
from tests.benchmarks.sfs_models import YRI_CEU_BEST, yri_ceu
from tests.sfs.fitting.problems import simulated, two_way_split
from tests.sfs.host_models import neutral_models, traced
from tests.sfs.models import error, options, poisson_sample
from tsneural import InputError, fit
from tsneural.data import load_observed
from tsneural.sfs.fitting.sources.functions import TracedSource
from tsneural.sfs.fitting.sources.parameters import FunctionParameters
from tsneural.sfs.swap import api
from tsneural.sfs.swap.teachers import FunctionTeacher

SPLIT = moments.Demographics2D.split_mig
QUICK = {"num_starts": 2, "random_seed": 1, "num_threads": 1}


def source_of(function, params, ns):
    teacher, count = FunctionTeacher(function, (), {}, None, is_solver=True), len(params)
    parameters = FunctionParameters(
        list(map(str, range(count))), np.zeros(count), np.full(count, 9.0), params
    )
    return TracedSource(teacher, parameters, load_observed(np.ones(np.add(ns, 1))), None)


def two_histories(params, ns):
    *shared, share, wrong = params
    mixed = share * SPLIT(shared, ns) + (1 - share) * SPLIT([*shared[:3], 0], ns)
    return moments.Misc.flip_ancestral_misid(mixed, wrong)


def with_a_hump(params, ns):
    height, time = params
    spectrum = moments.Demographics1D.snm(ns)
    spectrum.integrate(lambda t: [1 + height * (0.5 < t / time < 0.8)], time)
    return spectrum


def selected(params, ns):
    size, gamma = params
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0], gamma=gamma))
    spectrum.integrate([size], 0.2, gamma=gamma)
    return spectrum


def pulsed(params, ns, pts):
    share, time = params
    xx = dadi.Numerics.default_grid(pts)
    phi = dadi.Integration.two_pops(
        dadi.PhiManip.phi_1D_to_2D(xx, dadi.PhiManip.phi_1D(xx)), xx, time, 0.3, 2
    )
    phi = dadi.PhiManip.phi_2D_admix_1_into_2(phi, share, xx, xx)
    phi = dadi.Integration.two_pops(phi, xx, time, 0.5, 2, frozen1=True)
    return dadi.Spectrum.from_phi(phi, ns, (xx, xx))


def ends_in_admixture(params, ns):
    return SPLIT([0.5, 2, params[0], 0], [ns[0] + ns[2], ns[1] + ns[2]]).admix(0, 1, ns[2], params[1])


def transposed(params, ns):
    return (1.0 * SPLIT(params, ns)).transpose()


@pytest.mark.parametrize(
    ("function", "params", "ns"),
    [
        (yri_ceu, YRI_CEU_BEST, (6, 5)),
        (yri_ceu, [1, 1, 1, 1, 0.3, 0.3], (4, 4)),  # no growth is a history of its own kind
        (two_histories, [2, 0.5, 0.3, 1.5, 0.7, 0.05], (5, 4)),
        (with_a_hump, [3, 0.4], (10,)),
        (selected, [2, 3], (10,)),
        (pulsed, [0.2, 0.1], (4, 4)),
    ],
)
def test_the_jacobian_matches_differences(function, params, ns):
    source = source_of(function, values := np.array(params, float), ns)
    rows = source.solve(values, np.diag(values), None)[:, 1:-1]
    for step, row in zip(np.diag(1e-3 * values), rows[1:], strict=True):
        up, down = (source.solve(values + s * step, np.empty((0, len(values))), values)[0] for s in (1, -1))
        assert row / rows[0] == pytest.approx((up - down)[1:-1] / 2e-3 / rows[0], abs=2e-5)


def test_graphs_give_the_functions_spectra():
    cases = [(pulsed, 2, 2), (ends_in_admixture, 2, 3), (transposed, 4, 2)]
    for host in (moments, dadi):
        for count in (1, 2, 3):
            cases += [
                (function, len(names), count) for function, names in neutral_models(host, count) if names
            ]
    rng = np.random.default_rng(1)
    for function, num_params, count in cases:
        values, ns = rng.uniform(0.1, 0.6, num_params), (3,) * count
        graph = source_of(function, values, ns).graph(values)
        ours = tsneural.expected_sfs(graph, {f"pop{i}": 3 for i in range(count)})
        assert error(ours, traced(function, values, ns)) < 2e-3, function.__name__


@pytest.fixture(scope="module")
def split():
    return simulated(two_way_split(4000, 5e-5, 5e-5), {"A": 6, "B": 6}, 3e4, 1, copies=3)


def test_a_function_and_its_demes_model_give_one_fit(split):
    data, uL = split
    places = {name: f"demes.{name}.epochs.0.start_size" for name in "RAB"}
    places |= {"T": "demes.R.epochs.0.end_time", "m": "migrations.0.rate"}
    theirs = fit(tsneural.Model(two_way_split(3000, 1e-4, 1e-4), options(**places)), data, uL=uL, **QUICK)
    ours = fit(SPLIT, data, uL=uL, lower=[0.01, 0.01, 0, 0], upper=[10, 10, 3, None], **QUICK)
    assert list(ours.values) == ["nu1", "nu2", "T", "m", "N_ref"]
    assert (ours.log_likelihood, ours.aic) == pytest.approx((theirs.log_likelihood, theirs.aic), abs=0.02)
    assert ours.standard_errors["N_ref"] == pytest.approx(theirs.standard_errors["R"], rel=0.01)
    assert ours.graph["B"].start_time == pytest.approx(theirs.values["T"], rel=1e-3)
    assert ours.units["T"] == "2 N_ref generations"
    assert ours.log_likelihood == pytest.approx(moments.Inference.ll(ours.spectrum, data.spectrum))
    assert pickle.loads(pickle.dumps(ours.objective)).evaluate(ours.point.values).log_likelihood < 0


def test_a_wrapped_dadi_function_on_folded_data(split, tmp_path):
    data = split[0].spectrum.fold()
    function = dadi.Numerics.make_extrap_log_func(dadi.Demographics2D.split_mig)
    result = fit(function, data, **QUICK)
    theirs = function(list(result.values.values()), (6, 6), [30, 40, 50])
    assert result.log_likelihood == pytest.approx(dadi.Inference.ll_multinom(theirs, data), abs=0.3)
    assert "placeholder" in result.to_yaml().splitlines()[0]
    assert demes.loads(result.to_yaml())["B"].epochs[0].start_size == pytest.approx(
        1e4 * result.values["nu2"]
    )
    assert len(tsneural.plot_fit(result).axes) > 3


def test_a_lower_bound_of_zero_is_reached():
    data = 1e4 * traced(SPLIT, [1, 2, 0.5, 0], (6, 6))
    result = fit(
        SPLIT, data, lower=[0.1, 0.1, 0, 0], upper=[9] * 4, names=list("abtm"), fixed={"t": 0.4}, **QUICK
    )
    assert (result.values["m"], result.at_bounds, result.intervals["m"][0]) == (0, ["m"], 0)


@pytest.mark.parametrize(("lower", "upper"), [(-50, 0), (-50, 10), (-8, 30)])
def test_a_negative_parameter(lower, upper):
    data = poisson_sample(3e4 * traced(selected, [2, -4], (12,)), 1)
    result = fit(selected, data, lower=[0.1, lower], upper=[10, upper], **QUICK)
    gamma, spread, (low, high) = (
        each["gamma"] for each in (result.values, result.standard_errors, result.intervals)
    )
    assert low < gamma < high and low < -4 < high
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.1)
    held = fit(selected, data, lower=[0.1, lower], upper=[10, upper], fixed={"gamma": high}, **QUICK)
    assert tsneural.likelihood_ratio_test(result, held).p_value == pytest.approx(0.05, abs=0.01)
    if upper == 10:
        posterior = result.posterior(random_seed=1, num_draws=256, n_iterations=20, num_threads=1)
        assert (posterior.mean[1], posterior.sd[1]) == pytest.approx((gamma, spread), abs=0.3 * spread)


def untraceable(params, ns):
    height, slope = params
    counts = np.arange(ns[0] + 1.0)
    return moments.Spectrum((1 + height * (counts / ns[0]) ** 2) / np.maximum(counts, 1) ** slope)


def test_an_untraceable_function_is_fitted_by_a_network_and_scored_by_itself(monkeypatch):
    monkeypatch.setattr(api, "HOST_STEPS", 200)
    data = poisson_sample(1e4 * untraceable([0.8, 1.2], [12]), 1)
    result = fit(untraceable, data, lower=[0, 0.5], upper=[3, 2], **QUICK)
    best = list(result.values.values())
    assert result.log_likelihood == pytest.approx(
        moments.Inference.ll_multinom(untraceable(best, [12]), data)
    )
    errors = moments.Godambe.FIM_uncert(untraceable, best, data)[:2]
    assert list(result.standard_errors.values()) == pytest.approx(errors, rel=0.03)
    assert best == pytest.approx(moments.Inference.optimize_log(best, data, untraceable), rel=0.01)
    assert not result.has_graph and tsneural.plot_fit(result).axes
    with pytest.raises(InputError, match="finite lower and upper"):
        fit(untraceable, data)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lower": [0, 0], "upper": [1] * 4}, "lower has 2, upper has 4"),
        ({"upper": [1] * 3}, "fails at all values"),
        ({"upper": [1] * 4, "start": {"T": 2}}, "outside its bounds"),
        ({"start": {"t": 2}}, "the parameters are nu1"),
        ({"names": ["a"] * 4}, "different"),
        ({"lower": [1] * 4, "upper": [1] * 4}, "fixed="),
        ({"fixed": {"m": "none"}}, "finite number"),
    ],
)
def test_bad_arguments(split, keywords, message):
    with pytest.raises(InputError, match=message):
        fit(SPLIT, split[0], **keywords)


def test_axes_in_another_order_are_refused(split):
    with pytest.raises(InputError, match="reorder"):
        fit(SPLIT, split[0], func_kwargs={"pop_ids": ["B", "A"]})
