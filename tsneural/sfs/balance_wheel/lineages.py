"""Exact messages of the graph network: the expected ages of the ancestors of a few lineages.

A configuration c counts lineages by deme. Going back in time a lineage moves along a descent, pulse or
migration edge, or two merge, so the mean times T to the common ancestor form a closed linear system:

    dT(c)/dt = 1 + sum_a C(c_a, 2) / N_a [T(c - e_a) - T(c)] + sum_ab c_a M_ab [T(c - e_a + e_b) - T(c)].

That is the structured coalescent (Notohara 1990, J. Math. Biol. 29:59). The ages of up to ``order`` lineages
fix the spectra of all samples that small. Alternating sums lead there, hence float64.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import comb
from torch import Tensor

from tsneural.sfs.balance_wheel.stages import Histories, ScaledSlice

Configuration = tuple[int, ...]

# Implicit Euler in 1, 2, 3 and 4 substeps, combined to fourth order.
EXTRAPOLATION = (-1 / 6, 4.0, -27 / 2, 32 / 3)
SUBSTEP_EDGES = [1 - i / count for count in range(1, len(EXTRAPOLATION) + 1) for i in range(count + 1)]


@functools.cache
def configurations(num_demes: int, order: int) -> dict[Configuration, int]:
    """Return the position of each configuration, those with fewer lineages first."""
    counts = (c for c in itertools.product(range(order + 1), repeat=num_demes) if sum(c) <= order)
    return {c: i for i, c in enumerate(sorted(counts, key=sum))}


def ancestor_ages(histories: Histories, order: int) -> Tensor:
    """Return the mean age of each sampled configuration's common ancestor: [batch, configuration]."""
    at_equilibrium = [[2 - 2 / max(count, 1)] for count in range(order + 1)]
    ages = histories.root_size.new_tensor(at_equilibrium).expand(-1, len(histories.root_size))
    ages = _descend(ages, histories.descent, order)
    for stage in histories.stages:
        ages = _descend(_evolve(ages, stage, order), stage.descent, order)
    return ages.T


@functools.cache
def ages_to_spectrum(sample_sizes: tuple[int, ...], order: int) -> np.ndarray:
    """Return the matrix [configuration, entry] that gives a flat spectrum at theta 1, less its corners."""
    factors = []
    for counts, n in zip(
        np.array(list(configurations(len(sample_sizes), order))).T, sample_sizes, strict=True
    ):
        derived, extra = np.arange(n + 1), counts[:, None] - np.arange(n + 1)
        factors.append(comb(n, derived) * comb(n - derived, extra) * (-1.0) ** extra)
    return -_row_products(factors)[:, 1:-1] / 2


@functools.cache
def spectrum_to_ages(sample_sizes: tuple[int, ...], order: int) -> np.ndarray:
    """Return the matrix [configuration, entry] that reads the ages off a flat spectrum at theta 1."""
    table = np.array(list(configurations(len(sample_sizes), order)))
    all_derived = _row_products(
        [
            comb(np.arange(n + 1), counts[:, None]) / comb(n, counts[:, None])
            for counts, n in zip(table.T, sample_sizes, strict=True)
        ]
    )
    return 2 * (all_derived[1] - all_derived) * (table.sum(axis=1, keepdims=True) > 0)


def _row_products(factors: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), factors)


def _plus(counts: Configuration, deme: int, change: int) -> Configuration:
    return tuple(count + change * (i == deme) for i, count in enumerate(counts))


def _mesh(stage: ScaledSlice) -> Tensor:
    """Return the steps' edges, oldest first. Their number is a real number, so the result has no jumps."""
    moves = stage.duration * stage.migration.sum(1).amax(0) + 1e-9
    drift = stage.total_drift().amax(0)
    growth = (stage.end_size / stage.start_size).log().abs().amax(0)
    steps = 1 + 1.2 * moves.sqrt() + 1.2 * (moves * drift) ** 0.25 + 0.4 * growth + 0.6 * (5 * drift).log1p()
    steps = steps.detach()
    edges = torch.arange(math.ceil(steps.max()), -1, -1, device=steps.device)[:, None] / steps
    return (1 - torch.cos(math.pi * edges.clamp(max=1))) / 2


