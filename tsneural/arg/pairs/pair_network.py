"""Stages 1 and 2 as one module, and its passage along a stretch of genome."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from tsneural.arg.pairs.encoder import Encoder
from tsneural.arg.pairs.features import BLOCK, TOKEN, read_window, stack
from tsneural.arg.pairs.layers import pairs_of
from tsneural.arg.pairs.people import People
from tsneural.arg.pairs.topology import FINAL_TEMPERATURE, NUM_SIGNS, Topology, TopologyDecoder
from tsneural.arg.sites import Sites

TOKEN_MULTIPLE = 8  # the length of the U-Net's coarsest token
WINDOW, MARGIN = 64, 4  # tokens in a window, and those dropped at each end


class Predictions(NamedTuple):
    """The fields of ``Topology`` along a stretch, with probabilities in place of logits."""

    log_time: np.ndarray  # (blocks, pairs)
    variance: np.ndarray
    change: np.ndarray
    breakpoint: np.ndarray  # (blocks,)
    signs: np.ndarray  # (blocks, signs)


class PairNetwork(nn.Module):
    def __init__(self, without: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self.encoder = Encoder(without)
        self.decoder = TopologyDecoder(without)

    def forward(self, windows: Sequence[Any], temperature: float = FINAL_TEMPERATURE) -> Topology:
        """Read a batch of windows, as ``stack`` gives it."""
        device = self.encoder.flanks.device
        *batch, partners = [torch.as_tensor(part, device=device) for part in windows]
        pairs = pairs_of(batch[1].shape[2], device)
        people = People.of(partners[0], pairs)
        return self.decoder(self.encoder(batch, pairs), pairs, people, temperature)

    @torch.inference_mode()
    def predict(self, sites: Sites, start: int, stop: int) -> Predictions:
        """Predict the blocks from site ``start`` up to ``stop``, in windows that overlap."""
        n = sites.num_haplotypes
        total = -((start - stop) // TOKEN)
        per_token = TOKEN // BLOCK
        by_pair = np.empty((3, total * per_token, n * (n - 1) // 2), np.float32)
        breakpoints, signs = torch.empty(total * per_token), torch.empty(total * per_token, NUM_SIGNS)
        done = 0
        while done < total:
            first = max(done - MARGIN, 0)
            size = min(WINDOW, -((first - total) // TOKEN_MULTIPLE) * TOKEN_MULTIPLE)
            first = max(min(first, total - size), 0)
            end = total if first + size >= total else first + size - MARGIN
            source = slice((done - first) * per_token, (end - first) * per_token)
            target = slice(done * per_token, end * per_token)
            result = self(stack([read_window(sites, start + first * TOKEN, size)]))
            by_pair[:, target] = _pair_fields(result, source)
            breakpoints[target] = result.breakpoint[0, source].sigmoid()
            signs[target] = result.signs[0]
            done = end
        num_blocks = -((start - stop) // BLOCK)
        fields = *by_pair, breakpoints.numpy(), signs.numpy()
        return Predictions(*(field[:num_blocks] for field in fields))


def _pair_fields(result: Topology, blocks: slice) -> np.ndarray:
    log_time, log_variance, change = (field[0, blocks] for field in result[:3])
    return torch.stack([log_time, log_variance.exp(), change.sigmoid()]).cpu().numpy()
