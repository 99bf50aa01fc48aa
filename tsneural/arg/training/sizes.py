"""Training the size-history decoder on what stages 1 to 3 infer, so that it learns their bias.

Inferring a long genealogy for every training history would take days. So short pieces are inferred, a
``Response`` learns from them how inferred summaries follow true ones, and their residuals give the noise.
Together these give the summary of any amount of data, from any history and with any flaws. The decoder is
not told the flaws, so its bands widen wherever they could pass for a change of size.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from tsneural.arg.sizes.decoder import MAX_AMOUNT, MIN_AMOUNT, TIMES, SizeDecoder, inputs_of
from tsneural.arg.sizes.summary import LOG_TIME_GRID, PAIR_TIMES, SIGNS, SPECTRUM, Summary, setting_of
from tsneural.arg.training import histories
from tsneural.arg.training.flaws import Flaws, draw_flaws, draw_partners
from tsneural.arg.training.pieces import draw_history, expected_statistics
from tsneural.arg.training.response import Response, conditions_of, response_loss
from tsneural.nn.batches import Batch
from tsneural.nn.devices import seeded_torch, torch_threads
from tsneural.nn.training import Step, train
from tsneural.parallel import map_tasks

NUM_RESPONSES = 4  # each fitted to a resample of the pieces, so that they differ by about their error
NUM_NEIGHBOURS = 48  # pieces of a similar setting, whose residuals are mixed into one draw of noise
SUBSET_WEIGHT = 0.3  # how often a part of a sample is summarised, against the whole
# Errors that no amount of data removes: relative ones of the pair times and spectrum, then of the signs.
ERROR_FLOOR = np.repeat([0.03, 0.012, 0.06, 0.04, 0.04, 0.003], [24, 8, 1, 1, 1, 1])
RECENT_ERROR = 0.06  # shared by the youngest bins, which real phasing moves in its own way
BATCH = 192
HISTORIES_PER_TASK = 2000


class Bank(NamedTuple):
    """Histories with their mean summaries, and what is needed to add noise to those."""

    log_sizes: np.ndarray
    means: Summary
    piece: np.ndarray  # the piece whose sample and genetic map each history takes
    neighbours: np.ndarray  # (pieces, NUM_NEIGHBOURS)
    residuals: np.ndarray  # of each piece, scaled to a mean of 1 and an amount of 1


def fill_bank(pieces: Batch, count: int, response_steps: int, random_seed: int, **parallel: Any) -> Bank:
    known = pieces["setting"]
    pieces = pieces | {"conditions": conditions_of(known, pieces["flaws"], pieces["ruggedness"])}
    rng = np.random.default_rng(random_seed)
    seeds = rng.integers(2**31, size=NUM_RESPONSES).tolist()
    fit = functools.partial(_fit_response, pieces, response_steps)
    responses = map_tasks(fit, seeds, holds_gil=True, description="responses", **parallel)
    means = np.mean([each.mean_statistics(pieces["expected"], pieces["conditions"]) for each in responses], 0)
    residuals = (pieces["statistics"] - means) * np.sqrt(pieces["amount"][:, None]) / _noise_scale(means)
    log_ratio = known[:, 1] + Flaws(*pieces["flaws"].T).map_error  # as simulated
    scaled = np.column_stack([2 * known[:, 0], log_ratio, known[:, 4]])
    _, neighbours = KDTree(scaled).query(scaled, np.arange(min(NUM_NEIGHBOURS, len(scaled))) + 1)

    weights = np.where(np.equal(*pieces["sample"].T), 1, SUBSET_WEIGHT)
    piece = rng.choice(len(known), count, p=weights / weights.sum())
    parts = np.array_split(piece, -(-count // HISTORIES_PER_TASK))
    cases = pieces["sample"], log_ratio, pieces["ruggedness"]
    tasks = [
        (responses[index % NUM_RESPONSES], [column[part] for column in cases], own)
        for index, (part, own) in enumerate(zip(parts, rng.spawn(len(parts)), strict=True))
    ]
    drawn = map_tasks(_draw_histories, tasks, holds_gil=True, description="histories", **parallel)
    log_sizes, *summary = map(np.concatenate, zip(*drawn, strict=True))
    return Bank(log_sizes, Summary(*summary), piece, neighbours, residuals.astype(np.float32))


def _fit_response(pieces: Batch, num_steps: int, seed: int) -> Response:
    with seeded_torch(seed):
        response = Response()
    count = len(pieces["amount"])
    rows = np.random.default_rng(seed).integers(count, size=count)
    loss = functools.partial(response_loss, response, pieces, rows)
    with torch_threads(1):
        train(response, loss, num_steps=num_steps, random_seed=seed, weight_decay=0.3, description="response")
    return response


def _draw_histories(task: tuple[Response, list[np.ndarray], np.random.Generator]) -> tuple[np.ndarray, ...]:
    """The ln sizes of histories, and the fields of their mean summaries."""
    response, (samples, log_ratio, ruggedness), rng = task
    amount = MIN_AMOUNT * (MAX_AMOUNT / MIN_AMOUNT) ** (rng.random(len(samples)) ** 0.6)
    rows = zip(samples.tolist(), log_ratio, amount, strict=True)
    cases = (_draw_case(n, total, ratio, size, rng) for (n, total), ratio, size in rows)
    log_sizes, expected, setting, flaws = map(np.array, zip(*cases, strict=True))
    with torch_threads(1):
        statistics = response.mean_statistics(expected, conditions_of(setting, flaws, ruggedness))
    return log_sizes, statistics, setting, amount


def _draw_case(
    n: int, num_inferred: int, log_ratio: float, amount: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Flaws]:
    """A history's ln sizes and expected statistics, and a setting and flaws to go with them."""
    partners = draw_partners(num_inferred, rng)
    flaws = draw_flaws(partners, rng, thinned=False)
    sizes, time_unit = draw_history(rng, min(0.03 + 4 / np.sqrt(amount), 0.5), flaws)
    starts = histories.EPOCH_STARTS
    ages = np.log(np.maximum(starts, 15)) + np.log(starts[2] / starts[1]) / 2
    paired = np.mean(partners != np.arange(num_inferred))
    return (
        np.interp(np.log(TIMES * time_unit), ages, np.log(sizes / time_unit)),
        expected_statistics(sizes, n, time_unit, flaws),
        setting_of(n, num_inferred, np.exp(log_ratio - flaws.map_error), 1 - flaws.unknown_ancestors, paired),
        flaws,
    )


