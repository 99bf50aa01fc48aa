"""The sources of exact spectra: the solver on a model, the solver on a traced function, or the function."""

import functools
import inspect
import logging
import pickle
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from tsneural.demography import Model
from tsneural.errors import InputError
from tsneural.optional import import_extra
from tsneural.sfs.solver import FLOOR, Solver
from tsneural.sfs.spectra import new_spectrum
from tsneural.sfs.swap import host_logs
from tsneural.sfs.swap.arguments import NO_EXTRAS, Convention, Extras
from tsneural.sfs.swap.tracing import TracedRun, Tracer

GRID_MARGINS = (20, 30, 40)  # dadi's grid points beyond the largest sample
LOG_GRID = 12  # enough for dadi to log a model's events

_log = logging.getLogger(__name__)


class ModelTeacher:
    """The solver on a ``Model``, with theta = 1. Values that break its rules raise ``InputError``."""

    is_solver = True

    def __init__(self, model: Model, pop_ids: Sequence[str]) -> None:
        self.model, self.pop_ids = model, list(pop_ids)
        self.name, self.param_names = "model", list(model.names)
        self.convention = Convention(lambda params, ns: None)
        self._order = [[model.names.index(name) for name in pair] for pair in model.constraints]
        self._solvers: dict[tuple[int, ...], Solver] = {}

    def __call__(self, params: np.ndarray, ns: tuple[int, ...], extras: Extras = NO_EXTRAS) -> Any:
        if extras.args or extras.options:
            raise TypeError("a swapped-in Model takes no arguments but params, ns and pts")
        solver = self.solver(ns)
        if any(params[greater] <= params[lesser] for greater, lesser in self._order):
            raise InputError("these values break a constraint")
        return new_spectrum(solver.spectrum(params) / (4 * solver.root_size(params)), self.pop_ids)

    example = __call__

    def solver(self, ns: tuple[int, ...]) -> Solver:
        if ns not in self._solvers:
            if len(ns) != len(self.pop_ids):
                raise InputError(
                    f"ns must have a sample size for each of {', '.join(self.pop_ids)}, not {ns}"
                )
            self._solvers[ns] = Solver(self.model, dict(zip(self.pop_ids, ns, strict=True)))
        return self._solvers[ns]

    def for_host(self, params: np.ndarray, ns: tuple[int, ...], extras: Extras = NO_EXTRAS) -> Any:
        """Hosts know no constraints, so values that break one get a spectrum that fits no data."""
        shape = self.solver(ns).shape
        self.model.as_vector(params)
        try:
            return self(params, ns, extras)
        except InputError:
            hopeless = np.full(shape, 1e-250)
            hopeless.flat[-2] = 1
            return new_spectrum(hopeless, self.pop_ids)

    def identity(self) -> bytes:
        return repr((self.model.identity(), self.pop_ids)).encode()

    def state(self) -> object:
        return self

    def is_usual(self, extras: Extras) -> bool:
        return self.convention.is_usual(extras)

    def is_finer(self, ns: tuple[int, ...], extras: Extras) -> bool:
        return False

    def leave_log(self, params: np.ndarray, ns: tuple[int, ...], extras: Extras) -> None:
        """A ``Model`` has its own graph, and belongs to neither host."""

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "pop_ids": self.pop_ids, "pts": None, "is_solver": True}


