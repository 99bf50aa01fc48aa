"""Which genomes of a tree sequence a fit uses, and where along it they are in the trees."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tskit

from tsneural.data import sample_nodes_by_deme
from tsneural.errors import InputError
from tsneural.treefit.pair_times import Group, pair_classes

MAX_GROUPS = 10


class Sampling(NamedTuple):
    """The ``groups``, and the ``nodes`` of each. With ``has_gaps``, an isolated sample is missing data."""

    groups: list[Group]
    nodes: list[np.ndarray]
    has_gaps: bool = False

    def with_nodes(self, nodes: list[np.ndarray]) -> Sampling:
        groups = [group._replace(size=len(own)) for group, own in zip(self.groups, nodes, strict=True)]
        return Sampling(groups, nodes, self.has_gaps)


def read_sampling(
    ts: tskit.TreeSequence,
    deme_names: list[str],
    demes_of_samples: Any = None,
    pop_ids: Sequence[str] | None = None,
    *,
    has_gaps: bool = False,
) -> Sampling:
    found = sorted(sample_nodes_by_deme(ts, demes_of_samples, pop_ids=pop_ids), key=lambda group: group[:2])
    names = sorted({deme for deme, _, _ in found})
    if len(names) == len(deme_names) == 1:  # there is nothing to confuse
        found, names = [(deme_names[0], time, nodes) for _, time, nodes in found], deme_names
    if unknown := [name for name in names if name not in deme_names]:
        problem = f"has samples from {unknown[0]}, which the model lacks" if unknown[0] else "names no demes"
        raise InputError(
            f"the tree sequence {problem}; give a table of samples and their demes ({', '.join(deme_names)}) "
            "as demes_of_samples (--samples), or choose demes with pop_ids (--pop-ids)"
        )
    if len(found) > MAX_GROUPS:
        raise InputError(
            f"the samples fall in {len(found)} groups by deme and time, over the limit of {MAX_GROUPS}; "
            "choose fewer with demes_of_samples (--samples)"
        )
    if has_gaps and ts.num_edges:
        spans = np.bincount(ts.edges_child, ts.edges_right - ts.edges_left, ts.num_nodes)
        found = [(deme, time, _fullest_first(nodes, spans, deme)) for deme, time, nodes in found]
    if sum(len(nodes) for *_, nodes in found) < 2:
        raise InputError("at least two genomes must be chosen")
    groups = [Group(deme, time, len(nodes)) for deme, time, nodes in found]
    return Sampling(groups, [nodes for *_, nodes in found], has_gaps)


def _fullest_first(nodes: np.ndarray, spans: np.ndarray, deme: str) -> np.ndarray:
    """Leave out genomes that are in no tree. The spectrum reads the first few, and knows nothing of gaps."""
    nodes = nodes[spans[nodes] > 0]
    if not len(nodes):
        raise InputError(f"no sample of {deme} is in the trees; choose the other demes (--pop-ids)")
    return nodes[np.argsort(-np.round(spans[nodes] / spans[nodes].max(), 2), kind="stable")]


def thinned(sampling: Sampling, people: np.ndarray, limit: int) -> Sampling:
    """Return about ``limit`` genomes at most, in groups as even as they can be.

    ``people`` numbers the person of each node, whose genomes stay together. They are taken at even steps,
    since files often list relatives side by side.
    """
    sizes = np.array([len(nodes) for nodes in sampling.nodes])
    if sizes.sum() <= limit:
        return sampling
    each = max(size for size in range(limit + 1) if np.minimum(sizes, size).sum() <= limit)
    kept = []
    for nodes in sampling.nodes:
        own = np.unique(people[nodes])
        count = np.clip(each * len(own) // len(nodes), 1, len(own))
        kept.append(nodes[np.isin(people[nodes], own[np.arange(count) * len(own) // count])])
    return sampling.with_nodes(kept)


def shared_spans(ts: tskit.TreeSequence, sampling: Sampling) -> np.ndarray:
    """Return, for each class of pairs, the mean span over which both genomes of a pair are in the trees."""
    borders, counts = ts.breakpoints(as_array=True), []
    for nodes in sampling.nodes:
        own = np.isin(ts.edges_child, nodes)
        enter, leave = (
            np.bincount(borders.searchsorted(ends[own]), minlength=len(borders))
            for ends in (ts.edges_left, ts.edges_right)
        )
        counts.append(np.cumsum(enter - leave)[:-1])
    sizes = [group.size for group in sampling.groups]
    return np.array(
        [
            counts[i] * (counts[j] - (i == j)) @ np.diff(borders) / (sizes[i] * (sizes[j] - (i == j)))
            for i, j in pair_classes(sampling.groups)
        ]
    )
