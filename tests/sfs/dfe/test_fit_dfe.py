import functools
import json
import math
import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import tsneural
from tests.sfs.dfe import truth
from tests.sfs.dfe.truth import SPLIT
from tsneural import InputError, fit_dfe, likelihood_ratio_test
from tsneural.data.spectra.observed import fold
from tsneural.sfs.dfe.leaning import Leanings

GRAPH, SAMPLES, UL = truth.history((5000, 25_000)), {"A": 20}, 0.4
GAMMA = stats.gamma(0.25, scale=200)
TRUE = {"shape": 0.25, "scale": 200 / (2 * truth.SIZE)}
QUIET = {"random_seed": 1, "num_threads": 1}
EXPECTED = UL * truth.by_quadrature(GRAPH, SAMPLES, GAMMA)
NEUTRAL = tsneural.Solver(GRAPH, SAMPLES).spectrum()
DATA = truth.exact(EXPECTED)


@pytest.fixture(scope="module")
def known():
    return fit_dfe(GRAPH, DATA, uL=UL, **QUIET)


def fit_neutral(counts, **options):
    model = tsneural.Model(GRAPH, truth.model_options(GRAPH))
    return tsneural.fit(model, truth.exact(counts), num_starts=1, **options, **QUIET)


@functools.cache
def demography():
    return fit_neutral(0.1 * NEUTRAL, uL=0.1)


def test_it_finds_the_truth_in_every_unit(known):
    assert isinstance(known, tsneural.Fit) and known.converged
    assert known.values == pytest.approx(TRUE | {"h": 0.5}, rel=2e-3)
    assert (known.scale("2Ns").value, known.mean("2Ns").value) == pytest.approx((200, 50), rel=2e-3)
    assert known.share(1, 10).value == pytest.approx(GAMMA.cdf(10) - GAMMA.cdf(1), rel=1e-3)
    assert known.share(5e-5, 5e-4, "s") == pytest.approx(known.share(1, 10))
    stored = json.loads(known.to_json())["estimates"]
    assert sum(each["value"] for name, each in stored.items() if "with 2Ns" in name) == pytest.approx(1)
    assert all(name in known.summary() for name in stored)
    assert pickle.loads(pickle.dumps(known)).summary() == known.summary()


def test_a_shares_interval_ends_where_an_exact_profile_does(known):
    def drop(share):
        def cost(shape):
            scale = 1 / stats.gamma.ppf(share, shape) / (2 * truth.SIZE)
            return -known.objective.evaluate(np.array([shape, scale, 0.5])).log_likelihood

        return known.log_likelihood + optimize.minimize_scalar(cost, bounds=(0.15, 0.4)).fun - 1.96**2 / 2

    value, *ends, extrapolated = known.share(0, 1)
    exact = [optimize.brentq(drop, value, value + side * 0.03, xtol=1e-5) for side in (-1, 1)]
    assert ends == pytest.approx(exact, abs=0.03 * np.ptp(exact)) and not extrapolated


def test_what_the_data_cannot_see_is_left_open(known):
    # Making lethal all that lies past the horizon hardly changes the spectrum, and makes the mean huge.
    assert 10 < known.horizon * 2 * truth.SIZE < 300
    assert known.mean().extrapolated and known.mean().high == math.inf
    assert known.share(1000).low == 0 and known.share(1000).high > GAMMA.sf(300)
    assert "too harmful for these data to weigh" in known.summary()
    weak = truth.exact(UL * truth.by_quadrature(GRAPH, SAMPLES, stats.expon(scale=1), strongest=50))
    mean = fit_dfe(known, weak, uL=UL, distribution="exponential", **QUIET).mean("2Ns")
    assert not mean.extrapolated and 0.8 < mean.low < 1 < mean.high < 1.2


def test_neutral_data_are_found_neutral(known):
    dfe = fit_dfe(known, truth.exact(UL * NEUTRAL), uL=UL, distribution="exponential", **QUIET)
    assert dfe.share(0, 1).low > 0.9
    assert "check uL" not in dfe.summary()


