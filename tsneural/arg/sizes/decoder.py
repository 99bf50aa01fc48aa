"""Stage 4: a conditional flow from the summary of a genealogy to ln Ne on a grid of times.

    ln Ne = mean(s) + spread(s) F(z | s),    z standard normal

for a summary s, where F is a masked autoregressive flow (Papamakarios, Pavlakou and Murray 2017).
"""

import numpy as np
import torch
import zuko
from torch import Tensor, nn

from tsneural.arg.sizes.summary import LOG_TIME_GRID, NUM_SETTINGS, PAIR_TIMES, SIGNS, SPECTRUM, Summary

TIMES = np.geomspace(0.002, 30, 28)  # like the sizes, in mean pair coalescence times
MIN_AMOUNT, MAX_AMOUNT = 20, 50_000  # more data than the most that was trained on count as that much
SIGN_SCALES = np.array([2, 3, 3, 20])  # make each vary by about 1
WIDTH = 128
CONTEXT_WIDTH = 48


def inputs_of(summary: Summary) -> np.ndarray:
    pairs, spectrum, signs = (summary.statistics[..., part] for part in (PAIR_TIMES, SPECTRUM, SIGNS))
    remaining = pairs[..., ::-1].cumsum(-1)[..., ::-1]
    hazard = np.log((pairs + 1e-4) / (remaining + 1e-3)) - np.minimum(LOG_TIME_GRID, 0.5) + 1.3
    amount = np.log(np.minimum(summary.amount, MAX_AMOUNT) / 1000)[..., None] / 2
    inputs = [hazard, 15 * pairs - 0.6, 3 * np.log(spectrum + 0.02), summary.setting[..., :3], amount]
    inputs += [summary.setting[..., 3:], SIGN_SCALES * signs]  # last, as older weights lack them
    return np.concatenate(inputs, axis=-1, dtype=np.float32)


class SizeDecoder(nn.Module):
    """A network gives each time's mean and spread; the flow gives the shape and the links between times."""

    def __init__(self) -> None:
        super().__init__()
        inputs = SIGNS.stop + len(LOG_TIME_GRID) + NUM_SETTINGS + 1
        self.body = nn.Sequential(
            nn.Linear(inputs, WIDTH),
            nn.GELU(),
            nn.Linear(WIDTH, WIDTH),
            nn.GELU(),
            nn.Linear(WIDTH, WIDTH),
            nn.GELU(),
            nn.Linear(WIDTH, 2 * len(TIMES) + CONTEXT_WIDTH),
        )
        # A bounded activation keeps a rare draw from feeding back on itself without limit.
        self.flow = zuko.flows.MAF(
            len(TIMES), CONTEXT_WIDTH, transforms=2, hidden_features=(WIDTH, WIDTH), activation=nn.Tanh
        )

    def forward(self, inputs: np.ndarray | Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From ``inputs_of`` to the mean and standard deviation of ln Ne, and the flow's context."""
        outputs = self.body(torch.as_tensor(inputs, device=next(self.parameters()).device))
        mean, log_spread, context = outputs.split([len(TIMES), len(TIMES), CONTEXT_WIDTH], dim=-1)
        return mean - np.log(2), (log_spread - 1).exp(), context

    @torch.no_grad()
    def draw(self, summary: Summary, num_draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw ln Ne, as (draws, times)."""
        mean, spread, context = self(inputs_of(summary))
        noise = torch.tensor(rng.normal(size=(num_draws, len(TIMES))), dtype=mean.dtype, device=mean.device)
        return (mean + spread * self.flow(context).transform.inv(noise)).double().cpu().numpy()
