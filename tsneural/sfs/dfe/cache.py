"""Spectra at the nodes of a grid of effects, solved once and then only weighted.

Under strong selection each entry falls as a power of s: singletons as 1 / s, or as its root if the
mutations are recessive. So nodes are solved until they follow a s^-p (1 + b / s), and the rest continue it.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from tsneural.errors import InputError
from tsneural.parallel import map_tasks
from tsneural.sfs.dfe.background import Background
from tsneural.sfs.dfe.distributions import LETHAL
from tsneural.sfs.dfe.grid import DominanceGrid, EffectGrid

# How far a node may be from the course of the three before it, as a share of the neutral sites. Pairs of
# strong effects are rare, and dear to solve.
TAIL_TOLERANCE, PAIR_TAIL_TOLERANCE, ROUGH_TAIL_TOLERANCE = 1e-5, 1e-4, 2e-3
MAX_FALL = 10.0  # of that distance, from one node to the next; a greater one is chance
LEAST_POWER, MAX_RISE = 0.2, 0.1  # of an entry's tail; and in logs, from node to node
STRONG = 10.0  # in 2 N s: a straight stretch below this is no tail
CEILINGS = (2e5, 2e3, 3e2)  # in 2 N s, by the demes that live at once, since they make a solve dear
CEILING_PER_GENOME = 20
HIGHER = 1.5  # the ceiling, for each level of refinement
MAX_CACHE_ENTRIES = 250_000_000


class CacheKind(NamedTuple):
    h: float | None  # None for all
    beneficial: bool
    correlated: bool
    level: int = 0
    with_errors: bool = False


class SpectrumCache(NamedTuple):
    """``shared`` has axes for dominance, effect and entry, and ``pairs`` one for each deme's effect.

    With the demography's errors, the entries of their changes follow those of the spectrum.
    """

    effects: EffectGrid
    dominances: DominanceGrid
    shared: np.ndarray
    pairs: np.ndarray | None


class Caches:
    """The caches of one demography. ``parallel`` goes to ``map_tasks`` when one is made."""

    def __init__(self, background: Background) -> None:
        self.background, self.parallel = background, dict[str, Any]()
        self._made: dict[CacheKind, SpectrumCache] = {}

    @functools.cached_property
    def alternatives(self) -> list[Caches]:
        return [Caches(background) for background in self.background.alternatives()]

    def __getitem__(self, kind: CacheKind) -> SpectrumCache:
        if kind not in self._made:
            self._made[kind] = _make(self.background, kind, self.parallel)
        return self._made[kind]


def _make(background: Background, kind: CacheKind, parallel: dict[str, Any]) -> SpectrumCache:
    effects = EffectGrid(background.effective_size, beneficial=kind.beneficial, level=kind.level)
    dominances, count = DominanceGrid(kind.h, kind.level), len(effects.nodes)
    entries = np.prod([n + 1.0 for n in background.samples.values()])
    size = len(dominances.nodes) * count ** (1 + kind.correlated) * entries
    if max(size, size / len(dominances.nodes) * (1 + len(background.errors))) > MAX_CACHE_ENTRIES:
        raise InputError(
            f"the spectra of this DFE would hold over {MAX_CACHE_ENTRIES:,} numbers; project the data to "
            "smaller samples, fix the dominance, or fit a shared effect"
        )
    climb = functools.partial(_climb, background, kind, effects)
    lines = map_tasks(climb, [_Line(h) for h in dominances.nodes.tolist()], description="spectra", **parallel)
    shared = np.array([_flat(_continued(spectra, effects)) for spectra, _ in lines])
    if not kind.correlated:
        return SpectrumCache(effects, dominances, shared, None)
    pairs = np.empty((len(lines), count, count, shared.shape[-1]))

    def run(lines: list[_Line]) -> list[tuple[np.ndarray, int]]:
        return map_tasks(climb, lines, description="spectra of two effects", **parallel)

    for table, h, (diagonal, weak) in zip(pairs, dominances.nodes.tolist(), lines, strict=True):
        # Two strong effects are dearest to solve and leave fewest sites, so that corner is continued.
        nodes, square = effects.nodes[:weak].tolist(), np.empty((count, count, *diagonal.shape[1:]))
        for i, (spectra, _) in enumerate(run([_Line(h, first=s) for s in nodes])):
            square[i] = _continued(spectra, effects)
        columns = [_Line(h, second=s, known=tuple(square[:weak, j])) for j, s in enumerate(nodes)]
        for j, (spectra, _) in enumerate(run(columns)):
            square[:, j] = _continued(spectra, effects)
        square[weak:] = _continued(square[weak:, :weak].swapaxes(0, 1), effects).swapaxes(0, 1)
        table[:] = _flat(square)
    return SpectrumCache(effects, dominances, shared, pairs)


class _Line(NamedTuple):
    """All nodes of a shared effect, or of one deme's while the other's is held. The first may be known."""

    h: float
    first: float | None = None
    second: float | None = None
    known: tuple[np.ndarray, ...] = ()

    def at(self, s: float) -> tuple[float, ...]:
        if self.first is not None:
            return self.first, s
        return (s,) if self.second is None else (s, self.second)


def _climb(
    background: Background, kind: CacheKind, effects: EffectGrid, line: _Line
) -> tuple[np.ndarray, int]:
    """Return the first nodes' spectra, as far as the others follow, and how many precede a rough tail."""
    ceiling = CEILINGS[min(background.num_demes, len(CEILINGS)) - 1]
    ceiling = max(ceiling, CEILING_PER_GENOME * max(background.samples.values())) * HIGHER**kind.level
    for_pairs = PAIR_TAIL_TOLERANCE / 2**kind.level
    tolerance = TAIL_TOLERANCE / 4**kind.level if len(line.at(0)) == 1 else for_pairs
    spectra, error, weak = list(line.known), np.inf, len(effects.nodes)
    for s in effects.nodes[len(spectra) :].tolist():
        try:
            # The solver checks itself, so the first refinement is of the grid alone.
            rows = background.solve(
                line.at(s), line.h, with_errors=kind.with_errors, refinement=max(kind.level - 1, 0)
            )
        except InputError:
            if error > ROUGH_TAIL_TOLERANCE:
                raise
            break
        rows[:, [0, -1]] = 0
        spectra.append(rows)
        if (strength := 2 * background.effective_size * s) > STRONG:
            guess = _continued(np.array(spectra[-4:-1])[:, :1], effects)[3, 0]
            before, error = error, np.abs(guess - rows[0]).sum() / background.neutral_sites
            if max(error, before / MAX_FALL) < for_pairs:
                weak = min(weak, len(spectra))
            is_lethal = s > LETHAL * HIGHER**kind.level and error < ROUGH_TAIL_TOLERANCE
            if max(error, before / MAX_FALL) < tolerance or strength > ceiling or is_lethal:
                break
    return np.array(spectra), min(weak, len(spectra))


def _continued(spectra: np.ndarray, effects: EffectGrid) -> np.ndarray:
    """Extend the first axis to all nodes. The last axis but one has the spectrum, then changes to it."""
    logs, ratio = np.log(np.maximum(spectra[-3:, ..., :1, :], 1e-300)), effects.ratio
    before, step = np.minimum(np.diff(logs, axis=0), MAX_RISE)
    limit = step + (step - before) / (ratio - 1)
    # Sites that owe nothing to the deme whose selection grows do not fall at all in the end.
    limit[limit > -LEAST_POWER * np.log(ratio)] = 0
    found = list(spectra)
    while len(found) < len(effects.nodes):
        step = limit + (step - limit) / ratio
        found.append(found[-1] * np.exp(step))
    return np.array(found)


def _flat(spectra: np.ndarray) -> np.ndarray:
    return spectra.reshape(*spectra.shape[:-2], -1)