def test_folded_and_misidentified_data_give_the_same_dfe(known):
    assert fit_dfe(known, fold(DATA), uL=UL, **QUIET).values == pytest.approx(known.values, rel=2e-3)
    flipped = truth.exact(0.95 * EXPECTED + 0.05 * EXPECTED[::-1])
    dfe = fit_dfe(known, flipped, uL=UL, fit_ancestral_misid=True, **QUIET)
    assert dfe.values == pytest.approx(known.values | {"p_misid": 0.05}, rel=2e-3)


def test_a_dominance_is_recovered():
    data = truth.exact(100 * truth.by_quadrature(GRAPH, {"A": 10}, stats.expon(scale=8), h=0.2))
    dfe = fit_dfe(GRAPH, data, uL=100, distribution="exponential", fit_dominance=True, **QUIET)
    assert dfe.values == pytest.approx({"scale": 4e-4, "h": 0.2}, rel=0.01)


def test_the_ratio_test_finds_a_neutral_share_only_where_there_is_one(known):
    options = {"uL": UL, "distribution": "exponential", **QUIET}
    selected = truth.by_quadrature(GRAPH, SAMPLES, stats.expon(scale=20))
    for share in (0, 0.2):
        data = truth.exact(UL * (share * NEUTRAL + (1 - share) * selected))
        full, simple = fit_dfe(known, data, neutral=True, **options), fit_dfe(known, data, **options)
        assert full.values["p_neutral"] == pytest.approx(share, abs=2e-3)
        assert (likelihood_ratio_test(full, simple).p_value < 1e-6) == bool(share)
    exponential = fit_dfe(known, DATA, **options)
    assert likelihood_ratio_test(known, exponential, nested={"shape": 1}).p_value < 1e-6


def test_bins_hold_the_shares_of_a_smooth_distribution(known, monkeypatch):
    # With this many sites, the flatness of the bins matters far more than noise.
    dfe = fit_dfe(known, truth.exact(100 * EXPECTED), uL=100 * UL, distribution="discrete", **QUIET)
    for low, high in ((0, 1), (1, 10)):
        share = dfe.share(low, high)
        assert share.low < GAMMA.cdf(high) - GAMMA.cdf(low) < share.high < share.low + 0.3
    monkeypatch.setattr(Leanings, "reach", lambda *_: 0.0)
    flat = dfe.share(0, 1)
    assert not flat.low < GAMMA.cdf(1) < flat.high


def test_the_ratio_test_finds_effects_that_differ_between_demes():
    samples, options = {"A": 3, "B": 3}, {"uL": 10, "distribution": "exponential", **QUIET}
    effects = stats.expon(scale=3).ppf((np.arange(8) + 0.5) / 8)
    pairs = np.array(
        [
            [tsneural.Solver(SPLIT, samples, gamma={"A": -a, "B": -b}).spectrum() for b in effects]
            for a in effects
        ]
    )
    data = truth.exact(10 * (0.4 * pairs.diagonal().mean(-1) + 0.6 * pairs.mean((0, 1))), ("A", "B"))
    shared = fit_dfe(SPLIT, data, **options)
    apart = fit_dfe(shared, data, correlated=True, **options)
    assert shared.values["correlation"] == 1 and apart.values["correlation"] == pytest.approx(0.4, abs=0.1)
    assert likelihood_ratio_test(apart, shared).p_value < 1e-6


def test_an_end_that_is_open_in_s_is_open_in_2ns():
    data = truth.exact(0.01 * truth.by_quadrature(GRAPH, SAMPLES, stats.gamma(0.3, scale=1e6)))
    dfe = fit_dfe(demography(), data, uL=0.01, **QUIET)
    assert dfe.scale("s").high == dfe.scale("2Ns").high == math.inf


