import numpy as np
import pytest

from tsneural.arg.sizes.decoder import TIMES
from tsneural.arg.sizes.recent import LONGER_TIMES, expected_lengths, with_recent_sizes
from tsneural.arg.sizes.summary import RARE_BINS, RareAlleles
from tsneural.arg.training.histories import EPOCH_STARTS, first_coalescence_times, spectrum_weights

N, UNIT = 1000, 2e4


def sizes_at(times, rise):
    return 1e4 * rise ** np.maximum(1 - times / 300, 0)


def exact_lengths(rise):
    """In each bin, by Polanski and Kimmel's recursion."""
    middles = (EPOCH_STARTS + np.append(EPOCH_STARTS[1:], np.inf)) / 2
    branches = spectrum_weights(N) @ first_coalescence_times(sizes_at(middles, rise), N)
    return np.add.reduceat(branches[: RARE_BINS[-1] - 1], RARE_BINS[:-1] - 1)


@pytest.mark.parametrize("rise", [1, 0.3, 30])
def test_the_formula_is_close_to_the_exact_spectrum(rise):
    log_sizes = np.log(sizes_at(LONGER_TIMES * UNIT, rise) / UNIT)[None]
    (found,), (jacobian,) = expected_lengths(log_sizes, N, RARE_BINS)
    np.testing.assert_allclose(found, np.log(exact_lengths(rise) / UNIT), atol=0.05)
    moved = expected_lengths(log_sizes + 1e-6 * np.eye(log_sizes.size), N, RARE_BINS)[0]
    np.testing.assert_allclose(jacobian, (moved - found).T / 1e-6, atol=1e-4)


@pytest.mark.parametrize(("rise", "singletons"), [(1, 1), (50, 1), (0.3, 1), (1, 10)])
def test_rare_alleles_move_a_flat_history_to_the_truth(rise, singletons):
    rng, mass, times = np.random.default_rng(1), 0.3, np.array([50, 100, 200])
    counts = rng.poisson(mass * exact_lengths(rise) * np.where(RARE_BINS[:-1] == 1, singletons, 1))
    flat = np.log(1e4 / UNIT) + rng.normal(0, 0.1, (200, len(TIMES)))
    grid, draws = with_recent_sizes(flat, RareAlleles(mass, mass * N, counts, counts.sum()), 1, UNIT, rng)
    found = [np.interp(np.log(times), np.log(grid * UNIT), row) for row in draws]
    low, middle, high = np.quantile(found, [0.025, 0.5, 0.975], axis=0) - np.log(sizes_at(times, rise) / UNIT)
    assert np.all((low < 0) & (high > 0) & (np.abs(middle) < np.log(1.5)))
