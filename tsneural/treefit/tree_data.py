"""From users' tree sequences and sample tables to one table of pair coalescence times."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tskit

from tsneural.data import load_trees
from tsneural.data.variants.samples import GENERATIONS
from tsneural.errors import InputError, whole_number
from tsneural.parallel import map_tasks
from tsneural.treefit.haplotypes import haplotype_table, time_grid
from tsneural.treefit.pair_times import Group, covered_span, recombination_length, tabulate
from tsneural.treefit.samples import Sampling, shared_spans

MIN_COALESCED = 0.999
MIN_BLOCKS, USUAL_BLOCKS, MAX_BLOCKS = 5, 20, 200
# In independent genealogies. Recent ancestry is shared over long stretches, so long blocks are safer.
SHORTEST_BLOCK, AMPLE_BLOCK = 25, 1000


@dataclasses.dataclass(frozen=True)
class TreeData:
    """``table`` has axes for blocks, classes of pairs and cells of time.

    ``information`` is about how many independent genealogies a pair has in all. ``haplotypes`` has a
    table, at the times of ``grid``, for each tree sequence of several blocks. ``nodes`` has each tree
    sequence's samples, by group.
    """

    groups: list[Group]
    table: np.ndarray
    information: float
    haplotypes: list[np.ndarray]
    grid: np.ndarray
    nodes: list[list[np.ndarray]]


class _Locus(NamedTuple):
    ts: tskit.TreeSequence
    sampling: Sampling
    num_blocks: int


def load_all(trees: Any) -> list[tskit.TreeSequence]:
    """Return one tree sequence or several, given as such or as paths, refusing any not in generations."""
    is_one = isinstance(trees, tskit.TreeSequence | str | os.PathLike) or not isinstance(trees, Iterable)
    loaded = [load_trees(source) for source in ([trees] if is_one else trees)]
    if not loaded:
        raise InputError("there are no tree sequences to fit")
    for ts in loaded:
        if ts.time_units not in GENERATIONS:
            raise InputError(f"the tree sequence's times are {ts.time_units}; date it in generations first")
        if ts.num_samples < 2:
            raise InputError("a tree sequence needs at least two sample genomes")
    return loaded


def read_tree_data(
    trees: list[tskit.TreeSequence], samplings: list[Sampling], num_blocks: int | None, **parallel: Any
) -> TreeData:
    groups = samplings[0].groups
    if len({tuple((deme, time, size > 1) for deme, time, size in own.groups) for own in samplings}) > 1:
        raise InputError("the tree sequences do not sample the same demes at the same times; fit them apart")
    lengths = np.array([recombination_length(ts) for ts in trees])
    counts = _blocks_of_each(lengths, num_blocks)
    loci = list(map(_Locus, trees, samplings, counts, strict=True))
    # Many short loci share a block, which bounds the memory.
    batches, grid = [loci[first::MAX_BLOCKS] for first in range(min(len(loci), MAX_BLOCKS))], time_grid(trees)
    results = map_tasks(functools.partial(_tabulate_batch, grid), batches, description="trees", **parallel)
    tables, haplotypes = zip(*results, strict=True)
    several = [table for table in haplotypes if table is not None]
    nodes = [sampling.nodes for sampling in samplings]
    return TreeData(groups, np.concatenate(tables), float(np.sum(1 + lengths)), several, grid, nodes)


def _tabulate_batch(grid: np.ndarray, batch: list[_Locus]) -> tuple[np.ndarray, np.ndarray | None]:
    if len(batch) > 1 or batch[0].num_blocks == 1:
        return functools.reduce(np.add, (_tabulate(locus._replace(num_blocks=1)) for locus in batch)), None
    (locus,) = batch
    return _tabulate(locus), haplotype_table(locus.ts, locus.sampling.nodes, _bounds(locus), grid)


def _bounds(locus: _Locus) -> np.ndarray:
    """Blocks have equal numbers of trees, so that a stretch with little recombination is not cut up."""
    firsts = np.linspace(0, locus.ts.num_trees, locus.num_blocks + 1).round().astype(int)
    return locus.ts.breakpoints(as_array=True)[np.unique(firsts)]


def _tabulate(locus: _Locus) -> np.ndarray:
    ts, sampling, _ = locus
    table = tabulate(ts, sampling.nodes, sampling.groups, _bounds(locus))
    spans = shared_spans(ts, sampling) if sampling.has_gaps else covered_span(ts)
    coalesced = np.min(table.sum(axis=(0, 2)) / np.maximum(spans, 1e-300))
    if coalesced < MIN_COALESCED:
        raise InputError(
            f"only {coalesced:.1%} of some pairs coalesce where there are trees, so the oldest times are "
            "missing; recapitate the tree sequence, or leave out the samples that it does not connect"
        )
    return table


def _blocks_of_each(lengths: np.ndarray, num_blocks: int | None) -> list[int]:
    total = lengths.sum()
    if num_blocks is None:
        wanted = min(total / SHORTEST_BLOCK, max(USUAL_BLOCKS, total / AMPLE_BLOCK), MAX_BLOCKS)
    elif not (wanted := whole_number("num_blocks", num_blocks, minimum=MIN_BLOCKS)) <= min(total, MAX_BLOCKS):
        raise InputError(f"num_blocks can be at most {min(total, MAX_BLOCKS):.0f} for these trees")
    counts = [max(1, math.floor(wanted * length / total + 0.5)) if length else 1 for length in lengths]
    if sum(counts) < MIN_BLOCKS:
        raise InputError(
            "the trees hold too few independent genealogies to judge the uncertainty of a fit; give at least "
            f"{MIN_BLOCKS} unlinked loci, or about {MIN_BLOCKS * SHORTEST_BLOCK / (1 + total):.0f} times as "
            "much recombining genome"
        )
    return counts
