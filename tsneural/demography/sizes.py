"""A deme's size within an epoch, as the demes specification defines it (Gower et al. 2022).

Once the share t of the epoch has elapsed, N = N_start (N_end / N_start)^t or, for a linear epoch,
N = N_start + t (N_end - N_start). These functions are plain arithmetic with no branch, so they take
floats, NumPy arrays and torch tensors alike, and a kernel compiles them with ``jit(inline="always")``.
"""

from typing import Any


def size_between(start: Any, end: Any, elapsed: Any, linear: Any) -> Any:
    """Return the size once the share ``elapsed`` has passed. ``linear`` is a flag or an array of flags."""
    return linear * (start + elapsed * (end - start)) + (linear == 0) * start * (end / start) ** elapsed


def log_size_partials(
    start: Any, end: Any, elapsed: Any, linear: Any, size: Any, log_ratio: Any
) -> tuple[Any, Any, Any]:
    """Return the derivatives of ln ``size`` in ``start``, ``end`` and ``elapsed``.

    ``size`` is that of ``size_between``, and ``log_ratio`` is ln(end / start).
    """
    exponential = linear == 0
    return (
        (1 - elapsed) / (linear * size + exponential * start),
        elapsed / (linear * size + exponential * end),
        linear * (end - start) / size + exponential * log_ratio,
    )
