"""From phased genotypes to a dated tree sequence."""

import logging
import os
import time
from concurrent.futures import Executor
from typing import Any

import numpy as np
import tskit

from tsneural.arg import segments
from tsneural.arg.cohorts import Reading, thread_all
from tsneural.arg.evidence import Evidence, weigh, why_too_sparse
from tsneural.arg.fit import ArgFit
from tsneural.arg.individuals import partners_of, ploidy_of
from tsneural.arg.inputs import read_input, read_rate
from tsneural.arg.network import Mainspring, resolve_model
from tsneural.arg.record import ALGORITHM_VERSION, Record
from tsneural.arg.sites import MAX_UNTHREADED, Sites, allele_counts
from tsneural.arg.tables import JSON, add_provenance, build_tables
from tsneural.arg.trees.dated import DatedTrees
from tsneural.arg.trees.gaps import long_gaps
from tsneural.data import Variants
from tsneural.data.formats import is_path
from tsneural.data.inspection.stream import Treatment
from tsneural.data.variants.packed import PackedCalls
from tsneural.errors import positive_number
from tsneural.files import PathLike
from tsneural.nn.devices import Device
from tsneural.parallel import Checkpoint
from tsneural.seeds import resolve_seed

logger = logging.getLogger(__name__)

TRAINED_RATIOS = (0.02, 8.0)  # of recombination to mutation
OLD_WEIGHTS = (
    "These weights take the phase of singletons as true, so statistical phasing passes for recent growth; "
    "go on training them with tsneural train mainspring --start."
)


def infer_arg(
    source: Any,
    *,
    mutation_rate: Any,
    recombination_rate: Any,
    region: Any = None,
    samples: Any = None,
    demes_of_samples: Any = None,
    mask: Any = None,
    ancestral: str = "given",
    singletons_phased: bool = False,
    ploidy: float | None = None,
    min_allele_count: int | None = None,
    inbred: bool | None = None,
    require_reads: bool | None = None,
    all_sites: bool | None = None,
    check_density: bool = True,
    model: Mainspring | PathLike | None = None,
    device: Device | None = None,
    num_threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = False,
    random_seed: int | None = None,
    return_fit: bool = False,
    record_provenance: bool = True,
) -> Any:
    """Infer the dated genealogy of one contig from phased genotypes.

    With over 100 haplotypes, and up to 50,000, most are threaded onto a scaffold of the others.

    Args:
        source: a VCF, BCF, VCF Zarr, ``.haps`` file, tree sequence or ``(genotypes, positions)``.
        mutation_rate: per base and generation: a number, a ``RateMap`` or the path of a map.
        recombination_rate: per base and generation, in the same forms.
        region: ``"chr1"``, ``"chr1:1000-2000"`` or a half-open ``(start, end)`` in bases.
        samples: the individuals to use: a list of names, or a file of them. By default, all.
        demes_of_samples: a file or a dict that gives each individual's deme, to name the populations.
            Individuals that it lacks are left out.
        mask: bases to leave out: a BED file, or rows of ``[start, end)``.
        ancestral: where ancestral alleles come from: ``"given"`` (by INFO/AA or the tree sequence),
            ``"ref"`` or ``"unknown"``.
        singletons_phased: whether it is known which of a person's haplotypes holds each singleton, as from
            trios, reads or a simulation. No statistical phasing knows that.
        ploidy: the copies of the contig in an average individual, which turn times into sizes. By default
            as the calls are written, and 1.5 for haploids among diploids, as on an X chromosome.
        min_allele_count: the least minor allele count that a filter left in the data; 1 for no filter.
        inbred: whether each individual is one genome, written as a homozygote.
        require_reads: whether a call of ``0/0`` without reads is missing.
        all_sites: whether the bases without a called record are masked. By default the calls are
            inspected for each of these four, and what is done is logged and recorded.
        check_density: whether sites too sparse for the mutation rate get trees in uncalibrated time.
        model: a ``Mainspring`` or a weights file. By default, the shipped weights.
        device: the torch device on which the networks run. By default, the CPU.
        num_threads: segments of genome to infer at once. By default, as many as the cores and 3 GB allow.
        executor: a ``concurrent.futures.Executor`` to run the segments on instead.
        checkpoint: a folder that keeps finished segments, which a repeated call skips.
        progress: whether to show a progress bar.
        random_seed: for the draws of the size history. The trees depend on no seed.
        return_fit: whether to return the details too.
        record_provenance: whether to add a row to the provenance table.

    Returns:
        A ``tskit.TreeSequence`` with times in generations; with ``return_fit``, that and its ``ArgFit``.

    Example:
        >>> ts = tsneural.infer_arg("chr20.vcf.gz", mutation_rate=1.25e-8, recombination_rate=1e-8)
    """
    start_time = time.time()
    random_seed = resolve_seed(random_seed)
    network = resolve_model(model, device)
    treatment = Treatment(min_allele_count, inbred, require_reads, all_sites)
    ploidy = None if ploidy is None else positive_number("ploidy", ploidy)
    options = {"region": region, "mask": mask, "ancestral": ancestral}
    variants, trees, demes = read_input(source, samples, demes_of_samples, treatment, **options)
    if ploidy is None:
        ploidy = ploidy_of(variants, trees, bare=isinstance(source, tuple | list) and np.ndim(source[0]) == 2)
    given_rates = {"mutation_rate": mutation_rate, "recombination_rate": recombination_rate}
    rates = {name: read_rate(name, rate, variants) for name, rate in given_rates.items()}
    partners = partners_of(variants, singletons_phased)
    if not network.reads_people and np.any(partners != (own := np.arange(len(partners)))):
        partners = own
        if model is not None:
            logger.warning(OLD_WEIGHTS)
    evidence = weigh(variants, rates["mutation_rate"], rates["recombination_rate"], partners)
    checksum = network.weights().arrays_checksum
    parallel = {"num_threads": num_threads, "executor": executor, "progress": progress}
    graph, read = _decode(network, evidence.sites, checkpoint, checksum, **parallel)

    too_sparse = None
    if check_density:
        too_sparse = variants.frequency_filter or why_too_sparse(
            evidence.sites, network.excess_recombination(read.signs[0]), read.num_sites
        )
    record = _record(
        variants, rates, evidence, graph, read.signs, too_sparse, checksum, bool(singletons_phased), ploidy
    )
    _report(record)
    tables = build_tables(graph, evidence, variants, trees, demes, dated=too_sparse is None)
    tables.metadata_schema = JSON
    tables.metadata = record.to_metadata()
    if record_provenance:
        given = {"source": source, "mask": mask, "demes_of_samples": demes_of_samples, "weights": model}
        given |= {"mutation_map": mutation_rate, "recombination_map": recombination_rate}
        parameters: dict[str, Any] = {
            "command": "infer_arg",
            "region": variants.region,
            "ancestral": ancestral,
            **treatment.keywords(),
        }
        parameters |= {name: _path_of(value) for name, value in given.items()}
        kept: tuple[str, ...] = (
            "contig",
            "mutation_rate",
            "recombination_rate",
            "polarised",
            "weights_checksum",
        )
        kept += ("singletons_phased", "ploidy")
        parameters |= {name: getattr(record, name) for name in kept} | {"check_density": check_density}
        add_provenance(tables, parameters, start_time)
    ts = tables.tree_sequence()
    if not return_fit:
        return ts
    return ts, ArgFit(ts, network, record, evidence.bounds[read.firsts[1:]], read.blocks[1:, 0], random_seed)


