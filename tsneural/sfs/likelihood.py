"""The Poisson likelihood of a spectrum, as moments defines it, on flat arrays.

    ln L = sum over unmasked entries of  data ln(model) - model - ln(data!)

This is the Poisson random field of Sawyer and Hartl (1992), Genetics 132:1161. For linked sites it is a
composite likelihood.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tsneural.data import Observed


class PoissonLikelihood:
    """Scores expected counts against the unmasked entries of ``data``.

    The multinomial likelihood is this one with the model scaled to the data's total.
    """

    _log: Callable[[Any], Any] = np.log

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

    def converted(self, convert: Callable[[np.ndarray], Any], log: Callable[[Any], Any]) -> Self:
        """Return this likelihood for another library's arrays, given its converter and its logarithm."""
        other = copy.copy(self)
        vars(other).update({k: convert(v) for k, v in vars(self).items() if isinstance(v, np.ndarray)})
        other._log = log
        return other

    def visible(self, spectra: Any, misidentified: float = 0.0) -> Any:
        """Return flat, unfolded spectra (along the last axis) as the data would show them."""
        kept = _take(spectra, self.entries)
        if self._fold_weights is not None:
            return self._fold_weights * (kept + _take(spectra, self._mirrors))
        return kept + misidentified * self.flipped(spectra) if misidentified else kept

    def flipped(self, spectra: Any) -> Any:
        """Return the derivative of ``visible`` in the share of misidentified ancestral states."""
        return _take(spectra, self._mirrors) - _take(spectra, self.entries)

    def scaled(self, expected: Any) -> Any:
        """Return visible expected counts (last axis) at the data's total, their most likely scale."""
        return expected * (self.total / expected.sum(-1))[..., None]

    def __call__(self, expected: Any) -> Any:
        """Return the log-likelihood of visible expected counts, along the last axis."""
        return self._log(expected) @ self.counts - expected.sum(-1) - self._constant

    def deviance_residuals(self, expected: np.ndarray) -> np.ndarray:
        """Return residuals whose squares sum to twice the log-likelihood that a perfect model would gain."""
        counts = self.counts
        gaps = counts * np.log(np.maximum(counts, 1e-300) / expected) - counts + expected
        return np.sign(counts - expected) * np.sqrt(2 * np.maximum(gaps, 0))


def _take(spectra: Any, entries: Any) -> Any:
    # NumPy's own indexing is slower, and leaves the rows strided.
    return spectra.take(entries, axis=-1) if isinstance(spectra, np.ndarray) else spectra[..., entries]
