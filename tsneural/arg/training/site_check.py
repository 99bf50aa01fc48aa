"""The examples and the loss that train the site check."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tsneural.arg.pairs.pair_network import Predictions
from tsneural.arg.training.examples import Example
from tsneural.arg.trees.site_check import AS_GIVEN, NEITHER, SWAPPED, SiteCheck, site_features
from tsneural.data.variants.records import MISSING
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


def site_loss(network: SiteCheck, features: Tensor, labels: Tensor, step: Step) -> Tensor:
    rows = torch.from_numpy(step.rng.integers(len(labels), size=SITES_PER_STEP))
    return functional.cross_entropy(network(features[rows].to(step.device)), labels[rows].to(step.device))
