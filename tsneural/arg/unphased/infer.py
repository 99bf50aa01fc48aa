"""From variants of any phase, over any number of contigs, to draws of the size through time."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tskit
from tqdm.auto import tqdm

from tsneural.arg.individuals import ploidy_of
from tsneural.arg.inputs import read_rate
from tsneural.arg.sizes.decoder import TIMES
from tsneural.arg.study.contigs import NOT_AUTOSOMES, Study, contig_keys
from tsneural.arg.study.notes import Notes
from tsneural.arg.unphased import smc
from tsneural.arg.unphased.posterior import draw_parameters, draw_sizes
from tsneural.arg.unphased.prior import NUM_EPOCHS, models_of
from tsneural.arg.unphased.spectrum import FoldedSpectrum, spectrum_of
from tsneural.arg.unphased.stretches import Stretch, gather, stretches_of
from tsneural.data.contig import MAX_SHARE_REMOVED, read_variants
from tsneural.data.inspection.frequencies import share_removed
from tsneural.data.inspection.stream import Treatment, read_inspected
from tsneural.data.variants.records import Source
from tsneural.data.variants.sites import TooFewSites
from tsneural.errors import InputError
from tsneural.inference.size_history import SizeHistory
from tsneural.parallel import one_blas_thread

PART_BYTES = 2**26  # of a contig's records, at once
CHUNKS_TO_INSPECT = 8
MAX_EXCESS_RECOMBINATION = 8.0
JOINT_SLOPE, JOINT_SINGLETON_RATIO = 0.8, 0.7
OVERRULE = "or pass check_density=False (--no-density-check)"


class Origin(NamedTuple):
    """A source, with what ``ploidy_of`` needs to know of it."""

    source: Source
    trees: tskit.TreeSequence | None = None
    is_bare: bool = False


def history_from_variants(
    sources: Sequence[Origin],
    individuals: Sequence[np.ndarray],
    rates: dict[str, Any],
    *,
    ploidy: float | None,
    num_draws: int,
    random_seed: int,
    num_threads: int | None,
    **reading: Any,
) -> SizeHistory:
    """Pool the ``individuals`` of each source. The keywords are those of ``infer_size_history``."""
    reader = _Reader(rates, **reading)
    with reader.notes.listening():
        genome = gather(itertools.chain.from_iterable(map(reader.read, sources, individuals, strict=True)))
    rng = np.random.default_rng(random_seed)
    with one_blas_thread():
        spectrum = spectrum_of(genome)
        parameters = draw_parameters(genome, spectrum, num_draws, rng, num_threads)
    model = np.median(models_of(parameters[:1000])[0], axis=0)
    excess = np.exp(model[smc.RATE])
    if reader.check_density:
        _check_density(spectrum, excess)
    lines = [
        f"Used {sum(map(len, genome.blocks)):,} sites; {genome.heterozygosity:.3g} of the bases are "
        f"heterozygous. Long gaps and empty flanks, {genome.gap_bases:,.0f} bases, were no evidence.",
        f"The fit has {excess:.2g} times the stated recombination, {model[smc.ERROR]:.1%} false "
        f"heterozygotes and {model[smc.GAPS].sum():.1%} of the genome in other gaps.",
    ]
    sizes = draw_sizes(parameters, TIMES, rng)
    ploidy = ploidy or genome.stretches[0].ploidy
    notes = (*reader.notes.lines, *lines)
    return SizeHistory(
        genome.time_unit * TIMES, genome.time_unit * sizes / ploidy, random_seed, ploidy, notes
    )


def _check_density(spectrum: FoldedSpectrum, excess: float) -> None:
    """A fall in size removes rare variants too, but only leaving sites out also passes for recombination."""
    constant = spectrum.expected(np.ones((1, NUM_EPOCHS)), np.zeros(1))[0][0]
    singletons = np.exp(spectrum.log_shares[0] - constant[0])
    sign = f"the sites show about {excess:.2g} times more recombination per mutation than the rates allow"
    if singletons < min(JOINT_SLOPE * (excess - 1), JOINT_SINGLETON_RATIO):
        sign = f"singletons are {singletons:.0%} of what a constant size gives, and {sign}, as on an array"
    elif excess <= MAX_EXCESS_RECOMBINATION:
        return
    raise InputError(f"{sign}; use all sites, mask what was not sequenced, correct the rates, {OVERRULE}")


@dataclasses.dataclass
class _Reader:
    rates: dict[str, Any]
    region: Any
    mask: Any
    skip_contigs: str | Iterable[str] | None
    treatment: Treatment
    check_density: bool
    progress: bool
    notes: Notes = dataclasses.field(default_factory=Notes)

    def read(self, origin: Origin, chosen: np.ndarray) -> Iterator[Stretch]:
        source = origin.source
        treatment, names = self._inspect(source, chosen), [source.individuals[index] for index in chosen]
        used: set[str] = set()
        for unwanted in (NOT_AUTOSOMES, ()) if self.skip_contigs is None else (self.skip_contigs,):
            study = Study(
                source, chosen, self.rates, region=self.region, mask=self.mask, skip_contigs=unwanted
            )
            for contig in tqdm(study.contigs(PART_BYTES), "contigs", disable=not self.progress):
                try:
                    variants = read_variants(
                        contig.source, samples=names, require_phase=False, **contig.options, **treatment
                    )
                except TooFewSites as error:
                    study.skipped[contig.name] = str(error)
                    continue
                used.add(contig.name)
                ploidy = ploidy_of(variants, origin.trees, bare=origin.is_bare)
                maps = (read_rate(name, rate, variants) for name, rate in contig.rates.items())
                yield from stretches_of(variants, ploidy, *maps)
            if used or not contig_keys(study.skipped) & contig_keys(NOT_AUTOSOMES):
                break
        study.skipped = {name: reason for name, reason in study.skipped.items() if name not in used}
        study.report(len(used))

    def _inspect(self, source: Source, chosen: np.ndarray) -> dict[str, Any]:
        """Judge the start of the source for all of it, since a short contig would not show what was done."""
        treatment = self.treatment.keywords()
        stream, widths = read_inspected(
            lambda chunks: [
                sites.genotypes.shape[2] for sites in itertools.islice(chunks, CHUNKS_TO_INSPECT)
            ],
            source,
            [chosen],
            self.treatment,
            region=self.region,
            ancestral="unknown",
        )
        if stream.lines is None or not widths:
            return treatment
        count, sign = stream.frequency_filter()
        removed = share_removed(count, max(widths) * len(chosen), len(chosen) / len(source.individuals))
        if self.check_density and removed > MAX_SHARE_REMOVED:
            raise InputError(f"{source.name} cannot be dated: {sign}; use the unfiltered calls, {OVERRULE}")
        for line in stream.findings():
            logging.getLogger(read_variants.__module__).warning("%s", line)
        inbred = bool(stream.lines[0]) if stream.lines.all() == stream.lines.any() else None
        return treatment | {"min_allele_count": 1, "inbred": inbred}
