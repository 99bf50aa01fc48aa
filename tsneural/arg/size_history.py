"""``infer_size_history``: from dated trees, or from variants of any phase, to the posterior of Ne(t)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tskit

from tsneural.arg.network import Mainspring
from tsneural.arg.sizes.populations import PopulationHistories
from tsneural.arg.study.histories import histories_from_trees
from tsneural.arg.study.people import Selection
from tsneural.arg.unphased.infer import Origin, history_from_variants
from tsneural.data import load_trees
from tsneural.data.formats import Format, format_of, is_path
from tsneural.data.inspection.stream import Treatment
from tsneural.data.tables import listed
from tsneural.data.variants.sources import open_source
from tsneural.errors import InputError, positive_number, whole_number
from tsneural.files import PathLike
from tsneural.inference.size_history import NUM_DRAWS
from tsneural.nn.devices import Device
from tsneural.seeds import resolve_seed

MAX_DRAWS = 1_000_000


def infer_size_history(
    ts: Any,
    *,
    mutation_rate: Any = None,
    recombination_rate: Any = None,
    population: str | Sequence[str] | None = None,
    demes_of_samples: Any = None,
    samples: Any = None,
    region: Any = None,
    mask: Any = None,
    skip_contigs: str | Iterable[str] | None = None,
    ploidy: float | None = None,
    check_density: bool = True,
    min_allele_count: int | None = None,
    inbred: bool | None = None,
    require_reads: bool | None = None,
    all_sites: bool | None = None,
    num_draws: int = NUM_DRAWS,
    model: Mainspring | PathLike | None = None,
    device: Device | None = None,
    num_threads: int | None = None,
    progress: bool = False,
    random_seed: int | None = None,
) -> Any:
    """Draw the effective population size through time, from genealogies or from variants.

    With the two rates, the input's genotypes are read and their phase is ignored. Without them, the input
    is trees; those that other weights or another version of Mainspring made are first inferred again.

    Args:
        ts: a tree sequence from ``infer_arg`` or its path, which may since have been cut or simplified; or,
            with the rates, a VCF or other source of variants. Or a list of either, for different contigs.
        mutation_rate: per base and generation: a number, a ``RateMap``, the path of a map, a path in which
            ``{contig}`` stands for each contig's name, or a dict by contig.
        recombination_rate: per base and generation, in the same forms.
        population: the name of the population to use, or a list of names. By default all are pooled.
        demes_of_samples: a sample-to-population table or dict. By default, the trees' own populations.
        samples: the individuals to use: a list of names, or a file of them. By default, all.
        region: of variants: ``"chr1"``, ``"chr1:1000-2000"`` or a half-open ``(start, end)`` in bases.
        mask: bases of variants to leave out: a BED file, or rows of ``[start, end)``.
        skip_contigs: names to leave out. By default, those of sex chromosomes and organelles, unless there
            is nothing else.
        ploidy: the genomes of the individuals that sizes count. By default their own; 2 for inbred
            lines and bare haplotypes, and 1.5 if haploids and diploids are mixed.
        check_density: whether to refuse variants that look filtered by frequency, or thinned.
        min_allele_count: the least minor allele count that a filter left in the data; 1 for no filter.
        inbred: whether each individual is one genome, written as a homozygote.
        require_reads: whether a call of ``0/0`` without reads is missing.
        all_sites: whether the bases without a called record are masked. By default the calls are
            inspected for each of these four.
        num_draws: the number of histories to draw.
        model: for trees, a ``Mainspring`` or a weights file. By default, the file that the provenance names
            if it is still there, and otherwise the shipped weights.
        device: the torch device on which the networks run. By default, the CPU.
        num_threads: by default, all cores. The result is the same.
        progress: whether to show a progress bar.
        random_seed: the seed of the draws. By default one is drawn, and recorded in the result.

    Returns:
        A ``SizeHistory``, in individuals and generations ago. For a list of populations,
        ``PopulationHistories``: one of those for each, and from trees the cross-coalescence rates.

    Example:
        >>> rates = {"mutation_rate": 1.25e-8, "recombination_rate": 1e-8}
        >>> history = tsneural.infer_size_history("genome.vcf.gz", **rates)
        >>> history.quantiles([0.05, 0.5, 0.95], times=[1000, 10_000])
    """
    if whole_number("num_draws", num_draws) > MAX_DRAWS:
        raise InputError(f"num_draws is over the limit of {MAX_DRAWS:,}")
    draws: dict[str, Any] = {"num_draws": num_draws, "random_seed": resolve_seed(random_seed)}
    draws["ploidy"] = None if ploidy is None else positive_number("ploidy", ploidy)
    is_list = population is not None and not isinstance(population, str)
    people = Selection(population, demes_of_samples, samples)
    inputs = _as_list(ts)
    rates = {"mutation_rate": mutation_rate, "recombination_rate": recombination_rate}
    reading, treatment = (
        {"region": region, "mask": mask},
        Treatment(min_allele_count, inbred, require_reads, all_sites),
    )
    parallel: dict[str, Any] = {"num_threads": num_threads, "progress": progress}
    if mutation_rate is None and recombination_rate is None and all(map(_is_trees, inputs)):
        if given := [name for name, value in (reading | treatment.keywords()).items() if value is not None]:
            raise InputError(f"{listed(given)} applies to variants; for trees, give it to infer_arg")
        histories = histories_from_trees(inputs, people, skip_contigs, model, device, parallel, **draws)
    elif lacking := [name for name, rate in rates.items() if rate is None]:
        raise InputError(f"a history from variants needs {' and '.join(lacking)} (-m and -r)")
    else:
        are_files = all(is_path(each) and not _is_trees(each) for each in inputs)
        sources = [Origin(open_source(inputs))] if are_files else list(map(_open, inputs))
        groups = [people.choose(each.source) for each in sources]
        options: dict[str, Any] = reading | parallel | draws
        options |= {"treatment": treatment, "skip_contigs": skip_contigs, "check_density": check_density}
        sizes = {
            name: history_from_variants(sources, [each[name] for each in groups], rates, **options)
            for name in groups[0]
        }
        histories = PopulationHistories(sizes, {})
    return histories if is_list else next(iter(histories.values()))


def _as_list(given: Any) -> list[Any]:
    if isinstance(given, Iterator):
        given = list(given)
    if not isinstance(given, list | tuple) or (len(given) == 2 and isinstance(given[0], np.ndarray | list)):
        return [given]  # the last is a pair of genotypes and positions
    if not given:
        raise InputError("the list of inputs is empty; give at least one")
    return list(given)


def _open(given: Any) -> Origin:
    trees = load_trees(given) if _is_trees(given) else None
    is_bare = isinstance(given, tuple | list) and np.ndim(given[0]) == 2
    return Origin(open_source(trees or given), trees, is_bare)


def _is_trees(value: Any) -> bool:
    return isinstance(value, tskit.TreeSequence) or (is_path(value) and format_of(value) is Format.TREES)
