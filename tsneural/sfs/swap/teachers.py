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
from tsneural.sfs.swap.tracing import Tracer

GRID_MARGINS = (20, 30, 40)  # dadi's grid points beyond the largest sample

_log = logging.getLogger(__name__)


class ModelTeacher:
    """The solver on a ``Model``, with theta = 1. Values that break its rules raise ``InputError``."""

    is_solver = True

    def __init__(self, model: Model, pop_ids: Sequence[str]) -> None:
        self.model, self.pop_ids = model, list(pop_ids)
        self.name, self.param_names, self.func_args = "model", list(model.names), ()
        self._order = [[model.names.index(name) for name in pair] for pair in model.constraints]
        self._solvers: dict[tuple[int, ...], Solver] = {}

    def __call__(self, params: np.ndarray, ns: tuple[int, ...], *args: Any, **options: Any) -> Any:
        if args or options:
            raise TypeError("a swapped-in Model takes no arguments but params, ns and pts")
        solver = self.solver(ns)
        if any(params[greater] <= params[lesser] for greater, lesser in self._order):
            raise InputError("these values break a constraint")
        return new_spectrum(solver.spectrum(params) / (4 * solver.root_size(params)), self.pop_ids)

    def solver(self, ns: tuple[int, ...]) -> Solver:
        if ns not in self._solvers:
            if len(ns) != len(self.pop_ids):
                raise InputError(
                    f"ns must have a sample size for each of {', '.join(self.pop_ids)}, not {ns}"
                )
            self._solvers[ns] = Solver(self.model, dict(zip(self.pop_ids, ns, strict=True)))
        return self._solvers[ns]

    def for_host(self, params: np.ndarray, ns: tuple[int, ...], *args: Any, **options: Any) -> Any:
        """Hosts know no constraints, so values that break one get a spectrum that fits no data."""
        shape = self.solver(ns).shape
        self.model.as_vector(params)
        try:
            return self(params, ns, *args, **options)
        except InputError:
            hopeless = np.full(shape, 1e-250)
            hopeless.flat[-2] = 1
            return new_spectrum(hopeless, self.pop_ids)

    def identity(self) -> bytes:
        return repr((self.model.identity(), self.pop_ids)).encode()

    def is_usual(self, args: tuple[Any, ...], options: Mapping[str, Any]) -> bool:
        return not args and not options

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
        self.function, self.func_args, self.func_kwargs = function, tuple(func_args), dict(func_kwargs)
        self.pts, self.is_solver = None if pts is None else np.atleast_1d(pts).tolist(), is_solver
        self.name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        plain = _without_extrapolation(function)
        self.param_names = list(getattr(plain, "__param_names__", ()))
        self._tracer = Tracer(plain)
        parameters = inspect.signature(plain).parameters
        self._takes_params = next(iter(parameters), "") != "ns"  # moments' snm takes none
        self.num_params = len(self.param_names) if hasattr(plain, "__param_names__") else None
        self.num_params = self.num_params if self._takes_params else 0
        required = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters.values())
        is_wrapper = any(p.kind == p.VAR_POSITIONAL for p in parameters.values())
        self._grid_by_name = "pts" in parameters
        self.takes_grid = self._grid_by_name or (
            "dadi" in self._tracer.hosts and (is_wrapper or required > 2 + len(self.func_args))
        )
        self._is_extrapolated = plain is not function
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        # The hosts' wrappers, and functions typed into a notebook, need more than pickle can do.
        return _unpickle, (self._pickled(),)

    def _pickled(self) -> bytes:
        return cloudpickle.dumps((self.function, self.func_args, self.func_kwargs, self.pts, self.is_solver))

    def identity(self) -> bytes:
        try:
            return self._pickled()
        except TypeError, pickle.PicklingError:  # it holds an open file or a lock, and equals no other
            return secrets.token_bytes()

    def is_usual(self, args: tuple[Any, ...], options: Mapping[str, Any]) -> bool:
        """Return whether a call's further arguments are those that were given to ``swap_in``."""
        if (args and len(args) != len(self.func_args)) or not options.keys() <= self.func_kwargs.keys():
            return False
        pairs = [
            *zip(args, self.func_args, strict=False),
            *((options[key], self.func_kwargs[key]) for key in options),
        ]
        return all(given is usual or np.array_equal(given, usual) for given, usual in pairs)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "pop_ids": [], "pts": self.pts, "is_solver": self.is_solver}

    def _call(
        self, function: Callable[..., Any], params: Any, ns: Any, args: Any, options: Any, pts: Any
    ) -> Any:
        leading = (params, np.array(ns)) if self._takes_params else (np.array(ns),)
        args, options = args or self.func_args, self.func_kwargs | options
        if not self.takes_grid:
            return function(*leading, *args, **options)
        if self._grid_by_name:
            return function(*leading, *args, pts=pts, **options)
        return function(*leading, *args, pts, **options)

    def traced(self, params: np.ndarray, ns: tuple[int, ...], *args: Any, **options: Any) -> Any:
        return self._call(self._tracer, params.copy(), ns, args, options, max(ns) + GRID_MARGINS[0])

    def original(
        self, params: np.ndarray, ns: tuple[int, ...], *args: Any, grid: Any = None, **options: Any
    ) -> Any:
        """Run the host, extrapolating over grids if it is dadi, and leave no entry at or below zero."""
        function = self.function
        grid = grid or self.pts or [max(ns) + margin for margin in GRID_MARGINS]
        if self.takes_grid and not self._is_extrapolated:
            function = functools.partial(self._extrapolated, function)
        spectrum = self._call(function, params.copy(), ns, args, options, list(grid))
        if not isinstance(spectrum, np.ma.MaskedArray) or not hasattr(spectrum, "folded"):
            raise InputError(f"{self.name} must return a Spectrum, not {type(spectrum).__name__}")
        spectrum = spectrum.copy()
        np.maximum(
            spectrum.data, FLOOR * abs(spectrum.sum()), out=spectrum.data, where=~np.ma.getmaskarray(spectrum)
        )
        return spectrum

    def _extrapolated(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        def on_one_grid(*args: Any, **options: Any) -> Any:
            return (
                function(*args[:-1], pts=args[-1], **options)
                if self._grid_by_name
                else function(*args, **options)
            )

        return import_extra("dadi", extra="dadi").Numerics.make_extrap_func(on_one_grid)(*args, **options)

    def __call__(self, params: np.ndarray, ns: tuple[int, ...], *args: Any, **options: Any) -> Any:
        if not self.is_solver:
            return self.original(params, ns, *args, **options)
        try:
            return self.traced(params, ns, *args, **options)
        except Exception as error:  # a branch that cannot be traced; the host computes it, or objects itself
            spectrum = self.original(params, ns, *args, **options)
            if not self._has_warned:
                _log.warning("%s runs in its host at values such as %s: %s", self.name, params, error)
                self._has_warned = True
            return spectrum

    for_host = __call__


Teacher = ModelTeacher | FunctionTeacher


def _unpickle(state: bytes) -> FunctionTeacher:
    return FunctionTeacher(*pickle.loads(state))


def _without_extrapolation(function: Callable[..., Any]) -> Callable[..., Any]:
    """The solver has no grid, so dadi's wrapper would only solve three times."""
    if (
        inspect.isfunction(function)
        and function.__code__.co_qualname == "make_extrap_func.<locals>.extrap_func"
    ):
        return inspect.getclosurevars(function).nonlocals["func"]
    return function
