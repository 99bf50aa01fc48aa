"""Training the size-history decoder on what stages 1 to 3 infer, so that it learns their bias.

Inferring a long genealogy for every training history would take days. So short pieces are inferred, a
``Response`` learns from them how inferred coalescence times follow true ones, and their residuals give the
noise. Together these give the summary of any amount of data from any history.
"""

from typing import NamedTuple

import msprime
import numpy as np
import torch
from torch import Tensor, nn

from tsneural.arg.network import Mainspring
from tsneural.arg.pairs.layers import mlp
from tsneural.arg.sites import allele_counts
from tsneural.arg.sizes.decoder import MAX_AMOUNT, MIN_AMOUNT, TIMES, SizeDecoder
from tsneural.arg.sizes.summary import (
    LOG_TIME_GRID,
    NUM_STATISTICS,
    Summary,
    relative_spectrum,
    setting_of,
    spread_over,
)
from tsneural.arg.training import histories
from tsneural.arg.training.examples import draw_example
from tsneural.arg.training.simulation import simulate
from tsneural.arg.trees.assembly import PAIRS
from tsneural.arg.trees.constrain import constrain
from tsneural.nn.training import Step

PIECE_SITES = 2000
PIECE_SAMPLE_SIZES = (2, 4, 6, 10, 16, 20, 26, 32, 42, 54, 100)
PIECE_CHANCES = np.array([4, 6, 7, 12, 14, 14, 12, 12, 9, 8, 2]) / 100
NUM_BINS = len(LOG_TIME_GRID)
NUM_NEIGHBOURS = 48  # pieces of a similar setting, whose residuals are mixed into one draw of noise
# Relative errors that no amount of data removes: those of the response, and of real spectra.
ERROR_FLOOR = np.where(np.arange(NUM_STATISTICS) < NUM_BINS, 0.03, 0.012)
BATCH = 256

_FINE_GRID = np.linspace(LOG_TIME_GRID[0] - 0.2, LOG_TIME_GRID[-1] + 0.2, 140)


def expected_statistics(sizes: np.ndarray, n: int, time_unit: float) -> np.ndarray:
    """The mean of a summary's statistics over the true genealogies of a history."""
    shares = -np.diff(histories.survival(sizes, time_unit * np.exp(_FINE_GRID)), prepend=1, append=0)
    middles = np.concatenate([_FINE_GRID[:1], (_FINE_GRID[1:] + _FINE_GRID[:-1]) / 2, _FINE_GRID[-1:]])
    branches = histories.spectrum_weights(n) @ histories.first_coalescence_times(sizes, n)
    return np.concatenate(
        [spread_over(LOG_TIME_GRID, middles, shares), relative_spectrum(branches / (2 * time_unit))]
    )


def _draw_history(rng: np.random.Generator, scatter: float) -> tuple[np.ndarray, float]:
    """Sizes, and a unit of time that is off by ``scatter``, as one estimated from diversity would be."""
    sizes = histories.random_sizes(rng)
    return sizes, histories.first_coalescence_times(sizes, 2)[0] * rng.lognormal(0, scatter)


