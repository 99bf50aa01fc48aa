"""The network behind NumPy arrays, with the shipped weights unless others are given."""

import functools
from typing import Any

import numpy as np
import torch

from tsneural.demography import Timeline
from tsneural.demography.model import Values
from tsneural.sfs.balance_wheel.network import BalanceWheel


@functools.cache
@torch.inference_mode(False)
def shipped_wheel() -> BalanceWheel:
    return BalanceWheel.load()


@torch.inference_mode()
def neural_spectrum(
    timeline: Timeline, values: Values | None = None, *, wheel: BalanceWheel | None = None
) -> np.ndarray:
    """Return the spectrum per unit ``uL``, or one for each row of values. Outside the domain it refuses."""
    return (wheel or shipped_wheel())(timeline, values).cpu().numpy()


@torch.inference_mode()
def neural_log_likelihoods(
    timeline: Timeline,
    values: np.ndarray,
    data: Any,
    *,
    uL: float | None = None,
    wheel: BalanceWheel | None = None,
) -> np.ndarray:
    """Return the log-likelihood at each row of values, and NaN where invalid or outside the domain."""
    wheel = wheel or shipped_wheel()
    inside = wheel.covers(timeline, values)
    scores = np.full(inside.shape, np.nan)
    scores[inside] = wheel.log_likelihood(timeline, np.asarray(values)[inside], data, uL=uL).cpu().numpy()
    return scores
