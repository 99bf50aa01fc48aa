"""A traced history as a demes graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import demes
import numpy as np

from tsneural.demography import Birth, Epoch, Pulse, Slice
from tsneural.errors import InputError
from tsneural.sfs.swap.tracing.recording import Cut

BRIEF = 1e-9  # of the whole history: the least that a span lasts, since demes needs times to differ

Entry = dict[str, Any]


def to_graph(cut: Cut, numbers: np.ndarray, names: Sequence[str], reference_size: float) -> demes.Graph:
    """Return the sizes, times and migration of a history in generations, with ``names`` for its axes."""
    try:
        return demes.Graph.fromdict(_Export(cut, numbers, 4 * reference_size).document(names))
    except ValueError as error:
        raise InputError(f"demes cannot hold this history: {error}") from None


class _Export:
    """Walks the steps forward. Entries name demes by their position, until the end."""

    def __init__(self, cut: Cut, numbers: np.ndarray, scale: float) -> None:
        self._cut, self._numbers, self._scale = cut, numbers.tolist(), scale
        durations = np.array([numbers[piece.start] for piece in cut.slices]) * scale
        self._brief = BRIEF * (durations.sum() or scale)
        ends_in_events = bool(cut.steps) and not isinstance(cut.steps[-1], Slice)
        durations = np.append(np.maximum(durations, self._brief), self._brief * ends_in_events)
        self._times = np.cumsum(durations[::-1])[::-1].tolist()  # of each slice's start, then the last's end
        self._demes: list[Entry] = [{"epochs": [self._epoch(cut.root, self._times[0])]}]
        self._position = {0: 0}  # of each of the recording's demes
        self._migrations: list[Entry] = []
        self._pulses: list[Entry] = []
        events: list[Birth | Pulse] = []
        spans = itertools.pairwise(self._times)
        for step in cut.steps:
            if isinstance(step, Slice):
                start, end = next(spans)
                self._mix(events, start, step.demes)
                self._evolve(step, start, end)
                events = []
            else:
                events.append(step)
        if ends_in_events:
            self._mix(events, self._brief, cut.axes)
            for entry in (self._demes[self._position[deme]] for deme in cut.axes):
                if not entry["epochs"] or entry["epochs"][-1]["end_time"] == self._brief:
                    parent = entry if entry["epochs"] else self._demes[entry["ancestors"][0]]
                    size = parent["epochs"][-1]["end_size"]
                    _extend(entry["epochs"], {"start_size": size, "end_size": size, "end_time": 0})

    def _epoch(self, epoch: Epoch, end: float) -> Entry:
        first, last = (self._scale * self._numbers[i] for i in (epoch.start_size, epoch.end_size))
        shape = {"size_function": "linear"} if epoch.linear and first != last else {}
        return {"start_size": first, "end_size": last, "end_time": end, **shape}

    def _mix(self, events: list[Birth | Pulse], time: float, living: Sequence[int]) -> None:
        """Pulses stay pulses where demes allows. Otherwise a deme that changes becomes a new one."""
        if all(isinstance(event, Pulse) and {event.dest, *event.sources} <= {*living} for event in events):
            for dest, sources, proportions in events:
                self._pulses.append(
                    {
                        "dest": self._position[dest],
                        "sources": [self._position[source] for source in sources],
                        "proportions": [self._numbers[i] for i in proportions],
                        "time": time,
                    }
                )
            return
        shares = dict(enumerate(np.eye(len(self._demes))))
        mixtures = {deme: shares[position] for deme, position in self._position.items()}
        for dest, sources, proportions in events:
            weights = [self._numbers[i] for i in proportions]
            arriving = np.array(weights) @ [mixtures[source] for source in sources]
            mixtures[dest] = arriving + max(1 - sum(weights), 0) * mixtures.get(dest, 0)
        for deme in dict.fromkeys(event.dest for event in events):
            if deme in living or deme in self._cut.axes:
                ancestors = np.flatnonzero(mixtures[deme]).tolist()
                proportions = (mixtures[deme][ancestors] / mixtures[deme].sum()).tolist()
                self._position[deme] = len(self._demes)
                self._demes.append(
                    {"ancestors": ancestors, "proportions": proportions, "start_time": time, "epochs": []}
                )
                if deme not in living:  # frozen at birth, as an ancient sample is
                    size = self._demes[ancestors[0]]["epochs"][-1]["end_size"]
                    end = max(time - self._brief / 2, 0)
                    self._demes[-1]["epochs"].append({"start_size": size, "end_size": size, "end_time": end})

    def _evolve(self, piece: Slice, start: float, end: float) -> None:
        for deme, epoch in zip(piece.demes, piece.epochs, strict=True):
            epochs = self._demes[self._position[deme]]["epochs"]
            if epochs and epochs[-1]["end_time"] != start:
                raise ValueError("a deme goes on after it was frozen")
            _extend(epochs, self._epoch(epoch, end))
        for dest, source, rate in piece.flows:
            flow = {"source": self._position[source], "dest": self._position[dest]}
            flow |= {"rate": self._numbers[rate] / self._scale}
            for earlier in self._migrations:
                if earlier["end_time"] == start and flow.items() <= earlier.items():
                    earlier["end_time"] = end
                    break
            else:
                self._migrations.append(flow | {"start_time": start, "end_time": end})

    def document(self, names: Sequence[str]) -> Entry:
        spare = (name for i in itertools.count(1) if (name := f"deme{i}") not in names)
        sampled = {self._position[deme]: name for deme, name in zip(self._cut.axes, names, strict=True)}
        labels = [sampled.get(position) or next(spare) for position in range(len(self._demes))]

        def named(entry: Entry) -> Entry:
            lists = {key: [labels[i] for i in entry[key]] for key in entry.keys() & {"ancestors", "sources"}}
            return entry | lists | {key: labels[entry[key]] for key in entry.keys() & {"source", "dest"}}

        return {
            "time_units": "generations",
            "demes": [named(entry) | {"name": name} for entry, name in zip(self._demes, labels, strict=True)],
            "migrations": list(map(named, self._migrations)),
            "pulses": list(map(named, self._pulses)),
        }


def _extend(epochs: list[Entry], epoch: Entry) -> None:
    """Add an epoch, or lengthen the last if both have one constant size."""
    if epochs and len({each[key] for each in (epochs[-1], epoch) for key in ("start_size", "end_size")}) == 1:
        epochs[-1]["end_time"] = epoch["end_time"]
    else:
        epochs.append(epoch)
