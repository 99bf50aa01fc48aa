"""The batches and the loss that train the encoder and the topology decoder."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tsneural.arg.pairs.features import BLOCK, TOKEN, read_window
from tsneural.arg.pairs.layers import donor_logits, pairs_of, to_square
from tsneural.arg.pairs.pair_network import PairNetwork
from tsneural.arg.pairs.topology import FINAL_TEMPERATURE
from tsneural.arg.sites import cell_bounds
from tsneural.arg.training.examples import Example, draw_example
from tsneural.arg.training.flaws import draw_flaws, draw_partners
from tsneural.arg.training.simulation import Simulation
from tsneural.nn.training import Step

PAIR_TOKENS_PER_STEP = 40_000
MAX_WINDOWS_PER_STEP = 8
FIRST_TEMPERATURE = 2.0
# Few sizes, because torch compiles its kernels afresh for each shape.
SAMPLE_SIZES = ((2, 2, 3, 4, 6, 8), (10, 13, 16, 20, 26), (32, 42, 54), (72, 100, 150))


def pair_loss(network: PairNetwork, simulations: list[Simulation], step: Step) -> Tensor:
    rng = step.rng
    sample_sizes = np.array([simulation.num_haplotypes for simulation in simulations])
    n = min(draw_sample_size(rng, late=step.fraction > 0.45), sample_sizes.max())
    num_pairs = n * (n - 1) // 2
    num_tokens = 16 if n > 64 else 64 if n in (2, 4, 8, 13, 20, 32) else 32
    num_windows = np.clip(round(PAIR_TOKENS_PER_STEP / (num_pairs * num_tokens)), 1, MAX_WINDOWS_PER_STEP)
    partners = draw_partners(n, rng)
    windows, targets = [], []
    for index in rng.choice(np.flatnonzero(sample_sizes >= n), num_windows):
        example = draw_example(simulations[index], partners, draw_flaws(partners, rng), rng)
        room = max(len(example.sites) - num_tokens * TOKEN, 0)
        start = int(np.clip(rng.integers(-20, room + 20), 0, room))
        windows.append(read_window(example.sites, start, num_tokens))
        targets.append(_targets(example, start, num_tokens * TOKEN // BLOCK, rng))
    log_time, change, span, signs = (
        torch.tensor(np.array(part), dtype=torch.float32, device=step.device)
        for part in zip(*targets, strict=True)
    )
    temperature = FIRST_TEMPERATURE * (FINAL_TEMPERATURE / FIRST_TEMPERATURE) ** min(1.5 * step.fraction, 1)
    predicted = network(windows, temperature)

    # Weights come from the predictions: weights from the truth would bias the times.
    recent = (-0.3 * predicted.log_time.detach().clamp(-4, 1)).exp()
    weight = span[..., None] * recent * (0.5 * predicted.log_variance.detach()).exp()
    surprise = (
        predicted.log_time - log_time
    ).square() / predicted.log_variance.exp() + predicted.log_variance
    loss = (weight * surprise).mean() / recent.mean()
    real = (span[:, 1:] > 0).float()
    loss += functional.binary_cross_entropy_with_logits(predicted.change[:, 1:], change, real[..., None])
    loss += 0.05 * functional.binary_cross_entropy_with_logits(
        predicted.breakpoint[:, 1:], change.amax(2), real
    )
    loss += 0.12 * functional.mse_loss(predicted.signs, signs)
    if predicted.donors is not None and n > 2:
        loss += 0.03 * _donor_loss(predicted.donors, log_time[:, 1::4].flatten(0, 1), span[:, 1::4] > 0, n)
    return loss


def draw_sample_size(rng: np.random.Generator, *, late: bool) -> int:
    """Small samples teach the most for their cost, so large ones come in late."""
    chances = [0.08, 0.42, 0.43, 0.07] if late else [0.07, 0.8, 0.13, 0]
    return int(rng.choice(SAMPLE_SIZES[rng.choice(len(SAMPLE_SIZES), p=chances)]))


def _targets(
    example: Example, start: int, num_blocks: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[float]]:
    """The truth at a random point of each block, and the blocks' relative lengths."""
    sites = example.sites
    borders = np.minimum(start + BLOCK * np.arange(num_blocks + 1), len(sites))
    bounds = cell_bounds(sites.position)[borders]
    ancestors, log_time = example.truth(bounds[:-1] + np.diff(bounds) * rng.random(num_blocks))
    span = np.diff(cell_bounds(sites.mutation)[borders])
    return log_time, ancestors[1:] != ancestors[:-1], span / span[span > 0].mean(), example.flaws.signs


def _donor_loss(scores: Tensor, log_time: Tensor, real: Tensor, n: int) -> Tensor:
    """Minus the log probability of copying from one of a haplotype's true nearest relatives."""
    pairs = pairs_of(n, scores.device)
    closeness = to_square(100 - log_time[..., None], pairs)
    nearest = closeness == closeness.amax(-1, keepdim=True)
    chance = (donor_logits(scores, pairs).float().softmax(-1) * nearest).sum(-1)
    return -((chance + 1e-4).log() * real.view(-1, 1)).mean()