def test_linkage_widens_the_errors_and_the_bootstrap_agrees(known):
    data = truth.sampled(np.random.default_rng(1), EXPECTED, clump=4, num_blocks=100)
    dfe = fit_dfe(known, data, uL=UL, **QUIET)
    assert dfe.standard_errors["shape"] == pytest.approx(2 * known.standard_errors["shape"], rel=0.3)
    spread = dfe.bootstrap(60, num_threads=1)["shape"].std()
    assert spread == pytest.approx(dfe.standard_errors["shape"], rel=0.3)


def test_the_demographys_error_is_that_of_refitting_it(known):
    # To first order, the variance is the sum over neutral entries of (change in the estimate)^2 x variance.
    def shape(counts):
        graph = fit_neutral(counts, uL=0.1).graph
        return fit_dfe(graph, DATA, uL=UL, num_starts=1, **QUIET).values["shape"]

    point, root = demography().uncertainty.point, np.sqrt(0.1 * NEUTRAL[1:-1])
    felt = np.linalg.qr((point.jacobian * root).T)[0].T  # no other change of the counts moves the fit
    changes = [shape(0.1 * NEUTRAL + np.pad(0.2 * row * root, 1)) - known.values["shape"] for row in felt]
    dfe = fit_dfe(demography(), DATA, uL=UL, **QUIET)
    added = dfe.standard_errors["shape"] ** 2 - known.standard_errors["shape"] ** 2
    assert math.sqrt(added) == pytest.approx(np.linalg.norm(changes) / 0.2, rel=0.1)
    assert "demography as exact" in known.summary() and "demography as exact" not in dfe.summary()
    posterior = dfe.posterior(**QUIET)
    assert posterior.sd[0] == pytest.approx(dfe.standard_errors["shape"], rel=0.15)


def test_a_dfe_may_be_wholly_given(known, capfd):
    dfe = fit_dfe(known, DATA, uL=UL, fixed=TRUE, reference_size=500, **QUIET)
    assert dfe.log_likelihood == pytest.approx(known.log_likelihood, abs=0.01)
    assert dfe.scale("2Ns")[:3] == pytest.approx([10] * 3)
    assert dfe.share(0, 0.05)[:3] == pytest.approx([GAMMA.cdf(1)] * 3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("uL", "note"), [(0.12, "as many sites as neutral"), (0.1, "the same as the neutral"), (20, "is lethal")]
)
def test_a_doubtful_scale_is_noted(uL, note):
    dfe = fit_dfe(demography(), DATA, uL=uL, fixed={"shape": 0.25}, num_starts=1, **QUIET)
    assert note in " ".join(dfe.notes)


def test_relative_sizes_are_refused(tmp_path):
    relative = fit_neutral(0.1 * NEUTRAL, fixed={"N0": 1e4})
    (tmp_path / "best.yaml").write_text(relative.to_yaml())
    for given in (relative, relative.graph, tmp_path / "best.yaml"):
        with pytest.raises(InputError, match="fitted without uL"):
            fit_dfe(given, DATA, uL=UL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"uL": None}, "needs uL"),
        ({"uL": 0.01}, "as many sites as neutral"),
        ({"uL": 3e7}, "even lethal mutations"),
        ({"distribution": "beta"}, "must be one of"),
        ({"bins": [1, 10]}, "has no bins"),
        ({"distribution": "discrete", "bins": [10, 1]}, "bins must be"),
        ({"h": 1.5}, "between 0 and 1"),
        ({"h": 0.2, "fit_dominance": True}, "not both"),
        ({"correlated": True}, "two different demes"),
        ({"fixed": {"sigma": 1}}, "cannot fix sigma"),
        ({"fixed": {"p_neutral": 2}}, "p_neutral"),
    ],
)
def test_refusals_name_their_cause(known, options, message):
    with pytest.raises(InputError, match=message):
        fit_dfe(known, DATA, **{"uL": UL} | options)
