"""Godambe's information: the uncertainty of a likelihood that treats linked sites as independent.

    Cov(estimates) = H^-1 J H^-1

H, the sensitivity, is the curvature of the composite log-likelihood. J, the variability, is the
covariance of its gradient, the score. See Varin, Reid and Firth (2011), Statistica Sinica 21:5, and for
spectra Coffman et al. (2016), Molecular Biology and Evolution 33:591.
"""

import math
from collections.abc import Sequence

import numpy as np


def block_variability(
    blocks: np.ndarray,
    individuals: Sequence[np.ndarray] = (),
    *,
    overlap: bool = False,
    inflation: float = 1.0,
    chance: float = 0.0,
) -> np.ndarray:
    """Return J from the spread between blocks of genome, plus the linkage that reaches across them.

    A recent migrant or a close relative marks one individual over many blocks, which their spread cannot
    see. It shows as scores of that individual which agree between different parts of the genome.

    Args:
        blocks: the scores (rows) of blocks that sum to the data.
        individuals: for each genome, scores with axes for individual, part and parameter.
        overlap: use overlapping pairs of blocks, which see what neighbours share for a third of the
            degrees of freedom.
        inflation: multiplies the covariance between parts.
        chance: parts agree by chance, by about the root of parameters over individuals. This many times
            that is discounted.
    """
    count = len(blocks)
    freedom: float = count - 1
    if overlap:
        blocks = (blocks + np.roll(blocks, 1, axis=0)) * math.sqrt((count - 1) / (count - 2) / 2)
        freedom *= 2 / 3
    within = count * np.atleast_2d(np.cov(blocks, rowvar=False))
    widened = student_factor(freedom) * within
    if not individuals:
        return widened
    wholes = np.vstack([scores.sum(axis=1) for scores in individuals])
    parts = np.vstack([scores.reshape(-1, len(within)) for scores in individuals])
    own = parts.T @ parts
    scale = (within + own) / 2 if chance else widened
    noise = chance * math.sqrt(len(within) / len(wholes))
    return widened + _excess(inflation * (wholes.T @ wholes - own), scale, noise)


def bootstrap_variability(scores: np.ndarray) -> np.ndarray:
    """Return J from the scores (rows) of whole resampled data sets.

    It is taken about zero, the data's own score at their optimum, as in dadi and moments. Bootstraps
    that are not centred on the data therefore widen the errors.
    """
    return scores.T @ scores / len(scores)


def _excess(covariance: np.ndarray, scale: np.ndarray, noise: float) -> np.ndarray:
    """Return what is left of a noisy covariance above ``noise`` times ``scale``, direction by direction."""
    ridge = np.diag(1e-3 * np.diag(scale) + 1e-100)  # there may be fewer blocks than parameters
    root = np.linalg.cholesky(scale + ridge)
    strengths, directions = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, covariance).T))
    factor = root @ directions * np.sqrt(np.maximum(strengths - noise, 0))
    return factor @ factor.T


def student_factor(freedom: float) -> float:
    """A variance from few values is noisy, so it is widened from the normal's 95% limits to Student's."""
    from scipy.special import ndtri, stdtrit

    return (stdtrit(freedom, 0.975) / ndtri(0.975)) ** 2


def sandwich(inverse_sensitivity: np.ndarray, variability: np.ndarray) -> np.ndarray:
    """Return the covariance of the estimates."""
    return inverse_sensitivity @ variability @ inverse_sensitivity
