"""How the score of linked data varies, from their blocks and contrasts or from bootstraps."""

import math
from typing import NamedTuple

import numpy as np

from tsneural.inference import godambe
from tsneural.sfs.fitting.objective import Evaluation, Objective

# Chance makes pools agree between parts by about the root of parameters over pools. This many times
# that is discounted, which kept simulated intervals near 95% on genomes of 10 to 500 Mb.
CHANCE_AGREEMENT = 0.7


class Resamples(NamedTuple):
    """Spectra (rows) that show how the data vary: blocks that sum to them, or whole bootstraps."""

    spectra: np.ndarray
    are_blocks: bool
    contrasts: np.ndarray | None = None

    def scores(self, objective: Objective, point: Evaluation) -> np.ndarray:
        whole = point.slopes @ point.expected
        return _along_slopes(self.spectra, objective, point) - whole / (
            len(self.spectra) if self.are_blocks else 1
        )

    def variability(self, objective: Objective, point: Evaluation) -> np.ndarray:
        """Return the covariance of the score."""
        scores = self.scores(objective, point)
        if not self.are_blocks:
            return godambe.bootstrap_variability(scores)
        within = godambe.block_variability(scores)
        return godambe.student_factor(len(scores) - 1) * within + self._long_range(objective, point, within)

    def unseen_by_resampling(self, objective: Objective, point: Evaluation) -> np.ndarray:
        """Return the covariance of the score that drawing blocks again does not reproduce."""
        scores = self.scores(objective, point)
        scores -= scores.mean(axis=0)
        return self.variability(objective, point) - scores.T @ scores

    def _long_range(self, objective: Objective, point: Evaluation, within: np.ndarray) -> np.ndarray:
        if self.contrasts is None:
            return np.zeros_like(within)
        num_parts, num_pools = self.contrasts.shape[:2]
        scores = np.stack([_along_slopes(part, objective, point) for part in self.contrasts], axis=1)
        # Blocks of the same part agree as much as those of different parts do.
        between = godambe.between_parts(scores) * num_parts / (num_parts - 1)
        scale = (within + np.einsum("cbp,cbq->pq", scores, scores)) / 2
        return godambe.excess_over_noise(
            between, scale, CHANCE_AGREEMENT * math.sqrt(len(within) / num_pools)
        )


def _along_slopes(spectra: np.ndarray, objective: Objective, point: Evaluation) -> np.ndarray:
    return spectra.reshape(len(spectra), -1)[:, objective.likelihood.entries] @ point.slopes.T
