"""Reading the genotypes and rates of an inference, and refusing what Mainspring cannot take."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tskit

from tsneural.arg.individuals import read_demes
from tsneural.arg.record import KEY
from tsneural.arg.tables import source_nodes
from tsneural.data import Variants, load_trees, read_rate_map, read_variants
from tsneural.data.formats import Format, format_of, is_path
from tsneural.data.inspection.stream import InspectedStream, Treatment
from tsneural.data.variants.records import ABSENT, Source
from tsneural.data.variants.samples import choose_individuals
from tsneural.data.variants.sources import open_source
from tsneural.errors import InputError

MAX_HAPLOTYPES = 50_000
MAX_RATE = 1e-3  # per base and generation


def read_input(
    source: Any, samples: Any, table: Any, treatment: Treatment, **options: Any
) -> tuple[Variants, tskit.TreeSequence | None, list[str] | None]:
    """Return the variants, the tree sequence that they came from, and each individual's deme by ``table``."""
    if is_path(source) and format_of(source) is Format.TREES:
        source = load_trees(source)
    trees = source if isinstance(source, tskit.TreeSequence) else None
    if (
        trees is not None
        and treatment.inbred is None
        and isinstance(trees.metadata, dict)
        and KEY in trees.metadata
    ):
        treatment = replace(
            treatment, inbred=False
        )  # our own trees keep their haplotypes when inferred again
    samples = list(samples) if isinstance(samples, Iterator) else samples  # it is read twice
    demes = None
    if table is not None:
        if isinstance(source, Variants):
            raise InputError("these variants are already read; give their source with demes_of_samples")
        demes = read_demes(open_source(source), table, samples)
        samples = list(demes)
    if is_path(source) or isinstance(source, tskit.TreeSequence | Source):
        _check_first_site(source, samples, treatment, options)
    variants = read_variants(source, samples=samples, packed=True, **treatment.keywords(), **options)
    _check_ploidies(variants.ploidy)
    if trees is not None and trees.nodes_time[source_nodes(trees, variants)].any():
        raise InputError("some samples are ancient; choose those of the present with samples= (--samples)")
    return variants, trees, None if demes is None else [demes[name] for name in variants.individuals]


def _check_first_site(source: Any, samples: Any, treatment: Treatment, options: dict[str, Any]) -> None:
    """Refuse too large a sample before a whole chromosome of it is read."""
    opened = open_source(source)
    chosen = choose_individuals(opened, samples)
    if 2 * len(chosen) > MAX_HAPLOTYPES:
        for sites in InspectedStream(opened, [chosen], treatment, **options):
            return _check_ploidies(np.count_nonzero(sites.genotypes[0] != ABSENT, axis=1))


def _check_ploidies(ploidy: np.ndarray) -> None:
    if ploidy.sum() > MAX_HAPLOTYPES:
        raise InputError(
            f"there are {ploidy.sum():,} haplotypes, over the limit of {MAX_HAPLOTYPES:,}; choose at most "
            f"{MAX_HAPLOTYPES // ploidy.max():,} individuals with samples= (--samples)"
        )


def read_rate(name: str, rate: Any, variants: Variants) -> tskit.RateMap:
    span = (variants.positions[0], variants.positions[-1])
    rates = read_rate_map(
        rate, sequence_length=variants.sequence_length, contig=variants.contig, region=span, name=name
    )
    if rates.mean_rate > MAX_RATE:
        raise InputError(f"{name} is {rates.mean_rate:.3g}; give it per base and generation, such as 1.25e-8")
    return rates
