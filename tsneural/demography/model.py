"""A demes graph with free parameters."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import demes
import numpy as np

from tsneural.demography import documents
from tsneural.demography.coefficients import COEFFICIENTS, METADATA_KEY
from tsneural.demography.documents import Document, GraphLike, Place
from tsneural.demography.history import History
from tsneural.demography.options import Options, Parameter, describe, parse_options
from tsneural.errors import InputError
from tsneural.files import PathLike

Values = Mapping[str, float] | Sequence[float] | np.ndarray


class Inequalities(NamedTuple):
    """``offset + matrix @ values`` must be above zero where ``strict``, and not below it elsewhere."""

    offset: np.ndarray
    matrix: np.ndarray
    strict: np.ndarray
    reasons: tuple[str, ...]

    def broken(self, values: np.ndarray) -> np.ndarray:
        """Return which inequalities fail, along the last axis. NaN fails them."""
        margins = self.offset + values @ self.matrix.T
        return ~np.where(self.strict, margins > 0, margins >= 0)

    def first_broken(self, values: np.ndarray) -> str | None:
        """Return the reason of an inequality that fails, if any does."""
        broken = self.broken(values)
        return str(self.reasons[broken.argmax()]) if broken.any() else None


class Model:
    """A demes graph, and the parameters that an options file in moments' format frees in it.

    Args:
        graph: a ``demes.Graph`` or the path of a demes file. Its numbers are the first guesses.
        options: the path of an options file, or a dict of the same form.

    Attributes:
        names: the parameters' names, in the options' order.
        values: the graph's own value of each parameter, in the graph's units.
        lower: the lower bound of each parameter, in the same units.
        upper: the upper bound of each parameter.
        constraints: pairs of names, of which the first must be the greater.
        uL: the options' mutation rate per generation times length, or None.

    Example:
        >>> model = tsneural.Model("model.yaml", "options.yaml")
    """

    def __init__(self, graph: GraphLike, options: PathLike | Mapping[str, Any]) -> None:
        if isinstance(graph, str | os.PathLike):
            self._document, text = documents.read_model(graph)
            self._text: str | None = text
            resolved = documents.resolve(self._document, graph)
        else:
            resolved, self._text = documents.load_graph(graph), None
        deme_names = [deme.name for deme in resolved.demes]
        parsed = _read_options(options, deme_names)
        self._parameters = parsed.parameters
        free = {place: i for i, parameter in enumerate(parsed.parameters) for place in parameter.places}
        if self._text is None:
            self._document = _document_for(resolved, free)
        self.history = History(resolved, self._document, free)
        self.names = [parameter.name for parameter in parsed.parameters]
        self.values = _frozen([self._start(parameter, deme_names) for parameter in parsed.parameters])
        self.lower = _frozen([parameter.lower for parameter in parsed.parameters])
        self.upper = _frozen([parameter.upper for parameter in parsed.parameters])
        self.constraints = parsed.constraints
        self.uL = parsed.uL
        self.validity = _stack(list(self._validity_rows()), len(self.names))
        self.limits = _stack([*self._validity_rows(), *self._option_rows()], len(self.names))
        if reason := self.limits.first_broken(self.values):
            raise InputError(f"the model's starting values are not allowed: {reason}")

    def __repr__(self) -> str:
        return f"Model({', '.join(f'{n}={v:g}' for n, v in zip(self.names, self.values, strict=True))})"

    def identity(self) -> str:
        """Return a key for checkpoints.

        Returns:
            Text that is the same for models with the same graph and options.

        Example:
            >>> model.identity() == tsneural.Model("model.yaml", "options.yaml").identity()
        """
        return repr((self._document, self._parameters, self.constraints))

    def as_vector(self, values: Values | None = None) -> np.ndarray:
        """Return parameter values as an array.

        Args:
            values: parameter values in the graph's units, in the order of ``names`` or as a dict
                by name. Those not given are the graph's own.

        Returns:
            A finite value for each parameter, in the order of ``names``.

        Example:
            >>> values = model.as_vector({"T_split": 2500})
        """
        if values is None:
            return self.values
        if isinstance(values, Mapping):
            if unknown := [name for name in values if name not in self.names]:
                raise InputError(
                    f"no parameter is called {unknown[0]}; the model has {', '.join(self.names)}"
                )
            values = [values.get(name, start) for name, start in zip(self.names, self.values, strict=True)]
        try:
            vector = np.asarray(values, dtype=float)
        except TypeError, ValueError:
            raise InputError(f"parameter values must be numbers, not {values!r}") from None
        if vector.shape != self.values.shape or not np.isfinite(vector).all():
            raise InputError(f"expected a finite value for each of {', '.join(self.names)}, not {values!r}")
        return vector

    def check(self, values: Values | None) -> np.ndarray:
        """Return values as an array, refusing those that give no valid graph. Bounds do not count.

        Args:
            values: parameter values in the graph's units, in the order of ``names`` or as a dict
                by name. Those not given are the graph's own.

        Returns:
            The array of ``as_vector``.

        Example:
            >>> values = model.check({"T_split": 2500})
        """
        vector = self.as_vector(values)
        if reason := self.validity.first_broken(vector):
            raise InputError(f"these values give no valid graph: {reason}")
        return vector

    def allows(self, values: np.ndarray) -> Any:
        """Return whether values keep to the bounds, the constraints and demes' rules.

        Args:
            values: an array with the parameters along its last axis, in the graph's units.

        Returns:
            A flag for each set of values.

        Example:
            >>> model.allows(np.array([model.values, 2 * model.values]))
        """
        return ~self.limits.broken(values).any(axis=-1)

    def graph(self, values: Values | None = None) -> demes.Graph:
        """Return the graph at these values.

        Args:
            values: parameter values in the graph's units, in the order of ``names`` or as a dict
                by name. Those not given are the graph's own.

        Returns:
            A ``demes.Graph`` in the time units of the original.

        Example:
            >>> graph = model.graph({"T_split": 2500})
        """
        return documents.resolve(
            self._document_with(self._numbers(values)), "these values give no valid graph"
        )

    def to_yaml(self, values: Values | None = None) -> str:
        """Return the model's YAML at these values.

        Args:
            values: parameter values in the graph's units, in the order of ``names`` or as a dict
                by name. Those not given are the graph's own.

        Returns:
            The text of a demes file, laid out as written so that the options still apply.

        Example:
            >>> text = model.to_yaml({"T_split": 2500})
        """
        numbers = self._numbers(values)
        return documents.rewrite(self._text, numbers, self._document_with(numbers))

    def _numbers(self, values: Values | None) -> dict[Place, Any]:
        vector = self.check(values)
        coefficients = self.history.coefficients.written(vector.tolist())
        numbers: dict[Place, Any] = {
            ("metadata", METADATA_KEY, field): entry for field, entry in coefficients.items()
        }
        offset, matrix = self.history.numbers.affine(len(vector))
        for parameter, value in zip(self._parameters, vector.tolist(), strict=True):
            for place in parameter.places:
                if place[0] == COEFFICIENTS:
                    continue
                if place[2] != "proportions":
                    numbers[place] = value
                    continue
                # The whole list, since its last entry may take the remainder.
                owners = self.history.demes if place[0] == "demes" else self.history.pulses
                indices = list(owners[int(place[1])].proportions)
                numbers[place[:3]] = (offset + matrix @ vector)[indices].tolist()
        return numbers

    def _document_with(self, numbers: Mapping[Place, Any]) -> Document:
        document = documents.plain_copy(self._document)
        for deme in {place[1] for place in numbers if place[2] == "epochs"}:
            document["demes"][deme].setdefault("epochs", [{}])
        if self.history.coefficients.free:
            document.setdefault("metadata", {}).setdefault(METADATA_KEY, {})
        return documents.with_numbers(document, numbers)

    def _start(self, parameter: Parameter, deme_names: Sequence[str]) -> float:
        for place in parameter.places:
            if place not in self.history.starts:
                raise InputError(
                    f"parameter {parameter.name} sets {describe(place, deme_names)}, which the model lacks "
                    "or which cannot be fitted: positions count from 0, a symmetric migration counts once, "
                    "an infinite time is fixed, and a deme's last proportion takes the remainder"
                )
        starts = {self.history.starts[place] for place in parameter.places}
        if len(starts) > 1:
            raise InputError(
                f"the places tied to {parameter.name} start at different values, {sorted(starts)}; "
                "give them one value in the model"
            )
        start = starts.pop()
        if start <= 0:
            raise InputError(f"{parameter.name} starts at 0; give it a positive first guess in the model")
        return start

    def _validity_rows(self) -> Iterator[_Row]:
        offset, matrix = self.history.numbers.affine(len(self.names))
        for older, younger, strict, reason in self.history.orderings():
            yield offset[older] - offset[younger], matrix[older] - matrix[younger], strict, reason
        for name, parameter, unit in zip(self.names, self._parameters, np.eye(len(self.names)), strict=True):
            is_size = any(str(place[-1]).endswith("size") for place in parameter.places)
            yield 0, unit, is_size, f"{name} must {'be positive' if is_size else 'not be negative'}"
            if any(place[-1] == "inbreeding" for place in parameter.places):
                yield 1, -unit, False, f"{name}, an inbreeding coefficient, must not exceed 1"
        for deme in self.history.demes:
            for i in deme.proportions:
                yield offset[i], matrix[i], True, f"each ancestor of {deme.name} needs a positive proportion"
        for pulse in self.history.pulses:
            shares = list(pulse.proportions)
            yield 1 - offset[shares].sum(), -matrix[shares].sum(0), False, "a pulse's proportions exceed 1"
        for migration in self.history.migrations:
            yield 1 - offset[migration.rate], -matrix[migration.rate], False, "a migration rate exceeds 1"

    def _option_rows(self) -> Iterator[_Row]:
        units = dict(zip(self.names, np.eye(len(self.names)), strict=True))
        for name, lower, upper in zip(self.names, self.lower, self.upper, strict=True):
            yield -lower, units[name], False, f"{name} must not be below its lower_bound, {lower:g}"
            if upper < np.inf:
                yield upper, -units[name], False, f"{name} must not be above its upper_bound, {upper:g}"
        for greater, lesser in self.constraints:
            yield 0, units[greater] - units[lesser], True, f"{greater} must be greater than {lesser}"


_Row = tuple[float, np.ndarray, bool, str]


def _stack(rows: list[_Row], num_parameters: int) -> Inequalities:
    """Keep each inequality once, and only those that a parameter can break."""
    distinct: dict[tuple[float, bytes, bool], _Row] = {}
    for row in rows:
        if row[1].any():
            distinct.setdefault((row[0], (row[1] + 0.0).tobytes(), row[2]), row)
    offset, matrix, strict, reasons = zip(*distinct.values(), strict=True)
    return Inequalities(
        np.array(offset, float), np.reshape(matrix, (-1, num_parameters)), np.array(strict), reasons
    )


def _frozen(numbers: Sequence[float]) -> np.ndarray:
    array = np.array(numbers, dtype=float)
    array.flags.writeable = False
    return array


def _read_options(options: PathLike | Mapping[str, Any], deme_names: Sequence[str]) -> Options:
    if not isinstance(options, str | os.PathLike):
        return parse_options(options, deme_names)
    document, _ = documents.read_yaml(options)
    try:
        return parse_options(document, deme_names)
    except InputError as error:
        raise InputError(f"{options}: {error}") from None


def _document_for(graph: demes.Graph, free: Mapping[Place, int]) -> Document:
    """A graph forgets which migrations were written as symmetric; the options' positions can tell."""
    positions = {place[1] for place in free if place[0] == "migrations"}
    return documents.document_of(graph, merge_symmetric=positions != set(range(len(graph.migrations))))
