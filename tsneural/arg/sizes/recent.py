"""The sizes of the last few hundred generations, from the rare alleles of a large sample.

Each rare allele marks a clade that formed recently. Of n lineages, a share p = 1 / (1 + n H / 2) is left
when H, the integral of the coalescence rate, has built up, and their sizes are geometric. So

    the sites with i carriers = mutation rate x n x the integral of p^2 (1 - p)^(i - 1) dt

Each of the decoder's draws is loosened in recent times, and then moved to fit those counts, with noise
added to them: randomised maximum likelihood (Oliver, He and Reynolds 1996).
"""

import itertools

import numpy as np
from scipy.special import softmax

from tsneural.arg.sizes.decoder import TIMES
from tsneural.arg.sizes.summary import MAX_HAPLOTYPES, RARE_BINS, RareAlleles

NUM_EARLIER = 4  # the steps by which the decoder's grid is carried on towards the present
LONGER_TIMES = np.concatenate([TIMES[0] ** 2 / TIMES[NUM_EARLIER:0:-1], TIMES])
MAX_FREQUENCY = 0.1  # up to which the formula holds
LOOSENED = 0.15  # in mean pair coalescence times
# The spreads of changes in the rate of growth, and of errors in ln of the singletons, with their odds.
# False singletons look like a last burst of growth, and can far outnumber the true ones.
GROWTH_SPREADS = {0.1: 0.3, 0.3: 0.3, 0.9: 0.25, 2.0: 0.15}
SINGLETON_ERRORS = {0.03: 0.45, 0.12: 0.3, 0.5: 0.15, 2.0: 0.1}
WIGGLE, MODEL_ERROR = 0.25, 0.02  # in ln size, and in ln of any count
NUM_STEPS, MAX_STEP = 12, 1.0
DRAWS_AT_ONCE = 500

_EDGES = np.concatenate([[0], np.geomspace(1e-5, TIMES[-1], 100)])
_WIDTHS = np.diff(_EDGES)
_KNOTS = np.eye(len(LONGER_TIMES))
_BASIS = np.array([np.interp(np.log(_EDGES[1:] - _WIDTHS / 2), np.log(LONGER_TIMES), row) for row in _KNOTS])


def expected_lengths(log_sizes: np.ndarray, n: float, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of ln sizes: ln of the branches with carriers between two ``bins``, and its Jacobian."""
    steps = n / 4 * _WIDTHS * np.exp(-log_sizes.clip(-15, 15) @ _BASIS)
    left = 1 / (1 + steps.cumsum(axis=1) - steps / 2)[:, None]
    beyond = bins[:, None] - 1
    tails = left * np.exp(beyond * np.log1p(-left))
    lengths = -np.diff(tails @ _WIDTHS) + 1e-300
    slopes = -np.diff(tails * left * (1 - beyond * left / (1 - left)), axis=1) * _WIDTHS
    later = slopes[..., ::-1].cumsum(axis=-1)[..., ::-1] - slopes / 2
    return np.log(n * lengths), (later * steps[:, None]) @ _BASIS.T / lengths[..., None]


def with_recent_sizes(
    draws: np.ndarray, rare: RareAlleles, ratio: float, time_unit: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid and the ``draws`` of ln size; for a small sample, as they are.

    Times and sizes are in the ``time_unit``. ``ratio`` is that of recombination to mutation.
    """
    n = rare.haplotypes / max(rare.mass, 1e-300)
    if n < MAX_HAPLOTYPES + 0.5:
        return TIMES, draws
    bins = RARE_BINS[MAX_FREQUENCY * n >= RARE_BINS - 1]
    counts = rare.counts[: len(bins) - 1] + 0.5
    seen = np.log(counts / (rare.mass * time_unit))
    # Besides the mutations' own chance, that of the clades; and wrong calls add carriers to the rarest.
    variance = 1 / counts + 2 / (n / bins[1:] + ratio * counts) + MODEL_ERROR**2
    variance += (2 * rare.extra_mutations / rare.sites / bins[:-1]) ** 2

    draws = np.pad(draws, ((0, 0), (NUM_EARLIER, 0)), "edge")
    kinds = list(itertools.product(GROWTH_SPREADS, SINGLETON_ERRORS))
    loosenings = np.array([_loosening(growth) for growth, _ in kinds])
    priors = loosenings @ loosenings.mT + np.cov(draws.T, bias=True)
    variances = variance + np.outer([error**2 for _, error in kinds], bins[:-1] == 1)
    centres = np.tile(draws.mean(axis=0), (len(kinds), 1))
    peaks, log_evidence = _fit(centres, centres, priors, seen, variances, n, bins)
    odds = [GROWTH_SPREADS[growth] * SINGLETON_ERRORS[error] for growth, error in kinds]
    chances = softmax(log_evidence + np.log(odds))
    for part in np.array_split(draws, -(-len(draws) // DRAWS_AT_ONCE)):
        kind = rng.choice(len(kinds), len(part), p=chances)
        part += np.matvec(loosenings[kind], rng.normal(size=(len(part), loosenings.shape[2])))
        noisy = rng.normal(seen, np.sqrt(variances[kind]))
        part[:] = _fit(peaks[kind], part, priors[kind], noisy, variances[kind], n, bins)[0]
    return LONGER_TIMES, draws


def _loosening(growth: float) -> np.ndarray:
    """Columns to add with normal weights: exponential growth since each recent time, and a bump there."""
    recent = LONGER_TIMES[LONGER_TIMES < LOOSENED]
    ramps = np.maximum(1 - LONGER_TIMES[:, None] / recent[NUM_EARLIER:], 0)
    bumps = np.exp(-2 * np.log(LONGER_TIMES[:, None] / recent) ** 2)
    return np.hstack([growth * ramps, WIGGLE * bumps])


def _fit(
    start: np.ndarray,
    centres: np.ndarray,
    priors: np.ndarray,
    seen: np.ndarray,
    variances: np.ndarray,
    n: float,
    bins: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the peak by Gauss and Newton's method, and ln of the evidence by Laplace's."""
    point = start
    for index in range(NUM_STEPS):
        expected, jacobian = expected_lengths(point, n, bins)
        misfit, gain = seen - expected + np.matvec(jacobian, point - centres), priors @ jacobian.mT
        covariance = jacobian @ gain + variances[..., None] * np.eye(len(bins) - 1)
        pull = np.linalg.solve(covariance, misfit[..., None])[..., 0]
        step = centres + np.matvec(gain, pull) - point
        damping = 1 + 2 * index / NUM_STEPS  # or a flat ridge is crossed to and fro
        point = point + step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / MAX_STEP, damping)
    return point, -(np.vecdot(misfit, pull) + np.linalg.slogdet(covariance)[1]) / 2
