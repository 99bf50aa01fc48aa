"""Threading from end to end: paths, their times, the graph, and what is kept of it."""

from typing import Any

import numpy as np

from tsneural.arg.sites import Sites
from tsneural.arg.threading import graph, sweeps
from tsneural.arg.threading.mosaic import Mosaic, find_mosaic
from tsneural.arg.threading.networks import ThreadingNetworks
from tsneural.arg.threading.nodes import Draft, mutation_features, node_features
from tsneural.arg.threading.panel import Panel
from tsneural.arg.threading.paths import HAPLOTYPE
from tsneural.arg.threading.scaffold import Scaffold
from tsneural.arg.threading.times import date_segments
from tsneural.arg.trees.assembly import spectrum_bins
from tsneural.arg.trees.dated import DatedTrees, with_young_ancestors_kept

MIN_SUPPORT = 0.35  # a clade raises the expected F1 if its chance is over about half of that F1
EDGE_PRICE = 0.7  # in ln odds, for each edge that leaving a node out would add


def thread(
    sites: Sites, panel: Panel, scaffold: Scaffold, networks: ThreadingNetworks, **parallel: Any
) -> DatedTrees:
    """Return the trees of all the haplotypes, with those and their alleles numbered as in ``sites``."""
    mosaic = find_mosaic(sites, panel, scaffold, **parallel)
    draft, sample, n = draft_of(mosaic, networks), mosaic.sample, sites.num_haplotypes
    features = node_features(draft, sample)
    times, dropped = review(draft, features, networks)
    described, middles = mutation_features(draft, sample, features, times)
    shift, log_variance = networks.mutations.read(described)
    edges, bins = graph.without_nodes(draft.edges, dropped), spectrum_bins(n)
    sums, spans = sweeps.measure(sweeps.changes_of(edges), len(times), bins, sample.mutation)

    log_time = with_young_ancestors_kept(times[:, 0], n)
    number = np.concatenate([panel.columns, np.arange(n, len(times))]).astype(np.int32)
    edges[:, 2:] = number[edges[:, 2:]]
    site, below, allele, above = draft.mutations.T
    below = np.where(panel.traded[site], panel.partners[below.clip(max=n - 1)], below)
    turned = panel.flipped ^ scaffold.roots
    return DatedTrees(
        edges,
        np.column_stack([log_time, _gamma_shape(times[:, 1]), sums[:, sweeps.PAIRS] + 1e-9]),
        spans,
        np.bincount(bins[sample.counts], minlength=spans.shape[1])[None],
        np.column_stack([site, number[below], allele ^ turned[site], number[above]]),
        draft.root_alleles ^ turned,
        np.empty(0),
        np.column_stack([middles + shift, _gamma_shape(np.exp(log_variance))]),
    )


def _gamma_shape(variance: np.ndarray) -> np.ndarray:
    """Of the gamma distribution whose logarithm has about this variance."""
    return 0.5 + 1 / np.maximum(variance, 1e-3)


def date(mosaic: Mosaic, networks: ThreadingNetworks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, the times and the features of the threads."""
    sample, scaffold, segments, margins = mosaic
    bounds = scaffold.bounds(sample.alleles)
    return date_segments(sample, segments, margins, scaffold.threads(), bounds, networks.segments.matrices())


def draft_of(mosaic: Mosaic, networks: ThreadingNetworks) -> Draft:
    (rows, times, features), sample = date(mosaic, networks), mosaic.sample
    times, n = np.vstack([mosaic.scaffold.times, times]), len(sample.partners)
    edges = graph.attach(mosaic.scaffold.edges, rows, times[:, 0].copy())
    changes = sweeps.changes_of(edges)
    sums, _ = sweeps.measure(changes, len(times), np.zeros(n + 1, np.int64), sample.mutation)
    placed = sweeps.place_mutations(changes, len(times), sample.alleles, sample.missing, len(sample.counts))
    return Draft(edges, times, rows[:, HAPLOTYPE], features, sums, *placed)


def review(draft: Draft, features: np.ndarray, networks: ThreadingNetworks) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes' final times, and which nodes to leave out. The scaffold's stay as they are."""
    shift, log_variance, logit = networks.nodes.read(features[draft.threads])
    times, dropped = draft.times.copy(), np.zeros(len(draft.times), bool)
    times[draft.threads] = np.column_stack([times[draft.threads, 0] + shift, np.exp(log_variance)])
    # Its two children take over each edge above it, and lose one each.
    added = np.bincount(draft.edges[:, graph.CHILD], minlength=len(times))[draft.threads] - 2
    dropped[draft.threads] = logit + EDGE_PRICE * added < np.log(MIN_SUPPORT / (1 - MIN_SUPPORT))
    dropped[draft.mutations[:, 1]] = False
    widths = draft.edges[:, graph.RIGHT] - draft.edges[:, graph.LEFT]
    below, above = (
        np.bincount(draft.edges[:, end], widths, len(times)) for end in (graph.PARENT, graph.CHILD)
    )
    return times, dropped & (below == 2 * above)  # the rest are roots somewhere
