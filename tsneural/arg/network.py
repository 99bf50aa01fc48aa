"""The stages as one torch module."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import nn

from tsneural.arg.pairs.pair_network import PairNetwork, Predictions
from tsneural.arg.sites import Sites, swap_alleles
from tsneural.arg.sizes.decoder import SizeDecoder
from tsneural.arg.threading.networks import ThreadingNetworks
from tsneural.arg.trees.assembly import Genealogy, assemble
from tsneural.arg.trees.dating import NUM_ROUNDS, DatingNetwork, describe
from tsneural.arg.trees.gaps import make_twins
from tsneural.arg.trees.site_check import SiteCheck
from tsneural.errors import InputError
from tsneural.files import PathLike
from tsneural.nn import Weights, load_weights, save_weights
from tsneural.nn.devices import Device, has_fast_bfloat16, resolve_device, seeded_torch

KIND = "mainspring"
SHIPPED_WEIGHTS = Path(__file__).with_name("mainspring.safetensors")
THREADING = "threading."  # begins the names of that stage's arrays
USUAL_SHRINKAGE = 0.52  # for weights that have not measured their own
# What a network can be built without, to measure what each part is worth.
PARTS = ("haplotype-track", "flanks", "copying", "hard-head", "site-check", "messages", "spectrum-loss")


class Decoded(NamedTuple):
    """The dated trees of a stretch of sites."""

    genealogy: Genealogy
    log_time: np.ndarray  # for each node, the mean of ln time
    shape: np.ndarray  # and the shape of its gamma distribution
    breakpoint: np.ndarray  # as in Predictions
    signs: np.ndarray


class Mainspring(nn.Module):
    """The networks that turn haplotypes into dated trees and a size history.

    ``Mainspring.load()`` has the shipped weights, and ``Mainspring()`` random ones. ``info`` records how
    it was trained.

    Args:
        without: parts to leave out, to measure their worth; see ``PARTS``.
        random_seed: the seed of the initial weights.

    Example:
        >>> model = tsneural.Mainspring.load("tuned.safetensors")
        >>> ts = tsneural.infer_arg("chr20.vcf.gz", mutation_rate=1e-8, recombination_rate=1e-8, model=model)
    """

    def __init__(self, *, without: tuple[str, ...] = (), random_seed: int = 0) -> None:
        super().__init__()
        if unknown := set(without) - set(PARTS):
            raise InputError(f"Mainspring has no part {min(unknown)!r}; its parts are {', '.join(PARTS)}")
        self.without = frozenset(without)
        self.info: dict[str, Any] = {"settings": {"without": sorted(without)}, "reads_people": True}
        with seeded_torch(random_seed):
            self.pairs = PairNetwork(self.without)
            self.site_check = SiteCheck()
            self.dating = DatingNetwork(0 if "messages" in without else NUM_ROUNDS)
            self.sizes = SizeDecoder()
            self.threading = ThreadingNetworks()
        self.eval()

    @classmethod
    def load(cls, path: PathLike | None = None, *, device: Device | None = None) -> Self:
        """Return the networks of a weights file.

        Args:
            path: a file that ``tsneural train mainspring`` wrote. By default, the shipped weights.
            device: the torch device to put them on. By default, the CPU.
        """
        weights = load_weights(SHIPPED_WEIGHTS if path is None else path, kind=KIND)
        model = cls(without=tuple(weights.info.get("settings", {}).get("without", ())))
        if not any(name.startswith(THREADING) for name in weights.arrays):  # a file from before threading
            shipped = load_weights(SHIPPED_WEIGHTS, kind=KIND)
            lacking = {name: array for name, array in shipped.arrays.items() if name.startswith(THREADING)}
            settings = {"threading_settings": shipped.info.get("threading_settings")}
            weights = Weights(KIND, weights.arrays | lacking, weights.info | settings)
        model.info = weights.info
        weights.copy_to(model, grown=not model.reads_people)
        return model.to(resolve_device(device))

    @property
    def reads_people(self) -> bool:
        """Whether it takes a singleton as its person's. Release 0.1.0's weights take all phase as true."""
        return bool(self.info.get("reads_people"))

    def excess_recombination(self, sign: float) -> float:
        """The ln of the recombination per mutation, as seen over as stated, from the first sign of flaws."""
        # Trained on flaws, which it could mistake for crossovers, a network reports part of a true excess.
        usual = USUAL_SHRINKAGE if self.reads_people else 1.0
        return sign / self.info.get("sign_shrinkage", usual)

    def save(self, path: PathLike) -> None:
        """Write the weights to ``path``, whole or not at all."""
        save_weights(path, self.weights())

    def weights(self) -> Weights:
        """Return a copy of the arrays, with ``info`` and the checksums."""
        return Weights.from_module(KIND, self, self.info)

    def predict(self, sites: Sites, start: int, stop: int) -> Predictions:
        """Run the encoder and the topology decoder on ``sites``, from ``start`` up to ``stop``."""
        device = next(self.parameters()).device
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)):
            predictions = self.pairs.predict(sites, start, stop)
        make_twins(sites.calls[start:stop], predictions)
        return predictions

    def assemble(self, sites: Sites, predictions: Predictions) -> Genealogy:
        """Build undated trees from ``predictions``. Their alleles are numbered as in ``sites``."""
        swapped, trusted = self.site_check.judge(sites, predictions)
        if "site-check" in self.without:
            swapped[:], trusted[:] = False, True
        turned = dataclasses.replace(sites, calls=swap_alleles(sites.calls, swapped))
        genealogy = assemble(turned, trusted, predictions)
        genealogy.root_alleles[:] ^= swapped
        genealogy.mutations[:, 2] ^= swapped[genealogy.mutations[:, 0]]
        return genealogy

    @torch.inference_mode()
    def forward(self, sites: Sites, start: int = 0, stop: int | None = None) -> Decoded:
        """Infer the dated trees from site ``start`` up to ``stop``. The other sites are their context."""
        stop = len(sites) if stop is None else stop
        predictions = self.predict(sites, start, stop)
        genealogy = self.assemble(sites.cut(start, stop), predictions)
        log_time, shape = (x.cpu().numpy() for x in self.dating(describe(genealogy, sites.num_haplotypes)))
        return Decoded(genealogy, log_time, shape, predictions.breakpoint, predictions.signs)


def resolve_model(model: Mainspring | PathLike | None, device: Device | None) -> Mainspring:
    """Return the model given, from a file if need be, on ``device``. A user's module is never moved."""
    if isinstance(model, Mainspring):
        if device is not None and resolve_device(device).type != next(model.parameters()).device.type:
            raise InputError(f"the model is not on the device {device}; move it with model.to(...)")
        return model
    return _shipped(resolve_device(device)) if model is None else Mainspring.load(model, device=device)


@functools.cache
def _shipped(device: torch.device) -> Mainspring:
    return Mainspring.load(device=device)
