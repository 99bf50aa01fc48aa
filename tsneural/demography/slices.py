"""Spans of time in which nothing changes but sizes, and the events between them.

Times, sizes, rates and proportions are indices into a vector of numbers, in generations, so a cut
serves every parameter value that keeps events in the same order, and any framework can differentiate
through it. Everything runs forward in time.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tsneural.demography.history import Epoch
from tsneural.demography.sizes import size_between


class Flow(NamedTuple):
    """Each generation ``dest`` takes the share ``rate`` of its parents from ``source``."""

    dest: int
    source: int
    rate: int


class Birth(NamedTuple):
    """``dest`` appears as a mixture of ``sources``, whose proportions sum to 1."""

    dest: int
    sources: tuple[int, ...]
    proportions: tuple[int, ...]


class Pulse(NamedTuple):
    """``sources`` replace these proportions of ``dest``, all at once."""

    dest: int
    sources: tuple[int, ...]
    proportions: tuple[int, ...]


class Sample(NamedTuple):
    """The genomes of one axis of the spectrum are drawn from ``deme``: as diploids, given ``inbreeding``."""

    axis: int
    deme: int
    inbreeding: int | None = None


Event = Birth | Pulse | Sample


class Slice(NamedTuple):
    """A span with one epoch for each deme, then the events at its end, in order.

    The first slice has no ``start``. A deme that the next slice lacks ends after the events.
    """

    start: int | None
    end: int
    demes: tuple[int, ...]
    epochs: tuple[Epoch, ...]
    flows: tuple[Flow, ...]
    events: tuple[Event, ...]


def size_at(epoch: Epoch, time: Any, numbers: Any) -> Any:
    """Return an epoch's size at a time. ``numbers[i]`` may be a float or any framework's array."""
    start, end = numbers[epoch.start_size], numbers[epoch.end_size]
    if epoch.constant:
        return start
    elapsed = (numbers[epoch.start_time] - time) / (numbers[epoch.start_time] - numbers[epoch.end_time])
    return size_between(start, end, elapsed, epoch.linear)


def ancestral_demes(demes: Iterable[int], flows: Sequence[Flow]) -> set[int]:
    """Return the demes that lineages in ``demes`` can reach by migration, back in time."""
    reached = set(demes)
    while more := {flow.source for flow in flows if flow.dest in reached} - reached:
        reached |= more
    return reached


def keep_ancestral(slices: Sequence[Slice]) -> tuple[Slice, ...]:
    """Leave out all that no sampled lineage can reach, and join the slices that then match."""
    kept: list[Slice] = []
    lineages: set[int] = set()
    for piece in reversed(slices):
        events = _follow_back(piece.events, lineages)
        lineages = ancestral_demes(lineages, piece.flows)
        demes = tuple(deme for deme in piece.demes if deme in lineages)
        epochs = tuple(
            epoch for deme, epoch in zip(piece.demes, piece.epochs, strict=True) if deme in lineages
        )
        flows = tuple(flow for flow in piece.flows if flow.dest in lineages)
        if not events and (kept[-1].demes, kept[-1].epochs, kept[-1].flows) == (demes, epochs, flows):
            kept[-1] = kept[-1]._replace(start=piece.start)
        else:
            kept.append(Slice(piece.start, piece.end, demes, epochs, flows, events))
    return tuple(reversed(kept))


def _follow_back(events: Sequence[Event], lineages: set[int]) -> tuple[Event, ...]:
    """Move ``lineages`` to before the events, and return the events that touch them."""
    kept: list[Event] = []
    for event in reversed(events):
        if isinstance(event, Sample):
            lineages.add(event.deme)
        elif event.dest in lineages:
            if isinstance(event, Birth):
                lineages.remove(event.dest)
            lineages.update(event.sources)
        else:
            continue
        kept.append(event)
    return tuple(reversed(kept))
