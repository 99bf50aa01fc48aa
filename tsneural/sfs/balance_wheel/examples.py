"""Random histories with the solver's spectra, for training and for measuring the error."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import hypergeom

from tsneural.demography import Slice, Timeline
from tsneural.demography.random import ROOT_SIZE, Ranges, random_graph, redraw
from tsneural.sfs.balance_wheel.domain import MAX_SAMPLE_SIZES, MAX_SLICES
from tsneural.sfs.balance_wheel.graph_network import ORDERS
from tsneural.sfs.balance_wheel.lineages import spectrum_to_ages
from tsneural.sfs.balance_wheel.mean_field import branch_lengths
from tsneural.sfs.balance_wheel.one_deme import STEPS_OF_GROWTH, to_steps
from tsneural.sfs.balance_wheel.stages import to_histories
from tsneural.sfs.solver import Program

WHOLE_DOMAIN = Ranges(linear_chance=0.15, pulse_chance=0.2, admixture_chance=0.3)
USUAL_MODELS = dataclasses.replace(WHOLE_DOMAIN, size=(0.1, 15), duration=(0.003, 1), migration=(0.05, 10))
USUAL_SHARE = 0.3

# By number of demes. Projecting three demes makes a training step three times quicker.
STORED_SIZES = {2: (60, 60), 3: (24, 16, 12)}
DRAWS_PER_STRUCTURE = {1: 32, 2: 32, 3: 8}


class Batch(NamedTuple):
    """Histories that share their slices, and their spectra at theta 1 with empty corners."""

    slices: tuple[Slice, ...]
    numbers: np.ndarray
    spectra: np.ndarray


def draw_batch(
    rng: np.random.Generator,
    *,
    num_demes: int,
    count: int,
    ranges: Ranges = WHOLE_DOMAIN,
    sample_sizes: Sequence[int] | None = None,
) -> Batch:
    """Draw one structure and ``count`` histories of it. Demes beyond ``sample_sizes`` are not sampled."""
    sample_sizes = sample_sizes or [MAX_SAMPLE_SIZES[num_demes]] * num_demes
    num_slices = int(rng.integers(max(num_demes - 1, 1), MAX_SLICES + 1))
    graph = random_graph(rng, num_demes=num_demes, num_slices=num_slices, ranges=ranges)
    names = [graph.demes[i].name for i in rng.permutation(num_demes)]
    timeline = Timeline(graph, dict(zip(names, sample_sizes, strict=False)))
    slices = timeline.slices(timeline.numbers())
    numbers = redraw(rng, slices, timeline.numbers(), count=count, ranges=ranges)
    program = Program(slices, sample_sizes)
    spectra = np.concatenate([program.solve(row[None]) for row in numbers]) / (4 * ROOT_SIZE)
    spectra[:, [0, -1]] = 0
    return Batch(slices, numbers, spectra.reshape(count, *program.shape))


def training_batches(
    rng: np.random.Generator, *, num_demes: int, count: int, **changes: Any
) -> Iterator[Batch]:
    """Yield ``count`` histories in all, some from ranges like those of real models."""
    for first in range(0, count, DRAWS_PER_STRUCTURE[num_demes]):
        ranges = dataclasses.replace(
            USUAL_MODELS if rng.random() < USUAL_SHARE else WHOLE_DOMAIN,
            migration_chance=float(rng.choice([0, 0.4, 0.7, 1], p=[0.08, 0.12, 0.65, 0.15])),
            pulse_chance=float(rng.choice([0.2, 0.5], p=[0.7, 0.3])),
            **changes,
        )
        size = min(DRAWS_PER_STRUCTURE[num_demes], count - first)
        yield draw_batch(rng, num_demes=num_demes, count=size, ranges=ranges)


class Task(NamedTuple):
    seed: tuple[int, ...]
    num_demes: int
    num_examples: int
    constant: bool = False


def graph_examples(task: Task) -> dict[str, np.ndarray]:
    """Return messages and spectra, the latter as the roots of their shares of ``totals``, to save memory."""
    batches = list(
        training_batches(np.random.default_rng(task.seed), num_demes=task.num_demes, count=task.num_examples)
    )
    spectra = np.concatenate([batch.spectra for batch in batches])
    # The spectrum holds the ages, so the slowest messages need not be passed.
    to_ages = spectrum_to_ages(tuple(n - 1 for n in spectra.shape[1:]), ORDERS[task.num_demes])
    ages = spectra.reshape(len(spectra), -1) @ to_ages.T
    for size in STORED_SIZES[task.num_demes]:
        spectra = np.moveaxis(spectra, 1, -1) @ _projection(spectra.shape[1] - 1, size)
    totals = spectra.reshape(len(spectra), -1).sum(1)
    lengths = [branch_lengths(to_histories(batch.slices, torch.tensor(batch.numbers))) for batch in batches]
    roots = np.sqrt(spectra.T / totals).T.astype(np.float16, order="C")
    return {
        "ages": ages,
        "lengths": torch.cat(lengths).numpy(),
        "totals": totals.astype(np.float32),
        "roots": roots,
    }


@functools.cache
def _projection(old: int, new: int) -> np.ndarray:
    return hypergeom.pmf(np.arange(new + 1), old, np.arange(old + 1)[:, None], new)


def one_deme_examples(task: Task) -> dict[str, np.ndarray]:
    """Return spectra and padded steps, of constant epochs if ``task.constant``."""
    rng = np.random.default_rng(task.seed)
    growth_chance = 0 if task.constant else 0.75
    batches = list(training_batches(rng, num_demes=1, count=task.num_examples, growth_chance=growth_chance))
    length = 1 + MAX_SLICES * (1 if task.constant else STEPS_OF_GROWTH)
    durations, sizes = [], []
    for slices, numbers, _ in batches:
        steps = to_steps(to_histories(slices, torch.tensor(numbers)), constant=task.constant)
        padding = (0, length - steps.size.shape[1])
        durations.append(torch.nn.functional.pad(steps.duration, padding))
        sizes.append(torch.nn.functional.pad(steps.size, padding, value=1))
    return {
        "durations": torch.cat(durations).float().numpy(),
        "sizes": torch.cat(sizes).float().numpy(),
        "spectra": np.concatenate([batch.spectra for batch in batches], dtype=np.float32),
    }
