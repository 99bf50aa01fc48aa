"""The cut of a model into time slices, for one set of samples."""

import bisect
import collections
import math
import numbers as number_types
import re
from collections.abc import Mapping, Sequence

import numpy as np

from tsneural.demography.coefficients import Coefficient
from tsneural.demography.documents import GraphLike, load_graph
from tsneural.demography.history import History
from tsneural.demography.model import Model, Values
from tsneural.demography.rescaling import RescaledEpochs
from tsneural.demography.slices import (
    Birth,
    Event,
    Flow,
    Pulse,
    Sample,
    Slice,
    ancestral_demes,
    keep_ancestral,
)
from tsneural.errors import InputError, whole_number

MAX_CACHED_CUTS = 256
_ANCIENT_NAME = re.compile(r"(.+)_sampled_(\d+)(?:_(\d+))?")  # moments' spelling of A at time 100.5


class Timeline:
    """A graph or ``Model`` with samples: its vector of numbers, and its slices at any parameter values.

    The numbers are every time, size, rate and proportion, in generations. For a plain model they are
    ``offset + matrix @ values``. Slices hold only demes that can be ancestral to the samples, numbered as in
    ``deme_names``.

    Args:
        model: a ``Model``, a ``demes.Graph`` or the path of a demes file.
        samples: genomes on each axis, named after its deme or, as moments names ancient samples, like
            ``A_sampled_100_0``.
        sample_times: ages in the graph's time units, by axis name. A deme is otherwise sampled at its end.
        coefficients: ``gamma`` or ``s``, ``h`` and ``inbreeding`` by name, in place of the graph's own. Only
            an engine that models them gives this; without it selection, selfing and inbreeding are refused.

    Attributes:
        is_plain: whether the model is free of selection, selfing and inbreeding.
        is_inbred: whether any sample is of inbred diploids.

    Example:
        >>> timeline = Timeline("model.yaml", {"A": 20, "B": 20})
    """

    def __init__(
        self,
        model: Model | GraphLike,
        samples: Mapping[str, int],
        sample_times: Mapping[str, float] | None = None,
        *,
        coefficients: Mapping[str, Coefficient] | None = None,
    ) -> None:
        self.model = model if isinstance(model, Model) else None
        self._history = model.history if isinstance(model, Model) else History(load_graph(model))
        self.deme_names = [deme.name for deme in self._history.demes]
        if not isinstance(samples, Mapping) or not samples:
            raise InputError("samples must map deme names to numbers of genomes, such as {'A': 20}")
        self.sample_sizes = tuple(
            whole_number(f"the sample size of {name}", n) for name, n in samples.items()
        )
        if sum(self.sample_sizes) < 2:
            raise InputError("at least two genomes must be sampled")
        if unknown := set(sample_times or ()) - set(samples):
            raise InputError(f"sample_times names {unknown.pop()}, which is not among the samples")
        numbers = self._history.numbers.copy()
        self._samples, self.sample_names = [], []
        for name in samples:
            deme, time = self._locate(name, (sample_times or {}).get(name))
            if time is None:
                self._samples.append((deme, self._history.demes[deme].end_time))
            else:
                self._samples.append((deme, numbers.add(time / self._history.generation_time)))
            if time:  # the name carries the time, so that a spectrum can be fitted as it is
                digits = np.format_float_positional(float(time), trim="0").replace(".", "_")
                name = f"{self.deme_names[deme]}_sampled_{digits}"
            self.sample_names.append(name)
        given = self._history.coefficients.replaced(coefficients or {}, self.deme_names)
        self._rescaled = RescaledEpochs(self._history, given, numbers)
        self._gammas = self._rescaled.indices("gamma")
        self.offset, self.matrix = numbers.affine(len(self.model.names) if self.model else 0)
        self._is_fixed = np.count_nonzero(self.matrix, axis=1) == 0
        self._times = np.array(sorted(self._time_indices()))
        self._order_is_fixed = bool(self._is_fixed[self._times].all())
        self._cuts: dict[bytes, tuple[Slice, ...]] = {}
        inbreeding = [i for deme, _ in self._samples for i in self._rescaled.inbreeding[deme]]
        self.is_inbred = not all(i is None or self._is_zero(i) for i in inbreeding)
        self.is_plain = (
            not self.is_inbred
            and all(map(self._is_zero, self._rescaled.indices("gamma", "s")))
            and not any(any(deme.selfing_rates) for deme in self._history.demes)
        )
        # Refuse at once a model that cannot work.
        (self.slices if coefficients is None else self.solver_slices)(self.numbers())

    def numbers(self, values: Values | None = None) -> np.ndarray:
        """Return the numbers at these parameter values, refusing values that give no valid graph.

        Args:
            values: parameter values in the graph's units, as ``Model.as_vector`` takes them.

        Returns:
            The vector that the slices index, with times in generations.

        Example:
            >>> numbers = timeline.numbers()
        """
        numbers = self.offset if self.model is None else self.offset + self.matrix @ self.model.check(values)
        if self._gammas:
            numbers = numbers.copy()
            numbers[self._gammas] /= 2 * self.root_size(numbers)
        return numbers

    def tangents(
        self, numbers: np.ndarray, directions: np.ndarray, coefficients: Sequence[str] = ()
    ) -> np.ndarray:
        """Return derivatives of the numbers.

        Args:
            numbers: the result of ``numbers``.
            directions: a row for each derivative, with a column for each parameter, in its units.
            coefficients: further derivatives, named like "h" for all demes at once or "gamma.A" for one.

        Returns:
            A row for each direction, then one for each coefficient.

        Example:
            >>> rows = timeline.tangents(timeline.numbers(), np.diag(timeline.model.values))
        """
        rows = directions @ self.matrix.T
        if coefficients:
            rows = np.vstack([rows, *(self._rescaled.tangent(name, len(numbers)) for name in coefficients)])
        if self._gammas:
            root = self._root_index(numbers)
            by_size = np.outer(rows[:, root], numbers[self._gammas])
            rows[:, self._gammas] = (rows[:, self._gammas] / 2 - by_size) / numbers[root]
        return rows

    def order(self, numbers: np.ndarray) -> bytes:
        """Return the order of the events.

        Args:
            numbers: the result of ``numbers``.

        Returns:
            A key that is the same for all numbers that share their slices.

        Example:
            >>> key = timeline.order(timeline.numbers())
        """
        if self._order_is_fixed:
            return b""
        times = numbers[self._times]
        return np.sort(times).searchsorted(times).tobytes()

    def has_ties(self, numbers: np.ndarray) -> bool:
        """Return whether a free time equals another by chance.

        Args:
            numbers: the result of ``numbers``.

        Returns:
            True if so; the slices then hide that time's derivative.

        Example:
            >>> timeline.has_ties(timeline.numbers())
        """
        return len(np.unique(numbers[self._times])) < len(self._times)

    def slices(self, numbers: np.ndarray) -> tuple[Slice, ...]:
        """Return the spans of time in which nothing changes but sizes, for a plain model.

        Args:
            numbers: the result of ``numbers``.

        Returns:
            The slices from the roots to the latest sample.

        Example:
            >>> roots, *later = timeline.slices(timeline.numbers())
        """
        if not self.is_plain:
            raise InputError(
                "this model has selection, selfing or inbreeding, which only the spectrum's solver models; "
                "use expected_sfs or fit with the solver alone, or take them out of the model (for selfing, "
                "sample one genome from each individual, and read sizes as effective sizes)"
            )
        return self.solver_slices(numbers)

    def solver_slices(self, numbers: np.ndarray) -> tuple[Slice, ...]:
        """Return the slices of any model, for an engine that heeds selection and inbreeding.

        Args:
            numbers: the result of ``numbers``.

        Returns:
            Slices as from ``slices``, whose sizes and coefficients are rescaled for selfing.

        Example:
            >>> roots, *later = timeline.solver_slices(timeline.numbers())
        """
        key = self.order(numbers)
        cut = self._cuts.get(key)
        if cut is None:
            if len(self._cuts) >= MAX_CACHED_CUTS:
                self._cuts.clear()
            cut = self._cuts[key] = self._cut(numbers.tolist())
        return cut

    def root_size(self, numbers: np.ndarray) -> float:
        """Return the size that theta refers to.

        Args:
            numbers: the result of ``numbers``.

        Returns:
            The first size, in diploid individuals, of the first root that is ancestral to the samples.

        Example:
            >>> size = timeline.root_size(timeline.numbers())
        """
        return float(numbers[self._root_index(numbers)])

    def _root_index(self, numbers: np.ndarray) -> int:
        return self._history.demes[self.solver_slices(numbers)[0].demes[0]].epochs[0].start_size

    def _locate(self, name: str, time: float | None) -> tuple[int, float | None]:
        ancient = None if name in self.deme_names else _ANCIENT_NAME.fullmatch(str(name))
        if ancient and time is None:
            time = float(f"{ancient[2]}.{ancient[3] or 0}")
        deme = ancient[1] if ancient else name
        if deme not in self.deme_names:
            raise InputError(f"the model has no deme called {deme}; it has {', '.join(self.deme_names)}")
        if time is not None and not (isinstance(time, number_types.Real) and 0 <= time < math.inf):
            raise InputError(f"the sample time of {name} must be a finite number, 0 or more, not {time!r}")
        return self.deme_names.index(deme), time

    def _time_indices(self) -> set[int]:
        history = self._history
        indices: set[int | None] = {time for _, time in self._samples}
        indices.update(deme.start_time for deme in history.demes)
        indices.update(epoch.end_time for deme in history.demes for epoch in deme.epochs)
        indices.update(time for m in history.migrations for time in (m.start_time, m.end_time))
        indices.update(pulse.time for pulse in history.pulses)
        return {index for index in indices if index is not None}

    def _is_zero(self, index: int) -> bool:
        return bool(self._is_fixed[index] and self.offset[index] == 0)

    def _cut(self, numbers: Sequence[float]) -> tuple[Slice, ...]:
        index_of = {numbers[index]: index for index in self._times.tolist()}
        latest = min(numbers[time] for _, time in self._samples)
        events_at = self._events(numbers)
        whole, start = [], None
        for time in sorted((time for time in index_of if time >= latest), reverse=True):
            demes = tuple(
                i
                for i, deme in enumerate(self._history.demes)
                if numbers[deme.end_time] <= time
                and (deme.start_time is None or numbers[deme.start_time] > time)
            )
            epochs = tuple(self._rescaled.epochs[deme][self._epoch(deme, numbers, time)] for deme in demes)
            events = tuple(events_at.get(time, ()))
            whole.append(Slice(start, index_of[time], demes, epochs, self._flows(numbers, time), events))
            start = index_of[time]
        slices = keep_ancestral(whole)
        self._require_common_ancestor(slices[0])
        return slices

    def _events(self, numbers: Sequence[float]) -> dict[float, list[Event]]:
        """At one time births come first, then pulses as listed, then samples."""
        events: dict[float, list[Event]] = collections.defaultdict(list)
        for i, deme in enumerate(self._history.demes):
            if deme.start_time is not None:
                events[numbers[deme.start_time]].append(Birth(i, deme.ancestors, deme.proportions))
        for time, dest, sources, proportions in self._history.pulses:
            shares = {s: p for s, p in zip(sources, proportions, strict=True) if not self._is_zero(p)}
            indices = list(shares.values())
            replaces_all = self._is_fixed[indices].all() and math.isclose(self.offset[indices].sum(), 1)
            if shares:
                kind = Birth if replaces_all else Pulse
                events[numbers[time]].append(kind(dest, tuple(shares), tuple(indices)))
        for axis, (i, time) in enumerate(self._samples):
            deme = self._history.demes[i]
            start = math.inf if deme.start_time is None else numbers[deme.start_time]
            if not start > numbers[time] >= numbers[deme.end_time]:
                unit = self._history.generation_time
                raise InputError(
                    f"{self.sample_names[axis]} is sampled at time {numbers[time] * unit:g}, but {deme.name} "
                    f"lives from {start * unit:g} to {numbers[deme.end_time] * unit:g}"
                )
            inbreeding = self._rescaled.inbreeding[i][self._epoch(i, numbers, numbers[time])]
            events[numbers[time]].append(Sample(axis, i, inbreeding))
        return events

    def _flows(self, numbers: Sequence[float], time: float) -> tuple[Flow, ...]:
        """Return the migrations that run just before ``time``."""
        flows: dict[tuple[int, int], Flow] = {}
        for source, dest, rate, start_time, end_time in self._history.migrations:
            pair = self._history.demes[source], self._history.demes[dest]
            starts = (start_time, pair[0].start_time, pair[1].start_time)
            ends = (end_time, pair[0].end_time, pair[1].end_time)
            if (
                all(start is None or numbers[start] > time for start in starts)
                and all(end is None or numbers[end] <= time for end in ends)
                and not self._is_zero(rate)
            ):
                if (dest, source) in flows:
                    raise InputError(f"two migrations from {pair[0].name} to {pair[1].name} overlap in time")
                flows[dest, source] = Flow(dest, source, rate)
        return tuple(flows.values())

    def _epoch(self, deme: int, numbers: Sequence[float], time: float) -> int:
        epochs = self._history.demes[deme].epochs
        return bisect.bisect_left(epochs, -time, key=lambda epoch: -numbers[epoch.end_time])

    def _require_common_ancestor(self, roots: Slice) -> None:
        if not set.intersection(*(ancestral_demes([deme], roots.flows) for deme in roots.demes)):
            names = ", ".join(self.deme_names[deme] for deme in roots.demes)
            raise InputError(
                f"sampled lineages can never meet: they may end in separate roots ({names}) that no lasting "
                "migration joins; give the roots a common ancestor, or migration with no start_time"
            )
