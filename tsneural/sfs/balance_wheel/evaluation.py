"""The network's error on fresh random graphs, against the solver."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch

from tsneural.demography.random import ROOT_SIZE, Ranges
from tsneural.sfs.balance_wheel.examples import WHOLE_DOMAIN, draw_batch
from tsneural.sfs.balance_wheel.network import BalanceWheel
from tsneural.sfs.spectra import rms_error

CASES = {
    "one deme, Transformer": (1, dataclasses.replace(WHOLE_DOMAIN, growth_chance=0)),
    "one deme, ODE": (1, dataclasses.replace(WHOLE_DOMAIN, growth_chance=0.8)),
    "two demes": (2, WHOLE_DOMAIN),
    "three demes": (3, WHOLE_DOMAIN),
}
DRAWS_PER_STRUCTURE = 4


@torch.inference_mode()
def random_errors(
    wheel: BalanceWheel,
    rng: np.random.Generator,
    num_demes: int,
    ranges: Ranges,
    *,
    num_structures: int,
    sample_sizes: Sequence[int] | None = None,
) -> np.ndarray:
    """Return the errors of a few histories of each structure, by default at the largest sample sizes."""
    errors = []
    for _ in range(num_structures):
        slices, numbers, truth = draw_batch(
            rng, num_demes=num_demes, count=DRAWS_PER_STRUCTURE, ranges=ranges, sample_sizes=sample_sizes
        )
        sizes = [length - 1 for length in truth.shape[1:]]
        (spectra,) = wheel._spectra_of_slices(slices, torch.tensor(numbers, device=wheel.device), sizes)
        predicted = spectra.flatten(1).cpu().numpy() / (4 * ROOT_SIZE)
        errors.append(rms_error(predicted, truth.reshape(predicted.shape)))
    return np.concatenate(errors)


def measure_error(
    wheel: BalanceWheel, seed: Sequence[int], num_structures: int
) -> dict[str, dict[str, float]]:
    rng = np.random.default_rng(seed)
    report = {}
    for name, case in CASES.items():
        errors = random_errors(wheel, rng, *case, num_structures=num_structures)
        median, high = np.quantile(errors, [0.5, 0.95]).tolist()
        report[name] = {"median": median, "95th percentile": high, "graphs": len(errors)}
    return report
