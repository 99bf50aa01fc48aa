"""Compresses the examples and trains the perceptron: the only part of a surrogate that needs torch."""

import itertools

import numpy as np
import torch

from tsneural.nn.devices import Device, resolve_device, seeded_torch, torch_threads
from tsneural.nn.training import Step, train

WIDTH, HIDDEN_LAYERS = 128, 3
BATCH = 384
LEARNING_RATE = 4e-3
MAX_ROWS_FOR_BASIS = 3000


def principal_axes(rows: np.ndarray, rank: int, random_seed: int) -> np.ndarray:
    """Return the orthonormal rows that best span these."""
    rank = min(rank, *rows.shape)
    with seeded_torch(random_seed), torch_threads(1):
        _, _, axes = torch.svd_lowrank(torch.tensor(rows, dtype=torch.float64), min(rank + 24, *rows.shape))
    return axes[:, :rank].T.numpy()


def train_perceptron(
    offsets: np.ndarray,
    targets: np.ndarray,
    tolerances: np.ndarray,
    *,
    num_steps: int,
    random_seed: int,
    device: Device | None,
    progress: bool,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each layer's matrix and bias. Rows of ``targets`` are NaN where the teacher failed.

    The loss is each example's error over its tolerance. One more output learns where the teacher fails.
    """
    failed = np.isnan(targets[:, 0])
    shift, scale = offsets.mean(axis=0), offsets.std(axis=0) + 1e-9
    spread = np.sqrt(np.mean(targets[~failed] ** 2, axis=0))
    gains = np.append(np.sqrt(spread * spread.max()), float(failed.any()))  # halfway to whitening
    chosen = resolve_device(device)
    inputs, wanted, weights, fails = (
        torch.tensor(array, dtype=torch.float32, device=chosen)
        for array in ((offsets - shift) / scale, np.nan_to_num(targets), ~failed / tolerances, failed)
    )
    scales = torch.tensor(gains, dtype=torch.float32, device=chosen)
    widths = [offsets.shape[1], *[WIDTH] * HIDDEN_LAYERS, len(gains)]
    with seeded_torch(random_seed):
        linears = [torch.nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    module = torch.nn.Sequential(*(part for linear in linears for part in (linear, torch.nn.SiLU())))[:-1]

    def loss_of_step(step: Step) -> torch.Tensor:
        rows = torch.tensor(step.rng.integers(len(inputs), size=BATCH), device=chosen)
        outputs = module(inputs[rows]) * scales
        errors = (outputs[:, :-1] - wanted[rows]).norm(dim=1) * weights[rows]
        # Only a failure that goes unsuspected is harmful, so higher outputs there are free.
        alarms = torch.where(fails[rows] > 0, (1 - outputs[:, -1]).relu(), outputs[:, -1].abs())
        return errors.mean() / weights.mean() + 0.1 * alarms.mean()

    with torch_threads(1):
        train(
            module,
            loss_of_step,
            num_steps=num_steps,
            random_seed=random_seed,
            learning_rate=LEARNING_RATE,
            device=chosen,
            progress=progress,
        )
    layers = [
        (linear.weight.numpy(force=True).T.astype(float), linear.bias.numpy(force=True).astype(float))
        for linear in linears
    ]
    first = layers[0][0] / scale[:, None]
    layers[0] = first, layers[0][1] - shift @ first
    layers[-1] = layers[-1][0] * gains, layers[-1][1] * gains
    return layers
