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
from tsneural.nn.training import Step

NUM_PROBES = 300
GRAPHS_PER_STEP = 3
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


def dating_loss(
    network: DatingNetwork, graphs: list[dict[str, np.ndarray]], spectrum_weight: float, step: Step
) -> Tensor:
    chosen = step.rng.integers(len(graphs), size=GRAPHS_PER_STEP)
    return torch.stack([_loss(network, graphs[i], spectrum_weight, step.device) for i in chosen]).mean()


def _loss(
    network: DatingNetwork, arrays: dict[str, np.ndarray], spectrum_weight: float, device: torch.device
) -> Tensor:
    log_time, shape = network(DatingGraph(*(arrays[field] for field in DatingGraph._fields)))
    nodes, links, truth, edge_spans, observed = (
        torch.as_tensor(arrays[name], device=device)
        for name in ("nodes", "links", "truth", "edge_spans", "spectrum")
    )
    count, true_log_time, true_time = truth.T
    weight = (
        count * (-0.8 * nodes[:, 6]).exp()
    )  # nodes at which few pairs meet count for more than their share
    weight /= weight.sum()
    # The squared error sets the mean of ln time, as the gamma likelihood would, but is not led by outliers.
    rate = (shape.digamma() - log_time.detach().clamp(min=-9)).exp()
    surprise = shape.lgamma() - shape * rate.log() - shape * true_log_time + rate * true_time
    loss = weight @ ((log_time - true_log_time).square() + 0.3 * surprise.clamp(max=50))

    time = log_time.exp()
    expected = (time[links[:, 0]] - time[links[:, 1]]).relu() @ edge_spans / 2 + 0.1
    deviance = 2 * (torch.xlogy(observed, observed) - observed * (expected.log() + 1) + expected)
    return loss + spectrum_weight * deviance.mean()
