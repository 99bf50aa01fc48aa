import dataclasses
import json

import numpy as np
import pytest

from tests.sfs.fitting.problems import SAMPLES, epochs, linked
from tests.sfs.models import EXAMPLES, TRUTH, example_model, options, poisson_sample
from tsneural import Model, expected_sfs, fit
from tsneural.data import load_observed
from tsneural.sfs.fitting.checks.goodness import goodness
from tsneural.sfs.fitting.procedure import make_objective, resamples_of
from tsneural.sfs.fitting.scoring import climb

MODEL = example_model()
QUICK = {"num_starts": 1, "num_threads": 1}


def exact(uL=1.0):
    return expected_sfs(MODEL.graph(TRUTH), SAMPLES, uL=uL)


@pytest.mark.parametrize("kind", ["dense", "sparse", "multinomial", "blocks", "bootstraps"])
def test_p_values_are_even_under_the_true_model(kind):
    uL = 0.002 if kind == "sparse" else 1.0
    spectrum, found = exact(uL), []
    model = Model(MODEL.graph(TRUTH), options(N="demes.A.epochs.0.start_size", T="demes.B.start_time"))
    for seed in range(150):
        is_linked = kind in ("blocks", "bootstraps")
        data = linked(seed, spectrum) if is_linked else load_observed(poisson_sample(spectrum, seed))
        objective = make_objective(model, data, uL=None if kind == "multinomial" else uL)
        resamples = resamples_of(data, None)
        if kind == "bootstraps":
            picks = np.random.default_rng(seed).multinomial(40, [1 / 40] * 40, 60)
            resamples = resamples._replace(spectra=np.tensordot(picks, data.blocks, 1), are_blocks=False)
        point = climb(objective, objective.start, tolerance=1e-3, max_iterations=20).point
        found.append(goodness(objective, point, resamples))
    p_values = np.array([each.p_value for each in found])
    assert p_values.mean() == pytest.approx(0.5, abs=0.08)
    assert 0.005 < np.mean(p_values < 0.05) < 0.11
    assert np.mean([each.dispersion for each in found]) == pytest.approx(1, abs=0.15)


def test_isolation_is_rejected_on_a_genome_with_migration():
    true, isolation = (
        fit(MODEL, EXAMPLES / "two_demes.fs", uL=0.5, fixed=fixed, **QUICK) for fixed in ({}, {"m": 0})
    )
    assert true.goodness_of_fit().verdict == "no sign of misfit"
    assert isolation.goodness_of_fit().misfits
    assert "note: the model misfits" in isolation.summary()
    assert json.loads(isolation.to_json())["goodness_of_fit"]["verdict"] == "misfits"


def test_the_worst_entry_is_named():
    data = poisson_sample(exact(), 1)
    data[3, 2] *= 3
    data.mask[1, 1] = True
    result = fit(MODEL, data, uL=1, **QUICK)
    found = result.goodness_of_fit()
    assert found.worst[0][:2] == ((3, 2), data[3, 2])
    assert found.worst[0].residual == np.nanmax(found.residuals) > 5
    assert np.array_equal(np.isnan(found.residuals), data.mask)
    assert "3 in A, 2 in B" in result.summary()
    assert repr(found).splitlines()[2].split()[:2] == ["3", "2"]


def test_without_blocks_linkage_is_not_blamed_on_the_model():
    data = linked(1, exact())
    blind, seeing = (
        fit(MODEL, each, uL=1, **QUICK).goodness_of_fit()
        for each in (dataclasses.replace(data, blocks=None), data)
    )
    assert (blind.verdict, seeing.verdict) == ("misfits, or sites are linked", "no sign of misfit")
    assert blind.dispersion == pytest.approx(5, rel=0.4)


def test_projected_counts_are_said_to_soften_the_test():
    data = poisson_sample(exact(), 1)
    whole, projected = (fit(MODEL, data, uL=1, projection=sizes, **QUICK) for sizes in (None, [5, 4]))
    assert projected.goodness_of_fit().dispersion < 0.5
    assert "strict test" in projected.summary() and "strict test" not in whole.summary()


def test_a_model_with_a_parameter_for_each_entry_cannot_be_tested():
    graph = epochs([1e4, 2e4], [3000])
    model = Model(graph, options(old="demes.A.epochs.0.start_size", new="demes.A.epochs.1.start_size"))
    result = fit(model, poisson_sample(expected_sfs(graph, {"A": 3}, uL=1), 1), uL=1, **QUICK)
    assert "cannot be tested" in result.summary()
    assert json.loads(result.to_json())["goodness_of_fit"]["p_value"] is None
