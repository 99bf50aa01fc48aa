"""How the score of linked data varies, from their blocks and contrasts or from bootstraps."""

from typing import NamedTuple

import numpy as np

from tsneural.inference import godambe
from tsneural.sfs.fitting.objective import Evaluation, Objective

# Chance makes pools agree between parts by about the root of parameters over pools. This many times
# that is discounted, which kept simulated intervals near 95% on genomes of 10 to 500 Mb.
CHANCE_AGREEMENT = 0.7
UNLINKED = "assuming unlinked sites"


class Resamples(NamedTuple):
    """Spectra (rows) that show how the data vary: blocks that sum to them, or whole bootstraps."""

    spectra: np.ndarray
    are_blocks: bool
    contrasts: np.ndarray | None = None

    @property
    def origin(self) -> str:
        return f"from {len(self.spectra)} {'blocks' if self.are_blocks else 'bootstraps'}"

    def scores(self, objective: Objective, point: Evaluation) -> np.ndarray:
        whole = point.jacobian @ point.expected
        return _weighted(self.spectra, objective, point) - whole / (
            len(self.spectra) if self.are_blocks else 1
        )

    def variability(self, objective: Objective, point: Evaluation) -> np.ndarray:
        """Return the covariance of the score."""
        scores = self.scores(objective, point)
        if not self.are_blocks:
            return godambe.bootstrap_variability(scores)
        if self.contrasts is None:
            return godambe.block_variability(scores)
        pools = np.stack([_weighted(part, objective, point) for part in self.contrasts], axis=1)
        # Blocks of the same part agree as much as those of different parts do.
        inflation = len(self.contrasts) / (len(self.contrasts) - 1)
        return godambe.block_variability(scores, [pools], inflation=inflation, chance=CHANCE_AGREEMENT)

    def unseen_by_resampling(self, objective: Objective, point: Evaluation) -> np.ndarray:
        """Return the covariance of the score that drawing blocks again does not reproduce."""
        scores = self.scores(objective, point)
        scores -= scores.mean(axis=0)
        return self.variability(objective, point) - scores.T @ scores


def _weighted(spectra: np.ndarray, objective: Objective, point: Evaluation) -> np.ndarray:
    return spectra.reshape(len(spectra), -1)[:, objective.likelihood.entries] @ point.jacobian.T
