"""Copies of functions that see other objects under some of their names."""

import builtins
import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tsneural.sfs.swap.tracing.snapshots import MAX_CONTAINER, Snapshot

# Libraries that never call back into a model's host.
_LEFT_ALONE = sys.stdlib_module_names | {"numpy", "scipy", "demes", "matplotlib", "numba", "tsneural"}

_OPERATORS = "add sub mul truediv floordiv mod pow matmul"
# What Python and NumPy look up on an array's class, where ``__getattr__`` does not see it.
ARRAY_METHODS = [f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")] + [
    f"__{name}__"
    for name in "neg pos abs lt le gt ge eq ne getitem setitem len iter bool array".split()  # noqa: SIM905
]


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class _ModuleView:
    def __init__(self, module: types.ModuleType, rebind: Rebinder) -> None:
        self._module, self._rebind = module, rebind

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = self._rebind(getattr(self._module, name))
        if self._rebind.is_users(self._module.__name__):
            self._rebind.snapshot.add_name(vars(self._module), name)
        return value


class Rebinder:
    """Copies a function, and all that it reaches by name, with stand-ins in place of some objects.

    ``stand_ins`` maps a package's name to a function that lists its (original, stand-in) pairs. It is
    called when the package is first met, and its name joins ``packages``. ``snapshot`` holds what was
    read of the user's variables.
    """

    def __init__(
        self, stand_ins: dict[str, Callable[[Rebinder], Iterable[tuple[Any, Any]]]], packages: set[str]
    ) -> None:
        self._stand_ins, self._waiting, self._packages = stand_ins, set(stand_ins), packages
        self.snapshot = Snapshot()
        self._copies: dict[int, tuple[Any, Any]] = {}  # holding the original keeps its id unique
        self._builtins = {**vars(builtins), "__import__": lambda *a, **k: self(builtins.__import__(*a, **k))}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            package = _package(value.__name__)
        else:
            package = _package(getattr(value, "__module__", None)) if callable(value) else ""
        if package in self._waiting:
            self._waiting.remove(package)
            self._packages.add(package)
            self._copies.update((id(pair[0]), pair) for pair in self._stand_ins[package](self))
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if isinstance(value, types.ModuleType) and package not in _LEFT_ALONE:
            return self._remember(value, _ModuleView(value, self))
        if isinstance(value, types.FunctionType) and package not in _LEFT_ALONE:
            return self._function(value)
        if isinstance(value, functools.partial):
            self.snapshot.add((value.args, value.keywords))
            return functools.partial(self(value.func), *map(self, value.args), **self(value.keywords))
        if isinstance(value, types.MethodType):
            return types.MethodType(self(value.__func__), self._instance(value.__self__))
        # Copied, so that a cache of the user's never holds both kinds of result.
        if type(value) is dict and len(value) <= MAX_CONTAINER:
            copy = self._remember(value, {})
            copy.update((key, self(item)) for key, item in list(value.items()))
            return copy
        if type(value) is list and len(value) <= MAX_CONTAINER:
            copy = self._remember(value, [])
            copy.extend(map(self, value))
            return copy
        return value

    def model(self, function: Any) -> Callable[..., Any]:
        """Rebind a function, or an object that is called like one."""
        return self(function.__call__ if inspect.isfunction(type(function).__call__) else function)

    def is_users(self, module: str | None) -> bool:
        return _package(module) not in self._stand_ins

    def _remember(self, original: Any, copy: Any) -> Any:
        self._copies[id(original)] = original, copy
        return copy

    def _instance(self, instance: Any) -> Any:
        """Copy the owner of a method, so that the other methods that it calls are rebound too."""
        kind = type(instance)
        if id(instance) in self._copies:
            return self._copies[id(instance)][1]
        if (
            kind.__new__ is not object.__new__
            or not hasattr(instance, "__dict__")
            or _package(kind.__module__) in _LEFT_ALONE
        ):
            return instance
        methods = inspect.getmembers_static(kind, inspect.isfunction)
        subclass = type(kind.__name__, (kind,), {name: self(method) for name, method in methods})
        copy = self._remember(instance, object.__new__(subclass))
        self.snapshot.add(vars(instance))
        vars(copy).update({name: self(value) for name, value in vars(instance).items()})
        return copy

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        scope = {**function.__globals__, "__builtins__": self._builtins}
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copy = self._remember(
            function, types.FunctionType(function.__code__, scope, function.__name__, None, cells)
        )
        copy.__defaults__ = function.__defaults__ and tuple(map(self, function.__defaults__))
        copy.__kwdefaults__ = self(function.__kwdefaults__)
        copy.__dict__.update(function.__dict__)
        is_users = self.is_users(function.__module__)
        if is_users:
            self.snapshot.add((function.__defaults__, function.__kwdefaults__))
        for name in set(_names(function.__code__)) & function.__globals__.keys() - {"__builtins__"}:
            scope[name] = self(scope[name])
            if is_users:
                self.snapshot.add_name(function.__globals__, name)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a cell that is not filled yet
                cell.cell_contents = self(original.cell_contents)
            if is_users:
                self.snapshot.add_cell(original)
        return copy
