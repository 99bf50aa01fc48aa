"""Drawing the batches of coming steps in other processes, so that a GPU never waits for them."""

import dataclasses
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

Batch = dict[str, Any]  # arrays as it is drawn, and tensors as the loss gets it
Draw = Callable[[np.random.Generator, float], Batch]  # the float is the share of the steps that are done


@dataclasses.dataclass
class _Batches(Dataset):
    draw: Draw
    num_steps: int
    random_seed: int

    def __getitem__(self, index: int) -> Batch:
        return self.draw(np.random.default_rng([self.random_seed, index, 1]), index / self.num_steps)


def drawn_ahead(
    draw: Draw, steps: range, random_seed: int, device: torch.device, num_workers: int
) -> Iterator[Batch]:
    """Yield each step's batch on ``device``. A batch depends only on the seed and the step."""
    # Forked workers share the examples, which can be gigabytes, and only Linux forks safely.
    num_workers = num_workers if sys.platform == "linux" and steps else 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded|This DataLoader will create")
        batches = iter(
            DataLoader(
                _Batches(draw, steps.stop, random_seed),
                batch_size=None,
                sampler=steps,
                num_workers=num_workers,
                multiprocessing_context="fork" if num_workers else None,
                pin_memory=device.type == "cuda",
                generator=torch.Generator(),  # or it would draw from the process's own
            )
        )
    for batch in batches:
        yield {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
