"""From a clean simulation to data as users bring them."""

from typing import NamedTuple

import numpy as np

from tsneural.arg.sites import (
    Sites,
    allele_counts,
    minor_as_derived,
    pair_differences,
    swap_alleles,
)
from tsneural.arg.training.simulation import LENGTH, Simulation
from tsneural.data.variants.records import MISSING


class Example(NamedTuple):
    sites: Sites
    simulation: Simulation
    haplotypes: np.ndarray
    time_unit: float  # in generations
    reverse: bool
    excess: float  # ln of recombination per mutation, as simulated over as stated

    def truth(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's ancestor and ln coalescence time, as (positions, pairs)."""
        positions = np.clip(LENGTH - positions if self.reverse else positions, 0, LENGTH - 1)
        ancestors = self.simulation.ancestors(self.haplotypes, positions)
        log_times = np.log(np.maximum(self.simulation.times / np.float32(self.time_unit), 1e-4))
        return ancestors, log_times[ancestors]


def draw_example(
    simulation: Simulation, n: int, rng: np.random.Generator, *, time_unit: float | None = None
) -> Example:
    """Subsample ``n`` haplotypes and spoil them. With a ``time_unit``, the rates are stated about right."""
    _, mutation_rate, pair_time = simulation.scales
    haplotypes = rng.permutation(simulation.num_haplotypes)[:n]
    calls = np.unpackbits(simulation.genotypes, axis=1)[:, haplotypes].astype(np.int8)
    calls, polarised = _spoil(calls, rng)

    misstatement = rng.random() if time_unit is None else 1.0
    thinning = rng.uniform(0, 2) if misstatement < 0.07 else 0.0
    map_error = rng.normal(0, 1.0 if 0.07 < misstatement < 0.2 else 0.2)
    mutation_rate *= np.exp(-thinning)
    knots, open_bases = _random_mask(rng)
    derived, called = allele_counts(calls)
    keep = (derived > 0) & (derived < called) & (rng.random(len(calls)) < np.exp(-thinning))
    keep &= np.searchsorted(knots, simulation.positions) % 2 == 1
    if keep.sum() < 2:
        return draw_example(simulation, n, rng, time_unit=time_unit)
    calls, polarised = calls[keep], polarised[keep]
    position = np.concatenate([[0], simulation.positions[keep], [LENGTH]])

    if time_unit is None:  # users' data may be much longer than this, or vary in diversity along the genome
        observed = pair_differences(calls) / (2 * mutation_rate * open_bases[-1])
        time_unit = observed * (pair_time / observed) ** rng.random() * rng.lognormal(0, 0.1)
    genetic_map = simulation.genetic_map if rng.random() < 0.6 else simulation.genetic_map[:, [0, -1]]
    mutation = 2 * time_unit * mutation_rate * np.interp(position, knots, open_bases)
    recombination = 2 * time_unit * np.exp(-map_error) * np.interp(position, *genetic_map)
    reverse = rng.random() < 0.5
    if reverse:
        flipped = (values[-1] - values[::-1] for values in (position, mutation, recombination))
        sites = Sites(calls[::-1].copy(), polarised[::-1].copy(), *flipped)
    else:
        sites = Sites(calls, polarised, position, mutation, recombination)
    return Example(sites, simulation, haplotypes, time_unit, reverse, thinning + map_error)


def _spoil(calls: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Add repeated mutations, errors, missing calls, and wrong or unknown ancestral states."""
    num_sites, n = calls.shape
    if rng.random() < 0.25:
        repeated = np.flatnonzero(rng.random(num_sites - 1) < rng.uniform(0, 0.07))
        calls[repeated] ^= calls[repeated + 1]
    if rng.random() < 0.35:
        varies = calls.max(axis=1) > 0
        calls ^= varies[:, None] & (rng.random(calls.shape, np.float32) < rng.uniform(0, 0.003))
        calls ^= rng.random((num_sites, 1)) < rng.uniform(0, 0.04)
    if n > 3 and rng.random() < 0.2:
        rates = rng.uniform(0, 0.3) ** 2 * rng.exponential(size=(num_sites, 1)) * rng.exponential(size=n)
        calls[rng.random(calls.shape, np.float32) < rates] = MISSING
        for start in rng.integers(num_sites, size=rng.integers(4)):
            calls[start : start + rng.integers(200), rng.integers(n)] = MISSING
    unknown = rng.choice([0, rng.uniform(0, 0.4), 1], p=[0.7, 0.1, 0.2])
    polarised = np.greater_equal(rng.random(size=(num_sites,)), unknown)
    calls = swap_alleles(calls, ~polarised & (rng.random(num_sites) < 0.5))
    return swap_alleles(calls, minor_as_derived(calls, polarised)), polarised


def _random_mask(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The borders of open and masked intervals in turn, and the open bases before each."""
    num_masked = int(np.exp(rng.uniform(0, 5))) if rng.random() < 0.2 else 0
    lengths = rng.exponential(size=2 * num_masked + 1)
    lengths[1::2] *= rng.uniform(0, 0.4) * lengths[::2].sum() / max(lengths[1::2].sum(), 1e-9)
    lengths *= LENGTH / lengths.sum()
    is_open = np.arange(len(lengths)) % 2 == 0
    return np.cumsum([0, *lengths]), np.cumsum([0, *(lengths * is_open)])