def _noise_scale(means: np.ndarray, extra: float | None = None) -> np.ndarray:
    """Counts vary as their root, and signs alike at any level."""
    scale = np.ones_like(means)
    counts = means[:, : SPECTRUM.stop]
    scale[:, : SPECTRUM.stop] = np.sqrt(counts + 1e-4 if extra is None else counts * (counts + extra))
    return scale


def draw_summaries(bank: Bank, scale: int, rng: np.random.Generator, _: float) -> Batch:
    rows = rng.integers(len(bank.piece), size=(count := scale * BATCH))
    means, setting, amount = (part[rows] for part in bank.means)
    residuals = bank.residuals[bank.neighbours[bank.piece[rows]]]
    shares = rng.standard_normal((count, 1, residuals.shape[1]), np.float32)
    mixed = (shares @ residuals)[:, 0] / np.sqrt(residuals.shape[1])
    # Bins that few pairs reach are the least well known.
    floor = ERROR_FLOOR * _noise_scale(means, 0.01) * rng.normal(size=means.shape)
    statistics = means + mixed * _noise_scale(means) / np.sqrt(amount[:, None]) + floor
    statistics[:, : SIGNS.start] = np.maximum(statistics[:, : SIGNS.start], 0)
    youth = np.clip(-LOG_TIME_GRID / 2 - 0.7, 0, None)
    statistics[:, PAIR_TIMES] *= np.exp(youth * rng.normal(0, RECENT_ERROR, (count, 1)))
    statistics[:, PAIR_TIMES] /= statistics[:, PAIR_TIMES].sum(axis=1, keepdims=True) + 1e-9
    # Constant stretches have no density, so they get some noise.
    truth = bank.log_sizes[rows] + rng.normal(0, 0.04, (count, len(TIMES)))
    return {"inputs": inputs_of(Summary(statistics, setting, amount)), "truth": truth.astype(np.float32)}


def size_loss(decoder: SizeDecoder, step: Step) -> Tensor:
    mean, spread, context = decoder(step.batch["inputs"])
    standard = (step.batch["truth"] - mean) / spread
    marginal = (standard.square() / 2 + spread.log()).mean()
    return marginal - 0.3 * decoder.flow(context).log_prob(standard.detach()).mean() / len(TIMES)
