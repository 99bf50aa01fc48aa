"""The examples and the loss that train the site check."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from tsneural.arg.pairs.pair_network import Predictions
from tsneural.arg.training.examples import Example
from tsneural.arg.trees.site_check import AS_GIVEN, NEITHER, SWAPPED, SiteCheck, site_features
from tsneural.data.variants.records import MISSING
from tsneural.nn.batches import Batch
from tsneural.nn.training import Step

SITES_PER_STEP = 1024


def label_sites(predictions: Predictions, example: Example) -> dict[str, np.ndarray]:
    sites, clean = example.sites, example.clean
    as_given, swapped = (
        np.all((sites.calls == truth) | (sites.calls == MISSING), 1) for truth in (clean, 1 - clean)
    )
    # A lone carrier fits every tree, however it arose.
    as_given |= ~swapped & (np.count_nonzero(sites.calls == 1, axis=1) == 1)
    swapped |= ~as_given & (np.count_nonzero(sites.calls == 0, axis=1) == 1)
    return {
        "features": site_features(sites, predictions),
        "labels": np.select([as_given, swapped], [AS_GIVEN, SWAPPED], NEITHER),
    }


def draw_sites(sites: Batch, scale: int, rng: np.random.Generator, _: float) -> Batch:
    rows = rng.integers(len(sites["labels"]), size=scale * SITES_PER_STEP)
    return {name: values[rows] for name, values in sites.items()}


def site_loss(network: SiteCheck, step: Step) -> Tensor:
    return functional.cross_entropy(network(step.batch["features"]), step.batch["labels"])
