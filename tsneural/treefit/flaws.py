"""Giving simulated calls the flaws that the user's show: a wrong map, phase errors and false heterozygotes.

Mainspring records its reading of each, as a *sign*. A flaw's *level* is its true size in the same units:

    ln(recombination, true over stated),  sqrt(switch rate / 0.02),  sqrt(false heterozygotes / 0.02)

Signs are drawn towards the mean and vary with demography, so they are only the first guess of the levels.
Round k of simulations then adds (user's signs - its own) / (SLOPE k), which leads to the levels at which
simulations read as the user's data do (Robbins and Monro 1951, Annals of Mathematical Statistics 22:400).
"""

import dataclasses
import math
from typing import Self

import numpy as np
import tskit

from tsneural.arg.training.flaws import TYPICAL_RATE, Flaws, add_false_sites, draw_phase
from tsneural.arg.training.phasing import usual_scrambling
from tsneural.data import Variants

SLOPE = 0.7  # of a sign by its level
LOWEST, HIGHEST = np.array([-1.5, 0, 0]), np.array([1.5, 2.3, 1.8])  # about those of the training
MAX_SWITCH_RATE = 0.1  # signs tell no higher ones apart
MAX_REPHASED = 64  # haplotypes; programs err at under 1% of sites in more, and the imitation is quadratic


@dataclasses.dataclass(frozen=True, eq=False)
class FlawLevels:
    """The ``levels`` to simulate, after ``num_steps`` towards those that give the user's signs, ``aim``."""

    aim: np.ndarray
    levels: np.ndarray
    num_steps: int = 0

    @classmethod
    def first_guess(cls, signs: np.ndarray) -> Self:
        return cls(signs, signs.clip(LOWEST, HIGHEST))

    def after(self, signs: np.ndarray) -> Self:
        """Return better levels, from the ``signs`` of simulations at these."""
        levels = self.levels + (self.aim - signs) / (SLOPE * (self.num_steps + 1))
        return type(self)(self.aim, levels.clip(LOWEST, HIGHEST), self.num_steps + 1)

    @property
    def map_factor(self) -> float:
        return math.exp(self.levels[0])

    @property
    def switch_rate(self) -> float:
        return float(TYPICAL_RATE * self.levels[1] ** 2)

    @property
    def false_rate(self) -> float:
        return float(TYPICAL_RATE * self.levels[2] ** 2)

    def describe(self) -> str:
        return (
            f"To read as your calls do, the simulations have phase switches at about {self.switch_rate:.1%} "
            f"of heterozygous sites, {self.false_rate:.1%} false heterozygotes, and {self.map_factor:.2f} "
            "times the stated recombination."
        )

    def spoil(
        self,
        variants: Variants,
        mutation_rate: tskit.RateMap,
        singletons_phased: bool,
        rng: np.random.Generator,
    ) -> Variants:
        """Return simulated variants with false heterozygotes and phase errors."""
        # In this coordinate, masked bases have no length, and so get no false sites.
        masses = mutation_rate.get_cumulative_mass(mutation_rate.position)
        places = mutation_rate.get_cumulative_mass(variants.positions)
        calls, places = add_false_sites(variants.genotypes, places, self.false_rate, masses[-1], rng)
        positions = np.interp(places, masses, mutation_rate.position)
        positions, rows = np.unique(positions.round(3), return_index=True)
        calls = calls[rows]
        is_paired = np.repeat(variants.ploidy == 2, variants.ploidy)
        order = np.argsort(~is_paired, kind="stable")
        if is_paired.any():
            phased = self._phased(calls[:, order], positions, is_paired.sum(), singletons_phased, rng)
            calls[:, order] = phased
        return dataclasses.replace(
            variants,
            positions=positions,
            genotypes=calls,
            alleles=np.resize(variants.alleles, (len(calls), 2)),
            ancestral_known=np.ones(len(calls), bool),
        )

    def _phased(
        self,
        calls: np.ndarray,
        positions: np.ndarray,
        num_paired: int,
        singletons_phased: bool,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Fewer errors than a program makes without a panel go to fewer people; any more fall at random."""
        n = calls.shape[1]
        partners = np.arange(n) ^ (np.arange(n) < num_paired)
        is_statistical = not singletons_phased and 2 < n <= MAX_REPHASED
        usual = min(usual_scrambling(n) / 2, MAX_SWITCH_RATE) * is_statistical
        flaws = Flaws(
            rephased=usual_scrambling(n) * is_statistical, switches=max(self.switch_rate - usual, 0)
        )
        tossed, around = draw_phase(calls, positions, partners, flaws, rng)
        columns = around if singletons_phased else tossed
        if self.switch_rate < usual:
            ranks = (rng.permutation(num_paired // 2) + rng.random()) / (num_paired // 2)
            spared = np.flatnonzero(np.repeat(ranks > self.switch_rate / usual, 2))
            columns[:, spared] ^= around[:, spared] ^ spared
        return np.take_along_axis(calls, columns, axis=1)


NO_FLAWS = FlawLevels.first_guess(np.zeros(len(LOWEST)))
