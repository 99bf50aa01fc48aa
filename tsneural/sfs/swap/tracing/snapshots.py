"""Notices when the variables that a function reads have changed."""

import contextlib
import functools
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

MAX_CONTAINER = 1000  # items; larger containers are neither copied nor watched


class Snapshot:
    """Variables as they are now, with the items of their containers and the attributes of their objects."""

    def __init__(self) -> None:
        self._checks: list[Callable[[], bool]] = []
        self._seen: dict[int, Any] = {}

    def holds(self) -> bool:
        return all(map(operator.call, self._checks))

    def add_name(self, namespace: dict[str, Any], name: str) -> None:
        value = namespace.get(name)
        self._checks.append(lambda: namespace.get(name) is value)
        self.add(value)

    def add_cell(self, cell: types.CellType) -> None:
        value = _contents(cell)
        self._checks.append(lambda: _contents(cell) is value)
        self.add(value)

    def add(self, value: Any, *, with_attributes: bool = True) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, np.ndarray):
            if value.size <= MAX_CONTAINER:
                array = np.asarray(value)
                state = array.tobytes()
                self._checks.append(lambda: array.tobytes() == state)
        elif isinstance(value, dict | list | tuple):
            if len(value) <= MAX_CONTAINER:
                live = value.values() if isinstance(value, dict) else value
                items = list(live)
                if not isinstance(value, tuple):
                    self._checks.append(functools.partial(_are_same, live, items))
                for item in items:
                    self.add(item, with_attributes=with_attributes)
        elif with_attributes and not callable(value) and not isinstance(value, types.ModuleType):
            # One level, or a logger would lead to every other in the process.
            self.add(getattr(value, "__dict__", None), with_attributes=False)


def _contents(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):  # a cell that is not filled yet
        return cell.cell_contents


def _are_same(live: Any, items: Iterable[Any]) -> bool:
    try:
        return all(map(operator.is_, live, items, strict=True))
    except ValueError:
        return False
