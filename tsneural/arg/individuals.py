"""Who the haplotypes belong to: which two are one person's, how many make an individual, and their demes."""

import logging
from typing import Any

import numpy as np
import tskit

from tsneural.arg.record import KEY, Record
from tsneural.data import Variants
from tsneural.data.tables import listed
from tsneural.data.variants.packed import row_blocks
from tsneural.data.variants.records import MISSING, Source
from tsneural.data.variants.samples import choose_individuals, group_individuals
from tsneural.demography.sources import simulation_parameters
from tsneural.errors import InputError

logger = logging.getLogger(__name__)

X_PLOIDY = 1.5  # with as many males as females
MIN_STANDARD_ERRORS = 4


def partners_of(variants: Variants, singletons_phased: bool) -> np.ndarray:
    """The ``partners`` of ``Sites``. Bare haplotypes are paired in order if their singletons show that."""
    own = np.arange(variants.genotypes.shape[1])
    first = np.repeat(_first_columns(variants), variants.ploidy)
    other = (own - first) ^ 1
    partners = np.where(other < np.repeat(variants.ploidy, variants.ploidy), first + other, own)
    if variants.ploidy.max() == 1 and len(own) % 2 == 0 and look_tossed(variants.genotypes, own ^ 1):
        partners = own ^ 1
    if not singletons_phased:
        return partners
    if look_tossed(variants.genotypes, partners):
        logger.warning(
            "The singletons look phased at random, as by Beagle or SHAPEIT, which passes for recent growth; "
            "leave out singletons_phased=True (--singletons-phased)."
        )
    return own


def look_tossed(genotypes: np.ndarray, partners: np.ndarray) -> bool:
    """Whether the next singleton is about as often on a carrier's partner as on the carrier.

    In true phase, singletons come in runs on long branches, and the partner is like any stranger.
    """
    carried = (block == 1 for block in row_blocks(genotypes))
    carriers = np.concatenate([rows[np.count_nonzero(rows, axis=1) == 1].argmax(axis=1) for rows in carried])
    carriers = carriers[partners[carriers] != carriers]
    if (n := np.count_nonzero(partners != np.arange(len(partners)))) < 4:
        return False
    same, partner = (np.count_nonzero(carriers[1:] == each[:-1]) for each in (carriers, partners[carriers]))
    stranger = (len(carriers) - same - partner) / (n - 2)
    return bool(partner - stranger > max((same - stranger) / 2, MIN_STANDARD_ERRORS * np.sqrt(stranger + 2)))


def ploidy_of(variants: Variants, trees: tskit.TreeSequence | None, *, bare: bool) -> float:
    """The copies of the contig in an average individual. ``bare`` haplotypes are taken for diploids'."""
    # A male may be written as a diploid, and have his second X called only in the pseudoautosomal regions.
    called = sum(np.count_nonzero(block != MISSING, axis=0) for block in row_blocks(variants.genotypes))
    starts = _first_columns(variants)
    counted = 2 * called >= np.repeat(np.maximum.reduceat(called, starts), variants.ploidy)
    copies = np.add.reduceat(counted, starts, dtype=int)
    if trees is not None and isinstance(trees.metadata, dict) and KEY in trees.metadata:
        return Record.of(trees).ploidy
    if copies.max() == 1 and trees is not None:  # a lone node is often a genome of a diploid
        return float(simulation_parameters(trees).get("ploidy") or 2)
    if copies.max() == 1:
        return 2.0 if bare or variants.inbred else 1.0
    # Males that are written as homozygotes are read as inbred lines are.
    has_males = trees is None and (not variants.inbred or variants.contig.upper().endswith(("X", "Z")))
    return X_PLOIDY if has_males and (copies.min(), copies.max()) == (1, 2) else float(copies.max())


def _first_columns(variants: Variants) -> np.ndarray:
    return variants.ploidy.cumsum() - variants.ploidy


def read_demes(source: Source, table: Any, samples: Any) -> dict[str, str]:
    """The deme of each individual to use, in order: those of ``samples``, or else all of the table."""
    groups, _ = group_individuals(source, table, None)
    demes = {source.individuals[i]: group.deme for group in groups for i in group.individuals}
    if samples is None:
        return {name: demes[name] for name in source.individuals if name in demes}
    names = [source.individuals[i] for i in choose_individuals(source, samples)]
    if lacking := [name for name in names if name not in demes]:
        raise InputError(f"the sample table gives no deme for {listed(lacking)}; add them, or leave them out")
    return {name: demes[name] for name in names}
