"""Stage 1: the haplotype track and the pair track. Permuting the haplotypes permutes both."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsneural.arg.pairs.features import NUM_CONTEXT_FEATURES, NUM_FLANKS, NUM_SITE_FEATURES, TOKEN
from tsneural.arg.pairs.layers import Convolution, Pairs, Residual, mlp

WIDTHS = (32, 48, 48, 48)  # of the pair track, whose tokens double in length from level to level
SITE_WIDTH = 64
HAPLOTYPE_WIDTH = 32
ATTENTION_REACH = 4  # tokens on either side
NUM_INDUCING_POINTS = 8


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | float = 0.0) -> Tensor:
    return (queries @ keys.mT * queries.shape[-1] ** -0.5 + bias).softmax(-1) @ values


class HaplotypeTrack(nn.Module):
    """A vector for each haplotype and 16 sites, mixed along the genome and then across haplotypes."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        width = HAPLOTYPE_WIDTH
        self.allele = nn.Linear(SITE_WIDTH, 2 * width)
        self.along = nn.Linear(width, 3 * width)
        self.inducing = nn.Parameter(torch.randn(NUM_INDUCING_POINTS, width))
        self.across = nn.Linear(width, 2 * width)
        self.output = mlp(width, 2 * width, outputs)

    def forward(self, alleles: Tensor, sites: Tensor, coordinates: Tensor) -> Tensor:
        embeddings = torch.cat(self.allele(sites).chunk(2, dim=-1), dim=2)
        track = (alleles.to(embeddings.dtype) @ embeddings).unflatten(1, (-1, 2)).sum(2)
        track = track + self._slide(track.transpose(1, 2), coordinates[:, 1::2]).transpose(1, 2)
        queries, keys = self.across(track).chunk(2, dim=-1)
        summary = _attend(self.inducing, keys, track)
        return self.output(track + _attend(queries, summary, summary))

    def _slide(self, track: Tensor, coordinates: Tensor) -> Tensor:
        """Sliding-window attention. Fourier features of both distances rotate the queries and keys."""
        queries, keys, values = self.along(track).chunk(3, dim=-1)
        frequencies = 0.5 ** torch.arange(1, HAPLOTYPE_WIDTH // 4 + 1, device=track.device)
        angles = (coordinates[:, None, :, :, None] * frequencies).flatten(-2)
        cos = angles.cos().tile(2).to(values.dtype)
        sin = torch.cat([-angles.sin(), angles.sin()], dim=-1).to(values.dtype)
        queries, keys = (x * cos + x.roll(HAPLOTYPE_WIDTH // 2, -1) * sin for x in (queries, keys))
        index = torch.arange(track.shape[2], device=track.device)
        too_far = (index[:, None] - index).abs() > ATTENTION_REACH
        return _attend(queries, keys, values, -1e4 * too_far.to(values.dtype))


class Encoder(nn.Module):
    """From a batch of windows to the pair track at each level of a U-Net, finest first."""

    def __init__(self, without: frozenset[str]) -> None:
        super().__init__()
        self.context = mlp(NUM_CONTEXT_FEATURES, SITE_WIDTH, SITE_WIDTH)
        self.site_input = nn.Linear(NUM_SITE_FEATURES, SITE_WIDTH)
        self.site_hidden = nn.Linear(SITE_WIDTH, SITE_WIDTH)
        self.site_output = nn.Linear(SITE_WIDTH, 3 * WIDTHS[0])
        self.token = mlp(2 * SITE_WIDTH, SITE_WIDTH, WIDTHS[0])
        self.flanks = nn.Parameter(torch.randn(NUM_FLANKS, WIDTHS[0]) / 4)
        self.flank_scale = 0.0 if "flanks" in without else 1 / 32
        self.haplotypes = None if "haplotype-track" in without else HaplotypeTrack(WIDTHS[1])
        self.blocks = nn.ModuleList(Residual(width) for width in WIDTHS)
        self.down = nn.ModuleList(
            Convolution(WIDTHS[level], WIDTHS[level + 1], taps=2, stride=2) for level in range(3)
        )

    def forward(self, window: list[Tensor], pairs: Pairs) -> list[Tensor]:
        features, alleles, sites, coordinates, context = window
        dtype = self.flanks.dtype
        sites = self.site_input(sites.to(dtype)) + self.context(context.to(dtype))[:, None, None]
        sites = functional.gelu(self.site_hidden(functional.gelu(sites)))
        levels = [self.blocks[0](self._embed_pairs(features, sites))]
        for level, down in enumerate(self.down, start=1):
            track = down(levels[-1].relu())
            if level == 1 and self.haplotypes is not None:
                own = self.haplotypes(alleles, sites, coordinates)
                track += pairs.sum_of_members(own)
            levels.append(self.blocks[level](track))
        return levels

    def _embed_pairs(self, features: Tensor, sites: Tensor) -> Tensor:
        """Sum a learned vector for each site at which a pair differs, shares a mutation or lacks a call."""
        vectors = self.site_output(sites).chunk(3, dim=-1)
        flanks = (self.flank_scale * self.flanks).to(vectors[0].dtype).expand(*sites.shape[:2], -1, -1)
        table = torch.cat([*vectors, flanks], dim=2)
        blocks = sites.unflatten(2, (2, TOKEN // 2)).mean(3).flatten(2)
        return (features.to(table.dtype) @ table).add_(self.token(blocks)[:, :, None])
