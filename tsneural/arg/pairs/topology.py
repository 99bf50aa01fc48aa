"""Stage 2: from the pair track to coalescence times, donors and breakpoints.

For each pair and block of sites it gives ln T ~ Normal(log_time, exp(log_variance)). Attention over donors
follows the copying model of Li and Stephens (2003).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tsneural.arg.pairs.encoder import WIDTHS
from tsneural.arg.pairs.layers import Convolution, CopyingAttention, Pairs, Residual, mlp
from tsneural.arg.pairs.people import NearestRelatives, PartnerPairs, People

FINAL_TEMPERATURE = 0.5
HARD_LEVEL = 1
WIDE_LEVEL = 2  # at which a token is about as long as a haplotype keeps its nearest relative
NUM_SIGNS = 3


class Topology(NamedTuple):
    """Predictions for a batch of windows."""

    log_time: Tensor  # (windows, blocks, pairs): the mean of ln coalescence time
    log_variance: Tensor  # ln of its variance
    change: Tensor  # the logit that the pair's ancestor is not that of the block before
    breakpoint: Tensor  # (windows, blocks): the logit that this is so for any pair
    # (windows, signs) of flaws: ln of recombination per mutation, as seen over as stated; and the square
    # roots of the rates of switch errors and of false heterozygotes, over typical ones.
    signs: Tensor
    donors: Tensor | None  # (windows * blocks / 4, pairs, 1): the scores of the hardened head


class TopologyDecoder(nn.Module):
    """The rising half of the U-Net, with copying attention at every level."""

    def __init__(self, without: frozenset[str]) -> None:
        super().__init__()
        self.hardened = not without & {"hard-head", "copying"}
        self.copying = nn.ModuleList(
            [] if "copying" in without else (CopyingAttention(width) for width in WIDTHS)
        )
        self.blocks = nn.ModuleList(Residual(width) for width in WIDTHS)
        self.up = nn.ModuleList(Convolution(WIDTHS[level + 1], WIDTHS[level]) for level in range(3))
        self.pair_head = Convolution(WIDTHS[0], 6)
        self.token_head = mlp(WIDTHS[0] + WIDTHS[2], 32, 2 + NUM_SIGNS)
        self.partners = nn.ModuleList(PartnerPairs(width) for width in WIDTHS[1:])
        self.relatives = NearestRelatives(WIDTHS[WIDE_LEVEL])

    def forward(
        self, levels: list[Tensor], pairs: Pairs, people: People, temperature: float = FINAL_TEMPERATURE
    ) -> Topology:
        """Empties ``levels`` as it goes, to free their memory."""
        donors = None
        track = levels.pop()
        for level in reversed(range(len(WIDTHS))):
            if level < len(self.up):
                coarse = self.up[level](track.relu())
                track = (levels.pop().unflatten(1, (-1, 2)) + coarse[:, :, None]).flatten(1, 2)
            if self.copying and self.hardened and level == HARD_LEVEL:
                track, donors = self.copying[level](track, pairs, temperature)
            elif self.copying:
                track, _ = self.copying[level](track, pairs)
            if level == WIDE_LEVEL:
                track = self.relatives(track, pairs, people)
            if level > 0:
                track = self.partners[level - 1](track, people)
            track = self.blocks[level](track)
            if level == WIDE_LEVEL:
                wide = _mean_over_pairs(track.relu(), pairs).repeat_interleave(4, dim=1)
        track = track.relu()
        by_pair = self.pair_head(track).unflatten(-1, (3, 2)).permute(3, 0, 1, 4, 2).flatten(2, 3).float()
        by_token = self.token_head(torch.cat([_mean_over_pairs(track, pairs), wide], dim=-1)).float()
        log_time, log_variance, change = by_pair
        breakpoints, signs = by_token[..., :2].flatten(1), by_token[..., 2:].mean(1)
        return Topology(log_time, log_variance - 1, change - 2, breakpoints, signs, donors)


def _mean_over_pairs(track: Tensor, pairs: Pairs) -> Tensor:
    return (pairs.shares(track).repeat(*track.shape[:2], 1, 1) @ track)[:, :, 0]
