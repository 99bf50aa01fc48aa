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
    """Return the network with the shipped weights, which is loaded once and shared.

    Returns:
        A ``BalanceWheel`` on the CPU. To change its weights, load your own.

    Example:
        >>> shipped_wheel().info["error"]
    """
    return BalanceWheel.load()


@torch.inference_mode()
def neural_spectrum(
    timeline: Timeline, values: Values | None = None, *, wheel: BalanceWheel | None = None
) -> np.ndarray:
    """Return the network's spectrum as a NumPy array. Outside the domain it raises ``InputError``.

    Args:
        timeline: a graph or ``Model`` with its samples, counted in genomes.
        values: the model's parameters [..., parameter], in its order and units, or a dict of them by
            name. None takes the model's own.
        wheel: the network; by default the shipped one.

    Returns:
        Spectra [..., n_0 + 1, n_1 + 1, ...], per unit of mutation rate times length.

    Example:
        >>> spectrum = neural_spectrum(Timeline(model, {"A": 20, "B": 20}))
    """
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
    """Return the network's log-likelihood at each row of values.

    Args:
        timeline: a ``Model`` with its samples, counted in genomes.
        values: the model's parameters [row, parameter], in its order and units.
        data: a spectrum or its file.
        uL: mutation rate per base and generation, times the length in bases. Without it the likelihood is
            multinomial.
        wheel: the network; by default the shipped one.

    Returns:
        A NumPy array [row], with NaN where a row is invalid or outside the domain.

    Example:
        >>> scores = neural_log_likelihoods(timeline, values, "two_demes.fs")
    """
    wheel = wheel or shipped_wheel()
    inside = wheel.covers(timeline, values)
    scores = np.full(inside.shape, np.nan)
    scores[inside] = wheel.log_likelihood(timeline, np.asarray(values)[inside], data, uL=uL).cpu().numpy()
    return scores