def _evolve(ages: Tensor, stage: ScaledSlice, order: int) -> Tensor:
    num_demes = len(stage.end_size)
    sweeps = [_sweep(num_demes, order, deme, ages.device) for deme in range(num_demes)]
    counts = torch.arange(1, order + 1, dtype=ages.dtype, device=ages.device)[:, None]
    pairs = counts * (counts - 1) / 2
    fractions = ages.new_tensor(SUBSTEP_EDGES)[:, None]
    for older, younger in itertools.pairwise(_mesh(stage)):
        drifts = iter(-stage.drift(torch.lerp(younger, older, fractions)))
        combined = torch.zeros_like(ages)
        for substeps, weight in enumerate(EXTRAPOLATION, 1):
            time = stage.duration * (older - younger) / substeps
            moves = [
                [counts * (time * stage.migration[a, b]) for b in sweeps[a].sources] for a in range(num_demes)
            ]
            leaving = [sum(rates, torch.ones_like(counts)) for rates in moves]
            result = ages
            for drift in itertools.islice(drifts, substeps):
                for deme, sweep in enumerate(sweeps):
                    result = sweep.solve(result, time, pairs * drift[deme], moves[deme], leaving[deme])
            next(drifts, None)  # the jump back to the step's start
            combined = combined.add(result, alpha=weight)
        ages = combined
    return ages


class _Sweep(NamedTuple):
    """One deme's implicit step. Rows are sorted into levels by its lineages; each needs the level below."""

    sources: list[int]
    sorting: Tensor
    unsorting: Tensor
    level_sizes: list[int]
    moved_rows: list[list[Tensor]]
    time_shares: Tensor

    def solve(
        self, ages: Tensor, time: Tensor, merges: Tensor, moves: list[Tensor], leaving: Tensor
    ) -> Tensor:
        below, *levels = (
            ages.index_select(0, self.sorting).addcmul_(self.time_shares, time).split(self.level_sizes)
        )
        solved = [below]
        for level, rows, merge, diagonal, *rates in zip(
            levels, self.moved_rows, merges, leaving + merges, *moves, strict=True
        ):
            total = torch.addcmul(level, merge, below[: len(level)])
            for rate, moved in zip(rates, rows, strict=True):
                total.addcmul_(rate, below.index_select(0, moved))
            below = total / diagonal
            solved.append(below)
        return torch.cat(solved).index_select(0, self.unsorting)


@functools.cache
@torch.inference_mode(False)
def _sweep(num_demes: int, order: int, deme: int, device: torch.device) -> _Sweep:
    position = configurations(num_demes, order)
    levels = [[c for c in position if c[deme] == count] for count in range(order + 1)]
    sources = [source for source in range(num_demes) if source != deme]
    sorting = torch.tensor([position[c] for level in levels for c in level], device=device)
    moved_rows = [
        [
            torch.tensor([below.index(_plus(_plus(c, deme, -1), source, 1)) for c in level], device=device)
            for source in sources
        ]
        for below, level in itertools.pairwise(levels)
    ]
    shares = [[c[deme] / sum(c) if sum(c) > 1 else 0] for level in levels for c in level]
    time_shares = torch.tensor(shares, dtype=torch.float64, device=device)
    return _Sweep(
        sources, sorting, sorting.argsort(), [len(level) for level in levels], moved_rows, time_shares
    )


def _descend(ages: Tensor, descent: Tensor, order: int) -> Tensor:
    """Let each lineage pick its parent deme, building the chances up one lineage at a time."""
    chances = descent.new_ones(1, 1, descent.shape[2])
    blocks, start = [ages[:1]], 1
    for count in range(1, order + 1):
        newest, fewer, targets, width = _one_more_lineage(len(descent), descent.shape[1], count, ages.device)
        terms = chances[fewer, None] * descent[newest, :, None]
        chances = terms.new_zeros(len(terms), width, descent.shape[2]).index_add(
            1, targets, terms.flatten(1, 2)
        )
        block, start = ages[start : start + width], start + width
        blocks.append(chances[:, :, 0] @ block if descent.shape[2] == 1 else (chances * block).sum(1))
    return torch.cat(blocks)


@functools.cache
@torch.inference_mode(False)
def _one_more_lineage(
    num_children: int, num_parents: int, count: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor, int]:
    def of(num_demes: int, total: int) -> list[Configuration]:
        return [c for c in configurations(num_demes, count) if sum(c) == total]

    children, fewer_children, parents = (
        of(num_children, count),
        of(num_children, count - 1),
        of(num_parents, count),
    )
    newest = [int(np.argmax(c)) for c in children]
    fewer = [fewer_children.index(_plus(c, deme, -1)) for c, deme in zip(children, newest, strict=True)]
    targets = [
        parents.index(_plus(c, deme, 1)) for deme in range(num_parents) for c in of(num_parents, count - 1)
    ]
    as_index = functools.partial(torch.tensor, device=device)
    return as_index(newest), as_index(fewer), as_index(targets), len(parents)
