"""Cutting a chromosome into overlapping segments that run apart, and joining their graphs again."""

import bisect
import itertools
from typing import Any, NamedTuple

import numpy as np

from tsneural.arg.network import Mainspring
from tsneural.arg.pairs.encoder import WIDTHS
from tsneural.arg.pairs.features import BLOCK, CONTEXT
from tsneural.arg.pairs.pair_network import WINDOW
from tsneural.arg.sites import MAX_UNTHREADED, Sites
from tsneural.arg.trees.assembly import NUM_SPECTRUM_BINS, PAIRS, Genealogy, leaf_hashes
from tsneural.arg.trees.dated import DatedTrees, with_young_ancestors_kept
from tsneural.nn.devices import has_fast_bfloat16, torch_threads
from tsneural.parallel import map_tasks, resolve_threads

OVERLAP = 64  # sites on each side over which a segment's trees settle, and which it then drops
MAX_SEGMENT_SITES, MIN_SEGMENT_SITES = 5120, 512
PREDICTION_BYTES = 2**28  # the aim for one segment
DEFAULT_MEMORY_BYTES = 3e9  # unless told how many threads to use, use no more than fit in this
JOIN_TOLERANCE = 0.4  # in ln time


class Segment(NamedTuple):
    model: Mainspring
    sites: Sites  # with context
    offset: int  # of those sites in the chromosome
    start: int  # the segment's own sites, among those
    stop: int


def _segment_sites(n: int) -> int:
    return int(np.clip(PREDICTION_BYTES * BLOCK // (8 * n * n), MIN_SEGMENT_SITES, MAX_SEGMENT_SITES))


def segment_bytes(n: int, bytes_per_number: int) -> int:
    """Roughly the most memory that one segment takes."""
    n = min(n, MAX_UNTHREADED)
    predictions = 16 * (_segment_sites(n) + 2 * OVERLAP) // BLOCK
    return n * n // 2 * (predictions + 6 * WINDOW * WIDTHS[0] * bytes_per_number)


def split(model: Mainspring, sites: Sites) -> list[Segment]:
    """The cuts depend on the data alone, so that results do not depend on the number of workers."""
    count = -(-len(sites) // _segment_sites(sites.num_haplotypes))
    cuts = [*(len(sites) * np.arange(count) // count // BLOCK * BLOCK).tolist(), len(sites)]
    segments = []
    for start, stop in itertools.pairwise(cuts):
        offset = max(start - OVERLAP - CONTEXT, 0)
        part = sites.cut(offset, stop + OVERLAP + CONTEXT)
        segments.append(Segment(model, part, offset, start - offset, stop - offset))
    return segments


def decode(segment: Segment) -> dict[str, np.ndarray]:
    """Return the fields of the segment's ``DatedTrees``."""
    first = max(segment.start - OVERLAP, 0)
    decoded = segment.model(segment.sites, first, min(segment.stop + OVERLAP, len(segment.sites)))
    genealogy = decoded.genealogy
    start, stop, shift = segment.start - first, segment.stop - first, segment.offset + first
    site, edge, allele, bins = genealogy.mutations.T
    graph = DatedTrees(
        genealogy.edges[np.argsort(genealogy.edges[:, 2], kind="stable")],
        np.column_stack(
            [
                with_young_ancestors_kept(decoded.log_time, segment.sites.num_haplotypes),
                decoded.shape,
                genealogy.node_sums[:, PAIRS] + 1e-9,
            ]
        ),
        _node_spans(genealogy),
        # However many mutations the trees need at a site, it most likely had one.
        np.bincount(bins, 1 / np.bincount(site)[site], NUM_SPECTRUM_BINS)[None],
        np.column_stack([site, genealogy.edges[edge, 3], allele, genealogy.edges[edge, 2]]),
        genealogy.root_alleles,
        np.column_stack([decoded.breakpoint, decoded.signs])[start // BLOCK : -(-stop // BLOCK)],
    )
    return graph.between(start, stop, shift)._asdict()


def decode_all(model: Mainspring, sites: Sites, num_threads: int | None, **parallel: Any) -> DatedTrees:
    """Infer the trees of a sample whose pairs can all be read."""
    n, workers = sites.num_haplotypes, resolve_threads(num_threads)
    if num_threads is None:
        needed = segment_bytes(n, 2 if has_fast_bfloat16(next(model.parameters()).device) else 4)
        workers = max(min(workers, int(DEFAULT_MEMORY_BYTES // needed)), 1)
    with torch_threads(1):
        parts = map_tasks(
            decode, split(model, sites), num_threads=workers, description="segments", **parallel
        )
    return join([DatedTrees(**part) for part in parts], n)


def _node_spans(genealogy: Genealogy) -> np.ndarray:
    """An older node makes the branches below it longer, and those above it shorter."""
    spans = np.zeros((len(genealogy.node_sums), NUM_SPECTRUM_BINS), np.float32)
    np.add.at(spans, genealogy.edges[:, 2], genealogy.edge_spans / 2)
    np.subtract.at(spans, genealogy.edges[:, 3], genealogy.edge_spans / 2)
    return spans


def join(graphs: list[DatedTrees], n: int) -> DatedTrees:
    """Join neighbouring segments. Ancestors that both found where they meet become one node."""
    numbers = [np.arange(len(graphs[0].nodes), dtype=np.int32)]
    total = len(graphs[0].nodes)
    for left, right in itertools.pairwise(graphs):
        number = np.arange(total, total + len(right.nodes), dtype=np.int32)
        number[:n] = np.arange(n)
        for old, new in _same_ancestors(left, right, n):
            number[new] = numbers[-1][old]
        numbers.append(number)
        total += len(right.nodes)
    for graph, number in zip(graphs, numbers, strict=True):
        graph.edges[:, 2:] = number[graph.edges[:, 2:]]
        graph.mutations[:, 1::2] = number[graph.mutations[:, 1::2]]
    return DatedTrees(*map(np.concatenate, zip(*graphs, strict=True)))


def _same_ancestors(left: DatedTrees, right: DatedTrees, n: int) -> list[tuple[int, int]]:
    """The most matches that keep both segments' order of nodes, so that joining them can make no cycle."""
    border = right.edges[:, 0].min()
    before, after = (
        _clades(left.edges[left.edges[:, 1] == border], n),
        _clades(right.edges[right.edges[:, 0] == border], n),
    )
    ends: list[int] = []
    chains: list[list[tuple[int, int]]] = [[]]
    for old, new in sorted((before[clade], after[clade]) for clade in before.keys() & after.keys()):
        if abs(left.nodes[old, 0] - right.nodes[new, 0]) < JOIN_TOLERANCE:
            length = bisect.bisect(ends, new)
            ends[length : length + 1] = [new]
            chains[length + 1 : length + 2] = [[*chains[length], (old, new)]]
    return chains[-1]


def _clades(edges: np.ndarray, n: int) -> dict[int, int]:
    """From the hash of each clade of one tree to its node. The edges are sorted by parent."""
    hashes = dict(enumerate(leaf_hashes(n).tolist()))
    for parent, child in edges[:, 2:].tolist():
        hashes[parent] = hashes.get(parent, 0) ^ hashes[child]
    return {clade: node for node, clade in hashes.items() if node >= n}
