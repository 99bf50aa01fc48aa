"""The structured coalescent of a demography's time slices, as chains that count lineages in demes.

With k lineages in deme i, two coalesce at the rate k (k - 1) / (2 ploidy N_i(t)), and one moves to deme j
at the rate k m_ij (Notohara 1990).

Time runs backward here. Lineages may have two colours, for the spectrum: then a coalescence across
colours ends the process. State 0 is its end, and state 1 integrates whatever is wired into it.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsneural.demography import Birth, Pulse, Sample, Slice
from tsneural.errors import InputError

ENDED, INTEGRAL, FIRST_LIVE = 0, 1, 2
CLOCK, MIGRATION, CONSTANT, EXPONENTIAL, LINEAR = range(5)  # what sets the rate of a channel
MAX_STATES = 200_000
MAX_JUMP_ENTRIES = 20_000_000


class Jump(NamedTuple):
    """The linear map of the events at one time.

    An entry is its coefficient times powers of factors: the numbers named by ``shares``, and one less
    the sum of each group in ``remainders``.
    """

    sources: np.ndarray
    targets: np.ndarray
    coefficients: np.ndarray
    powers: np.ndarray
    shares: list[int]
    remainders: list[tuple[int, ...]]

    def _factors(self, numbers: np.ndarray) -> np.ndarray:
        rests = [1 - numbers[:, group].sum(axis=1) for group in self.remainders]
        return np.maximum(np.column_stack([numbers[:, self.shares], *rests]), 1e-100)

    def entries(self, numbers: np.ndarray) -> np.ndarray:
        """Return the entries for each row of numbers."""
        return self.coefficients * np.exp(np.log(self._factors(numbers)) @ self.powers.T)

    def add_adjoints(self, numbers: np.ndarray, by_log_entry: np.ndarray, by_number: np.ndarray) -> None:
        by_factor = by_log_entry @ self.powers / self._factors(numbers)
        for i, share in enumerate(self.shares):
            by_number[:, share] += by_factor[:, i]
        for i, group in enumerate(self.remainders, len(self.shares)):
            for share in group:
                by_number[:, share] -= by_factor[:, i]


class Stage(NamedTuple):
    """One slice, entered by ``jump`` at the number ``time``.

    ``counts`` has axes for live states, colours and demes. Each edge's rate is its coefficient times
    that of its channel. A row of ``channels`` holds a kind and the indices of the numbers that set
    it: a rate, or an epoch's sizes and times. ``is_complete`` says that no samples are older.
    """

    time: int
    jump: Jump
    counts: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    coefficients: np.ndarray
    edge_channels: np.ndarray
    channels: np.ndarray
    is_complete: bool

    @property
    def size(self) -> int:
        return FIRST_LIVE + len(self.counts)

    @property
    def reach(self) -> np.ndarray:
        """Each channel's largest coefficient, which bounds how fast it empties a state."""
        reach = np.zeros(len(self.channels))
        np.maximum.at(reach, self.edge_channels, self.coefficients)
        return reach


def stages(slices: Sequence[Slice], samples: Sequence[np.ndarray]) -> list[Stage]:
    """Return the stages from the latest sample to the roots.

    ``samples`` gives, for each axis, its number of genomes of each colour. The axes sampled last may
    have several rows, each of which is then one initial state.
    """
    totals, num_colours = [int(rows[0].sum()) for rows in samples], samples[0].shape[1]
    counts = np.zeros((max(map(len, samples)), num_colours, 0), int)
    result: list[Stage] = []
    demes: tuple[int, ...] = ()
    sampled = 0
    for piece in reversed(slices):
        sampled += sum(totals[event.axis] for event in piece.events if isinstance(event, Sample))
        space = _space(len(piece.demes), num_colours, sampled, sampled == sum(totals))
        jump = _jump(piece, demes, counts, samples, space, FIRST_LIVE if result else 0)
        channels = [(CLOCK, 0, 0, 0, 0)]
        for epoch in piece.epochs:
            kind = CONSTANT if epoch.constant else LINEAR if epoch.linear else EXPONENTIAL
            channels.append((kind, epoch.start_size, epoch.end_size, epoch.start_time or 0, epoch.end_time))
        channels += [(MIGRATION, flow.rate, 0, 0, 0) for flow in piece.flows]
        routes = tuple((piece.demes.index(flow.dest), piece.demes.index(flow.source)) for flow in piece.flows)
        edges = _edges(space, routes)
        result.append(Stage(piece.end, jump, space.counts, *edges, np.array(channels), space.is_complete))
        counts, demes = space.counts, piece.demes
    return result


class _Space:
    """All ways to place up to ``total`` lineages, fewest first. The last lineage of all ends the process."""

    def __init__(self, num_demes: int, num_colours: int, total: int, is_complete: bool) -> None:
        kinds = num_demes * num_colours
        if (size := math.comb(total + kinds, kinds)) > MAX_STATES:
            remedy = "use tsneural.expected_sfs" if num_colours > 1 else "sample fewer genomes"
            raise InputError(
                f"{total} lineages in {num_demes} demes need {size:,} states, over the limit of "
                f"{MAX_STATES:,}; {remedy}"
            )
        self.is_complete, self._skipped = is_complete, 1 + kinds * is_complete
        self._below = np.array([[math.comb(n + i, i + 1) for n in range(total + 1)] for i in range(kinds)])
        sums = np.array(list(itertools.combinations_with_replacement(range(total + 1), kinds)))
        counts = np.diff(sums, axis=1, prepend=0)
        self.counts = counts[self._rank(counts).argsort()[self._skipped :]].reshape(
            -1, num_colours, num_demes
        )

    def _rank(self, counts: np.ndarray) -> np.ndarray:
        sums = counts.reshape(len(counts), len(self._below)).cumsum(axis=1)
        return self._below[np.arange(len(self._below)), sums].sum(axis=1)

    def index(self, counts: np.ndarray) -> np.ndarray:
        live = self._rank(counts) - self._skipped
        return np.where(live < 0, ENDED, FIRST_LIVE + live)


