"""From a clean simulation to data as users bring them."""

from typing import NamedTuple

import numpy as np

from tsneural.arg.sites import Sites, pair_differences
from tsneural.arg.training.flaws import Flaws, add_false_sites, draw_phase, hide, miscall, varies
from tsneural.arg.training.simulation import LENGTH, Simulation


class Example(NamedTuple):
    sites: Sites
    simulation: Simulation
    haplotypes: np.ndarray  # (sites, n): the simulation's haplotype that each column follows there
    clean: np.ndarray  # the calls without errors, in the phase that they were given
    time_unit: float  # in generations
    reverse: bool
    flaws: Flaws

    def truth(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's ancestor and ln coalescence time, as (positions, pairs)."""
        nearest = np.interp(positions, self.sites.position[1:-1], np.arange(len(self.sites))).round()
        positions = np.clip(LENGTH - positions if self.reverse else positions, 0, LENGTH - 1)
        ancestors = self.simulation.ancestors(self.haplotypes[nearest.astype(int)], positions)
        log_times = np.log(np.maximum(self.simulation.times / np.float32(self.time_unit), 1e-4))
        return ancestors, log_times[ancestors]


def draw_example(
    simulation: Simulation,
    partners: np.ndarray,
    flaws: Flaws,
    rng: np.random.Generator,
    *,
    time_unit: float | None = None,
) -> Example:
    """Subsample a haplotype for each of ``partners``, and give them the ``flaws``."""
    _, mutation_rate, pair_time = simulation.scales
    haplotypes = _choose_people(simulation.num_haplotypes, rng)[: len(partners)]
    clean = np.unpackbits(simulation.genotypes, axis=1)[:, haplotypes].astype(np.int8)
    knots, open_bases = _random_mask(rng)
    keep = varies(clean) & (rng.random(len(clean)) < np.exp(-flaws.thinning))
    clean, positions = add_false_sites(
        clean[keep], simulation.positions[keep], flaws.false_heterozygotes, LENGTH, rng
    )
    if len(clean) < 2:
        return draw_example(simulation, partners, flaws._replace(thinning=0), rng, time_unit=time_unit)
    calls = miscall(clean, flaws, rng)
    given, around = draw_phase(calls, positions, partners, flaws, rng)
    calls, clean = (np.take_along_axis(each, given, axis=1) for each in (calls, clean))
    calls, polarised = hide(calls, flaws, rng)
    rows = np.flatnonzero(varies(calls) & (np.searchsorted(knots, positions) % 2 == 1))
    if len(rows) < 2:
        return draw_example(simulation, partners, flaws._replace(gaps=0), rng, time_unit=time_unit)
    position = np.concatenate([[0], positions[rows], [LENGTH]])

    mutation_rate *= np.exp(-flaws.thinning)
    if time_unit is None:  # users' data may be much longer than this, or vary in diversity along the genome
        observed = pair_differences(calls[rows]) / (2 * mutation_rate * open_bases[-1])
        time_unit = observed * (pair_time / observed) ** rng.random() * rng.lognormal(0, 0.1)
    genetic_map = simulation.genetic_map[:, [0, -1]] if flaws.flat_map else simulation.genetic_map
    mutation = 2 * time_unit * mutation_rate * np.interp(position, knots, open_bases)
    # A user's unit of time comes from diversity, so thinning shortens it, and hides crossovers too.
    stated = np.exp(-flaws.map_error - flaws.thinning)
    recombination = 2 * time_unit * stated * np.interp(position, *genetic_map)
    reverse = rng.random() < 0.5
    if reverse:
        rows = rows[::-1]
        position, mutation, recombination = (x[-1] - x[::-1] for x in (position, mutation, recombination))
    sites = Sites(calls[rows], polarised[rows], position, mutation, recombination, partners)
    return Example(sites, simulation, haplotypes[around[rows]], clean[rows], time_unit, reverse, flaws)


def _choose_people(n: int, rng: np.random.Generator) -> np.ndarray:
    """The haplotypes in random order, keeping neighbours together, as they are nearly all of one deme."""
    return np.append(2 * rng.permutation(n // 2)[:, None] + [0, 1], np.arange(n // 2 * 2, n))


def _random_mask(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The borders of open and masked intervals in turn, and the open bases before each."""
    num_masked = int(np.exp(rng.uniform(0, 5))) if rng.random() < 0.2 else 0
    lengths = rng.exponential(size=2 * num_masked + 1)
    lengths[1::2] *= rng.uniform(0, 0.4) * lengths[::2].sum() / max(lengths[1::2].sum(), 1e-9)
    lengths *= LENGTH / lengths.sum()
    is_open = np.arange(len(lengths)) % 2 == 0
    return np.cumsum([0, *lengths]), np.cumsum([0, *(lengths * is_open)])
