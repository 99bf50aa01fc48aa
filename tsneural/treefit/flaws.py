"""Giving simulated calls the flaws that the user's show: phase errors, and a wrong recombination rate.

A program's phase errors leave no mark but one: it puts singletons on either haplotype at random. Where the
user's are so placed, simulations are phased by an imitation of such a program.

Of the other two flaws Mainspring records a reading, or *sign*. A *level* is the truth in the same units:

    ln(recombination, true over stated),  sqrt(rate of random switches / 0.02)

Signs are drawn towards the mean and vary with demography, so they are only the first guess of the levels.
Round k of simulations then adds (user's signs - its own) / (SLOPE k), which leads towards the levels at which
simulations read as the user's data do (Robbins and Monro 1951, Annals of Mathematical Statistics 22:400).
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import tskit

from tsneural.arg.individuals import look_tossed, partners_of
from tsneural.arg.record import Record
from tsneural.arg.training.flaws import TYPICAL_RATE, Flaws, draw_phase
from tsneural.arg.training.phasing import usual_scrambling
from tsneural.data import Variants, read_variants

SLOPE = 0.7  # of a sign by its level
LOWEST, HIGHEST = (-1.5, 0), (1.5, 1.6)  # about those of the training
MAX_REPHASED = 64  # haplotypes; programs err at under 1% of sites in more, and the imitation is quadratic


def signs_of(ts: tskit.TreeSequence) -> np.ndarray:
    return np.array(Record.of(ts).signs[: len(LOWEST)])


@dataclasses.dataclass(frozen=True, eq=False)
class FlawLevels:
    """The ``levels`` to simulate, after ``num_steps`` towards those that give the user's signs, ``aim``."""

    aim: np.ndarray
    levels: np.ndarray
    is_rephased: bool = False
    num_steps: int = 0

    @classmethod
    def first_guess(cls, trees: Sequence[tskit.TreeSequence]) -> Self:
        signs = np.average(list(map(signs_of, trees)), axis=0, weights=[ts.num_sites for ts in trees])
        largest, is_rephased = max(trees, key=lambda ts: ts.num_sites), False
        if largest.num_samples <= MAX_REPHASED:
            variants = read_variants(largest, inbred=False)
            is_rephased = look_tossed(variants.genotypes, partners_of(variants, singletons_phased=False))
        return cls(signs, signs.clip(LOWEST, HIGHEST), is_rephased)

    def after(self, signs: np.ndarray) -> Self:
        """Return better levels, from the ``signs`` of simulations at these."""
        levels = self.levels + (self.aim - signs) / (SLOPE * (self.num_steps + 1))
        return dataclasses.replace(self, levels=levels.clip(LOWEST, HIGHEST), num_steps=self.num_steps + 1)

    @property
    def map_factor(self) -> float:
        return math.exp(self.levels[0])

    @property
    def switch_rate(self) -> float:
        return float(TYPICAL_RATE * self.levels[1] ** 2)

    def describe(self) -> str:
        phasing = "the errors of statistical phasing, " * self.is_rephased
        return (
            f"To read as your calls do, the simulations have {phasing}random switches of phase at "
            f"{self.switch_rate:.1%} of heterozygous sites, and {self.map_factor:.2f} times the stated "
            "recombination."
        )

    def phased(self, variants: Variants, rng: np.random.Generator) -> Variants:
        """Return simulated variants with these errors of phase."""
        is_paired = np.repeat(variants.ploidy == 2, variants.ploidy)
        if not is_paired.any():
            return variants
        order, n = np.argsort(~is_paired, kind="stable"), len(is_paired)  # draw_phase takes diploids first
        calls, partners = variants.genotypes[:, order], np.arange(n) ^ is_paired[order]
        flaws = Flaws(rephased=usual_scrambling(n) * self.is_rephased, switches=self.switch_rate)
        tossed, around = draw_phase(calls, variants.positions, partners, flaws, rng)
        calls = np.take_along_axis(calls, tossed if self.is_rephased else around, axis=1)
        return dataclasses.replace(variants, genotypes=calls.take(np.argsort(order), axis=1))


NO_FLAWS = FlawLevels(np.zeros(len(LOWEST)), np.zeros(len(LOWEST)))
