"""Giving a composite likelihood's posterior the spread that Godambe's information calls for.

    Cov = (w H + P)^-1 (w^2 J + P) (w H + P)^-1

H and J are as in ``inference.godambe``, and P is the prior's curvature, so directions that the data
cannot see keep the prior. The likelihood is first tempered by the power w, so that the posterior has
about the right size and shape. The draws are then stretched, direction by direction, to this covariance,
as in Shaby (2014), Journal of Computational and Graphical Statistics 23:853.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from tsneural.errors import InputError
from tsneural.inference.sampling.mode import Mode, curvature
from tsneural.inference.target import Target

OUTLYING = 5.0  # times the median distance from the centre
MIN_VARIATION = 0.05  # of the mean over directions


class _Matrices(NamedTuple):
    """In the whitened coordinates of a mode."""

    sensitivity: np.ndarray
    variability: np.ndarray
    prior: np.ndarray


def tempering(target: Target, mode: Mode) -> float:
    """Return the power of the likelihood that leaves the least stretching to do.

    It is the geometric mean of the powers that the directions call for, among those that the data see.
    """
    sensitivity, variability, prior = _matrices(target, mode)
    weight = target.weight
    for _ in range(5):
        whitening = matrix_power(weight * sensitivity + prior, -0.5)
        varied, directions = np.linalg.eigh(whitening @ variability @ whitening)
        seen = np.diag(directions.T @ whitening @ sensitivity @ whitening @ directions).clip(1e-14 / weight)
        if varied.sum() > 0:
            # With fewer blocks than parameters, some directions show no variation at all.
            ratios = np.maximum(varied / seen, MIN_VARIATION * varied.sum() / seen.sum())
            weight = float(np.exp(-np.average(np.log(ratios), weights=seen)))
            if not target.likelihood.temper:
                weight = float(1 / ratios[seen >= seen.max() / 2].min())
    return weight


def stretching(target: Target, mode: Mode, draws: np.ndarray) -> np.ndarray:
    """Return the matrix by which to multiply rows of offsets from the mode."""
    sensitivity, variability, prior = _matrices(target, mode)
    bread = target.weight * sensitivity + prior
    inverse_root = matrix_power(bread, -0.5)
    filling = inverse_root @ (target.weight**2 * variability + prior) @ inverse_root
    # Offsets count in the draws' own SDs, or a long tail in one direction would spill into the others.
    axes, white = inverse_root @ mode.axes, mode.whiten(draws) @ matrix_power(bread, 0.5)
    distances = np.linalg.norm(white - np.median(white, axis=0), axis=1)
    bulk = white[distances <= OUTLYING * np.median(distances)]
    axes = matrix_power(np.atleast_2d(np.cov(bulk.T)), 0.5) @ axes
    return np.linalg.solve(axes, matrix_power(filling, 0.5) @ axes)


def _matrices(target: Target, mode: Mode) -> _Matrices:
    assert target.likelihood.linkage is not None
    space = target.space
    sensitivity, variability = target.likelihood.linkage(space.points(mode.position))
    if not (np.isfinite(sensitivity).all() and np.isfinite(variability).all()):
        raise InputError(
            "the adjustment for linkage is not finite; check that the model can produce the data"
        )
    chain = mode.axes * space.stretch(mode.position)[0] @ space.spread
    prior = curvature(dataclasses.replace(target, weight=0.0, allows=None), mode.position, mode.axes)[2]
    prior = matrix_power(prior, 1) + 1e-12 * np.eye(len(prior))
    return _Matrices(matrix_power(chain @ sensitivity @ chain.T, 1), chain @ variability @ chain.T, prior)


def matrix_power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Raise the positive part of a symmetric matrix to a power."""
    strengths, directions = np.linalg.eigh(matrix)
    return directions * np.maximum(strengths, 1e-14) ** exponent @ directions.T
