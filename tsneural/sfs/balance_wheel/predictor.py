"""The predictor: a spectrum as a mixture of products of beta-binomials.

    spectrum[i_1, ..., i_d] = sum_k w_k prod_a BetaBinomial(i_a; n_a, alpha_ak, beta_ak)

That is binomial sampling from a mixture of beta densities of the allele's frequencies. Such a spectrum is
positive, exists for every sample size, and agrees exactly with projection.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsneural.nn.devices import has_fast_bfloat16

CHANCE_FLOOR = 1e-10  # keeps products of three chances clear of subnormal numbers, which are slow
MATCH_FLOOR = 1e-5
MATCH_RIDGE = 0.003


class Mixture(NamedTuple):
    """``weights`` is [batch, component]. The betas' two shapes are [axis, batch, component]."""

    weights: Tensor
    derived: Tensor
    ancestral: Tensor

    def spectrum(self, sample_sizes: Sequence[int]) -> Tensor:
        """Return [batch, n_0 + 1, n_1 + 1, ...]. The two corners mean nothing."""
        first, *others = self._chances(sample_sizes)
        weights = self.weights[:, None]
        if not others:
            return (first * weights).sum(-1)
        return ((first * weights) @ _outer(others).mT).view(-1, *(n + 1 for n in sample_sizes))

    def matched(self, sample_sizes: Sequence[int], known: Tensor) -> Mixture:
        """Reweight the components so as to give ``known``, a small flat spectrum without its corners."""
        chances = _outer(self._chances(sample_sizes))[:, 1:-1]
        visible = chances.sum(1, keepdim=True) + MATCH_FLOOR
        known = known[:, None] + MATCH_FLOOR

        # A Richardson-Lucy step comes close, then a damped Newton step on the log weights closes in.
        weights = self.weights[:, None]
        weights = weights * ((known / (weights @ chances.mT + MATCH_FLOOR)) @ chances / visible + 1e-3)
        fitted = (weights @ chances.mT)[:, 0] + MATCH_FLOOR
        sensitivity = (chances * (weights / visible)) @ chances.mT + torch.diag_embed(MATCH_RIDGE * fitted)
        step = torch.linalg.solve(sensitivity, fitted * (known[:, 0] / fitted).log())
        return self._replace(weights=(weights * (step[:, None] @ chances / visible).tanh().exp())[:, 0])

    def _chances(self, sample_sizes: Sequence[int]) -> list[Tensor]:
        return [
            _beta_binomial(*axis) for axis in zip(self.derived, self.ancestral, sample_sizes, strict=True)
        ]


def _outer(chances: Sequence[Tensor]) -> Tensor:
    return functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).flatten(1, 2), chances)


def _beta_binomial(derived: Tensor, ancestral: Tensor, n: int) -> Tensor:
    """Return [batch, count, component], from the ratios of neighbouring chances."""
    k = torch.arange(n, dtype=derived.dtype, device=derived.device)[:, None]
    ratios = torch.addcmul(k * (n - k) / (k + 1), derived[:, None], (n - k) / (k + 1))
    logs = (ratios / (ancestral[:, None] + (n - 1 - k))).log().cumsum(1)
    return functional.pad(logs, (0, 0, 1, 0)).softmax(1) + CHANCE_FLOOR


class Whitening(nn.Module):
    """Decorrelates features, so that the small differences between them are as easy to learn from."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("matrix", torch.eye(width))

    def adapt(self, features: Tensor, *, floor: float) -> None:
        """Fit to examples, leaving directions with a variance under ``floor`` small."""
        spread = features.std(0).double()
        variances, directions = torch.linalg.eigh(features.double().T.corrcoef())
        matrix = directions / (variances + floor).sqrt() @ directions.T / spread[:, None]
        self.mean.copy_(features.mean(0))
        self.matrix.copy_(matrix / (variances / (variances + floor)).mean().sqrt())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.matrix


class Predictor(nn.Module):
    """A gated residual network from an embedding to the raw numbers of a mixture's components."""

    def __init__(self, *, num_axes: int, width: int, depth: int, num_components: int) -> None:
        super().__init__()
        self.widen = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(depth))
        self.narrow = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        start = _spread_components(num_axes, num_components)
        self.shape = start.shape
        self.output = nn.Linear(width, start.numel())
        with torch.no_grad():
            self.output.weight *= 0.1
            self.output.bias.copy_(start.flatten())

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last hidden state, and the raw numbers [..., row, component] for ``to_mixture``."""
        # Only these layers bear bfloat16, and only in training: a rounded spectrum would not be smooth.
        quick = self.training and self.output.weight.requires_grad and has_fast_bfloat16(state.device)
        with torch.autocast(state.device.type, torch.bfloat16, enabled=quick):
            for widen, narrow in zip(self.widen, self.narrow, strict=True):
                gate, value = widen(functional.rms_norm(state, state.shape[-1:])).chunk(2, dim=-1)
                state = state + narrow(functional.silu(gate) * value)
        return state, self.output(state).unflatten(-1, self.shape)


def _spread_components(num_axes: int, count: int) -> Tensor:
    """Start with components all over the frequencies, many of them private to the first axis."""
    means = torch.linspace(-6.5 if num_axes == 1 else -5, 4, count)
    rows = [torch.full((count,), -3.5), means, 2.5 + 0.3 * means.abs()]
    for axis in range(1, num_axes):
        means = torch.where(torch.rand(count) < 0.4, -7, torch.rand(count) * 8 - 5)
        follows = torch.where(torch.rand(axis, count) < 0.3, 1.0, -5.0)
        rows += [means, 2.5 + 0.3 * means.abs(), *follows]
    return torch.stack(rows)


def to_mixture(raw: Tensor) -> Mixture:
    """Read rows: a log weight, then each axis's logit mean, log concentration and couplings to earlier axes.

    The couplings make the ridges that splits and pulses leave easy to follow.
    """
    log_weight, *rows = raw.unbind(-2)
    means: list[Tensor] = []
    concentrations = []
    while rows:
        logit, concentration, *couplings = rows[: 2 + len(means)]
        rows = rows[2 + len(means) :]
        mean = torch.stack([logit, -logit]).clamp(-20, 20).sigmoid()
        for coupling, earlier in zip(couplings, means, strict=True):
            mean = (-coupling).sigmoid() * mean + coupling.clamp(min=-20).sigmoid() * earlier
        means.append(mean)
        concentrations.append(concentration.clamp(-5, 12).exp())
    frequencies = torch.stack(means, dim=1)
    weights = log_weight.clamp(-20, 10).exp() / (frequencies[0].sum(0) + 0.01)
    return Mixture(weights, *(frequencies * torch.stack(concentrations)))
