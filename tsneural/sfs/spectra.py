"""Wrapping arrays as the hosts' ``Spectrum``, faster than its constructor does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tsneural.optional import import_moments


def new_spectrum(values: np.ndarray, pop_ids: Sequence[str] | None, kind: type | None = None) -> Any:
    """Return ``values``, not a copy, as an unfolded spectrum with masked corners; by default moments'."""
    spectrum: Any = values.view(kind or import_moments().Spectrum)
    mask = np.zeros(values.shape, bool)
    mask.flat[0] = mask.flat[-1] = True
    spectrum._mask, spectrum._sharedmask, spectrum._fill_value = mask, False, np.array(np.nan)
    spectrum.folded, spectrum.pop_ids = False, None if pop_ids is None else list(pop_ids)
    return spectrum


def rms_error(spectra: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the relative error over entries (the last axis), weighted by their mass.

    At S sites an error of e costs at most about S e^2 / 2 in log-likelihood.
    """
    total = truth.sum(axis=-1, keepdims=True)
    return np.sqrt(((spectra - truth) ** 2 / np.maximum(truth, 1e-9 * total) / total).sum(axis=-1))
