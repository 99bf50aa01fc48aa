import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tsneural.optional import import_moments
from tsneural.sfs.balance_wheel.predictor import Mixture, Whitening, to_mixture

RAW_ROWS = {1: 3, 2: 6, 3: 10}


def random_mixture(seed, num_axes, spread=2.0):
    raw = np.random.default_rng(seed).normal(scale=spread, size=(1, RAW_ROWS[num_axes], 60))
    return to_mixture(torch.tensor(raw, dtype=torch.float32))


def test_a_component_is_a_product_of_beta_binomials():
    mixture = Mixture(
        torch.tensor([[3.0]]), torch.tensor([[[0.2]], [[40.0]]]), torch.tensor([[[5.0]], [[7.0]]])
    )
    expected = 3 * np.outer(
        stats.betabinom.pmf(range(7), 6, 0.2, 5), stats.betabinom.pmf(range(61), 60, 40, 7)
    )
    assert mixture.spectrum([6, 60])[0].numpy() == pytest.approx(expected, rel=1e-4, abs=1e-9)


@given(st.integers(0, 1000), st.lists(st.integers(2, 9), min_size=1, max_size=3))
def test_spectra_agree_with_moments_projection(seed, sizes):
    mixture = random_mixture(seed, len(sizes))
    large = import_moments().Spectrum(mixture.spectrum([12] * len(sizes))[0].numpy(), mask_corners=False)
    assert mixture.spectrum(sizes)[0].numpy() == pytest.approx(large.project(sizes).data, rel=1e-4)


@given(st.integers(0, 1000), st.integers(1, 3))
def test_wild_raw_numbers_still_give_a_positive_spectrum(seed, num_axes):
    spectrum = random_mixture(seed, num_axes, spread=100).spectrum([20] * num_axes)
    assert spectrum.isfinite().all() and (spectrum > 0).all()


def test_matching_removes_most_of_the_misfit():
    truth = random_mixture(0, 2)
    known = truth.spectrum([4, 4]).flatten(1)[:, 1:-1]
    wrong = truth._replace(weights=truth.weights * torch.linspace(0.7, 1.5, 60))
    before, after = (
        (mixture.spectrum([4, 4]).flatten(1)[:, 1:-1] / known - 1).abs().max()
        for mixture in (wrong, wrong.matched([4, 4], known))
    )
    assert before > 0.1 > 5 * after


def test_whitening_decorrelates():
    rng = np.random.default_rng(0)
    features = torch.tensor(rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3)) + 5, dtype=torch.float32)
    whitening = Whitening(3)
    whitening.adapt(features, floor=1e-9)
    assert whitening(features).T.cov().numpy() == pytest.approx(np.eye(3), abs=1e-3)
