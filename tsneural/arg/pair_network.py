"""Stages 1 and 2 as one module, and its passage along a stretch of genome."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tsneural.arg.encoder import Encoder
from tsneural.arg.features import BLOCK, TOKEN, Window, read_window
from tsneural.arg.layers import pairs_of
from tsneural.arg.sites import Sites
from tsneural.arg.topology import FINAL_TEMPERATURE, Topology, TopologyDecoder

TOKEN_MULTIPLE = 8  # the length of the U-Net's coarsest token


class Predictions(NamedTuple):
    """The fields of ``Topology`` along a stretch, with probabilities in place of logits."""

    log_time: np.ndarray  # (blocks, pairs)
    variance: np.ndarray
    change: np.ndarray
    breakpoint: np.ndarray  # (blocks,)
    excess: np.ndarray


def window_shape(num_haplotypes: int) -> tuple[int, int]:
    """The tokens in a window, fewer for large samples to save memory, and how many to drop at each end."""
    return (64, 4) if num_haplotypes <= 64 else (32, 3) if num_haplotypes <= 256 else (16, 2)


class PairNetwork(nn.Module):
    def __init__(self, without: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self.encoder = Encoder(without)
        self.decoder = TopologyDecoder(without)

    def forward(self, windows: list[Window], temperature: float = FINAL_TEMPERATURE) -> Topology:
        """The windows must have the same shape."""
        device = self.encoder.flanks.device
        arrays = (part[0][None] if len(part) == 1 else np.stack(part) for part in zip(*windows, strict=True))
        batch = [torch.from_numpy(array).to(device) for array in arrays]
        pairs = pairs_of(batch[1].shape[2], device)
        return self.decoder(self.encoder(batch, pairs), pairs, temperature)

    @torch.inference_mode()
    def predict(self, sites: Sites, start: int, stop: int) -> Predictions:
        """Predict the blocks from site ``start`` up to ``stop``, in windows that overlap."""
        n = sites.num_haplotypes
        longest, margin = window_shape(n)
        total = -((start - stop) // TOKEN)
        per_token = TOKEN // BLOCK
        by_pair = torch.empty(3, total * per_token, n * (n - 1) // 2)
        by_block = torch.empty(2, total * per_token)
        done = 0
        while done < total:
            first = max(done - margin, 0)
            size = min(longest, -((first - total) // TOKEN_MULTIPLE) * TOKEN_MULTIPLE)
            first = max(min(first, total - size), 0)
            end = total if first + size >= total else first + size - margin
            result = self([read_window(sites, start + first * TOKEN, size)])
            source = slice((done - first) * per_token, (end - first) * per_token)
            target = slice(done * per_token, end * per_token)
            by_pair[0, target] = result.log_time[0, source]
            by_pair[1, target] = result.log_variance[0, source].exp()
            by_pair[2, target] = result.change[0, source].sigmoid()
            by_block[0, target] = result.breakpoint[0, source].sigmoid()
            by_block[1, target] = result.excess[0]
            done = end
        num_blocks = -((start - stop) // BLOCK)
        return Predictions(*by_pair[:, :num_blocks].numpy(), *by_block[:, :num_blocks].numpy())
