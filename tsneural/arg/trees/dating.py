"""Stage 3: a gamma distribution for the time of each node, from messages along the edges.

An edge of span s between times t and u carries a Poisson number of mutations, with mean mu s (t - u). Each
round sends the misfit of that count up and down the edge, and a GRU updates the nodes (Gilmer et al. 2017).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tsneural.arg.pairs.layers import mlp
from tsneural.arg.trees import assembly
from tsneural.arg.trees.assembly import Genealogy

WIDTH = 32
MESSAGE_WIDTH = 16
NUM_ROUNDS = 3
NUM_NODE_FEATURES = 12
NUM_EDGE_FEATURES = 6
LEAF_LOG_TIME = -12.0


class DatingGraph(NamedTuple):
    """A genealogy as the dating network reads it: arrays, or tensors."""

    nodes: np.ndarray  # (nodes, features): first whether it is an ancestor, then the pair track's ln time
    edges: np.ndarray  # (edges, features)
    links: np.ndarray  # (edges, 2): parent, child
    shares: np.ndarray  # (edges, 2): the edge's part of the span of each
    exposure: np.ndarray  # (edges, 2): mutations, and those expected for each unit of time


def describe(genealogy: Genealogy, n: int) -> DatingGraph:
    sums = genealogy.node_sums
    links = genealogy.edges[:, 2:].astype(np.int64)
    span, pairs = (np.maximum(sums[:, column], 1e-9) for column in (assembly.SPAN, assembly.PAIRS))
    log_time = sums[:, assembly.LOG_TIME] / pairs
    scatter = np.sqrt(np.maximum(sums[:, assembly.LOG_TIME_SQUARED] / pairs - log_time**2, 0))
    mutations = genealogy.edge_mutations
    edge_span = genealogy.edge_spans.sum(axis=1)
    is_ancestor = np.arange(len(sums)) >= n
    time = np.exp(log_time) * is_ancestor
    expected = np.maximum(time[links[:, 0]] - time[links[:, 1]], 0) * edge_span / 2
    totals = [[np.bincount(end, x, len(sums)) for x in (edge_span, mutations, expected)] for end in links.T]
    nodes = is_ancestor[:, None] * np.column_stack(
        [
            is_ancestor,
            log_time,
            np.log(sums[:, assembly.VARIANCE] / pairs + 1e-3) + 1,
            5 * scatter,
            np.log(span) / 2 - 1,
            sums[:, assembly.LOG_DESCENDANTS] / span - 2,
            np.log(pairs / span) / 2 - 1,
            sums[:, assembly.ROOT] / span,
            np.full(len(sums), np.log(n / 24)),
            np.log(span + 0.1) / 2 + log_time / 2,
            *(np.log((seen + 1) / (wanted + 1)) for _, seen, wanted in totals),
        ]
    )
    shares = np.column_stack([edge_span / total[0][end] for total, end in zip(totals, links.T, strict=True)])
    natural_length = (mutations + 0.5) / (edge_span / 2 + 0.5)
    edges = np.column_stack(
        [
            np.log1p(mutations),
            np.log1p(expected),
            np.log(edge_span + 0.01) / 2,
            np.log(natural_length),
            shares,
        ]
    )
    exposure = np.column_stack([mutations, edge_span / 2])
    return DatingGraph(
        nodes.astype(np.float32),
        edges.astype(np.float32),
        links,
        shares.astype(np.float32),
        exposure.astype(np.float32),
    )


class DatingNetwork(nn.Module):
    def __init__(self, num_rounds: int = NUM_ROUNDS) -> None:
        super().__init__()
        self.num_rounds = num_rounds
        self.node = mlp(NUM_NODE_FEATURES, WIDTH, WIDTH)
        self.edge = nn.Linear(NUM_EDGE_FEATURES + 2, 2 * MESSAGE_WIDTH)
        self.send = nn.Linear(WIDTH, 2 * MESSAGE_WIDTH)
        self.update = nn.GRUCell(2 * MESSAGE_WIDTH, WIDTH)
        self.head = mlp(WIDTH, WIDTH, 2)

    def forward(self, graph: DatingGraph) -> tuple[Tensor, Tensor]:
        """Return the mean of each node's ln time, and the shape of its gamma distribution."""
        nodes, edges, links, shares, exposure = (
            torch.as_tensor(part, device=self.edge.weight.device) for part in graph
        )
        parent, child = links.T.contiguous()
        state = self.node(nodes)
        log_time, shape = self._read(state, nodes)
        for _ in range(self.num_rounds):
            upper, lower = log_time.detach()[parent], log_time.detach()[child]
            expected = (upper.exp() - lower.exp()).relu() * exposure[:, 1]
            misfit = (exposure[:, 0] - expected) / (expected + 1).sqrt()
            current = torch.stack([(upper - lower).clamp(max=3), misfit.clamp(-4, 4)], dim=1)
            on_edge = self.edge(torch.cat([edges, current], dim=1)).chunk(2, dim=1)
            sent = self.send(state).chunk(2, dim=1)
            received = []
            for way, (source, target) in enumerate([(child, parent), (parent, child)]):  # up, then down
                message = (sent[way].index_select(0, source) + on_edge[way]).relu() * shares[:, way, None]
                received.append(torch.zeros_like(sent[way]).index_add_(0, target, message))
            state = self.update(torch.cat(received, dim=1), state)
            log_time, shape = self._read(state, nodes)
        return log_time, shape

    def _read(self, state: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_shape = self.head(state).T
        log_time = torch.where(nodes[:, 0] > 0, nodes[:, 1] + shift, LEAF_LOG_TIME)
        return log_time, 0.3 + (log_shape - nodes[:, 2] + 1).clamp(max=6).exp()


def gamma_mean(log_time: Tensor, shape: Tensor) -> Tensor:
    """The mean of the gamma distribution with this shape and this mean of its logarithm."""
    return shape * (log_time - shape.digamma()).exp()