class FunctionTeacher:
    """A host's model function, run as it is or, with ``is_solver``, traced."""

    def __init__(
        self,
        function: Callable[..., Any],
        func_args: Sequence[Any],
        func_kwargs: Mapping[str, Any],
        pts: Sequence[int] | None,
        is_solver: bool,
    ) -> None:
        self.function = function
        self.pts, self.is_solver = None if pts is None else np.atleast_1d(pts).tolist(), is_solver
        self.name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self.plain = plain = _without_extrapolation(function)
        self._is_extrapolated = plain is not function
        self.tracer = Tracer(plain, (tuple(func_args), dict(func_kwargs)))
        self.state = self.tracer.state
        uses_dadi = self._is_extrapolated or "dadi" in self.tracer.hosts
        self.convention = Convention(plain, func_args, func_kwargs, uses_dadi=uses_dadi)
        self._outer = Convention(function, func_args, func_kwargs, uses_dadi=uses_dadi)
        self.param_names = list(getattr(plain, "__param_names__", ()))
        self.num_params = len(self.param_names) if hasattr(plain, "__param_names__") else None
        self.num_params = self.num_params if self.convention.takes_params else 0
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        # The hosts' wrappers, and functions typed into a notebook, need more than pickle can do.
        return _unpickle, (self._pickled(),)

    def running(self, function: Callable[..., Any]) -> FunctionTeacher:
        """Return a teacher with the same trace, whose host runs ``function``."""
        twin = object.__new__(FunctionTeacher)
        vars(twin).update(vars(self), function=function)
        return twin

    def _pickled(self) -> bytes:
        further = self.convention.func_args, self.convention.func_kwargs
        return cloudpickle.dumps((self.function, *further, self.pts, self.is_solver))

    def identity(self) -> bytes:
        try:
            return self._pickled()
        except TypeError, pickle.PicklingError:  # it holds an open file or a lock, and equals no other
            return secrets.token_bytes()

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "pop_ids": [], "pts": self.pts, "is_solver": self.is_solver}

    def is_usual(self, extras: Extras) -> bool:
        """Return whether a network may answer a call, as far as its further arguments say."""
        return self.convention.is_usual(extras) and not host_logs.moments_is_drawing()

    def is_finer(self, ns: tuple[int, ...], extras: Extras) -> bool:
        """Return whether a call asks dadi for finer grids than it runs on by default."""
        if (
            self.is_solver
            or not self.convention.takes_grid
            or max(extras.grids, default=0) <= max(self._grids(ns))
        ):
            return False
        self._warn("on grids finer than its network learnt from; give swap_in the same pts", extras.grids)
        return True

    def _grids(self, ns: tuple[int, ...]) -> list[int]:
        return self.pts or [max(ns) + margin for margin in GRID_MARGINS]

    def _warn(self, cause: str, example: Any) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            _log.warning("%s runs in its host %s (first: %s)", self.name, cause, example)

    def traced(
        self, params: np.ndarray, ns: tuple[int, ...], extras: Extras = NO_EXTRAS, *, thorough: bool = False
    ) -> Any:
        pts = max(ns) + GRID_MARGINS[0]
        spectrum = self._checked(
            self.tracer(
                lambda function: self.convention.call(function, params, ns, extras, pts), thorough=thorough
            )
        )
        spectrum.extrap_x = None
        return spectrum

    def traced_in(self, run: TracedRun, params: np.ndarray, ns: tuple[int, ...]) -> Any:
        pts = max(ns) + GRID_MARGINS[0]
        return self.tracer.finished(
            run, lambda function: self.convention.call(function, params, ns, NO_EXTRAS, pts)
        )

    def original(self, params: np.ndarray, ns: tuple[int, ...], extras: Extras = NO_EXTRAS) -> Any:
        """Run the host on the call's grids, if it has any, and leave no entry at or below zero.

        ``extrap_x`` is set only if the result is that of one grid.
        """
        pts = self._grids(ns) if extras.pts is None else extras.pts
        run = functools.cache(
            lambda grid: self._checked(self._outer.call(self.function, params, ns, extras, grid))
        )
        if not self.convention.takes_grid:
            spectrum = run(None)
        elif not np.iterable(pts):
            spectrum = run(pts)
        else:
            spectrum = run(tuple(pts)) if self._is_extrapolated else _extrapolated(run, list(pts))
        spectrum, spacing = spectrum.copy(), getattr(spectrum, "extrap_x", None)
        is_one_grid = self.convention.takes_grid and not np.iterable(pts)
        spectrum.extrap_x = (spacing or 1 / extras.pts) if is_one_grid else None
        np.maximum(
            spectrum.data, FLOOR * abs(spectrum.sum()), out=spectrum.data, where=~np.ma.getmaskarray(spectrum)
        )
        return spectrum

    def _checked(self, spectrum: Any) -> Any:
        if not isinstance(spectrum, np.ma.MaskedArray) or not hasattr(spectrum, "folded"):
            raise InputError(f"{self.name} must return a Spectrum, not {type(spectrum).__name__}")
        return spectrum

    def leave_log(self, params: np.ndarray, ns: tuple[int, ...], extras: Extras) -> None:
        if "dadi" in self.tracer.hosts:
            host_logs.leave_dadi_log(lambda: self.original(params, ns, extras._replace(pts=LOG_GRID)))

    def __call__(self, params: np.ndarray, ns: tuple[int, ...], extras: Extras = NO_EXTRAS) -> Any:
        if not self.is_solver or host_logs.moments_is_drawing():
            return self.original(params, ns, extras)
        try:
            return self.traced(params, ns, extras)
        except Exception as error:  # a branch that cannot be traced; the host computes it, or objects itself
            cause = error
        spectrum = self.original(params, ns, extras)
        self._warn("at some values", f"{params}, {cause}")
        return spectrum

    for_host = __call__

    def example(self, params: np.ndarray, ns: tuple[int, ...]) -> Any:
        """A network learns from the solver alone if it can, and learns where that must give way."""
        return self.traced(params, ns) if self.is_solver else self.original(params, ns)


Teacher = ModelTeacher | FunctionTeacher


def _unpickle(state: bytes) -> FunctionTeacher:
    return FunctionTeacher(*pickle.loads(state))


def _extrapolated(run: Callable[[int], Any], grids: list[int]) -> Any:
    """A function that takes ``pts`` may ignore it, as those do that were moved from dadi to moments."""
    finest = run(max(grids))
    spacing = getattr(finest, "extrap_x", None)
    if spacing is None or spacing == run(min(grids)).extrap_x:
        return finest
    return import_extra("dadi", extra="dadi").Numerics.make_extrap_func(run)(grids)


def _without_extrapolation(function: Callable[..., Any]) -> Callable[..., Any]:
    """The solver has no grid, so dadi's wrapper would only solve three times."""
    if (
        inspect.isfunction(function)
        and function.__code__.co_qualname == "make_extrap_func.<locals>.extrap_func"
    ):
        return inspect.getclosurevars(function).nonlocals["func"]
    return function
