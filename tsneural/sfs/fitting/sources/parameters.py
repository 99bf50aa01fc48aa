"""The names, bounds and first guess of a model function's parameters."""

import ast
import contextlib
import inspect
import math
import numbers
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from tsneural.errors import InputError
from tsneural.sfs.swap.api import Bounds, parse_bounds
from tsneural.sfs.swap.verification import MILD, mild_points


class FunctionOptions(NamedTuple):
    """The arguments of ``fit`` that describe a function. ``training`` goes to ``swap_in``, if need be."""

    lower: Bounds = None
    upper: Bounds = None
    names: Sequence[str] | None = None
    start: Sequence[float] | Mapping[str, float] | None = None
    func_args: Sequence[Any] = ()
    func_kwargs: Mapping[str, Any] | None = None
    pts: Sequence[int] | None = None
    training: Mapping[str, Any] = MappingProxyType({})

    def given(self) -> list[str]:
        """Return the names of the arguments that the user gave."""
        pairs = zip(self._fields[:-1], self, strict=False)
        return [name for name, value in pairs if value is not None and (name != "func_args" or len(value))]


NO_OPTIONS = FunctionOptions()


class FunctionParameters(NamedTuple):
    """In the function's own values. A fixed parameter has both bounds at its value; NaN is no guess."""

    names: list[str]
    lower: np.ndarray
    upper: np.ndarray
    start: np.ndarray

    @classmethod
    def read(cls, own_names: list[str] | None, options: FunctionOptions, fixed: Mapping[str, float]) -> Self:
        names = _names(own_names, options)
        lower, upper = parse_bounds(options.lower, options.upper, len(names))
        start = _start(options.start, names)
        for i, name in enumerate(names):
            if name in fixed:
                if not isinstance(fixed[name], numbers.Real) or not np.isfinite(fixed[name]):
                    raise InputError(f"{name} must be fixed at a finite number, not {fixed[name]!r}")
                lower[i] = upper[i] = start[i] = fixed[name]
                continue
            if lower[i] == -np.inf and not (start[i] < 0 or upper[i] <= 0):
                lower[i] = 0
            if lower[i] == upper[i]:
                raise InputError(f"{name} has equal bounds; hold it with fixed={{{name!r}: {lower[i]:g}}}")
            if np.isinf([lower[i], upper[i]]).all():
                raise InputError(f"{name} starts below 0, so it needs a lower or an upper bound")
            if start[i] < lower[i] or start[i] > upper[i]:
                raise InputError(
                    f"{name} starts at {start[i]:g}, outside its bounds, {lower[i]:g} to {upper[i]:g}"
                )
        return cls(names, lower, upper, start)

    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return origins and signs that make every value positive: from 0, or else from a bound."""
        signs = np.where(self.upper < -self.lower, -1.0, 1.0)
        return np.where(signs > 0, np.minimum(self.lower, 0), np.maximum(self.upper, 0)), signs

    def guesses(self) -> Iterator[np.ndarray]:
        """Yield starts to try in turn: the user's values, with mild ones where there are none."""
        is_far = (self.lower > MILD[1]) & (self.upper < np.inf)  # not in the hosts' usual units
        with np.errstate(invalid="ignore"):
            start = np.where(np.isnan(self.start) & is_far, np.sqrt(self.lower * self.upper), self.start)
        origins = self.directions()[0]
        for mild in mild_points(self.lower, self.upper):
            yield np.where(np.isnan(start) | (start == origins), mild, start)  # a logarithm cannot leave 0


def _names(own: list[str] | None, options: FunctionOptions) -> list[str]:
    counts = {}
    for label in ("lower", "upper", "names", "start"):
        given = getattr(options, label)
        if given is not None and not (label == "start" and isinstance(given, Mapping)):
            if isinstance(given, str | Mapping) or not np.iterable(given):
                raise InputError(f"{label} must be a list, with an entry for each parameter, not {given!r}")
            counts[label] = len(list(given))
    if len(set(counts.values())) > 1:
        lengths = ", ".join(f"{label} has {count}" for label, count in counts.items())
        raise InputError(f"each list needs one entry for each parameter, but {lengths}")
    if options.names is not None:
        names = list(options.names)
        if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
            raise InputError(f"names must be different, non-empty strings, not {names!r}")
        return names
    if own is not None and set(counts.values()) <= {len(own)}:
        return own
    if not counts:
        raise InputError("the function does not show how many parameters it has; give lower and upper")
    return [f"p{i}" for i in range(max(counts.values()))]


def _start(start: Any, names: list[str]) -> np.ndarray:
    if start is None or isinstance(start, Mapping):
        if unknown := set(start or ()) - set(names):
            raise InputError(f"start names {unknown.pop()}, but the parameters are {', '.join(names)}")
        start = [(start or {}).get(name) for name in names]
    if not all(each is None or (isinstance(each, numbers.Real) and math.isfinite(each)) for each in start):
        raise InputError(f"start must hold finite numbers, not {start!r}")
    return np.array(start, dtype=float)


def unpacked_names(function: Callable[..., Any]) -> list[str] | None:
    """Return the names in a line such as ``nu, T = params``, if the function's source has one."""
    with contextlib.suppress(OSError, TypeError, ValueError, SyntaxError, StopIteration):
        function = inspect.unwrap(getattr(function, "func", function))
        first = next(iter(inspect.signature(function).parameters))
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
            match node:
                case ast.Assign([ast.Tuple(targets) | ast.List(targets)], ast.Name(name)) if name == first:
                    names = [target.id for target in targets if isinstance(target, ast.Name)]
                    return names if len(set(names)) == len(targets) else None
    return None
