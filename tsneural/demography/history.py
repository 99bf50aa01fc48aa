"""A demes graph whose times, sizes, rates and proportions are indices into one vector of numbers.

The vector is affine in the free parameters, so no graph is rebuilt when they change.
"""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import demes
import numpy as np

from tsneural.demography.coefficients import COEFFICIENTS, Coefficients
from tsneural.demography.documents import Document, Place
from tsneural.errors import InputError


class Epoch(NamedTuple):
    """Indices of an epoch's numbers. ``start_time`` is None for a root's first epoch.

    ``selection`` is s per generation and ``dominance`` is h; an epoch has both or neither.
    """

    start_time: int | None
    end_time: int
    start_size: int
    end_size: int
    linear: bool = False
    selection: int | None = None
    dominance: int | None = None

    @property
    def constant(self) -> bool:
        return self.start_size == self.end_size


class Deme(NamedTuple):
    name: str
    ancestors: tuple[int, ...]
    proportions: tuple[int, ...]
    epochs: tuple[Epoch, ...]
    selfing_rates: tuple[float, ...]

    @property
    def start_time(self) -> int | None:
        return self.epochs[0].start_time

    @property
    def end_time(self) -> int:
        return self.epochs[-1].end_time


class Migration(NamedTuple):
    """Times that are None follow the span in which both demes live."""

    source: int
    dest: int
    rate: int
    start_time: int | None
    end_time: int | None


class TimedPulse(NamedTuple):
    time: int
    dest: int
    sources: tuple[int, ...]
    proportions: tuple[int, ...]


class Ordering(NamedTuple):
    """The graph is valid only while one time is older than another or, if not strict, as old."""

    older: int
    younger: int
    strict: bool
    reason: str


