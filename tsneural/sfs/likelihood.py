"""The Poisson likelihood of a spectrum, as moments defines it, on flat arrays."""

import math

import numpy as np

from tsneural.data import Observed


class PoissonLikelihood:
    """Scores expected counts against the unmasked entries of ``data``.

    The multinomial likelihood is this one with the model scaled to the data's total.
    """

    def __init__(self, data: Observed) -> None:
        self.entries = np.flatnonzero(~data.mask)
        self.counts = data.values.ravel()[self.entries]
        self.total = float(self.counts.sum())
        self._mirrors = data.values.size - 1 - self.entries  # every axis reversed
        self.folds, self._fold_weights = data.folded, None
        if data.folded:
            derived = np.sum(np.unravel_index(self.entries, data.values.shape), axis=0)
            self._fold_weights = np.where(2 * derived == sum(data.sample_sizes), 0.5, 1.0)
        distinct, repeats = np.unique(self.counts, return_counts=True)
        self._constant = float(repeats @ [math.lgamma(count + 1) for count in distinct])

    def visible(self, spectra: np.ndarray, misidentified: float = 0.0) -> np.ndarray:
        """Return flat, unfolded spectra (along the last axis) as the data would show them."""
        kept = spectra.take(self.entries, axis=-1)
        if self._fold_weights is not None:
            return self._fold_weights * (kept + spectra.take(self._mirrors, axis=-1))
        return kept + misidentified * self.flipped(spectra) if misidentified else kept

    def flipped(self, spectra: np.ndarray) -> np.ndarray:
        """Return the derivative of ``visible`` in the share of misidentified ancestral states."""
        return spectra.take(self._mirrors, axis=-1) - spectra.take(self.entries, axis=-1)

    def __call__(self, expected: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of visible expected counts, along the last axis."""
        return np.log(expected) @ self.counts - expected.sum(axis=-1) - self._constant
