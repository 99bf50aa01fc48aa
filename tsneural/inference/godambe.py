"""Godambe's information: honest uncertainty from a likelihood that treats linked sites as independent."""

import numpy as np


def block_variability(scores: np.ndarray) -> np.ndarray:
    """Return the covariance of the total score, from the scores (rows) of blocks that sum to the data."""
    return len(scores) * np.atleast_2d(np.cov(scores, rowvar=False))


def bootstrap_variability(scores: np.ndarray) -> np.ndarray:
    """Return the covariance of the total score, from the scores (rows) of whole resampled data sets.

    It is taken about zero, the data's own score at their optimum, as in dadi and moments. Bootstraps
    that are not centred on the data therefore widen the errors.
    """
    return scores.T @ scores / len(scores)


def between_parts(scores: np.ndarray) -> np.ndarray:
    """Return the covariance between different parts of one genome. Axes: genome, part and parameter."""
    whole, parts = scores.sum(axis=1), scores.reshape(-1, scores.shape[-1])
    return whole.T @ whole - parts.T @ parts


def excess_over_noise(covariance: np.ndarray, scale: np.ndarray, noise: float = 0.0) -> np.ndarray:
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
