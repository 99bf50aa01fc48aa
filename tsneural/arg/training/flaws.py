"""The flaws of real calls: how often each is drawn, and what it does to clean genotypes.

Person k has the haplotypes 2 k and 2 k + 1.
"""

from typing import NamedTuple

import numpy as np

from tsneural.arg.sites import allele_counts, minor_as_derived, pair_differences, swap_alleles
from tsneural.arg.training.phasing import rephase, usual_scrambling
from tsneural.data.variants.records import MISSING

# Flaws come together: an example takes one of these as the chance of each.
CHANCES_OF_A_FLAW = {0.0: 0.3, 0.3: 0.45, 0.75: 0.25}
TYPICAL_RATE = 0.02  # of switches and of false heterozygotes


class Flaws(NamedTuple):
    """What is wrong with one data set. By default, nothing."""

    rephased: float = 0.0  # the rate of switches that a statistical method starts from; 0 if none ran
    switches: float = 0.0  # per heterozygous site
    false_heterozygotes: float = 0.0  # for each true one
    missed_heterozygotes: float = 0.0  # their share
    wrong_calls: float = 0.0  # per call, at sites that vary
    repeats: float = 0.0  # the share of sites with a second mutation
    wrong_ancestors: float = 0.0
    unknown_ancestors: float = 0.0
    missing: float = 0.0  # per call
    gaps: float = 0.0  # the share of people who lack calls over a long stretch
    map_error: float = 0.0  # ln of the recombination rate, as simulated over as stated
    flat_map: bool = False  # whether only its mean is stated
    thinning: float = 0.0  # minus ln of the share of sites that are kept

    @property
    def signs(self) -> list[float]:
        """What the pair network should see of them; see ``Topology.signs``."""
        rates = (np.minimum(self.switches + self.rephased / 2, 5 * TYPICAL_RATE), self.false_heterozygotes)
        return [self.thinning + self.map_error, *(np.sqrt(rate / TYPICAL_RATE) for rate in rates)]


