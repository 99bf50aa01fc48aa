"""The batches and the loss that train the encoder and the topology decoder."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from tsneural.arg.pairs.features import BLOCK, TOKEN, Window, read_window, stack
from tsneural.arg.pairs.layers import donor_logits, pairs_of, to_square
from tsneural.arg.pairs.pair_network import WINDOW, PairNetwork
from tsneural.arg.pairs.topology import FINAL_TEMPERATURE
from tsneural.arg.sites import cell_bounds
from tsneural.arg.training.examples import Example, draw_example
from tsneural.arg.training.flaws import draw_flaws, draw_partners
from tsneural.arg.training.simulation import Simulation
from tsneural.nn.batches import Batch
from tsneural.nn.training import Step

PAIR_TOKENS_PER_STEP = 40_000  # at a batch scale of 1, like the next
MAX_EXAMPLES_PER_STEP = 2
WINDOWS_PER_EXAMPLE = 2  # at most. Spoiling a simulation takes longer than reading a window of it
FIRST_TEMPERATURE = 2.0
# Few sizes, because torch compiles its kernels afresh for each shape.
SAMPLE_SIZES = ((2, 2, 3, 4, 6, 8), (10, 13, 16, 20, 26), (32, 42, 54), (72, 100, 150))
TARGETS = {"log_time": np.float16, "change": bool, "span": np.float32, "signs": np.float32}


def draw_windows(
    simulations: list[Simulation], sample_sizes: np.ndarray, scale: int, rng: np.random.Generator, done: float
) -> Batch:
    """Draw windows of one sample size, with their truth. ``sample_sizes`` are those of the simulations."""
    n = min(draw_sample_size(rng, late=done > 0.45 / scale), sample_sizes.max())
    tokens = scale * PAIR_TOKENS_PER_STEP / (n * (n - 1) // 2)
    num_tokens = WINDOW if tokens >= WINDOW else WINDOW // 2 if tokens >= WINDOW / 3 else WINDOW // 4
    num_windows = np.clip(round(tokens / num_tokens), 1, scale * MAX_EXAMPLES_PER_STEP * WINDOWS_PER_EXAMPLE)
    each = WINDOWS_PER_EXAMPLE if num_windows > scale * MAX_EXAMPLES_PER_STEP / 2 else 1
    partners = draw_partners(n, rng)
    windows, targets = [], []
    for index in rng.choice(np.flatnonzero(sample_sizes >= n), -(-num_windows // each)):
        example = draw_example(simulations[index], partners, draw_flaws(partners, rng), rng)
        room = max(len(example.sites) - num_tokens * TOKEN, 0)
        places = (np.arange(each) + rng.random(each)) / each * (room + 40) - 20
        for start in places.clip(0, room).astype(int).tolist():
            windows.append(read_window(example.sites, start, num_tokens))
            targets.append(_targets(example, start, num_tokens * TOKEN // BLOCK, rng))
    parts = zip(TARGETS.items(), zip(*targets, strict=True), strict=True)
    return stack(windows)._asdict() | {name: np.array(part, dtype) for (name, dtype), part in parts}


def pair_loss(network: PairNetwork, step: Step) -> Tensor:
    log_time, change, span, signs = (step.batch[name].float() for name in TARGETS)
    n = step.batch["partners"].shape[1]
    temperature = FIRST_TEMPERATURE * (FINAL_TEMPERATURE / FIRST_TEMPERATURE) ** min(1.5 * step.fraction, 1)
    predicted = network([step.batch[name] for name in Window._fields], temperature)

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
    chances = [0.1, 0.36, 0.45, 0.09] if late else [0.07, 0.8, 0.13, 0]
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
