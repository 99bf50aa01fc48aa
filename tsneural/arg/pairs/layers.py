"""Layers of the pair track, whose tensors are (windows, tokens, pairs, channels)."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_SQUARE_ENTRIES = 2**21  # copying attention takes as many tokens at a time as fit in this
NUM_VALUES = 16  # that it reads from each pair


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class Convolution(nn.Linear):
    """A convolution along the genome, stored as a matrix so that Muon trains it."""

    def __init__(self, inputs: int, outputs: int, *, taps: int = 1, stride: int = 1) -> None:
        super().__init__(taps * inputs, outputs)
        self.taps, self.stride = taps, stride

    def forward(self, track: Tensor) -> Tensor:
        kernel = self.weight.view(self.out_features, self.taps, 1, -1).permute(0, 3, 1, 2)
        padding = ((self.taps - 1) // 2, 0)
        result = functional.conv2d(track.permute(0, 3, 1, 2), kernel, self.bias, (self.stride, 1), padding)
        return result.permute(0, 2, 3, 1)


class Residual(Convolution):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, taps=3)

    def forward(self, track: Tensor) -> Tensor:
        return super().forward(track.relu()).add_(track)


class Pairs(NamedTuple):
    """All pairs, with indices between their list and the flattened square of haplotypes."""

    n: int
    first: Tensor
    second: Tensor
    upper: Tensor
    lower: Tensor
    of_cell: Tensor

    def sum_of_members(self, haplotypes: Tensor) -> Tensor:
        """(..., n, channels) to (..., pairs, channels)."""
        if haplotypes.requires_grad:  # a product has a much faster gradient than indexing has
            members = torch.eye(self.n, dtype=haplotypes.dtype, device=haplotypes.device)
            return (members[self.first] + members[self.second]) @ haplotypes
        return haplotypes.index_select(-2, self.first).add_(haplotypes.index_select(-2, self.second))

    def shares(self, track: Tensor) -> Tensor:
        return track.new_full([len(self.first)], 1 / len(self.first))

    def greatest_of_members(self, values: Tensor) -> Tensor:
        """(rows, pairs, channels) to (rows, n, channels): the greatest of 0 and each haplotype's pairs."""
        # As an image whose rows are haplotypes, since pooling is far faster than a reduction's gradient.
        square = to_square(values, self).unflatten(-1, (self.n, -1)).permute(0, 3, 1, 2)
        return functional.max_pool2d(square, (1, self.n))[..., 0].mT

    def place_of(self, first: Tensor, second: Tensor) -> Tensor:
        return self.of_cell[first * self.n + second]

    def read_donors(self, values: Tensor, scores: Tensor, temperature: float | None, noisy: bool) -> Tensor:
        """Copying attention on (rows, pairs, channels). ``noisy`` draws the hardened choice at random."""
        rows = len(values) if noisy else max(1, MAX_SQUARE_ENTRIES // self.n**2 // NUM_VALUES)
        parts = []
        for value, score in zip(values.split(rows), scores.split(rows), strict=True):
            logits = donor_logits(score, self)
            if temperature is None:
                weights = logits.softmax(-1)
            elif noisy:
                weights = functional.gumbel_softmax(logits.float(), temperature).to(value.dtype)
            else:
                weights = (logits / temperature).softmax(-1)
            read = torch.bmm(weights, to_square(value, self))
            parts.append(_Reshape.apply(read.view(len(value), self.n**2, -1), self, False))
        return parts[0] if len(parts) == 1 else torch.cat(parts)


@functools.lru_cache(maxsize=8)
def pairs_of(n: int, device: torch.device) -> Pairs:
    with torch.inference_mode(False):  # training may use the cached tensors later
        first, second = torch.triu_indices(n, n, 1, device=device)
        upper, lower = first * n + second, second * n + first
        of_cell = torch.zeros(n * n, dtype=torch.long, device=device)
        of_cell[upper] = of_cell[lower] = torch.arange(len(first), device=device)
    return Pairs(n, first, second, upper, lower, of_cell)


def take(values: Tensor, index: Tensor) -> Tensor:
    """``values[:, index]``. The CPU's fast path is for float32, so the rows are moved as that."""
    if values.shape[-1] == 1:
        return values[..., 0].gather(1, index.expand(len(values), -1))[..., None]
    words = values.flatten().view(torch.float32).view(*values.shape[:2], -1)
    return words.index_select(1, index).view(values.dtype)


class _Reshape(torch.autograd.Function):
    """Spread pairs over a symmetric square, or sum a square's halves. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, pairs: Pairs, spread: bool) -> Tensor:
        ctx.pairs, ctx.spread = pairs, spread
        if not spread:
            return take(values, pairs.upper) + take(values, pairs.lower)
        square = take(values, pairs.of_cell)
        square[:, :: pairs.n + 1] = 0
        return square

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Reshape.apply(gradient, ctx.pairs, not ctx.spread), None, None


def to_square(values: Tensor, pairs: Pairs) -> Tensor:
    """(rows, pairs, channels) to (rows, n, n * channels), with zeros on the diagonal."""
    return _Reshape.apply(values, pairs, True).view(len(values), pairs.n, -1)


def donor_logits(scores: Tensor, pairs: Pairs) -> Tensor:
    """(rows, pairs, 1) to (rows, n, n), in which no haplotype can choose itself."""
    return to_square(scores, pairs) - 1e4 * torch.eye(pairs.n, dtype=scores.dtype, device=scores.device)


class CopyingAttention(nn.Module):
    """A learned Li and Stephens step: haplotype i picks donors k, and pair (i, j) reads pair (k, j).

    With a ``temperature`` the choice is hardened, by Gumbel-softmax in training.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = Convolution(width, NUM_VALUES + 1)
        self.write = Convolution(NUM_VALUES, width)

    def forward(self, track: Tensor, pairs: Pairs, temperature: float | None = None) -> tuple[Tensor, Tensor]:
        """Return the updated track, and each pair's score as donors of each other."""
        values, scores = self.project(track.relu()).flatten(0, 1).split(NUM_VALUES, dim=-1)
        scores = 4 * scores
        read = pairs.read_donors(values, scores, temperature, self.training)
        return self.write(read.unflatten(0, track.shape[:2])).add_(track), scores
