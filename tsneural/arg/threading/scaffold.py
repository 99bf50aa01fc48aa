"""The scaffold: its own sites for the pair network, and its trees in the coordinates of all sites."""

from typing import NamedTuple

import numpy as np
from scipy.special import polygamma

from tsneural.arg.sites import Sites, cell_bounds, minor_as_derived, swap_alleles
from tsneural.arg.threading.bits import count_carriers, from_words, to_words
from tsneural.arg.threading.graph import CHILD, PARENT, squash
from tsneural.arg.threading.panel import Panel
from tsneural.arg.threading.times import Bounds, Threads
from tsneural.arg.trees.constrain import constrain
from tsneural.arg.trees.dated import DatedTrees
from tsneural.arg.trees.dating import LEAF_LOG_TIME

TRUSTED_PHASE = 8  # in a sample so many times the scaffold, most of its singletons are shared and so phased


class Subsample(NamedTuple):
    sites: Sites
    rows: np.ndarray  # those sites among all
    swapped: np.ndarray


class Scaffold(NamedTuple):
    """Its nodes are numbered after all the samples."""

    size: int  # its haplotypes
    edges: np.ndarray
    times: np.ndarray  # (nodes, 2): the mean and the variance of ln time
    roots: np.ndarray  # the allele of the root at each site
    low: np.ndarray  # as in Bounds
    high: np.ndarray
    irregular: np.ndarray  # the sites that have several mutations

    def threads(self) -> Threads:
        """The branches above its samples."""
        edges = self.edges[self.edges[:, CHILD] < self.size]
        rows = np.column_stack([edges[:, CHILD], edges[:, :2], np.full(len(edges), -1)]).astype(np.int32)
        return Threads(
            rows, self.times[edges[:, PARENT]], np.searchsorted(rows[:, 0], np.arange(self.size + 1))
        )

    def bounds(self, alleles: np.ndarray) -> Bounds:
        loose = np.zeros_like(alleles)
        loose[: self.size] = to_words(self.irregular)
        return Bounds(self.low, self.high, count_carriers(alleles[: self.size]), loose)


def subsample(sites: Sites, panel: Panel) -> Subsample:
    """The sites that vary among the scaffold's haplotypes."""
    alleles, size = panel.alleles[: panel.size], panel.size
    counts = count_carriers(alleles)[: len(sites)]
    rows = np.flatnonzero((counts > 0) & (counts < size))
    calls = np.stack([from_words(row, len(sites))[rows] for row in alleles], axis=1)
    swapped = minor_as_derived(calls, sites.polarised[rows])
    points = np.concatenate([[0], rows + 1, [-1]])
    coordinates = sites.position[points], sites.mutation[points], sites.recombination[points]
    partners = panel.partners[:size] if len(panel.alleles) < TRUSTED_PHASE * size else np.arange(size)
    return Subsample(
        Sites(swap_alleles(calls, swapped), sites.polarised[rows], *coordinates, partners), rows, swapped
    )


def widen(graph: DatedTrees, part: Subsample, sites: Sites, panel: Panel) -> Scaffold:
    """Put the trees of ``part`` among all the sites and samples."""
    n, size, num_sites = len(panel.alleles), panel.size, len(sites)
    log_time, shape, weight = graph.nodes.T
    is_ancestor = log_time > LEAF_LOG_TIME
    number = np.where(is_ancestor, n - 1 + is_ancestor.cumsum(), np.arange(len(log_time))).astype(np.int32)
    times = np.column_stack([constrain(log_time, weight, graph.edges), polygamma(1, shape)])
    times = np.vstack([np.tile([-np.inf, 0], (n, 1)), times[is_ancestor]])

    borders = np.searchsorted(sites.position[1:-1], cell_bounds(part.sites.position))
    borders[1:-1], borders[0], borders[-1] = (
        borders[1:-1].clip(part.rows[:-1] + 1, part.rows[1:]),
        0,
        num_sites,
    )
    edges = squash(
        np.column_stack([borders[graph.edges[:, :2]], number[graph.edges[:, 2:]]]).astype(np.int32)
    )

    roots = count_carriers(panel.alleles[:size])[:num_sites] == size
    roots[part.rows] = graph.root_alleles ^ part.swapped
    site = part.rows[graph.mutations[:, 0]]
    low, high = np.full(num_sites, -np.inf), np.full(num_sites, np.inf)
    low[site], high[site] = times[number[graph.mutations[:, 1::2]], 0].T
    lone = panel.counts == 1
    roots[lone], low[lone], high[lone] = False, -np.inf, np.inf
    return Scaffold(size, edges, times, roots, low, high, np.bincount(site, minlength=num_sites) > 1)
