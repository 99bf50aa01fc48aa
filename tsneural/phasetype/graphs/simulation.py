"""Drawing paths through a graph, all at once."""

import numpy as np

from tsneural.errors import InputError
from tsneural.phasetype.graphs.exploration import StateSpace

MAX_JUMPS = 2_000_000  # in one path


def simulate(
    space: StateSpace, rates: np.ndarray, rewards: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return what each of ``size`` paths gathers of each row of ``rewards``."""
    sources, targets, rates = space.sources[rates > 0], space.targets[rates > 0], rates[rates > 0]
    leaves = np.bincount(sources, rates, len(space.start))
    thresholds = np.concatenate([[0], np.cumsum(rates / leaves[sources])])
    bounds = np.searchsorted(sources, np.arange(len(leaves) + 1))
    totals, paths = np.zeros((size, len(rewards))), np.arange(size)
    states, by_state = rng.choice(len(leaves), size, p=space.start), rewards.T.copy()
    for _ in range(MAX_JUMPS):
        moving = leaves[states] > 0
        paths, states = paths[moving], states[moving]
        if not len(paths):
            return totals
        totals[paths] += (rng.standard_exponential(len(paths)) / leaves[states])[:, None] * by_state[states]
        edges = thresholds.searchsorted(thresholds[bounds[states]] + rng.random(len(paths)), side="right") - 1
        states = targets[np.minimum(edges, bounds[states + 1] - 1)]
    raise InputError(f"a path took over {MAX_JUMPS:,} jumps; the rates are too unequal to simulate")
