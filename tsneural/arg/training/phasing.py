"""A quick imitation of statistical phasing, whose errors make matches between haplotypes long.

At each of a person's heterozygous sites, the two haplotypes are joined straight or crossed with chances in
proportion to

    (f1 . b1) (f2 . b2)    and    (f1 . b2) (f2 . b1)

where f and b are their forward and backward probabilities of copying from each other haplotype (Li and
Stephens 2003). Beagle 5 phases in this way (Browning, Tian, Zhou and Browning 2021). The imitation starts
from the truth with random switches, and mends some of them. With ``usual_scrambling`` it errs about as often
as Beagle does without a panel: at 30% of shared heterozygous sites with 4 people, 5% with 10 and 1% with 25.
"""

import numpy as np

from tsneural.jit import jit

NUM_SWEEPS = 3
MISMATCH = 0.002
JUMPS = (0.6, 1.8)  # between donors, per site, times the number of haplotypes


def usual_scrambling(n: int) -> float:
    """The rate of switches to start from, to match Beagle on ``n`` haplotypes."""
    return min(32 / n**2, 0.5)


def rephase(calls: np.ndarray, num_people: int, scrambled: float, rng: np.random.Generator) -> np.ndarray:
    """Return where each of the first people's two haplotypes are exchanged, as (sites, people)."""
    jump = JUMPS[0] * (JUMPS[1] / JUMPS[0]) ** rng.random()
    first, second = (slice(copy, 2 * num_people, 2) for copy in range(2))
    differs = calls[:, first] != calls[:, second]
    phased = calls.copy()
    start = differs & np.logical_xor.accumulate(differs & (rng.random(differs.shape) < scrambled))
    phased[:, first] ^= start
    phased[:, second] ^= start
    # The last sweep leans to the likelier choice.
    for temperature in [1.0] * (NUM_SWEEPS - 1) + [rng.random()]:
        odds = np.exp(temperature * rng.logistic(size=differs.shape))
        _sweep(phased, odds, np.float32(jump / calls.shape[1]))
    return phased[:, first] != calls[:, first]


@jit(fastmath=True)
def _sweep(calls: np.ndarray, odds: np.ndarray, jump: np.float32) -> None:
    """Phase each person again, crossing the haplotypes where the odds of that exceed ``odds``."""
    num_sites, n = calls.shape
    backward = np.empty((num_sites + 1, 2, n), np.float32)
    forward, donors = np.empty((2, n), np.float32), np.empty(n, np.float32)
    for person in range(odds.shape[1]):
        own = 2 * person
        donors[:] = 1 / (n - 2)
        donors[own : own + 2] = 0
        for copy in range(2):
            backward[num_sites, copy], forward[copy] = donors, donors
            for site in range(num_sites - 1, -1, -1):
                row = calls[site]
                _step(backward[site + 1, copy], backward[site, copy], row, row[own + copy], donors, jump)
        crossed = 0
        for site in range(num_sites):
            row = calls[site]
            if row[own] != row[own + 1]:
                a = b = c = d = np.float32(0)
                for k in range(n):
                    a += forward[0, k] * backward[site, 0, k]
                    b += forward[1, k] * backward[site, 1, k]
                    c += forward[0, k] * backward[site, 1, k]
                    d += forward[1, k] * backward[site, 0, k]
                stay, change = (c * d, a * b) if crossed else (a * b, c * d)
                crossed ^= change > odds[site, person] * stay
                row[own] ^= crossed
                row[own + 1] ^= crossed
            for copy in range(2):
                _step(forward[copy], forward[copy], row, row[own + copy], donors, jump)


@jit(inline="always", fastmath=True)
def _step(
    before: np.ndarray, after: np.ndarray, row: np.ndarray, allele: int, donors: np.ndarray, jump: np.float32
) -> None:
    total = np.float32(0)
    for k in range(len(row)):
        after[k] = before[k] * (np.float32(1) if row[k] == allele else np.float32(MISMATCH))
        total += after[k]
    scale = (np.float32(1) - jump) / total
    for k in range(len(row)):
        after[k] = after[k] * scale + jump * donors[k]
