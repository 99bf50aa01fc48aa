"""From a contig's variants and rates to the networks' units, leaving out what is no evidence.

The unit of time is the mean pair coalescence time, estimated as pi / (2 mu L) from the mean number of
differences pi over L open bases (Tajima 1983). There mu counts only the mutations at sites that keep to two
alleles; see ``biallelic_share``.
"""

import dataclasses

import numpy as np
import tskit

from tsneural.arg.sites import (
    MAX_UNTHREADED,
    Sites,
    allele_counts,
    cell_bounds,
    minor_as_derived,
    pair_differences,
    swap_alleles,
)
from tsneural.data import Variants
from tsneural.data.genome import covered_before, merge_intervals
from tsneural.data.variants.packed import PackedCalls
from tsneural.data.variants.sites import TooFewSites
from tsneural.errors import InputError

MIN_SITES = 10
# With fewer sites, most haplotypes of a cohort are alike, and the ages of rare alleles come out wrong.
COHORT, MIN_SITES_PER_HAPLOTYPE = 1000, 0.15
MIN_SINGLETON_RATIO = 0.15  # of the share of singletons that a constant size gives
MIN_EXPECTED_SINGLETONS = 30
MAX_EXCESS_RECOMBINATION = 4.0
MIN_SITES_FOR_EXCESS = 600  # with fewer, the network takes a short region for a thinned one
# In a small sample an array keeps some singletons, and shows itself by milder signs of both kinds at once.
JOINT_SINGLETON_RATIO, JOINT_EXCESS_RECOMBINATION = 0.8, 1.8


@dataclasses.dataclass(frozen=True)
class Evidence:
    sites: Sites  # with the haplotypes sorted, so that their order in the input cannot matter
    order: np.ndarray  # the input's column for each haplotype
    swapped: np.ndarray  # sites whose alleles were exchanged to make the minor one 1
    time_unit: float  # generations
    bounds: np.ndarray  # of each site's cell, in bases
    masked: np.ndarray  # all that is no evidence: the mask, long gaps and empty flanks
    holes: np.ndarray  # the long ones among those, which get no trees
    mutation_rate: float  # the means over the rest
    recombination_rate: float
    biallelic_share: float


def weigh(
    variants: Variants, mutation: tskit.RateMap, recombination: tskit.RateMap, partners: np.ndarray
) -> Evidence:
    positions, length = variants.positions, variants.sequence_length
    num_sites, n = variants.genotypes.shape
    if num_sites < MIN_SITES:
        raise TooFewSites(
            f"only {num_sites} sites can be used, and at least {MIN_SITES} are needed; give a longer region"
            + "".join(f"; skipped {count:,}: {reason}" for reason, count in variants.skipped.items())
        )
    if n > COHORT and num_sites < (needed := int(MIN_SITES_PER_HAPLOTYPE * n)):
        raise TooFewSites(
            f"only {num_sites:,} sites can be used, and {n:,} haplotypes need at least {needed:,}; give a "
            "longer region, or choose fewer individuals with samples= (--samples)"
        )
    whole = bool(np.all(positions == np.floor(positions)))
    points = np.concatenate([[variants.region[0]], positions, [variants.region[1]]])
    # Where the stretch with no site begins, for the left flank and after each site.
    after = np.concatenate([points[:1], positions + (1 if whole else np.minimum(np.diff(points)[1:] / 2, 1))])
    mass = open_mass(mutation, variants.masked, points)
    if not mass[-2] > mass[1]:
        raise InputError("mutation_rate is zero between all the sites; give a positive rate")
    is_gap = _long_gaps(np.diff(mass), n)
    gaps = np.column_stack([after, points[1:]])[is_gap]
    masked = merge_intervals(np.vstack([[0, points[0]], variants.masked, gaps, [points[-1], length]]))

    open_bases = length - np.diff(masked).sum()
    share = biallelic_share(positions, open_bases)
    mass = share * open_mass(mutation, masked, points)
    is_hole = np.diff(masked)[:, 0] > _gap_limit(n) * open_bases / num_sites
    is_hole |= (masked[:, 0] == 0) | (masked[:, 1] == length)
    holes = masked[is_hole]
    points[0], points[-1] = _open_ends(holes, length)

    time_unit = pair_differences(variants.genotypes) / (2 * (mass[-1] - mass[0]))
    crossovers = recombination.get_cumulative_mass(points)
    sites = Sites(
        PackedCalls.of(variants.genotypes),
        variants.ancestral_known,
        points,
        2 * time_unit * (mass - mass[0]),
        2 * time_unit * (crossovers - crossovers[0]),
        partners,
    )
    order, swapped = np.arange(n), np.zeros(num_sites, bool)
    if n <= MAX_UNTHREADED:
        swapped = minor_as_derived(calls := sites.calls[:], sites.polarised)
        sites = dataclasses.replace(sites, calls=swap_alleles(calls, swapped))
        order = _sorted_haplotypes(sites)
        sites = dataclasses.replace(
            sites, calls=sites.calls.take(order, axis=1), partners=np.argsort(order)[partners[order]]
        )
    bounds = cell_bounds(points)
    bounds[1:-1] = (
        np.ceil(bounds[1:-1]) if whole else np.maximum(bounds[1:-1], np.nextafter(positions[:-1], np.inf))
    )
    mutation_rate, recombination_rate = (
        float(np.ptp(open_mass(rate, masked, points[[0, -1]])) / open_bases)
        for rate in (mutation, recombination)
    )
    return Evidence(
        sites, order, swapped, time_unit, bounds, masked, holes, mutation_rate, recombination_rate, share
    )


