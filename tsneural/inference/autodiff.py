"""Values and derivatives of a user's function, for batches of points."""

import contextlib
import logging
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tsneural.errors import InputError

COMPILED_BATCH = 64  # every call is padded to this size, so JAX compiles once
DIFFERENCE_STEP = 1e-6

_log = logging.getLogger(__name__)


def double_precision() -> contextlib.AbstractContextManager[Any]:
    """Ask JAX, if it is loaded, for float64 within a block."""
    jax = sys.modules.get("jax")
    return contextlib.nullcontext() if jax is None else jax.enable_x64(True)


def central_differences(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """Return the derivatives of a batched function, with the parameters along a new last axis."""
    count, size = points.shape
    steps = DIFFERENCE_STEP * np.where(points == 0, 1, np.abs(points))
    shifts = steps[:, :, None] * np.eye(size)
    above, below = (function((points[:, None] + s).reshape(-1, size)) for s in (shifts, -shifts))
    with np.errstate(invalid="ignore"):
        differences = (above - below).reshape(count, size, -1) / (2 * steps[:, :, None])
    return np.moveaxis(differences, 1, -1).reshape(count, *above.shape[1:], size)


class Differentiated:
    """A function of one vector, differentiated by JAX or, if JAX cannot trace it, by central differences.

    With ``rows`` it also takes one row, and each point gives a value for every row.
    """

    def __init__(self, function: Callable[..., Any], rows: np.ndarray | None = None) -> None:
        self._function, self._rows = function, rows
        self._compiled: Callable[[np.ndarray], Any] | None = None
        self._traceable = True

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_compiled": None}

    def value(self, points: np.ndarray) -> np.ndarray:
        if self._compiled is not None:
            return self.value_and_gradient(points)[0]
        with double_precision():
            if self._rows is None:
                return np.array([_number(self._function(point)) for point in points])
            return np.array([[_number(self._function(p, row)) for row in self._rows] for p in points])

    def value_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._compiled is None and self._traceable:
            self._compile(points[0])
        if self._compiled is None:
            return self.value(points), central_differences(self.value, points)
        padded = np.resize(points, (-(-len(points) // COMPILED_BATCH), COMPILED_BATCH, points.shape[1]))
        with double_precision():
            values, gradients = zip(*(self._compiled(batch) for batch in padded), strict=True)
        return np.concatenate(values)[: len(points)], np.concatenate(gradients)[: len(points)]

    def _compile(self, point: np.ndarray) -> None:
        import jax

        self.value(point[None])  # the function's own errors come from here, not from tracing

        def scalar(*arguments: Any) -> Any:
            return jax.numpy.asarray(self._function(*arguments), dtype=float).reshape(())

        def differentiate(vector: Any) -> Any:
            if self._rows is None:
                return jax.value_and_grad(scalar)(vector)
            return jax.vmap(jax.value_and_grad(scalar), (None, 0))(vector, self._rows)

        batch = np.tile(point, (COMPILED_BATCH, 1))
        try:
            with double_precision():
                self._compiled = jax.jit(jax.vmap(differentiate)).lower(batch).compile()
        except (TypeError, IndexError, AttributeError, ValueError) as error:
            _log.info("JAX cannot trace %r (%s); using central differences", self._function, type(error))
            self._traceable = False


def _number(result: Any) -> float:
    array = np.asarray(result)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"the function must return one number, not {result!r:.80}")
    return float(array.item())
