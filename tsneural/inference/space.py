"""Free coordinates for parameters that have bounds, or are fixed or tied."""

import copy
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tsneural.errors import InputError

Key = str | int
Fixed = Mapping[Any, float] | Iterable[tuple[Key, float]] | None
Tied = Iterable[Sequence[Key]] | None

EDGE_MARGIN = 1e-3  # a start on a bound moves this far inside it, relative to the bound
MAX_LOG = 200.0


class Space:
    """The map from unbounded coordinates, one for each free parameter, to whole parameter vectors.

    A parameter with one bound is the exponential of its coordinate, one with two the logistic.
    """

    def __init__(
        self, names: Sequence[str], lower: np.ndarray, upper: np.ndarray, fixed: Fixed, tied: Tied
    ) -> None:
        self.names = list(names)
        self.fixed = self._read_fixed(fixed)
        leaders = self._leaders(tied)
        for i, value in list(self.fixed.items()):
            if not lower[i] <= value <= upper[i]:
                bounds = f"{lower[i]:g} to {upper[i]:g}"
                raise InputError(f"{names[i]} is fixed at {value:g}, outside its bounds, {bounds}")
            for j in np.flatnonzero(leaders == leaders[i]).tolist():
                if self.fixed.setdefault(j, value) != value:
                    raise InputError(f"{names[i]} and {names[j]} are tied, but fixed at different values")
        self.free = [i for i in range(len(names)) if leaders[i] == i and i not in self.fixed]
        if not self.free:
            raise InputError("every parameter is fixed; leave at least one free")
        self.spread = (leaders == np.array(self.free)[:, None]).astype(float)
        self._offset = np.array([self.fixed.get(i, 0.0) for i in range(len(names))])
        self.lower = np.where(self.spread, lower, -np.inf).max(axis=1)
        self.upper = np.where(self.spread, upper, np.inf).min(axis=1)
        for i, low, high in zip(self.free, self.lower, self.upper, strict=True):
            if not low < high:
                raise InputError(f"{names[i]} has no room: its bounds are {low:g} and {high:g}")
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        self.bounded, self._between = has_lower | has_upper, has_lower & has_upper
        self._anchor = np.where(has_lower, self.lower, np.where(has_upper, self.upper, 0))
        self._width = np.where(self._between, self.upper - self.lower, np.where(has_upper, -1, 1))
        self._walls = np.where(self.bounded, MAX_LOG, np.inf) * np.array([[-1], [1]])

    def logarithmic(self) -> Space:
        """Return this space with the logarithm as each positive parameter's coordinate, between walls."""
        other, is_positive = copy.copy(self), self.lower >= 0
        other._between = self._between & ~is_positive
        other._anchor, other._width = np.where(is_positive, [[0], [1]], [self._anchor, self._width])
        with np.errstate(divide="ignore", invalid="ignore"):
            walls = np.log([self.lower, self.upper]).clip(-MAX_LOG, MAX_LOG)
        other._walls = np.where(is_positive, walls, self._walls)
        return other

    def index(self, key: Key) -> int:
        """Return the position of a parameter given by name or position."""
        return parameter_index(self.names, key)

    def _read_fixed(self, fixed: Fixed) -> dict[int, float]:
        try:
            values = {key: float(value) for key, value in dict(() if fixed is None else fixed).items()}
        except TypeError, ValueError:
            values = {"": math.nan}
        if not all(map(math.isfinite, values.values())):
            raise InputError(f"fixed must map parameters to finite values, like [(1, 0.5)], not {fixed!r}")
        return {self.index(key): value for key, value in values.items()}

    def _leaders(self, tied: Tied) -> np.ndarray:
        leaders = np.arange(len(self.names))
        for group in tied or ():
            if isinstance(group, str) or not isinstance(group, Iterable):
                raise InputError(f"tied must list groups of parameters, like [(0, 1)], not {tied!r}")
            members = np.isin(leaders, leaders[[self.index(key) for key in group]])
            leaders[members] = members.argmax()
        return leaders

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return the coordinates of parameter vectors, moving any that are on or past a bound inside."""
        values = points[:, self.free]
        share = (values - self._anchor) / self._width
        margin = EDGE_MARGIN * np.abs(self._anchor / self._width)
        share = np.where(self.bounded & (share <= 0), np.clip(margin, EDGE_MARGIN**3, 0.5), share)
        share = np.where(self._between & (share >= 1), 1 - EDGE_MARGIN, share)
        with np.errstate(all="ignore"):
            return np.where(self.bounded, np.log(share / np.where(self._between, 1 - share, 1)), share)

    def points(self, coordinates: np.ndarray) -> np.ndarray:
        """Return whole parameter vectors. Coordinates are along the last axis."""
        growth = np.exp(np.clip(coordinates, -MAX_LOG, MAX_LOG))
        share = np.where(self.bounded, growth / (1 + self._between * growth), coordinates)
        return (
            np.clip(self._anchor + self._width * share, self.lower, self.upper) @ self.spread + self._offset
        )

    def stretch(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each parameter's derivative by its coordinate, and the derivative of the log of that."""
        growth = np.exp(np.clip(coordinates, -MAX_LOG, MAX_LOG))
        rest = 1 / (1 + self._between * growth)
        derivative = self._width * np.where(self.bounded, growth * rest * rest, 1)
        return derivative, self.bounded * (2 * rest - 1)

    def in_range(self, coordinates: np.ndarray) -> np.ndarray:
        return ((self._walls[0] < coordinates) & (coordinates < self._walls[1])).all(axis=-1)


def parameter_index(names: Sequence[str], key: Key) -> int:
    """Return the position of a parameter given by name or position."""
    if isinstance(key, str) and key in names:
        return list(names).index(key)
    if isinstance(key, numbers.Integral) and 0 <= key < len(names):
        return int(key)
    raise InputError(f"there is no parameter {key!r}; use a position from 0, or one of {', '.join(names)}")
