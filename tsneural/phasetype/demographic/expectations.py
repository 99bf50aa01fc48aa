"""Expected times, branch lengths and spectra under a demography, worked from the roots to the samples.

The k-th moment over k! of the reward r still to come, m_k, follows Kolmogorov's backward equation

    -dm_k/dt = Q(t) m_k + r m_(k-1),    m_0 = 1.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tsneural.demography import Sample, Timeline
from tsneural.errors import InputError
from tsneural.phasetype.demographic.lineages import FIRST_LIVE, INTEGRAL, Stage, stages
from tsneural.phasetype.demographic.spans import FOR_MOMENTS, count_steps, exposures
from tsneural.phasetype.graphs.observations import TOO_STIFF
from tsneural.phasetype.numerics.moments import Occupancy
from tsneural.phasetype.numerics.propagator import advance

MAX_COLOURINGS = 2_000

Reward = Callable[[int, Stage], np.ndarray]  # for a stage and its position, what each live state earns


def accumulated(
    parts: Sequence[Stage], numbers: np.ndarray, ploidy: float, reward: Reward, power: int
) -> np.ndarray:
    """Return the first raw moments of a reward, a row for each power and a column for each initial state."""
    ahead: np.ndarray = np.empty((0, 0))
    for position, part in reversed(list(enumerate(parts))):
        rewards, start = np.concatenate([np.zeros(FIRST_LIVE), reward(position, part)]), numbers[part.time]
        if position == len(parts) - 1:
            ahead = _for_ever(part, exposures(part.channels, numbers, 0.0, 1.0, ploidy, 0)[0], rewards, power)
        else:
            end = numbers[parts[position + 1].time]
            depth = float(part.counts[-1].sum())
            steps = count_steps(part.channels, part.reach, numbers, start, end, ploidy, depth, FOR_MOMENTS)
            ahead = _through(
                part, exposures(part.channels, numbers, start, end, ploidy, steps), rewards, ahead
            )
        jump, size = part.jump, parts[position - 1].size if position else 0
        entries = jump.entries(numbers[None])[0]
        ahead = np.array([np.bincount(jump.sources, entries * row[jump.targets], size) for row in ahead])
    if not np.isfinite(ahead).all():
        raise InputError(TOO_STIFF)
    return ahead * np.cumprod(np.arange(1.0, power + 1))[:, None]


def _for_ever(part: Stage, rates: np.ndarray, rewards: np.ndarray, power: int) -> np.ndarray:
    """Return each state's moments, over their factorials, in the last stage."""
    chain = Occupancy(
        np.zeros(part.size), part.sources, part.targets, part.coefficients * rates[part.edge_channels]
    )
    moments = itertools.accumulate(
        range(power), lambda m, _: chain.ahead(rewards * m), initial=np.ones(part.size)
    )
    return np.array(list(moments)[1:])


def _through(part: Stage, acting: np.ndarray, rewards: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """Carry the moments to a stage's recent end. Each is a copy of the chain, fed by the one below it."""
    power, size = ahead.shape
    offsets, earning = size * np.arange(power)[:, None], np.flatnonzero(rewards)
    feeders = np.vstack([np.full(len(earning), INTEGRAL), earning + offsets[:-1]])
    sources = np.concatenate([(part.targets + offsets).ravel(), feeders.ravel()]).astype(np.uint32)
    targets = np.concatenate([(part.sources + offsets).ravel(), (earning + offsets).ravel()]).astype(
        np.uint32
    )
    vector = ahead.ravel().copy()
    vector[INTEGRAL] = 1
    for exposure in np.maximum(acting[::-1], 0):
        weights = part.coefficients * exposure[part.edge_channels]
        leaves = np.tile(np.bincount(part.sources, weights, size), power).astype(float)
        weights = np.concatenate([np.tile(weights, power), np.tile(exposure[0] * rewards[earning], power)])
        vector = advance(vector, sources, targets, weights, leaves)
    return vector.reshape(power, size)


def branch_lengths(timeline: Timeline, numbers: np.ndarray, ploidy: float) -> np.ndarray:
    """Return the expected length of the branches above each number of genomes from each axis.

    Colour one set of genomes of that make-up. A branch is above exactly that set from when its
    lineages have become one until that meets another; all such sets are alike.
    """
    slices, sizes = timeline.slices(numbers), timeline.sample_sizes
    drawn = [[event.axis for event in piece.events if isinstance(event, Sample)] for piece in slices[::-1]]
    latest, older = drawn[0], [axis for axes in drawn[1:] for axis in axes]
    if math.prod(sizes[axis] + 1 for axis in older) > MAX_COLOURINGS:
        raise InputError("there are too many ancient genomes for this engine; use tsneural.expected_sfs")
    stages(slices, [np.array([[0, size]]) for size in sizes])  # refuses a large spectrum before it is listed
    lengths = np.zeros([size + 1 for size in sizes])
    make_ups = np.indices([sizes[axis] + 1 for axis in latest]).reshape(len(latest), -1)
    for counts in np.ndindex(*(sizes[axis] + 1 for axis in older)):
        chosen = dict(zip([*latest, *older], [*make_ups, *np.array(counts, int)[:, None]], strict=True))
        waits = max(
            (i for i, axes in enumerate(drawn) if any(chosen[axis].any() for axis in axes)), default=0
        )

        def on_branch(position: int, part: Stage, waits: int = waits) -> np.ndarray:
            coloured, others = part.counts.sum(axis=2).T
            return (position >= waits) & (coloured == 1) & ((others > 0) | (not part.is_complete))

        samples = [np.column_stack([chosen[axis], size - chosen[axis]]) for axis, size in enumerate(sizes)]
        cells = tuple(chosen[axis] for axis in range(len(sizes)))
        lengths[cells] = accumulated(stages(slices, samples), numbers, ploidy, on_branch, 1)[0]
    sets = [np.array([math.comb(size, count) for count in range(size + 1)], float) for size in sizes]
    return lengths * math.prod(np.ix_(*sets))
