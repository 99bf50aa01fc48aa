"""Mean-field messages of the graph network: the total branch length above large samples.

Many lineages merge almost deterministically. With u_a lineages beyond the last in deme a, back in time

    du_a/dt = -u_a (u_a + 1) / (2 N_a) + sum_b (M_ba u_b - M_ab u_a),

and the branch length is the integral of their sum (after Jewett and Rosenberg 2014, Theor. Popul. Biol.
93:14). That tells of the recent past, and so of rare variants, which a few lineages cannot.
"""

import functools
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from tsneural.sfs.balance_wheel.stages import Histories, ScaledSlice

LINEAGE_COUNTS = (0.0, 2.0, 8.0, 24.0, 52.0, 96.0)
STEPS = 12
SQUARINGS = 8
# Runs of these counts to take a divided difference over, by number of axes.
_FINE_RUNS = [(0, 1), (2, 3), (4, 5), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6), (2, 5), (3, 6), (2, 6)]
RUNS = {1: _FINE_RUNS, 2: _FINE_RUNS, 3: [(3, 4), (1, 3), (2, 4), (3, 5)]}


def branch_lengths(histories: Histories) -> Tensor:
    """Return [batch, count on axis 0, count on axis 1, ...] for every mix of ``LINEAGE_COUNTS``."""
    num_axes = len((histories.stages[-1] if histories.stages else histories).descent)
    mixes = torch.tensor(
        list(itertools.product(LINEAGE_COUNTS, repeat=num_axes)), device=histories.descent.device
    )
    lineages = mixes.T[:, :, None].float()
    length = lineages.new_zeros(len(mixes), len(histories.root_size))
    for stage in reversed(histories.stages):
        lineages = _move(lineages, stage.descent.float())
        age = _mesh(stage)
        half_drift = stage.drift(age)[:, :, None] / 2
        time = stage.duration * age.diff(dim=0)
        sizes, merged = (time[:, None, None] / half_drift).float(), -torch.expm1(-half_drift).float()
        padded = torch.nn.functional.pad(time, (0, 0, 1, 1))
        first, *moves = _migration_chances(stage, (padded[1:] + padded[:-1]) / 2)
        lineages = _move(lineages, first)
        for size, share, chances in zip(sizes, merged, moves, strict=True):
            lost = lineages * share
            length = length + (size * lost.log1p()).sum(0)
            lineages = _move((lineages - lost) / (1 + lost), chances) + 1e-20  # subnormals are slow
    length = length + 2 * lineages.sum(0).log1p()
    return length.T.unflatten(1, [len(LINEAGE_COUNTS)] * num_axes)


@functools.cache
def lengths_to_rare_variants(num_axes: int) -> np.ndarray:
    """Return the matrix from flat branch lengths to positive numbers much like entries of a spectrum.

    The k-th derivative in the number of lineages counts the variants that k of them carry.
    """
    columns: np.ndarray = np.zeros((len(LINEAGE_COUNTS), len(RUNS[num_axes])))
    for column, (start, stop) in enumerate(RUNS[num_axes]):
        run = LINEAGE_COUNTS[start:stop]
        for row, count in enumerate(run, start):
            columns[row, column] = math.prod(
                np.mean(run) / (other - count) for other in run if other != count
            )
    matrix = -functools.reduce(lambda a, b: np.kron(a, b), [columns] * num_axes)
    is_plain_length = np.abs(matrix.sum(0)) > 1e-6
    matrix[:, is_plain_length] *= -1
    return matrix[:, matrix[1:].any(0)].astype(np.float32)


def _move(lineages: Tensor, chances: Tensor) -> Tensor:
    return (chances[:, :, None] * lineages[:, None]).sum(0)


def _mesh(stage: ScaledSlice) -> Tensor:
    """Steps lengthen geometrically into the past, as the lineages thin out."""
    pace = (8 / stage.end_size).sum(0) + stage.migration.sum((0, 1))
    stretch = torch.log1p(stage.duration * pace)
    even = torch.linspace(0, 1, STEPS + 1, dtype=pace.dtype, device=pace.device)[:, None]
    return torch.expm1(stretch * even) / torch.expm1(stretch)


def _migration_chances(stage: ScaledSlice, times: Tensor) -> Tensor:
    """Return [time, from, to, batch], the exponential of the migration matrix, by repeated squaring."""
    identity = torch.eye(len(stage.migration), dtype=times.dtype, device=times.device)[:, :, None]
    generator = stage.migration - identity * stage.migration.sum(1, keepdim=True)
    chances = identity + generator * (times[:, None, None] / 2**SQUARINGS)
    for _ in range(SQUARINGS if len(identity) > 1 else 0):
        chances = (chances[:, :, :, None] * chances[:, None]).sum(2)
    return chances.float()
