"""A call's arguments after ``params`` and ``ns``, and which of them is dadi's ``pts``."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FrameType, MappingProxyType
from typing import Any, NamedTuple

import numpy as np

_GRID_CALLERS = ("dadi.Numerics", "dadi.Godambe")  # these always put pts last


class Extras(NamedTuple):
    """``pts`` is one grid size or a list. ``grids`` lists all that the caller will extrapolate over."""

    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = MappingProxyType({})
    pts: Any = None
    grids: tuple[int, ...] = ()


NO_EXTRAS = Extras()


class Convention:
    """How one function takes its arguments. ``func_args`` and ``func_kwargs`` fill in for omitted ones."""

    def __init__(
        self,
        function: Callable[..., Any],
        func_args: Sequence[Any] = (),
        func_kwargs: Mapping[str, Any] | None = None,
        *,
        uses_dadi: bool = False,
    ) -> None:
        self.func_args, self.func_kwargs = tuple(func_args), dict(func_kwargs or {})
        parameters = inspect.signature(function).parameters
        self.takes_params = next(iter(parameters), "") != "ns"  # moments' snm takes none
        further = [p for p in parameters.values() if p.kind < p.VAR_POSITIONAL][1 + self.takes_params :]
        self._names = [p.name for p in further]
        self._is_wrapper = any(p.kind == p.VAR_POSITIONAL for p in parameters.values())
        required = sum(p.default is p.empty and p.name not in self.func_kwargs for p in further)
        self._grid_by_name = "pts" in parameters
        self.takes_grid = self._grid_by_name or (
            uses_dadi and (self._is_wrapper or required > len(self.func_args))
        )
        self._grid_place = self._names.index("pts") if "pts" in self._names else None

    def read(self, args: tuple[Any, ...], options: Mapping[str, Any], pts: Any, caller: FrameType) -> Extras:
        """Sort the further arguments of a call. What the function itself would take stays its own."""
        while caller.f_code.co_name == "misid_func" and caller.f_back:  # the hosts' wrappers pass all on
            caller = caller.f_back
        is_dadis_call = caller.f_globals.get("__name__") in _GRID_CALLERS
        if pts is None and args:
            place = len(args) - 1 if is_dadis_call else self._place_of_grid(args)
            if place is not None:
                args, pts = args[:place] + args[place + 1 :], args[place]
        if pts is None:
            return Extras(args, options)
        grids = caller.f_locals.get("pts_l", pts) if is_dadis_call else pts
        return Extras(args, options, pts, tuple(grids) if np.iterable(grids) else (grids,))

    def _place_of_grid(self, args: tuple[Any, ...]) -> int | None:
        last = len(args) - 1
        if self._grid_place is not None:
            return self._grid_place if self._grid_place <= last else None
        if last < len(self.func_args) or not _is_grid(args[last]):
            return None
        if self.takes_grid:
            return last
        is_own = self._names[last] != "pop_ids" if last < len(self._names) else self._is_wrapper
        return None if is_own else last

    def is_usual(self, extras: Extras) -> bool:
        """Return whether a call's further arguments are those that were given to ``swap_in``."""
        args, options = extras[:2]
        if not args and not options:
            return True
        if (args and len(args) != len(self.func_args)) or not options.keys() <= self.func_kwargs.keys():
            return False
        pairs = [
            *zip(args, self.func_args, strict=False),
            *((options[key], self.func_kwargs[key]) for key in options),
        ]
        return all(given is usual or _are_equal(given, usual) for given, usual in pairs)

    def call(
        self, function: Callable[..., Any], params: np.ndarray, ns: Any, extras: Extras, pts: Any
    ) -> Any:
        leading = (params.copy(), np.array(ns)) if self.takes_params else (np.array(ns),)
        args = (*extras.args, *self.func_args[len(extras.args) :])
        options = {**self.func_kwargs, **extras.options}
        for name in self._names[: len(extras.args)] if self.func_kwargs else ():
            if name not in extras.options:
                options.pop(name, None)  # given by position in this call
        if not self.takes_grid:
            return function(*leading, *args, **options)
        place = len(args) if self._grid_place is None else self._grid_place
        if self._grid_by_name and (self._grid_place is None or place > len(args)):
            return function(*leading, *args, pts=pts, **options)
        return function(*leading, *args[:place], pts, *args[place:], **options)


def _is_grid(argument: Any) -> bool:
    sizes = argument if isinstance(argument, list | tuple | range | np.ndarray) else [argument]
    return argument is None or all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in sizes)


def _are_equal(first: Any, second: Any) -> bool:
    try:
        return np.array_equal(first, second)
    except ValueError:  # ragged lists, or dicts of arrays
        return False