def biallelic_share(positions: np.ndarray, open_bases: float) -> float:
    """The share x of the mutations that no third allele hides, by their sites being left out.

    With k mutations a base, of which each after the first makes a third allele half of the time (as when
    transitions are twice as common as transversions), x = exp(-k / 2), and 2 x (1 - x) of the bases have two
    alleles. Counting the other sites would not do, since most files come without them.
    """
    if np.any(positions != np.floor(positions)):
        return 1.0
    return float(1 + np.sqrt(max(1 - 2 * len(positions) / max(open_bases, 1), 0))) / 2


def _sorted_haplotypes(sites: Sites) -> np.ndarray:
    """An order that depends neither on the input's order nor on the phase of unphased singletons."""
    columns = [column.tobytes() for column in sites.with_singletons_on(both=True).T]
    return np.array(sorted(range(len(columns)), key=lambda i: (columns[i], columns[sites.partners[i]])))


def _open_ends(holes: np.ndarray, length: float) -> tuple[float, float]:
    start = holes[0, 1] if len(holes) and holes[0, 0] == 0 else 0.0
    return start, holes[-1, 0] if len(holes) and holes[-1, 1] == length else length


def open_mass(rate: tskit.RateMap, masked: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The integral of a rate up to each point, over the bases that are not masked."""
    mass = rate.get_cumulative_mass(points)
    hidden = rate.get_cumulative_mass(masked.ravel()).reshape(-1, 2)
    return np.maximum.accumulate(mass - covered_before(hidden, mass))


def _gap_limit(n: int) -> float:
    """In mean distances between sites. A few haplotypes can truly be alike over a long way."""
    return 50 + 2000 / n**2


def _long_gaps(gaps: np.ndarray, n: int) -> np.ndarray:
    """Which gaps are too long for chance. The first and the last are the flanks, held to a lower limit."""
    inner = np.sort(gaps[1:-1][gaps[1:-1] > 0])
    typical = inner[: int(np.ceil(0.9 * len(inner)))].mean() / 0.7  # of exponential gaps, the mean of all
    typical = inner[inner <= _gap_limit(n) * typical].mean()
    limits = np.full(len(gaps), _gap_limit(n) * typical)
    limits[[0, -1]] /= 4
    return gaps > limits


def why_too_sparse(sites: Sites, excess: float, num_read: int) -> str | None:
    """Say why the sites cannot be all that the mutation rate gives, or return None if they can be.

    ``excess`` is the ln of the recombination per mutation that the network saw, over what was stated,
    in the ``num_read`` sites that it read.
    """
    n = sites.num_haplotypes
    excess = excess if num_read >= MIN_SITES_FOR_EXCESS else 0.0
    derived, called = allele_counts(sites.calls)
    singletons = np.count_nonzero((derived == 1) | (derived == called - 1))
    expected = len(sites) * n / (n - 1) / np.sum(1 / np.arange(1, n))
    least = JOINT_SINGLETON_RATIO if excess > np.log(JOINT_EXCESS_RECOMBINATION) else MIN_SINGLETON_RATIO
    if expected >= MIN_EXPECTED_SINGLETONS and n > 3 and singletons < least * expected:
        return (
            f"rare variants are missing, as on an array or after a frequency filter "
            f"({singletons:,} singletons where about {expected:,.0f} are expected)"
        )
    if excess > np.log(MAX_EXCESS_RECOMBINATION):
        return (
            f"the sites show about {np.exp(excess):.0f} times more recombination per mutation than the rates "
            "allow, as if most were left out"
        )
    return None
