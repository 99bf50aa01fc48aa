"""Compiling kernels with numba."""

import functools
from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function that releases the GIL, as ``@jit`` or ``@jit(**options)`` with numba's options.

    The machine code is cached on disk. Where no folder is writable, each process compiles it again.
    """
    if function is None:
        return functools.partial(jit, **options)
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # numba's word for finding no folder
        return numba.njit(function, nogil=True, **options)