_space = functools.lru_cache(maxsize=32)(_Space)


@functools.lru_cache(maxsize=32)
def _edges(
    space: _Space, routes: tuple[tuple[int, int], ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return sources, targets, coefficients and channels: coalescence in each deme, then each route."""
    counts, edges = space.counts, []
    num_colours, num_demes = counts.shape[1:]

    def add(channel: int, coefficients: np.ndarray, change: np.ndarray | None) -> None:
        rows = np.flatnonzero(coefficients)
        targets = np.full(len(rows), ENDED) if change is None else space.index(counts[rows] + change)
        edges.append((FIRST_LIVE + rows, targets, coefficients[rows], np.full(len(rows), channel)))

    units = np.eye(num_colours * num_demes, dtype=int).reshape(num_colours, num_demes, num_colours, num_demes)
    for colour, deme in np.ndindex(num_colours, num_demes):
        here = counts[:, colour, deme]
        add(1 + deme, here * (here - 1) / 2, -units[colour, deme])
        add(1 + deme, here * counts[:, :colour, deme].sum(axis=1), None)
    for colour, (channel, (origin, goal)) in itertools.product(range(num_colours), enumerate(routes)):
        add(1 + num_demes + channel, counts[:, colour, origin], units[colour, goal] - units[colour, origin])
    sources, targets, coefficients, channels = map(np.concatenate, zip(*edges, strict=True))
    return sources.astype(np.uint32), targets.astype(np.uint32), coefficients, channels


class _Outcomes(NamedTuple):
    """Where the lineages of each source state may be, part-way through a boundary's events."""

    sources: np.ndarray
    counts: np.ndarray
    coefficients: np.ndarray
    powers: np.ndarray

    def move(self, colour: int, here: int, there: int, factor: int, *, every: bool) -> _Outcomes:
        """Send every lineage, or each possible number of them, from one deme to another."""
        available = self.counts[:, colour, here]
        choices = np.ones_like(available) if every else available + 1
        if choices.sum() > MAX_JUMP_ENTRIES:
            raise InputError("a pulse or admixture has too many outcomes for this many genomes; sample fewer")
        rows = np.repeat(np.arange(len(available)), choices)
        moved = available if every else np.arange(len(rows)) - (np.cumsum(choices) - choices)[rows]
        sources, counts, coefficients, powers = (array[rows] for array in self)
        log_factorials = np.cumsum(np.log(np.arange(available.max() + 1).clip(1)))
        log_ways = (
            log_factorials[available[rows]] - log_factorials[moved] - log_factorials[available[rows] - moved]
        )
        counts[:, colour, here] -= moved
        counts[:, colour, there] += moved
        powers[:, factor] += moved
        return _Outcomes(sources, counts, coefficients * np.exp(log_ways), powers)


def _jump(
    piece: Slice,
    demes: tuple[int, ...],
    counts: np.ndarray,
    samples: Sequence[np.ndarray],
    space: _Space,
    first_source: int,
) -> Jump:
    """Return the map from the states ``counts``, in ``demes``, through a slice's events into ``space``."""
    mixtures = [event for event in piece.events if not isinstance(event, Sample)]
    shares = sorted({share for event in mixtures for share in event.proportions})
    remainders = [event.proportions for event in mixtures if isinstance(event, Pulse)]
    involved = {deme for event in mixtures for deme in (event.dest, *event.sources)}
    involved |= {event.deme for event in piece.events if isinstance(event, Sample)}
    column = {deme: i for i, deme in enumerate(dict.fromkeys([*demes, *piece.demes, *involved]))}
    outcomes = _Outcomes(
        np.arange(len(counts)),
        np.pad(counts, [(0, 0), (0, 0), (0, len(column) - len(demes))]),
        np.ones(len(counts)),
        np.zeros((len(counts), len(shares) + len(remainders))),
    )
    for event in reversed(piece.events):
        if isinstance(event, Sample):
            added = samples[event.axis]
            outcomes.counts[:, :, column[event.deme]] += added[outcomes.sources % len(added)]
            continue
        here = column[event.dest]
        for colour, (source, share) in itertools.product(
            range(counts.shape[1]), zip(event.sources, event.proportions, strict=True)
        ):
            every = isinstance(event, Birth) and source == event.sources[-1]
            outcomes = outcomes.move(colour, here, column[source], shares.index(share), every=every)
        if isinstance(event, Pulse):
            stayed = outcomes.counts[:, :, here].sum(axis=1)
            outcomes.powers[:, len(shares) + remainders.index(event.proportions)] += stayed
    targets = space.index(outcomes.counts[:, :, [column[deme] for deme in piece.demes]])
    return Jump(
        first_source + outcomes.sources, targets, outcomes.coefficients, outcomes.powers, shares, remainders
    )