class Numbers:
    """The vector under construction. Equal expressions share an index, unless their owners differ."""

    def __init__(self) -> None:
        self._index: dict[tuple[float, tuple[tuple[int, float], ...], Hashable], int] = {}

    def add(self, constant: float, terms: Mapping[int, float] | None = None, owner: Hashable = None) -> int:
        """Return the index of ``constant`` plus each parameter in ``terms`` times its factor."""
        key = (float(constant), tuple(sorted(terms.items())) if terms else (), owner)
        return self._index.setdefault(key, len(self._index))

    def scaled(self, index: int, factor: float) -> int:
        """Return the index of a multiple of another number."""
        constant, terms, _ = list(self._index)[index]
        return self.add(factor * constant, {parameter: factor * weight for parameter, weight in terms})

    def copy(self) -> Numbers:
        numbers = Numbers()
        numbers._index = dict(self._index)
        return numbers

    def affine(self, num_parameters: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset and matrix for which ``offset + matrix @ values`` is the vector."""
        matrix = np.zeros((len(self._index), num_parameters))
        for row, (_, terms, _) in enumerate(self._index):
            for parameter, factor in terms:
                matrix[row, parameter] = factor
        return np.array([constant for constant, _, _ in self._index]), matrix


class History:
    """The demes, migrations, pulses and coefficients of a graph, in generations.

    ``document`` is the graph as written, which tells the fields that follow others from those that
    stay put; without it all stay put. ``free`` gives the parameter that sets each free place, and
    ``starts`` ends up with the graph's number at each of those.
    """

    def __init__(
        self, graph: demes.Graph, document: Document | None = None, free: Mapping[Place, int] | None = None
    ) -> None:
        self.numbers = Numbers()
        self.generation_time = float(graph.generation_time or 1)
        self.starts: dict[Place, float] = {}
        self._document, self._free = document or {}, free or {}
        self._ids = {deme.name: i for i, deme in enumerate(graph.demes)}
        self.demes: list[Deme] = []
        for i, deme in enumerate(graph.demes):
            self.demes.append(self._deme(i, deme))
        self.migrations = list(self._migrations(graph))
        self.pulses = list(self._pulses(graph))
        self.coefficients = Coefficients.from_metadata(graph.metadata, list(self._ids))
        for place, parameter in self._free.items():
            if place[0] == COEFFICIENTS:
                self.coefficients, self.starts[place] = self.coefficients.freed(
                    str(place[2]), str(place[1]), parameter
                )

    def _number(self, place: Place, value: float, unit: float = 1.0) -> int:
        if place not in self._free:
            return self.numbers.add(value / unit)
        self.starts[place] = value
        return self.numbers.add(0, {self._free[place]: 1 / unit})

    def _time(self, place: Place, value: float) -> int:
        return self._number(place, value, self.generation_time)

    def _entry(self, section: str, index: int, kind: str) -> Document:
        return {**self._document.get("defaults", {}).get(kind, {}), **self._document[section][index]}

    def _follows(self, place: Place, entry: Document) -> bool:
        return bool(self._document) and place[-1] not in entry and place not in self._free

    def _deme(self, i: int, deme: demes.Deme) -> Deme:
        entry = self._entry("demes", i, "deme") if self._document else {}
        ancestors = tuple(self._ids[name] for name in deme.ancestors)
        start_time = None
        if ancestors and self._follows(("demes", i, "start_time"), entry):
            start_time = self.demes[ancestors[0]].end_time
        elif ancestors:
            start_time = self._time(("demes", i, "start_time"), deme.start_time)
        defaults: Document = {}
        for scope in (self._document, entry):
            defaults |= scope.get("defaults", {}).get("epoch", {})
        epochs: list[Epoch] = []
        for j, (epoch, written) in enumerate(itertools.zip_longest(deme.epochs, entry.get("epochs", []))):
            if epoch.cloning_rate:
                raise InputError(
                    f"deme {deme.name} has a cloning_rate, which tsneural does not model; "
                    "remove it, sample one genome from each individual, and read sizes as effective sizes"
                )
            place = ("demes", i, "epochs", j)
            sizes = self._sizes(place, epoch, defaults | (written or {}), epochs[-1] if epochs else None)
            end_time = self._time((*place, "end_time"), epoch.end_time)
            epochs.append(Epoch(start_time, end_time, *sizes, epoch.size_function == "linear"))
            is_constant = (
                start_time is None or (defaults | (written or {})).get("size_function") == "constant"
            )
            if is_constant and not epochs[-1].constant:
                raise InputError(
                    f"epoch {j} of deme {deme.name} must keep a constant size, but only one of its ends is "
                    "free; leave its end_size out of the model, or tie both ends to one parameter"
                )
            start_time = end_time
        selfing_rates = tuple(float(epoch.selfing_rate) for epoch in deme.epochs)
        return Deme(deme.name, ancestors, self._proportions(i, deme), tuple(epochs), selfing_rates)

    def _sizes(
        self, place: Place, epoch: demes.Epoch, entry: Document, previous: Epoch | None
    ) -> tuple[int, int]:
        start, end = (
            None if self._follows((*place, field), entry) else self._number((*place, field), size)
            for field, size in (("start_size", epoch.start_size), ("end_size", epoch.end_size))
        )
        if start is None:
            start = previous.end_size if previous else end
        assert start is not None  # demes has checked that a first epoch has a size
        return start, start if end is None else end

    def _proportions(self, i: int, deme: demes.Deme) -> tuple[int, ...]:
        if not deme.ancestors:
            return ()
        remainder, terms, indices = 1.0, dict[int, float](), []
        for j, proportion in enumerate(deme.proportions[:-1]):
            place = ("demes", i, "proportions", j)
            indices.append(self._number(place, proportion))
            if place in self._free:
                terms[self._free[place]] = terms.get(self._free[place], 0) - 1
            else:
                remainder -= proportion
        return (*indices, self.numbers.add(remainder, terms))

    def _migrations(self, graph: demes.Graph) -> Iterator[Migration]:
        written: list[tuple[int, Document]] = []
        for i in range(len(self._document.get("migrations", []))):
            entry = self._entry("migrations", i, "migration")
            written += [(i, entry)] * (math.perm(len(entry["demes"]), 2) if "demes" in entry else 1)
        for migration, (i, entry) in zip(
            graph.migrations, written or itertools.repeat((0, {})), strict=False
        ):
            times = [
                None
                if self._follows(("migrations", i, field), entry) or math.isinf(time)
                else self._time(("migrations", i, field), time)
                for field, time in (("start_time", migration.start_time), ("end_time", migration.end_time))
            ]
            rate = self._number(("migrations", i, "rate"), migration.rate)
            yield Migration(self._ids[migration.source], self._ids[migration.dest], rate, *times)

    def _pulses(self, graph: demes.Graph) -> Iterator[TimedPulse]:
        # demes sorts pulses by time, but places count them as written.
        entries: Sequence[Any] = [
            {field: getattr(pulse, field) for field in ("time", "dest", "sources", "proportions")}
            for pulse in graph.pulses
        ]
        if self._document:
            entries = [self._entry("pulses", i, "pulse") for i in range(len(graph.pulses))]
        for i, pulse in enumerate(entries):
            yield TimedPulse(
                self._time(("pulses", i, "time"), pulse["time"]),
                self._ids[pulse["dest"]],
                tuple(self._ids[name] for name in pulse["sources"]),
                tuple(
                    self._number(("pulses", i, "proportions", j), proportion)
                    for j, proportion in enumerate(pulse["proportions"])
                ),
            )

    def orderings(self) -> Iterator[Ordering]:
        """Yield what demes demands of the times."""
        for older, younger, strict, reason in self._demands():
            if older is not None and younger is not None:
                yield Ordering(older, younger, strict, reason)

    def _demands(self) -> Iterator[tuple[int | None, int | None, bool, str]]:
        for deme in self.demes:
            for j, epoch in enumerate(deme.epochs):
                yield (
                    epoch.start_time,
                    epoch.end_time,
                    True,
                    f"epoch {j} of {deme.name} must start before it ends",
                )
            for ancestor in (self.demes[i] for i in deme.ancestors):
                reason = f"{deme.name} must start while its ancestor {ancestor.name} lives"
                yield ancestor.start_time, deme.start_time, True, reason
                yield deme.start_time, ancestor.end_time, False, reason
        for migration in self.migrations:
            pair = self.demes[migration.source], self.demes[migration.dest]
            reason = f"migration from {pair[0].name} to {pair[1].name} needs a span in which both live"
            starts = [migration.start_time, *(deme.start_time for deme in pair)]
            ends = [migration.end_time, *(deme.end_time for deme in pair)]
            yield from ((start, end, True, reason) for start in starts for end in ends)
            for deme in pair:
                yield deme.start_time, migration.start_time, False, reason
                yield migration.end_time, deme.end_time, False, reason
        for pulse in self.pulses:
            for i in (pulse.dest, *pulse.sources):
                reason = f"a pulse must fall within the life of {self.demes[i].name}"
                yield self.demes[i].start_time, pulse.time, i != pulse.dest, reason
                yield pulse.time, self.demes[i].end_time, i == pulse.dest, reason
