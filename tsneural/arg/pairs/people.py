"""Layers through which a haplotype learns of the other one of its person.

A match that ends at a switch error goes on in the partner, and a singleton is no evidence against a match
where the partner has no close relative.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from tsneural.arg.pairs.layers import NUM_VALUES, Convolution, Pairs, take


class People(NamedTuple):
    """Where to find the partners of haplotypes and of pairs."""

    partners: Tensor  # as in Sites
    paired: Tensor  # (n, 1): whether a haplotype has one
    across: Tensor  # (2, pairs): for (i, j), the pairs (partner of i, j) and (i, partner of j)
    exists: Tensor  # (2, pairs, 1)
    any_paired: bool

    @classmethod
    def of(cls, partners: Tensor, pairs: Pairs) -> Self:
        paired = partners != torch.arange(len(partners), device=partners.device)
        i, j = pairs.first, pairs.second
        across = torch.stack([pairs.place_of(partners[i], j), pairs.place_of(i, partners[j])])
        exists = torch.stack([paired[i], paired[j]]) & (partners[i] != j)
        exists = exists[..., None].expand(-1, -1, NUM_VALUES).clone()
        return cls(partners, paired[:, None], across, exists, bool(paired.any()))


class _Cross(torch.autograd.Function):
    """Sum the two pairs across from each. The map is symmetric, so it is its own gradient."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, people: People) -> Tensor:
        ctx.people = people
        exists = people.exists.to(values.dtype)
        read = take(values, people.across[0]).mul_(exists[0])
        return read.addcmul_(take(values, people.across[1]), exists[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Cross.apply(gradient, ctx.people), None


class PartnerPairs(nn.Module):
    """Pair (i, j) reads the pairs in which i or j is exchanged for its partner. At first it adds nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = Convolution(width, NUM_VALUES)
        self.write = _silent(Convolution(NUM_VALUES, width))

    def forward(self, track: Tensor, people: People) -> Tensor:
        if not people.any_paired:
            return track
        read = _Cross.apply(self.project(track.relu()).flatten(0, 1), people)
        return self.write(read.unflatten(0, track.shape[:2])).add_(track)


class NearestRelatives(nn.Module):
    """Each pair reads how near its members, and their partners, come to anyone. At first it adds nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = Convolution(width, NUM_VALUES)
        self.mix = nn.Linear(2 * NUM_VALUES, width)
        self.write = _silent(nn.Linear(width, width))

    def forward(self, track: Tensor, pairs: Pairs, people: People) -> Tensor:
        own = pairs.greatest_of_members(self.project(track.relu()).flatten(0, 1))
        both = torch.cat([own, own[:, people.partners] * people.paired], dim=-1)
        read = self.write(self.mix(both).relu()).unflatten(0, track.shape[:2])
        return pairs.sum_of_members(read).add_(track)


def _silent[Layer: nn.Linear](layer: Layer) -> Layer:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
