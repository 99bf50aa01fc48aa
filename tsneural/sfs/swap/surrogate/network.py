"""A trained surrogate, and its judgement of where it can be believed.

    ln(spectrum) = reference + amplitudes(parameters) @ basis

on the entries that the teacher leaves unmasked. This is a reduced basis whose amplitudes a perceptron learns
(Hesthaven and Ubbiali 2018, J. Comput. Phys. 363:55).
"""

import functools
import math
from typing import Any

import numpy as np

from tsneural.nn import Weights
from tsneural.sfs.swap.surrogate.box import Box

KIND = "spectrum-surrogate"
FADE_RADIUS = 0.5  # of the correction round the optimum, in the box's coordinates
# Errors in the data's standard deviations. One of e can cost an optimum e^2 / 2 in log-likelihood.
ALLOWED_AT_OPTIMUM = 0.2
ALLOWED_SHARE, SHARE_ONSET = 0.1, 100.0
FAILURE_SUSPECTED = 0.02


def allowed_error(misfit: Any) -> Any:
    """Where a spectrum is far from the best one, a small share of that distance misleads no optimiser."""
    return ALLOWED_AT_OPTIMUM + ALLOWED_SHARE * misfit**2 / (misfit + SHARE_ONSET)


@functools.cache
def _pairs(size: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(size + 1)
    return first, second


def correction_terms(offsets: np.ndarray) -> np.ndarray:
    """Return the monomials of the offsets (last axis) up to degree 2, fading with distance."""
    first, second = _pairs(offsets.shape[-1])
    padded = np.concatenate([np.ones((*offsets.shape[:-1], 1)), offsets], axis=-1)
    fade = np.exp(-(((offsets * offsets).sum(axis=-1, keepdims=True) / FADE_RADIUS**2) ** 2))
    return padded.take(first, axis=-1) * padded.take(second, axis=-1) * fade


class Surrogate:
    """From parameters to the unmasked entries of a spectrum.

    A perceptron gives the amplitudes, then one more output that says whether the teacher fails. With an
    optimum as ``centre``, a fading quadratic corrects them there to the teacher's value and curvature.
    """

    def __init__(self, weights: Weights) -> None:
        self.weights, self.info = weights, weights.info
        arrays = self._arrays = weights.arrays
        self.box = Box(arrays["lower"], arrays["upper"])
        count = self.info["settings"]["num_layers"]
        self._layers = [(arrays[f"matrix{i}"], arrays[f"bias{i}"]) for i in range(count)]
        self._centre, self._reference, self._basis = arrays["centre"], arrays["reference"], arrays["basis"]
        self._correction = arrays.get("correction")

    def outputs(self, offsets: np.ndarray) -> np.ndarray:
        hidden = offsets
        for matrix, bias in self._layers[:-1]:
            half = 0.5 * (hidden @ matrix + bias)
            hidden = half + half * np.tanh(half)  # SiLU, which cannot overflow in this form
        outputs = hidden @ self._layers[-1][0] + self._layers[-1][1]
        return outputs if self._correction is None else outputs + correction_terms(offsets) @ self._correction

    def log_spectra(self, outputs: np.ndarray) -> np.ndarray:
        # Rounding to float32 is relative to the distance from the reference, so it vanishes at an optimum.
        return self._reference + outputs[..., :-1].astype(np.float32) @ self._basis

    def offsets(self, values: np.ndarray) -> np.ndarray:
        return self.box.coordinates(values) - self._centre

    def predict(self, values: np.ndarray) -> tuple[np.ndarray | None, float]:
        """Return the unmasked entries, and the weight that they deserve against the teacher's.

        The weight moves smoothly between 0 and 1, since optimisers take differences across it.
        """
        if not (self.info["error"]["usable"] and self.box.contains(values)):
            return None, 0.0
        offsets = self.offsets(values)
        outputs = self.outputs(offsets)
        doubt = abs(outputs[-1]) / FAILURE_SUSPECTED
        if self._correction is not None:
            misfit = math.sqrt(max(outputs @ self._arrays["misfit"] @ outputs, 0))
            error = np.interp(math.sqrt(offsets @ offsets), self._arrays["radii"], self._arrays["errors"])
            doubt = max(doubt, error / allowed_error(misfit))
        if doubt >= 2:
            return None, 0.0
        return np.exp(self.log_spectra(outputs)), 1.0 if doubt <= 1 else (1 - math.cos(math.pi * doubt)) / 2

    def gradient(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradient in the values (rows) of the log spectrum's entries, summed with ``weights``."""
        step = 1e-5 * np.eye(values.shape[1])
        offsets = self.offsets(values)[:, None]
        change = (self.outputs(offsets + step) - self.outputs(offsets - step))[..., :-1] / 2e-5
        along = weights.astype(np.float32) @ self._basis.T
        return np.einsum("bpr,br->bp", change, along) / np.hypot(values, self.box.knee)
