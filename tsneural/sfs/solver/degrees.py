"""How many moments each deme needs, and when.

A deme's degree plays the part of the most sampled lineages that it can hold, so degrees are worked
out back in time. A degree as high as the whole sample is exact.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tsneural.demography.slices import Birth, Sample, Slice, ancestral_demes
from tsneural.errors import InputError

MARGIN = 4  # room in a small sample's deme for lineages that migrate into it, or branch by selection
MARGIN_CEILING = 20
MIN_DEGREE = 6
MAX_SAMPLE_SIZE = 20_000
MAX_ENTRIES = 30_000_000  # of the spectrum, and of the moments held at any time
# Larger models plan for fewer lineages moving between demes, as long as that shrinks them.
COMFORTABLE_ENTRIES = 250_000
MOVED_SHARES = (1.0, 0.7, 0.5, 0.35, 0.25)
BOOST_PER_REFINEMENT = 1.25

Degrees = dict[int, int]  # by deme, and by sample_label for samples already drawn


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
    slices: Sequence[Slice], sample_sizes: Sequence[int], *, moved_share: float, boost: float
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
    for piece in reversed(slices):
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
        plan.append(PlannedStep(piece, dict(degrees)))
    return plan[::-1]


def _entries(degrees: Degrees) -> int:
    return math.prod(degree + 1 for degree in degrees.values())


def peak_entries(plan: Sequence[PlannedStep]) -> int:
    return max(_entries(stage.degrees) for stage in plan)


def choose_plan(slices: Sequence[Slice], sample_sizes: Sequence[int], refinement: int) -> list[PlannedStep]:
    """Return the plan of a neutral solve, within the limits of memory."""
    if max(sample_sizes) > MAX_SAMPLE_SIZE or math.prod(n + 1 for n in sample_sizes) > MAX_ENTRIES:
        raise InputError(
            f"a spectrum of {' x '.join(map(str, sample_sizes))} genomes is too large: the limits are "
            f"{MAX_SAMPLE_SIZE:,} genomes a deme and {MAX_ENTRIES:,} entries; project to smaller samples"
        )
    plans: dict[float, list[PlannedStep]] = {}
    for share in MOVED_SHARES:
        plans[share] = plan_degrees(slices, sample_sizes, moved_share=share, boost=1)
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
        finer = plan_degrees(slices, sample_sizes, moved_share=min(moved_share * boost, 1), boost=boost)
        if peak_entries(finer) <= MAX_ENTRIES:
            return finer
    return plan