def infer_piece(model: Mainspring, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Simulate a piece of genome from a random history; give its expected, true and inferred statistics."""
    sizes, time_unit = _draw_history(rng, 0.2)
    n = int(rng.choice(PIECE_SAMPLE_SIZES, p=PIECE_CHANCES))
    demography = histories.demography_of([sizes], np.empty(0))
    simulation = simulate(
        demography, [msprime.SampleSet(n, population=0, ploidy=1)], PIECE_SITES * min(n, 10) // 10, rng
    )
    example = draw_example(simulation, n, rng, time_unit=time_unit)
    sites = example.sites
    genealogy, log_time, *_ = model(sites)
    weights = genealogy.node_sums[:, PAIRS] + 1e-9
    log_time = constrain(log_time, weights, genealogy.edges)
    probes = np.interp((np.arange(400) + 0.5) / 400 * sites.mutation[-1], sites.mutation, sites.position)
    true_times = example.truth(probes)[1].ravel()
    derived, called = allele_counts(sites.calls)
    spectrum = np.bincount(np.round(derived / called * n).astype(int).clip(1, n - 1), minlength=n)[1:]
    inferred = spread_over(LOG_TIME_GRID, log_time, weights / weights.sum())
    return {
        "expected": expected_statistics(sizes, n, time_unit)[None],
        "true": spread_over(LOG_TIME_GRID, true_times, np.full(len(true_times), 1 / len(true_times)))[None],
        "inferred": np.concatenate([inferred, relative_spectrum(spectrum / sites.mutation[-1])])[None],
        "setting": setting_of(n, sites.crossovers_per_mutation, sites.polarised.mean())[None],
        "amount": sites.mutation[-1:],
        "n": np.array([n]),
    }


class Response(nn.Module):
    """Where the pairs of each true time are inferred to be, given the history and the setting.

    It is linear in the true histogram, so it holds for the mean over any number of pieces.
    """

    def __init__(self) -> None:
        super().__init__()
        self.context = mlp(NUM_BINS + 3, 48, 16)
        self.kernel = nn.Linear(16, NUM_BINS * NUM_BINS)
        self.tilt = nn.Linear(16, NUM_BINS)
        nn.init.zeros_(self.kernel.weight)

    def forward(self, true: Tensor, expected: Tensor, setting: Tensor) -> Tensor:
        context = self.context(torch.cat([6 * expected.sqrt() - 1, setting], dim=-1))
        bins = torch.arange(NUM_BINS, device=true.device)
        band = -0.8 * (bins[:, None] - bins).abs()
        logits = band + self.kernel(context).unflatten(-1, band.shape) + self.tilt(context)[:, None]
        return (true[:, None] @ logits.softmax(-1))[:, 0]

    @torch.no_grad()
    def mean_statistics(self, expected: np.ndarray, setting: np.ndarray) -> np.ndarray:
        pairs, setting_ = (torch.tensor(x, dtype=torch.float32) for x in (expected[:, :NUM_BINS], setting))
        parts = [self(a, a, b) for a, b in zip(pairs.split(4096), setting_.split(4096), strict=True)]
        return np.hstack([torch.cat(parts).numpy(), expected[:, NUM_BINS:]])


def response_loss(response: Response, pieces: dict[str, np.ndarray], step: Step) -> Tensor:
    rows = step.rng.integers(len(pieces["n"]), size=BATCH)
    true, expected, inferred, setting = (
        torch.tensor(pieces[name][rows, :NUM_BINS], dtype=torch.float32)
        for name in ("true", "expected", "inferred", "setting")
    )
    predicted = response(true, expected, setting)
    deviance = torch.xlogy(inferred, inferred) - inferred * (predicted + 1e-9).log()
    return deviance.sum(-1).mean()


class Bank(NamedTuple):
    """Histories with their mean summaries, and what is needed to add noise to those."""

    log_sizes: np.ndarray
    means: Summary
    piece: np.ndarray  # the piece whose setting each history takes
    neighbours: np.ndarray  # (pieces, NUM_NEIGHBOURS)
    residuals: np.ndarray  # of each piece, scaled to a mean of 1 and an amount of 1


def fill_bank(
    response: Response, pieces: dict[str, np.ndarray], count: int, rng: np.random.Generator
) -> Bank:
    setting = pieces["setting"]
    means = response.mean_statistics(pieces["expected"], setting)
    residuals = (pieces["inferred"] - means) * np.sqrt(pieces["amount"][:, None] / (means + 1e-4))
    scaled = np.column_stack([2 * setting[:, 0], setting[:, 1]])
    neighbours = np.array(
        [np.argsort(np.square(scaled - row).sum(axis=1))[:NUM_NEIGHBOURS] for row in scaled]
    )

    piece = rng.integers(len(setting), size=count)
    amount = MIN_AMOUNT * (MAX_AMOUNT / MIN_AMOUNT) ** (rng.random(count) ** 0.75)
    ages = (
        np.log(np.maximum(histories.EPOCH_STARTS, 15))
        + np.log(histories.EPOCH_STARTS[2] / histories.EPOCH_STARTS[1]) / 2
    )
    log_sizes, expected = np.empty((count, len(TIMES))), np.empty((count, NUM_STATISTICS))
    for row in range(count):
        sizes, time_unit = _draw_history(rng, min(0.03 + 4 / np.sqrt(amount[row]), 0.5))
        log_sizes[row] = np.interp(np.log(TIMES * time_unit), ages, np.log(sizes / time_unit))
        expected[row] = expected_statistics(sizes, int(pieces["n"][piece[row]]), time_unit)
    summary = Summary(response.mean_statistics(expected, setting[piece]), setting[piece], amount)
    return Bank(log_sizes, summary, piece, neighbours, residuals)


def size_loss(decoder: SizeDecoder, bank: Bank, step: Step) -> Tensor:
    rng = step.rng
    rows = rng.integers(len(bank.piece), size=BATCH)
    means, setting, amount = (part[rows] for part in bank.means)
    residuals = bank.residuals[bank.neighbours[bank.piece[rows]]]
    mixed = (rng.normal(size=(BATCH, 1, residuals.shape[1])) @ residuals)[:, 0] / np.sqrt(residuals.shape[1])
    # Bins that few pairs reach are the least well known.
    floor = ERROR_FLOOR * np.sqrt(means * (means + 0.01)) * rng.normal(size=means.shape)
    statistics = np.maximum(means + mixed * np.sqrt((means + 1e-4) / amount[:, None]) + floor, 0)
    statistics[:, :NUM_BINS] /= statistics[:, :NUM_BINS].sum(axis=1, keepdims=True) + 1e-9
    mean, spread, context = decoder(Summary(statistics, setting, amount))

    # Constant stretches have no density, so they get some noise.
    truth = bank.log_sizes[rows] + rng.normal(0, 0.04, (BATCH, len(TIMES)))
    standard = (torch.tensor(truth, dtype=torch.float32, device=step.device) - mean) / spread
    marginal = (standard.square() / 2 + spread.log()).mean()
    return marginal - 0.3 * decoder.flow(context).log_prob(standard.detach()).mean() / len(TIMES)
