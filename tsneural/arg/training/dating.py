"""The examples and the loss that train the dating network, on assembled graphs and not on true ones."""

import numpy as np
import torch
from torch import Tensor

from tsneural.arg.sites import cell_bounds
from tsneural.arg.training.examples import Example
from tsneural.arg.training.simulation import pair_ancestors
from tsneural.arg.trees.assembly import NUM_SPECTRUM_BINS, Genealogy
from tsneural.arg.trees.dating import DatingGraph, DatingNetwork, describe
from tsneural.arg.trees.gaps import in_gaps
from tsneural.nn.batches import Batch
from tsneural.nn.training import Step

NUM_PROBES = 300
GRAPHS_PER_STEP = 2
SPECTRUM_WEIGHT = 0.002


def probe(genealogy: Genealogy, example: Example, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each pair at points all along the unmasked genome: its inferred ancestor and its true ln time."""
    sites, borders = example.sites, np.arange(len(example.sites) + 1)
    points = (np.arange(NUM_PROBES) + rng.random(NUM_PROBES)) / NUM_PROBES * sites.mutation[-1]
    index = np.interp(points, cell_bounds(sites.mutation), borders).clip(max=len(sites) - 1e-6)
    _, log_times = example.truth(np.interp(index, borders, cell_bounds(sites.position)))
    n = sites.num_haplotypes
    nodes = pair_ancestors(
        genealogy.edges, len(genealogy.node_sums), np.tile(np.arange(n), (NUM_PROBES, 1)), index
    )
    present = ~in_gaps(sites.calls)[index.astype(int)]
    first, second = np.triu_indices(n, 1)
    placed = present[:, first] & present[:, second]
    return nodes[placed], log_times[placed]


def label_nodes(genealogy: Genealogy, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The graph, and for each node the number, mean ln time and mean time of the pairs that meet there."""
    nodes, log_times = probe(genealogy, example, rng)
    count, *sums = (
        np.bincount(nodes, x, len(genealogy.node_sums)) for x in (None, log_times, np.exp(log_times))
    )
    return describe(genealogy, example.sites.num_haplotypes)._asdict() | {
        "truth": np.column_stack([count, *(total / np.maximum(count, 1) for total in sums)]).astype(
            np.float32
        ),
        "edge_spans": genealogy.edge_spans,
        "spectrum": np.bincount(genealogy.mutations[:, 3], minlength=NUM_SPECTRUM_BINS).astype(np.float32),
    }


def draw_graphs(graphs: list[Batch], scale: int, rng: np.random.Generator, _: float) -> Batch:
    """Draw some graphs, and put them side by side as one."""
    chosen = [graphs[i] for i in rng.integers(len(graphs), size=scale * GRAPHS_PER_STEP)]
    batch = {name: np.concatenate([graph[name] for graph in chosen]) for name in chosen[0]}
    num_nodes, num_edges = (np.array([len(graph[name]) for graph in chosen]) for name in ("nodes", "edges"))
    batch["links"] += np.repeat(num_nodes.cumsum() - num_nodes, num_edges)[:, None]
    # Nodes at which few pairs meet count for more than their share.
    weight = batch["truth"][:, 0] * np.exp(-0.8 * batch["nodes"][:, 6])
    totals = np.add.reduceat(weight, num_nodes.cumsum() - num_nodes).clip(1e-9)
    return batch | {
        "weight": weight / np.repeat(totals, num_nodes) / len(chosen),
        "graph_of_edge": np.repeat(np.arange(len(chosen)), num_edges),
    }


def dating_loss(network: DatingNetwork, spectrum_weight: float, step: Step) -> Tensor:
    batch = step.batch
    log_time, shape = network(DatingGraph(*(batch[field] for field in DatingGraph._fields)))
    _, true_log_time, true_time = batch["truth"].T
    # The squared error sets the mean of ln time, as the gamma likelihood would, but is not led by outliers.
    rate = (shape.digamma() - log_time.detach().clamp(min=-9)).exp()
    surprise = shape.lgamma() - shape * rate.log() - shape * true_log_time + rate * true_time
    loss = batch["weight"] @ ((log_time - true_log_time).square() + 0.3 * surprise.clamp(max=50))

    parent, child = (log_time.exp().index_select(0, end) for end in batch["links"].T)
    observed = batch["spectrum"].view(-1, NUM_SPECTRUM_BINS)
    on_edges = (parent - child).relu()[:, None] * batch["edge_spans"] / 2
    expected = torch.full_like(observed, 0.1).index_add(0, batch["graph_of_edge"], on_edges)
    deviance = 2 * (torch.xlogy(observed, observed) - observed * (expected.log() + 1) + expected)
    return loss + spectrum_weight * deviance.mean()
