"""Fits that climb through projections. Three small demes stand in for four large ones."""

import pickle

import moments
import numpy as np
import pytest

from tests.benchmarks.bench_large import four_demes
from tests.benchmarks.sfs_models import ADMIXTURE, all_free, present
from tests.sfs.fitting.problems import simulated
from tests.sfs.models import example_model, poisson_sample
from tsneural import expected_sfs, fit, swap_in
from tsneural.data import load_observed
from tsneural.sfs.fitting import forecast
from tsneural.sfs.fitting.large import projections
from tsneural.sfs.fitting.large.penalty import SLACK, PenalisedObjective
from tsneural.sfs.fitting.large.transport import TransportedObjective
from tsneural.sfs.fitting.procedure import make_objective

MODEL = all_free(ADMIXTURE)
FREE = ("T_B", "B_0_start_size", "f_C", "m1")
FIXED = {name: value for name, value in zip(MODEL.names, MODEL.values, strict=True) if name not in FREE}
QUICK = {"num_starts": 3, "random_seed": 1, "num_threads": 1}


@pytest.mark.parametrize("is_flawed", [False, True])
def test_it_agrees_with_the_plain_fit(is_flawed, monkeypatch, tmp_path):
    data, uL = simulated(ADMIXTURE, present(ADMIXTURE, 7), 1e4 if is_flawed else 1e5, 1)
    if is_flawed:
        data.mask[3, 3, 3] = data.mask[1, 0, 0] = True
        data, uL = data.fold(), None
    plain = fit(MODEL, data, uL=uL, fixed=FIXED, **QUICK)
    monkeypatch.setitem(projections.LARGE, 3, 1)
    staged, resumed = (fit(MODEL, data, uL=uL, fixed=FIXED, checkpoint=tmp_path, **QUICK) for _ in range(2))
    assert isinstance(staged.objective, TransportedObjective) and staged.converged
    assert resumed.to_json() == staged.to_json()
    assert staged.log_likelihood == pytest.approx(plain.log_likelihood, abs=0.02)
    assert staged.theta == pytest.approx(plain.theta, rel=1e-3)
    for name in FREE:
        assert staged.intervals[name] == pytest.approx(
            plain.intervals[name], abs=0.07 * np.ptp(plain.intervals[name])
        )
    refits = [each.bootstrap(2, parametric=True, num_threads=1)["T_B"] for each in (staged, plain)]
    assert refits[0] == pytest.approx(refits[1], abs=0.5 * plain.standard_errors["T_B"])
    assert pickle.loads(pickle.dumps(staged.objective)).evaluate(MODEL.values).log_likelihood < 0


def test_a_function_climbs_through_projections_too(monkeypatch):
    def function(params, ns):
        size, time = params
        spectrum = moments.Demographics2D.split_mig([size, 1, time, 1], [ns[0], ns[1] + ns[2]])
        spectrum = spectrum.split(1, ns[1], ns[2])
        spectrum.integrate([1, 1, 1], 0.05)
        return spectrum

    monkeypatch.setitem(projections.LARGE, 3, 1)
    result = fit(
        function, 1e4 * swap_in(function, ns=(6, 6, 6), upper=[3, 3])([0.4, 0.2], (6, 6, 6)), **QUICK
    )
    assert isinstance(result.objective, TransportedObjective)
    assert list(result.values.values()) == pytest.approx([0.4, 0.2], rel=0.01)


def test_four_demes_are_projected_despite_a_masked_entry():
    data = np.ma.masked_array(np.ones((13,) * 4), False)
    data[6, 6, 6, 6] = np.ma.masked
    observed = load_observed(data, pop_ids=["d0", "d1", "d2", "d3"])
    projected = projections.projections(make_objective(all_free(four_demes()), observed))
    assert [(level.data.sample_sizes[0], level.data.mask.sum()) for level in projected] == [(2, 2), (4, 2)]


def test_the_penalty_is_a_normal_prior_with_its_gradient():
    model = example_model()
    plain = make_objective(model, load_observed(expected_sfs(model.graph(), {"A": 4, "B": 4}, uL=1)), uL=1)
    logs, penalised = np.linspace(-1, 1, len(model.names)), PenalisedObjective(plain)
    ours, theirs = (each.in_logs(model.values * np.exp(logs)) for each in (penalised, plain))
    assert theirs.log_likelihood - ours.log_likelihood == pytest.approx(logs @ logs / 2 / SLACK**2, rel=0.01)
    assert plain.gradient(theirs) - penalised.gradient(ours) == pytest.approx(logs / SLACK**2, abs=0.01)


def test_a_slow_fit_says_so_first(monkeypatch, caplog):
    model = example_model()
    data = poisson_sample(expected_sfs(model.graph(), {"A": 4, "B": 4}, uL=1), 1)
    for seconds, is_slow in ((1e-3, False), (1.0, True)):
        monkeypatch.setattr(forecast, "_seconds", lambda *_, seconds=seconds: seconds)
        fit(model, data, uL=1, **QUICK)
        assert ("will take about 8 minutes" in caplog.text) == is_slow