def draw_partners(n: int, rng: np.random.Generator) -> np.ndarray:
    """The ``partners`` of ``Sites``: of trusted phase, of diploids, or of diploids and haploids."""
    diploids = rng.choice([0, n // 2, rng.integers(n // 2 + 1)], p=[0.27, 0.66, 0.07])
    return np.arange(n) ^ (np.arange(n) < 2 * diploids)


def draw_flaws(partners: np.ndarray, rng: np.random.Generator, *, thinned: bool = True) -> Flaws:
    """Draw for data with these ``partners``. Unless ``thinned``, no sites are left out."""
    n, trusted = len(partners), partners[0] == 0
    chance = rng.choice(list(CHANCES_OF_A_FLAW), p=list(CHANCES_OF_A_FLAW.values()))

    def rate(low: float, high: float, share: float = 1.0) -> float:
        return low * (high / low) ** rng.random() * (rng.random() < share * chance)

    # A panel, or a larger sample that these people were taken from, makes the phasing better.
    scrambled = min(usual_scrambling(n) * 2.5 * 0.03 ** (rng.random() ** 1.5), 0.5)
    return Flaws(
        rephased=scrambled * (not trusted and n > 2 and rng.random() < 0.45),
        switches=rate(0.002, 0.05, 0.4 if trusted else 1.0) * (n > 2),
        false_heterozygotes=rate(0.003, 0.06),
        missed_heterozygotes=rate(0.01, 0.12),
        wrong_calls=rate(0.0004, 0.003),
        repeats=rate(0.005, 0.07, 0.7),
        wrong_ancestors=rate(0.005, 0.04),
        unknown_ancestors=float(rng.choice([0, rng.uniform(0, 0.4), 1], p=[0.7, 0.1, 0.2])),
        missing=rate(0.002, 0.09, 0.5) * (n > 3),
        gaps=rate(0.03, 0.4, 0.6) * (n > 3),
        map_error=rng.normal(0, 0.9 if rng.random() < chance else 0.15),
        flat_map=rng.random() < 0.4,
        thinning=rng.uniform(0, 2) * (thinned and rng.random() < 0.06),
    )


def add_false_sites(
    calls: np.ndarray, positions: np.ndarray, rate: float, length: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Add singletons at random places, ``rate`` for each true heterozygote of each person."""
    n = calls.shape[1]
    count = rng.poisson(rate * pair_differences(calls) * n / 2)
    false = np.eye(n, dtype=np.int8)[rng.integers(n, size=count)]
    positions = np.concatenate([positions, rng.uniform(0, length, count)])
    order = np.argsort(positions)
    return np.concatenate([calls, false])[order], positions[order]


def miscall(clean: np.ndarray, flaws: Flaws, rng: np.random.Generator) -> np.ndarray:
    """Return the calls with repeated mutations, wrong calls and missed heterozygotes."""
    calls, paired = clean.copy(), clean.shape[1] // 2 * 2
    repeated = np.flatnonzero(rng.random(len(calls)) < flaws.repeats)
    calls[repeated] ^= calls[repeated - 1]
    if flaws.wrong_calls:
        calls ^= rng.random(calls.shape, np.float32) < flaws.wrong_calls
    if flaws.missed_heterozygotes:
        first, second = calls[:, 0:paired:2], calls[:, 1:paired:2]
        missed = (first != second) & (rng.random(first.shape, np.float32) < flaws.missed_heterozygotes)
        # Callers lean to the reference, which is like one more haplotype.
        reference = rng.random((len(calls), 1)) < calls.mean(axis=1, keepdims=True)
        first[:], second[:] = np.where(missed, reference, first), np.where(missed, reference, second)
    return calls


def draw_phase(
    calls: np.ndarray, positions: np.ndarray, partners: np.ndarray, flaws: Flaws, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the true column of each call as it will be given, and of each haplotype around each site.

    They differ at singletons, whose phase is a toss of a coin unless it is trusted.
    """
    num_sites, n = calls.shape
    people = np.arange(n) // 2
    derived = calls.sum(axis=1)
    shared = np.minimum(derived, n - derived) > 1
    switched = np.zeros((num_sites, (n + 1) // 2), bool)
    known = int(np.count_nonzero(partners != np.arange(n))) // 2
    if shared.any() and (flaws.rephased or flaws.switches):
        count = known or n // 2  # trusted phase has switches too
        rows = calls[shared]
        differs = rows[:, 0 : 2 * count : 2] != rows[:, 1 : 2 * count : 2]
        parity = rephase(rows, count, flaws.rephased, rng) if flaws.rephased else np.zeros_like(differs)
        parity ^= np.logical_xor.accumulate(differs & (rng.random(differs.shape) < flaws.switches))
        for person in np.flatnonzero(differs.any(axis=0)):
            # Between two heterozygous sites nothing shows where the switch is.
            at = differs[:, person]
            switched[:, person] = np.interp(positions, positions[shared][at], parity[at, person]) > 0.5
    around = np.arange(n) ^ switched[:, people]
    tossed = ~shared[:, None] & (rng.random((num_sites, 1)) < 0.5) & (people < known)
    return around ^ tossed, around


def hide(calls: np.ndarray, flaws: Flaws, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the calls with missing ones and wrong or unknown ancestral alleles, and which are known."""
    num_sites, n = calls.shape
    people = np.arange(n) // 2
    calls = calls ^ (rng.random((num_sites, 1)) < flaws.wrong_ancestors)
    if flaws.missing:
        rates = flaws.missing * rng.exponential(size=(num_sites, 1)) * rng.exponential(size=people[-1] + 1)
        calls[(rng.random(rates.shape) < rates)[:, people]] = MISSING
    for person in rng.permutation(people[-1] + 1)[: int(np.ceil(flaws.gaps * n / 2))]:
        middle, reach = rng.integers(num_sites), int(np.exp(rng.uniform(np.log(15), np.log(4000))))
        lost = slice(2 * person + (rng.random() < 0.15), 2 * person + 2)
        calls[max(middle - reach, 0) : middle + reach, lost] = MISSING
    polarised = np.greater_equal(rng.random(size=(num_sites,)), flaws.unknown_ancestors)
    calls = swap_alleles(calls, ~polarised & (rng.random(num_sites) < 0.5))
    return swap_alleles(calls, minor_as_derived(calls, polarised)), polarised


def varies(calls: np.ndarray) -> np.ndarray:
    derived, called = allele_counts(calls)
    return (derived > 0) & (derived < called)
