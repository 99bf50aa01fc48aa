"""Mixtures of Gaussians, as proposals for importance sampling and for Markov chains.

    q(x) = sum over k of  w_k [(1 - a) N(x; m_k, C_k) + a N(x; m_k, 4 C_k)]

The wide part finds tails that the fitted points missed (Hesterberg 1995, Technometrics 37:185). Several
components are fitted by expectation and maximisation.
"""

from typing import NamedTuple, Self

import numpy as np

WIDE_SHARE, WIDE_SCALE = 1 / 8, 2.0
NUM_ITERATIONS = 12
WHOLE_SHARE = 0.25  # of one more component, over all points, which fills the gaps between the others


class GaussianMixture(NamedTuple):
    """Component k draws ``centres[k] + y @ axes[k]``, for a standard normal y."""

    weights: np.ndarray
    centres: np.ndarray
    axes: np.ndarray

    @classmethod
    def fitted(cls, points: np.ndarray, count: int = 1, rng: np.random.Generator | None = None) -> Self:
        """Return a mixture that describes the points (rows) in ``count`` parts. The first covers them all."""
        centre, size = points.mean(axis=0), points.shape[1]
        scales = np.maximum(points.std(axis=0), 1e-12 * np.abs(centre) + 1e-100)
        standard = (points - centre) / scales
        root = np.linalg.cholesky(standard.T @ standard / len(points) + 1e-12 * np.eye(size)).T * scales
        if count == 1 or rng is None:
            return cls(np.ones(1), centre[None], root[None])
        white = (points - centre) @ np.linalg.inv(root)
        units = np.tile(np.eye(size), (count, 1, 1))
        mixture = cls(np.full(count, 1 / count), white[rng.choice(len(white), count)], units)
        for _ in range(NUM_ITERATIONS):
            logs = mixture._log_components(white)
            shares = np.exp(logs - np.logaddexp.reduce(logs, axis=0)) + 1e-12
            totals = shares.sum(axis=1)
            centres = shares @ white / totals[:, None]
            offsets = white - centres[:, None]
            # A few points' worth of the whole cloud keeps a small component from collapsing.
            squares = (offsets.mT * shares[:, None]) @ offsets + units
            covariances = squares / (totals + 1)[:, None, None]
            mixture = cls(totals / totals.sum(), centres, np.linalg.cholesky(covariances).mT)
        return cls(
            np.append(WHOLE_SHARE, (1 - WHOLE_SHARE) * mixture.weights),
            np.vstack([centre, centre + mixture.centres @ root]),
            np.vstack([root[None], mixture.axes @ root]),
        )

    def _log_components(self, points: np.ndarray) -> np.ndarray:
        squares = (((points - self.centres[:, None]) @ np.linalg.inv(self.axes)) ** 2).sum(axis=2)
        wide = np.log(WIDE_SHARE) - points.shape[1] * np.log(WIDE_SCALE) - squares / (2 * WIDE_SCALE**2)
        heights = np.log(self.weights) - np.linalg.slogdet(self.axes)[1]
        return heights[:, None] + np.logaddexp(np.log1p(-WIDE_SHARE) - squares / 2, wide)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log density, up to a constant."""
        return np.logaddexp.reduce(self._log_components(points), axis=0)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        widths = np.where(rng.random((count, 1)) < WIDE_SHARE, WIDE_SCALE, 1)
        noise = widths * rng.standard_normal((count, self.centres.shape[1]))
        return self.centres[chosen] + np.einsum("np,npq->nq", noise, self.axes[chosen])
