"""Adapters from any function N(t), or from spline knots, to the steps that the ODE encoder reads.

The spline is a cubic Hermite interpolant of ln N. Its derivative at a knot is 2 a b / (a + b) for
neighbouring secants a and b of one sign, else 0, which keeps it monotone (Fritsch and Butland 1984, SIAM J.
Sci. Stat. Comput. 5:300).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsneural.errors import InputError, positive_number
from tsneural.sfs.balance_wheel import domain
from tsneural.sfs.balance_wheel.one_deme import Steps

NUM_STEPS = 4096
FIRST_STEP = 1e-6  # of the whole history; the rest are each 0.3% longer than the last


def as_float64(name: str, values: Any, device: torch.device) -> Tensor:
    """Return numbers as a tensor, keeping their gradients."""
    if isinstance(values, Tensor):
        return values.to(device, torch.float64)
    try:
        return torch.tensor(np.array(values, dtype=float), device=device)
    except TypeError, ValueError, RuntimeError:
        raise InputError(f"{name} must be an array or a tensor of numbers") from None


def sample_path(
    size: Callable[[Tensor], Any], start_time: float, device: torch.device
) -> tuple[Steps, Tensor]:
    """Return the steps in the root's units, and the root's sizes with the batch's shape."""
    start_time = positive_number("start_time", start_time)
    edges = torch.tensor(start_time * np.append(0, np.geomspace(FIRST_STEP, 1, NUM_STEPS)), device=device)
    times = torch.cat([(edges[1:] + edges[:-1]) / 2, edges[-1:]])
    try:
        sizes = size(times.clone())
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"the size function failed on a tensor of times ({error}); wrap one that takes single numbers "
            "in numpy.vectorize"
        ) from error
    sizes = as_float64("the size function's result", sizes, device)
    if sizes.ndim == 0:
        sizes = sizes.expand(len(times))
    if sizes.shape[-1] != len(times) or not (sizes > 0).all():
        raise InputError("the size function must return a positive size for each time, along its last axis")
    rows = sizes.reshape(-1, len(times))
    steps = Steps(edges.diff() / (2 * rows[:, -1:]), rows[:, :-1] / rows[:, -1:])
    domain.refuse_any(domain.path_breaches(steps.size, steps.duration.sum(1)))
    return steps, sizes[..., -1]


def log_spline(knot_times: Tensor, knot_sizes: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the cubic through the log sizes that never overshoots them, and is level at both ends."""
    if knot_times.ndim != 1 or len(knot_times) < 2 or knot_sizes.shape[-1:] != knot_times.shape:
        raise InputError("give two or more knots: their times, and a size for each along the last axis")
    widths = knot_times.diff()
    if not (knot_times[0] >= 0 and (widths > 0).all() and (knot_sizes > 0).all()):
        raise InputError("the knots' times must rise from 0 or more, and their sizes must be positive")
    logs = knot_sizes.log()
    secants = logs.diff() / widths
    before, after = secants[..., :-1], secants[..., 1:]
    monotone = before * after > 0
    harmonic_mean = 2 * before * after / torch.where(monotone, before + after, 1.0)
    derivatives = torch.nn.functional.pad(harmonic_mean * monotone, (1, 1))

    def size(times: Tensor) -> Tensor:
        i = torch.searchsorted(knot_times.detach()[1:-1].contiguous(), times)
        u = ((times - knot_times[i]) / widths[i]).clamp(0, 1)
        bend = widths[i] * u * (1 - u) * ((1 - u) * derivatives[..., i] - u * derivatives[..., i + 1])
        return (torch.lerp(logs[..., i], logs[..., i + 1], u * u * (3 - 2 * u)) + bend).exp()

    return size
