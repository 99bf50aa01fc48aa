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


def sandwich(inverse_sensitivity: np.ndarray, variability: np.ndarray) -> np.ndarray:
    """Return the covariance of the estimates."""
    return inverse_sensitivity @ variability @ inverse_sensitivity
