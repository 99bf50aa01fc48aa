"""``infer_args``: a tree sequence for each contig of a genome."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import tskit

from tsneural.arg.individuals import read_demes
from tsneural.arg.infer import infer_arg
from tsneural.arg.network import resolve_model
from tsneural.arg.record import Record
from tsneural.arg.study.contigs import Study
from tsneural.data.formats import Format, format_of, is_path
from tsneural.data.variants.samples import choose_individuals
from tsneural.data.variants.sites import TooFewSites
from tsneural.data.variants.sources import open_source
from tsneural.errors import InputError


def infer_args(
    source: Any,
    *,
    mutation_rate: Any,
    recombination_rate: Any,
    region: Any = None,
    samples: Any = None,
    mask: Any = None,
    skip_contigs: str | Iterable[str] = (),
    **options: Any,
) -> Iterator[tuple[str, Any]]:
    """Infer the dated genealogy of each contig in turn, reading the source once.

    Only one contig is in memory at a time. A contig that has too few sites, or no map, is left out with a
    warning after the last one.

    Args:
        source: what ``infer_arg`` takes, with any number of contigs; or a list of files of the same samples.
        mutation_rate: per base and generation: a number, the path of a map of all contigs, a path in which
            ``{contig}`` stands for each contig's name, or a dict from contig to a number, map or path.
        recombination_rate: per base and generation, in the same forms.
        region: ``"chr1"``, ``"chr1:1000-2000"``, or a half-open ``(start, end)`` in bases of every contig.
        samples: the individuals to use: a list of names, or a file of them. By default, all.
        mask: bases to leave out: a BED file, or rows of ``[start, end)`` of every contig.
        skip_contigs: the names of contigs to leave out.
        options: the other keywords of ``infer_arg``. One ``checkpoint`` folder serves all contigs.

    Returns:
        An iterator over each contig's name and what ``infer_arg`` returns for it.

    Example:
        >>> rates = {"mutation_rate": 1.25e-8, "recombination_rate": "maps/{contig}.txt"}
        >>> for contig, ts in tsneural.infer_args("genome.vcf.gz", **rates):
        ...     ts.dump(f"{contig}.trees")
    """
    rates = {"mutation_rate": mutation_rate, "recombination_rate": recombination_rate}
    if isinstance(source, tskit.TreeSequence) or (is_path(source) and format_of(source) is Format.TREES):
        # It is one contig, and passes on its populations.
        result = infer_arg(source, **rates, region=region, samples=samples, mask=mask, **options)
        yield Record.of(result[0] if options.get("return_fit") else result).contig, result
        return
    opened = open_source(source)
    if (table := options.get("demes_of_samples")) is not None:
        samples = list(read_demes(opened, table, samples))
    chosen = choose_individuals(opened, samples)
    study = Study(opened, chosen, rates, region=region, mask=mask, skip_contigs=skip_contigs)
    given = {"source": source, "mask": mask, "weights": options.get("model")}
    options["model"] = resolve_model(options.get("model"), options.pop("device", None))
    options["samples"], num_done = [opened.individuals[index] for index in chosen], 0
    for contig in study.contigs():
        try:
            result = infer_arg(contig.source, **contig.rates, **contig.options, **options)
        except TooFewSites as error:
            study.skipped[contig.name] = str(error)
            continue
        except InputError as error:
            if not num_done:
                raise
            raise InputError(
                f"{contig.name}: {error}; or leave it out with skip_contigs (--skip-contigs)"
            ) from None
        if options.get("record_provenance", True):
            maps = {
                name.replace("_rate", "_map"): rate if is_path(rate) else rates[name]
                for name, rate in contig.rates.items()
            }
            if options.get("return_fit"):
                result = _with_paths(result[0], given | maps), result[1]
            else:
                result = _with_paths(result, given | maps)
        num_done += 1
        yield contig.name, result
        del result
    study.report(num_done)


def _with_paths(ts: tskit.TreeSequence, given: dict[str, Any]) -> tskit.TreeSequence:
    """Name in the provenance the files from which ``infer_arg`` was handed its part."""
    tables = ts.dump_tables()
    row = tables.provenances[-1]
    record = json.loads(row.record)
    for name, value in given.items():
        if is_path(value) and os.path.exists(value):
            record["parameters"][name] = os.fspath(value)
    tables.provenances[-1] = row.replace(record=json.dumps(record))
    return tables.tree_sequence()
