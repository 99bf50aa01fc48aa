"""Threading a large sample one stretch of genome after another, so that the work's memory has a bound."""

import dataclasses
import functools
import itertools
from typing import Any, NamedTuple, Self

import numpy as np

from tsneural.arg import segments
from tsneural.arg.network import Mainspring
from tsneural.arg.pairs.features import BLOCK
from tsneural.arg.sites import Sites
from tsneural.arg.sizes.summary import mean_signs
from tsneural.arg.threading.panel import arrange, scaffold_size
from tsneural.arg.threading.scaffold import subsample, widen
from tsneural.arg.threading.stages import thread
from tsneural.arg.trees.dated import DatedTrees
from tsneural.nn.devices import torch_threads
from tsneural.parallel import Checkpoint, map_tasks

# Close relatives match over about as many sites as there are haplotypes, so stretches must be long.
MAX_STRETCH_SITES, MAX_STRETCH_CALLS = 2**18, 2**32
OVERLAP = 2  # sites for each haplotype that a stretch reads on either side, and then drops


class Reading(NamedTuple):
    """What the pair network saw: in all the haplotypes, or in the scaffolds of a large sample."""

    firsts: np.ndarray  # the first site of each block
    blocks: np.ndarray  # as in DatedTrees
    totals: np.ndarray  # (stretches, 2): the mutations in its trees, and the sites that it read

    @classmethod
    def of(cls, graph: DatedTrees, rows: np.ndarray) -> Self:
        return cls(rows[::BLOCK], graph.blocks, np.array([[len(graph.mutations), len(rows)]]))

    @property
    def num_sites(self) -> int:
        return int(self.totals[:, 1].sum())

    @property
    def signs(self) -> list[float]:
        return mean_signs(self.blocks[:, 1:], *self.totals.sum(axis=0).tolist())


class Extent(NamedTuple):
    """A stretch has the sites from ``start`` up to ``stop``, and reads from ``first`` up to ``end``."""

    first: int
    start: int
    stop: int
    end: int


def split(num_sites: int, n: int) -> list[Extent]:
    """The cuts depend on the data alone, so that results do not depend on the machine."""
    most = min(MAX_STRETCH_SITES, MAX_STRETCH_CALLS // n)
    overlap = min(OVERLAP * n, most // 6)
    count = max(-((2 * overlap - num_sites) // (most - 2 * overlap)), 1)
    starts = overlap + (num_sites - 2 * overlap) * np.arange(1, count) // count
    return [
        Extent(max(start - overlap, 0), start, stop, min(stop + overlap, num_sites))
        for start, stop in itertools.pairwise([0, *starts.tolist(), num_sites])
    ]


def thread_all(
    model: Mainspring, sites: Sites, checkpoint: Checkpoint | None, progress: bool, **parallel: Any
) -> tuple[DatedTrees, Reading]:
    """Infer the trees of a large sample. The workers share the work within each stretch."""
    n = sites.num_haplotypes
    stretches = split(len(sites), n)
    several = len(stretches) > 1
    parallel["progress"] = progress and not several
    parts = map_tasks(
        functools.partial(_thread, model, sites, checkpoint, parallel),
        stretches,
        num_threads=1,
        checkpoint=checkpoint,
        progress=progress and several,
        description="stretches",
    )
    total = n
    for part in parts:
        # Only the first stretch keeps its rows for the samples.
        for nodes in (part["edges"][:, 2:], part["mutations"][:, 1::2]):
            nodes[nodes >= n] += total - n
        total += len(part["nodes"]) - n
        if part is not parts[0]:
            part["nodes"], part["spans"] = part["nodes"][n:], part["spans"][n:]
    whole = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    graph = DatedTrees(*(whole[name] for name in DatedTrees._fields))
    return graph, Reading(*(whole[name] for name in Reading._fields))


def _thread(
    model: Mainspring,
    whole: Sites,
    checkpoint: Checkpoint | None,
    parallel: dict[str, Any],
    stretch: Extent,
) -> dict[str, np.ndarray]:
    """Return the fields of a stretch's ``DatedTrees`` and ``Reading``, with its sites numbered among all."""
    first, start, stop, end = stretch
    sites = whole.cut(first, end)
    sites = dataclasses.replace(
        sites,
        mutation=sites.mutation - sites.mutation[0],
        recombination=sites.recombination - sites.recombination[0],
    )
    saved = {name: checkpoint and checkpoint.part((name, stretch)) for name in ("scaffold", "paths")}
    panel = arrange(sites, scaffold_size(sites.num_haplotypes))
    part = subsample(sites, panel)
    small = segments.decode_all(model, part.sites, checkpoint=saved["scaffold"], **parallel)
    scaffold = widen(small, part, sites, panel)
    with torch_threads(1):
        graph = thread(sites, panel, scaffold, model.threading, checkpoint=saved["paths"], **parallel)
    read = Reading.of(small, first + part.rows)
    inside = (start <= read.firsts) & (read.firsts < stop)
    read = read._replace(firsts=read.firsts[inside], blocks=read.blocks[inside])
    return graph.between(start - first, stop - first, first)._asdict() | read._asdict()