def _path_of(value: Any) -> str | None:
    return os.fspath(value) if is_path(value) and os.path.exists(value) else None


def _decode(
    network: Mainspring, sites: Sites, folder: PathLike | None, checksum: str, **parallel: Any
) -> tuple[DatedTrees, Reading]:
    saved = None
    if folder is not None:
        calls = np.frombuffer(b"".join(PackedCalls.of(sites.calls).blocks), np.uint8)
        saved = Checkpoint(folder, ALGORITHM_VERSION, checksum, *(vars(sites) | {"calls": calls}).values())
    if sites.num_haplotypes > MAX_UNTHREADED:
        return thread_all(network, sites, saved, **parallel)
    graph = segments.decode_all(network, sites, checkpoint=saved, **parallel)
    return graph, Reading.of(graph, np.arange(len(sites)))


def _record(
    variants: Variants,
    rates: dict[str, tskit.RateMap],
    evidence: Evidence,
    graph: DatedTrees,
    signs: list[float],
    too_sparse: str | None,
    checksum: str,
    singletons_phased: bool,
    ploidy: float,
) -> Record:
    sites, findings = evidence.sites, list(variants.findings)
    if num_unplaced := int(np.diff(long_gaps(sites.calls)[:, 1:]).sum()):
        findings.append(
            f"Haplotypes are left out of the trees in long gaps, at {num_unplaced:,} missing calls"
        )
    return Record(
        contig=variants.contig,
        mutation_rate=evidence.mutation_rate,
        recombination_rate=evidence.recombination_rate,
        time_unit=evidence.time_unit,
        masked=evidence.masked,
        polarisation=variants.polarisation,
        polarised=float(variants.ancestral_known.mean()),
        num_repolarised=int(np.count_nonzero(graph.root_alleles[variants.ancestral_known])),
        num_imputed=int(np.sum(sites.num_haplotypes - allele_counts(sites.calls)[1])) - num_unplaced,
        skipped=variants.skipped,
        findings=findings,
        singletons_phased=singletons_phased,
        ploidy=ploidy,
        paired=sites.paired,
        num_haplotypes=sites.num_haplotypes,
        signs=signs,
        biallelic_share=evidence.biallelic_share,
        first_base=variants.first_base,
        too_sparse=too_sparse,
        weights_checksum=checksum,
        algorithm_version=ALGORITHM_VERSION,
        maps={name: _stored_map(rate, variants.region) for name, rate in rates.items() if len(rate) > 1},
    )


def _stored_map(rate: tskit.RateMap, region: tuple[float, float]) -> dict[str, list[float]]:
    part = rate.slice(*region)
    return {"position": part.position.tolist(), "rate": np.nan_to_num(part.rate).tolist()}


def _report(record: Record) -> None:
    for line in record.describe():
        logger.info(line)
    ratio = record.recombination_rate / record.mutation_rate
    if ratio > TRAINED_RATIOS[1]:
        logger.warning(
            "Recombination is %.0f times as frequent as mutation, and Mainspring was trained on up to %.0f "
            "times; expect poor trees and intervals that are too narrow.",
            ratio,
            TRAINED_RATIOS[1],
        )
    if record.too_sparse:
        logger.warning(
            "The trees are not dated, because %s. Use all sites, mask what was not sequenced, or correct the "
            "rates; check_density=False (--no-density-check) dates them anyway.",
            record.too_sparse,
        )
