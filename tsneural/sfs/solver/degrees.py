"""How many moments each deme needs, and when.

A deme's degree plays the part of the most sampled lineages that it can hold, so degrees are worked
out back in time. A degree as high as the whole sample is exact.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsneural.demography.slices import Birth, Sample, Slice, ancestral_demes
from tsneural.errors import InputError

MARGIN = 4  # room in a small sample's deme for lineages that migrate into it, or branch by selection
MARGIN_CEILING = 20
MIN_DEGREE = 6
# A deme can gather most of the sample's lineages if they arrive by migration faster than this: as 2 N m, and
# as m times the length of the slice.
GATHERING_RATE, GATHERING_SHARE = 20.0, 0.2
MAX_SAMPLE_SIZE = 20_000
MAX_ENTRIES = 30_000_000  # of the spectrum, and of the moments held at any time
# Larger models plan for fewer lineages moving between demes, as long as that shrinks them.
COMFORTABLE_ENTRIES = 250_000
MOVED_SHARES = (1.0, 0.7, 0.5, 0.35, 0.25)
BOOST_PER_REFINEMENT = 1.25

BURN_IN_START = -1  # the start of a slice in which several roots run to their steady state

Degrees = dict[int, int]  # by deme, and by sample_label for samples already drawn


Gathering = tuple[tuple[int, int], ...]  # each a slice's position and a deme


class Mix(NamedTuple):
    """``source`` replaces the first of ``proportions`` in ``dest``; with none, ``dest`` is a new copy."""

    dest: int
    source: int
    proportions: tuple[int, ...]


class PlannedStep(NamedTuple):
    """A slice with its degrees, or a mix with the degrees that it must leave."""

    step: Slice | Mix
    degrees: Degrees


def sample_label(axis: int) -> int:
    return -1 - axis


def visible_degree(sample_size: int) -> int:
    """Moment j enters the spectrum of n genomes with a weight near exp(-j^2 / n)."""
    return min(sample_size, math.ceil(6.5 * math.sqrt(sample_size)))


def with_margin(degree: int) -> int:
    return max(degree, min(degree + MARGIN, MARGIN_CEILING))


def _gathered_degree(sample_sizes: Sequence[int]) -> int:
    return min(sum(sample_sizes), math.ceil(4 * math.sqrt(sum(sample_sizes))))


class Inflows:
    """The demes that lineages can enter by migration, and whose planned degree is too low if most do."""

    def __init__(self, plan: Sequence[PlannedStep], sample_sizes: Sequence[int]) -> None:
        self._demes, needed = [], _gathered_degree(sample_sizes)
        slices = [(step, degrees) for step, degrees in plan if isinstance(step, Slice)]
        for position, (piece, degrees) in enumerate(slices):
            for deme, epoch in zip(piece.demes, piece.epochs, strict=True) if piece.flows else ():
                rates = [flow.rate for flow in piece.flows if flow.source == deme]
                if rates and degrees[deme] < needed:
                    start = None if piece.start == BURN_IN_START else piece.start
                    self._demes.append(((position, deme), rates, start, piece.end, *epoch[2:4]))

    def gathering(self, row: np.ndarray) -> Gathering:
        """Return those that gather lineages at this single row of numbers."""
        if not self._demes:
            return ()
        numbers, found = row[0].tolist(), []
        for key, rates, start, end, start_size, end_size in self._demes:
            rate = 0.0
            for index in rates:
                rate += numbers[index]
            if 2 * rate * max(numbers[start_size], numbers[end_size]) > GATHERING_RATE and (
                start is None or rate * (numbers[start] - numbers[end]) > GATHERING_SHARE
            ):
                found.append(key)
        return tuple(found)


def _mixes(piece: Slice) -> list[Mix]:
    mixes = []
    for event in piece.events:
        if isinstance(event, Sample):
            mixes.append(Mix(sample_label(event.axis), event.deme, ()))
            continue
        for i, source in enumerate(event.sources):
            is_copy = i == 0 and isinstance(event, Birth)
            mixes.append(Mix(event.dest, source, () if is_copy else event.proportions[i:]))
    return mixes


def plan_degrees(
    slices: Sequence[Slice],
    sample_sizes: Sequence[int],
    gathering: Gathering,
    *,
    moved_share: float,
    boost: float,
) -> list[PlannedStep]:
    """Return the steps in forward order.

    ``moved_share`` is the share of a deme's lineages that migration or a pulse is expected to move at most.
    ``boost`` multiplies the degrees of demes with migration, to check or to improve a solve.
    """
    ceiling = visible_degree(sum(sample_sizes))
    sampled = [visible_degree(n) for n in sample_sizes]
    migrating = [math.ceil(boost * with_margin(k)) for k in sampled]
    degrees = {sample_label(axis): degree for axis, degree in enumerate(sampled)}
    wanted: Degrees = {}  # what a deme would need if it exchanged migrants, from its samples alone
    plan = []
    gathered = min(math.ceil(boost * _gathered_degree(sample_sizes)), ceiling)
    for position, piece in reversed(list(enumerate(slices))):
        for mix in reversed(_mixes(piece)):
            plan.append(PlannedStep(mix, dict(degrees)))
            if mix.proportions:
                arriving = max(math.ceil(moved_share * degrees[mix.dest]), min(degrees[mix.dest], MIN_DEGREE))
            else:
                arriving = degrees.pop(mix.dest)
            degrees[mix.source] = min(degrees.get(mix.source, 0) + arriving, ceiling)
            inherited = migrating[sample_label(mix.dest)] if mix.dest < 0 else wanted.get(mix.dest, 0)
            wanted[mix.source] = max(wanted.get(mix.source, 0), inherited)
        held = {
            deme: min(max(degrees[deme], wanted.get(deme, 0)), max(migrating))
            for deme in piece.demes
            if deme in degrees
        }
        for deme, degree in held.items():
            sources = [flow.source for flow in piece.flows if flow.dest == deme]
            for reached in ancestral_demes(sources, piece.flows):
                needed = max(
                    math.ceil(moved_share * degree), wanted.get(reached, 0), math.ceil(boost * MIN_DEGREE)
                )
                degrees[reached] = min(max(degrees.get(reached, 0), needed), ceiling)
        for deme in (deme for at, deme in gathering if at == position):
            degrees[deme] = max(degrees[deme], gathered)
        plan.append(PlannedStep(piece, dict(degrees)))
    return plan[::-1]


def _entries(degrees: Degrees) -> int:
    return math.prod(degree + 1 for degree in degrees.values())


def peak_entries(plan: Sequence[PlannedStep]) -> int:
    return max(_entries(stage.degrees) for stage in plan)


def choose_plan(
    slices: Sequence[Slice], sample_sizes: Sequence[int], refinement: int, gathering: Gathering = ()
) -> list[PlannedStep]:
    """Return the plan of a neutral solve, within the limits of memory."""
    if max(sample_sizes) > MAX_SAMPLE_SIZE or math.prod(n + 1 for n in sample_sizes) > MAX_ENTRIES:
        raise InputError(
            f"a spectrum of {' x '.join(map(str, sample_sizes))} genomes is too large: the limits are "
            f"{MAX_SAMPLE_SIZE:,} genomes a deme and {MAX_ENTRIES:,} entries; project to smaller samples"
        )
    plans: dict[float, list[PlannedStep]] = {}
    for share in MOVED_SHARES:
        plans[share] = plan_degrees(slices, sample_sizes, gathering, moved_share=share, boost=1)
        if peak_entries(plans[share]) <= COMFORTABLE_ENTRIES:
            break
    moved_share, plan = min(plans.items(), key=lambda item: peak_entries(item[1]))
    if peak_entries(plan) > MAX_ENTRIES:
        widest = max((step.degrees for step in plan), key=_entries)
        raise InputError(
            f"this model is too large for memory: {len(widest)} demes and samples at once need "
            f"{_entries(widest):,} moments, over the limit of {MAX_ENTRIES:,}; use smaller samples, or fewer "
            "demes at once (unsampled ones count)"
        )
    for level in range(refinement, 0, -1):
        boost = BOOST_PER_REFINEMENT**level
        finer = plan_degrees(
            slices, sample_sizes, gathering, moved_share=min(moved_share * boost, 1), boost=boost
        )
        if peak_entries(finer) <= MAX_ENTRIES:
            return finer
    return plan
