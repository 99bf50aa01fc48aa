"""The two encoders of one deme's sizes: a Transformer for constant epochs, and an ODE for any path.

Both start from the mean waiting times z to a merger at rates r, which solve dz/dt = 1 - r z / N(t). Those at
r = k (k - 1) / 2 fix the spectrum of a small sample (Polanski and Kimmel 2003, Genetics 165:427).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsneural.sfs.balance_wheel.lineages import ages_to_spectrum
from tsneural.sfs.balance_wheel.predictor import Mixture, Predictor, Whitening, to_mixture
from tsneural.sfs.balance_wheel.stages import Histories

SMALL_SAMPLE = 8
MERGE_RATES = [math.comb(count, 2) for count in range(2, SMALL_SAMPLE + 1)]
FAST_RATES = [48 * 1.75**i for i in range(13)]
STEPS_OF_GROWTH = 48
RATE_LEARNING = 0.05  # the whitening suits the first rates, so they move slowly


class Steps(NamedTuple):
    """Spans of constant size, [batch, step], from the sampling back to the root. Padding lasts no time."""

    duration: Tensor
    size: Tensor

    def survival(self, rates: Tensor) -> Tensor:
        """Return the chances [batch, edge, rate] that a merger at each rate is still to come."""
        drift = functional.pad((self.duration / self.size).cumsum(1), (1, 0))
        return (drift[:, :, None] * -rates).clamp(min=-60).exp()

    def waiting_times(self, rates: Tensor) -> Tensor:
        """Solve dz/dt = 1 - rate z / N(t) from the root's equilibrium, exactly: [batch, rate]."""
        jumps = functional.pad(self.size, (0, 1), value=1).diff(dim=1, prepend=0 * self.size[:, :1])
        return (jumps[:, None] @ self.survival(rates))[:, 0] / rates


def to_steps(histories: Histories, *, constant: bool) -> Steps:
    """Adapt the stages of one deme. Unless ``constant``, each is cut into steps that keep its drift."""
    like = histories.root_size
    durations, sizes = [like.new_zeros(1, len(like))], [like.new_ones(1, len(like))]
    for stage in histories.stages:
        if constant:
            durations.append(stage.duration[None])
            sizes.append(stage.end_size)
            continue
        # Steps are shortest at the recent end, which is all that the fast rates see.
        even = torch.linspace(0, 1, STEPS_OF_GROWTH + 1, dtype=like.dtype, device=like.device)[:, None]
        stretch = 2.5 + 0.25 * torch.log1p(300 * stage.duration / stage.end_size)
        age = torch.expm1(stretch * even) / torch.expm1(stretch)
        time = stage.duration * age.diff(dim=0)
        durations.append(time.flip(0))
        sizes.append((time / stage.drift(age)[:, 0]).flip(0))
    return Steps(torch.cat(durations).flip(0).T, torch.cat(sizes).flip(0).T)


class Embedding(NamedTuple):
    """``waits`` are the waiting times at ``MERGE_RATES``, which restore the scale."""

    state: Tensor
    waits: Tensor


def _relative_logs(waits: Tensor) -> Tensor:
    return (waits[:, 1:] / waits[:, :1]).log().float()


class _Encoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.whiten = Whitening(len(MERGE_RATES) + len(FAST_RATES) - 1)
        self.embed = nn.Linear(len(self.whiten.mean), width)

    def rates(self) -> Tensor:
        return torch.tensor(MERGE_RATES + FAST_RATES, dtype=torch.float64, device=self.whiten.mean.device)

    def adapt(self, steps: Steps) -> None:
        self.whiten.adapt(_relative_logs(steps.waiting_times(self.rates().detach())), floor=1e-4)

    def forward(self, steps: Steps) -> Embedding:
        waits = steps.waiting_times(self.rates())
        return Embedding(self.embed(self.whiten(_relative_logs(waits))), waits[:, : len(MERGE_RATES)])


class OdeEncoder(_Encoder):
    """A neural ODE, dz/dt = 1 - rate z / N(t), with learned rates and a learned reading of its last state.

    It is stiff, but linear in z, so each step has a closed form and no ODE solver is needed.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.rate_shifts = nn.Parameter(torch.zeros(len(FAST_RATES)))

    def rates(self) -> Tensor:
        return super().rates() * functional.pad(RATE_LEARNING * self.rate_shifts, (len(MERGE_RATES), 0)).exp()


class TransformerEncoder(_Encoder):
    """One token an epoch, placed by the drift since it, and a first token of waiting times that is read."""

    def __init__(self, width: int, token_width: int = 32) -> None:
        super().__init__(width)
        self.embed_epoch = nn.Linear(2 + 2 * len(self.rates()[::2]), token_width)
        self.to_token, self.from_token = nn.Linear(width, token_width), nn.Linear(token_width, width)
        self.attend = nn.TransformerEncoderLayer(
            token_width,
            4,
            2 * token_width,
            dropout=0,
            activation=functional.silu,
            batch_first=True,
            norm_first=True,
        )
        with torch.no_grad():
            self.from_token.weight *= 0.1

    def forward(self, steps: Steps) -> Embedding:
        state, waits = super().forward(steps)
        survival = steps.survival(self.rates()[::2])
        logs = (torch.stack(steps, dim=2) / waits[:, :1, None] + 1e-6).log() / 4
        epochs = self.embed_epoch(torch.cat([logs, survival[:, :-1], survival[:, 1:]], dim=2).float())
        # Attending in proportion to an epoch's mergers masks the padding, and barely notices a cut in two.
        mergers = (survival[:, :-1] - survival[:, 1:]).mean(2).float()
        bias = functional.pad((mergers + 1e-12).log(), (1, 0))
        tokens = torch.cat([self.to_token(state)[:, None], epochs], dim=1)
        return Embedding(state + self.from_token(self.attend(tokens, src_key_padding_mask=bias)[:, 0]), waits)


class OneDemeNetwork(nn.Module):
    """Both encoders and the predictor that they share."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.transformer = TransformerEncoder(width)
        self.ode = OdeEncoder(width)
        self.predictor = Predictor(num_axes=1, width=width, depth=2, num_components=28)

    def forward(self, embedding: Embedding) -> Mixture:
        """Return the mixture at theta 1."""
        state, waits = embedding
        known = (waits @ waits.new_tensor(_WAITS_TO_AGES) @ waits.new_tensor(_AGES_TO_SPECTRUM)).float()
        scale = known.sum(1, keepdim=True)
        mixture = to_mixture(self.predictor(state)[1]).matched([SMALL_SAMPLE], known.clamp(min=0) / scale)
        return mixture._replace(weights=mixture.weights * scale)


# The age of the common ancestor of k lineages, from the waiting times of j = 2, 3, ... (Tavare's series).
_WAITS_TO_AGES = [
    [
        (-1) ** j * (2 * j - 1) * math.perm(k, j) / math.perm(k + j - 1, j) if k > 1 else 0
        for k in range(SMALL_SAMPLE + 1)
    ]
    for j in range(2, SMALL_SAMPLE + 1)
]
_AGES_TO_SPECTRUM = ages_to_spectrum((SMALL_SAMPLE,), SMALL_SAMPLE)
