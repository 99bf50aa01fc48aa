"""The finished graph, from which the tables are written."""

from typing import NamedTuple, Self

import numpy as np

from tsneural.arg.trees.dating import LEAF_LOG_TIME


class DatedTrees(NamedTuple):
    """Dated trees whose coordinates are the chromosome's site indices."""

    edges: np.ndarray  # first site, last site + 1, parent, child
    nodes: np.ndarray  # the mean of ln time, the gamma shape, and the weight in pairs and span
    spans: np.ndarray  # (nodes, bins): as ``rescale`` takes them
    spectrum: np.ndarray  # (segments, bins): the mutations that go with them
    mutations: np.ndarray  # site, node, new allele, the node's parent
    root_alleles: np.ndarray
    blocks: np.ndarray  # the chance of a breakpoint, and the signs of flaws
    ages: np.ndarray = np.empty((0, 2))  # for each mutation, if they were learned: as the nodes' first two

    def between(self, start: int, stop: int, shift: int) -> Self:
        """The trees and mutations of the sites from ``start`` up to ``stop``, numbered ``shift`` higher."""
        edges, site = self.edges.copy(), self.mutations[:, 0]
        edges[:, :2] = edges[:, :2].clip(start, stop) + shift
        inside = (start <= site) & (site < stop)
        return self._replace(
            edges=edges[edges[:, 0] < edges[:, 1]],
            mutations=self.mutations[inside].astype(np.int32) + np.array([shift, 0, 0, 0], np.int32),
            root_alleles=self.root_alleles[start:stop],
            ages=self.ages[inside] if len(self.ages) else self.ages,
        )


def with_young_ancestors_kept(log_time: np.ndarray, n: int) -> np.ndarray:
    """Samples are known by their ln time, to which the ancestors of clones could otherwise fall."""
    return np.where(np.arange(len(log_time)) < n, LEAF_LOG_TIME, log_time.clip(LEAF_LOG_TIME + 0.1))
