"""How inferred summaries follow true ones, given the history, the setting and the flaws."""

import numpy as np
import torch
from torch import Tensor, nn

from tsneural.arg.pairs.layers import mlp
from tsneural.arg.sizes.summary import NUM_SETTINGS, PAIR_TIMES, SIGNS, SPECTRUM
from tsneural.arg.training.flaws import Flaws
from tsneural.nn.training import Step

NUM_BINS = PAIR_TIMES.stop
NUM_SHAPES = 8  # smooth functions of time, through which the history and the response are read
NUM_CONDITIONS = NUM_SETTINGS + 17
WIDTH = 24
SIGN_WEIGHTS = (0.3, 1.0, 1.0, 30.0)
BATCH = 256


def conditions_of(setting: np.ndarray, flaws: np.ndarray, ruggedness: np.ndarray) -> np.ndarray:
    """What the response depends on besides the history, from a row of each argument for each case."""
    flaw = Flaws(*flaws.T)
    rates = np.sqrt([flaw.rephased / 0.06, flaw.switches / 0.02, flaw.false_heterozygotes / 0.02])
    columns = [*rates, *np.log1p(rates**2), flaw.rephased > 0, flaw.missed_heterozygotes / 0.07]
    columns += [flaw.wrong_calls / 0.002, flaw.repeats / 0.05, flaw.wrong_ancestors / 0.03]
    columns += [flaw.missing / 0.06, flaw.gaps / 0.3, flaw.map_error]
    columns += [2 * ruggedness, 2 * ruggedness * flaw.flat_map]
    columns.append(np.exp(-setting[:, 0]) / 12)  # the smallest samples are a case apart
    return np.column_stack([setting, *columns])


class Response(nn.Module):
    """Where the pairs of each true time are inferred to be, how the spectrum changes, and the signs.

    It is linear in the true statistics, so it holds for the mean over any number of pieces.
    """

    def __init__(self) -> None:
        super().__init__()
        self.context = mlp(NUM_SHAPES + NUM_CONDITIONS, 64, WIDTH)
        self.kernel = nn.Linear(WIDTH, NUM_SHAPES**2)
        self.rest = nn.Linear(WIDTH + NUM_CONDITIONS, SIGNS.stop - NUM_BINS)
        self.base = nn.Parameter(torch.zeros(NUM_BINS * NUM_BINS))
        for layer in (self.kernel, self.rest):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        bins = torch.arange(NUM_BINS)
        self.band = -0.8 * (bins[:, None] - bins).abs()
        self.shapes = (-(((bins - torch.linspace(0, NUM_BINS - 1, NUM_SHAPES)[:, None]) / 3.3) ** 2)).exp()

    def forward(self, true: Tensor, expected: Tensor, conditions: Tensor) -> Tensor:
        history = (expected[:, PAIR_TIMES] @ self.shapes.T + 0.002).log() / 2 + 1
        context = self.context(torch.cat([history, conditions], dim=-1))
        bend = self.shapes.T @ self.kernel(context).unflatten(-1, (NUM_SHAPES, -1)) @ self.shapes
        moves = (self.band + 3 * self.base.view_as(self.band) + bend).softmax(-1)
        rest = self.rest(torch.cat([context, conditions], dim=-1))
        tilt, signs = rest.tensor_split([SPECTRUM.stop - NUM_BINS], dim=-1)
        pairs = (true[:, None, PAIR_TIMES] @ moves)[:, 0]
        scales = signs.new_tensor(SIGN_WEIGHTS).rsqrt()
        return torch.cat([pairs, true[:, SPECTRUM] * (0.1 * tilt).exp(), 0.5 * scales * signs], dim=-1)

    @torch.no_grad()
    def mean_statistics(self, expected: np.ndarray, conditions: np.ndarray) -> np.ndarray:
        parts = (torch.tensor(x, dtype=torch.float32).split(4096) for x in (expected, conditions))
        return torch.cat([self(a, a, b) for a, b in zip(*parts, strict=True)]).numpy()


def response_loss(response: Response, pieces: dict[str, np.ndarray], rows: np.ndarray, step: Step) -> Tensor:
    """The deviance of a batch drawn from these ``rows``."""
    rows = step.rng.choice(rows, BATCH)
    true, expected, inferred, conditions = (
        torch.tensor(pieces[name][rows], dtype=torch.float32)
        for name in ("true", "expected", "statistics", "conditions")
    )
    predicted = response(true, expected, conditions)
    counts, means = (x[:, : SPECTRUM.stop] + 1e-6 for x in (inferred, predicted))
    deviance = counts * (counts / means).log() - counts + means
    # Recent pairs are few, but they are all that shows recent sizes.
    weights = (expected[:, PAIR_TIMES] + 0.002).rsqrt() / 4
    misfit = (predicted - inferred)[:, SIGNS].square() @ predicted.new_tensor(SIGN_WEIGHTS)
    return (
        (weights * deviance[:, PAIR_TIMES]).sum(-1) + deviance[:, SPECTRUM].mean(-1) + 0.3 * misfit
    ).mean()
