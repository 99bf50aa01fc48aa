"""Two classes of loci."""

import demes
import moments
import numpy as np
import pytest

from tests.sfs.fitting.problems import SAMPLES, two_way_split
from tests.sfs.models import options
from tsneural import InputError, Model, expected_sfs, fit
from tsneural.data import load_observed
from tsneural.sfs.fitting.procedure import make_objective

# The split's time equals a size that is not free, so the two share a number.
MODEL = Model(two_way_split(1e4, 1e-4, 1e-4), options(m="migrations.0.rate", N="demes.B.epochs.0.start_size"))
QUICK = {"num_starts": 3, "num_threads": 1, "random_seed": 1}


def mixture(rate, factor, share):
    first = two_way_split(1e4, 2e-4, 2e-4)
    second = two_way_split(1e4, rate, rate, factor * np.array([1e4, 1e4, 2e4]))
    return (1 - share) * expected_sfs(first, SAMPLES, uL=1) + share * expected_sfs(second, SAMPLES, uL=1)


@pytest.mark.parametrize(
    ("classes", "rate", "factor"),
    [("migration", 1e-5, 1), ("size", 2e-4, 0.2), ("migration, size", 2e-5, 0.4), (["m"], 1e-5, 1)],
)
def test_the_second_class_is_recovered(classes, rate, factor):
    data = mixture(rate, factor, 0.35)
    result = fit(MODEL, data, uL=1, locus_classes=classes, **QUICK)
    truth = {"m": 2e-4, "N": 2e4, "m_class2": rate, "size_class2": factor, "share_class2": 0.35}
    assert result.values == pytest.approx({name: truth[name] for name in result.values}, rel=0.01)
    assert result.aic < fit(MODEL, data, uL=1, **QUICK).aic - 10
    assert demes.loads(result.to_yaml()).migrations[0].rate == pytest.approx(2e-4, rel=0.01)
    assert "first of two classes" in result.to_yaml() and "first of two classes" in result.graph.description


def test_the_jacobian_matches_differences():
    data = load_observed(mixture(1e-5, 0.5, 0.3))
    objective = make_objective(MODEL, data, locus_classes=["migration", "size", "N"], misid=0.02)
    values = objective.start
    for row, step in zip(objective.in_logs(values).jacobian, np.diag(1e-4 * values), strict=True):
        up, down = (objective.evaluate(values + s * step, anchor=values).expected for s in (1, -1))
        assert row == pytest.approx(np.log(up / down) / 2e-4, abs=1e-6)


def test_a_function_gets_classes_too():
    result = fit(moments.Demographics2D.split_mig, mixture(1e-5, 1, 0.35), locus_classes="migration", **QUICK)
    truth = {"nu1": 1, "nu2": 2, "T": 0.5, "m": 4, "m_class2": 0.2, "share_class2": 0.35}
    assert result.values == pytest.approx(truth, rel=0.02)


def test_one_class_leaves_the_second_unidentified():
    result = fit(MODEL, mixture(2e-4, 1, 0), uL=1, locus_classes="migration", **QUICK)
    assert result.intervals["share_class2"][0] < 0.01
    assert "m_class2" in result.unidentifiable + result.at_bounds


def test_bad_classes_name_their_fault():
    data = mixture(1e-5, 1, 0.3)
    for model, keywords, message in [
        (MODEL, {"locus_classes": "flow"}, "choose from migration, size, m, N"),
        (MODEL, {"locus_classes": 2}, "must be 'migration'"),
        (MODEL, {"locus_classes": "m", "fixed": {"share_class2": 2}}, "between 0 and 1"),
        (moments.Demographics2D.split_mig, {"locus_classes": "size"}, "hides its sizes"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(model, data, **keywords)
