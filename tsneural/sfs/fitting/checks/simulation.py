"""New data from a fitted model: of unlinked sites, or of loci that msprime simulates."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import demes
import numpy as np

from tsneural.data import Observed
from tsneural.demography import Sample, Timeline
from tsneural.errors import InputError, positive_number, whole_number
from tsneural.parallel import map_tasks
from tsneural.sfs.fitting.objective import Evaluation, Objective
from tsneural.sfs.solver import Program
from tsneural.sfs.spectra import rms_error

SAME_SPECTRUM = 0.02
MAX_ENTRIES_IN_ALL = 2**26
MAX_LOCI = 10_000_000
MAX_RECOMBINATION = 1e6  # 4 N r L of one locus; msprime's time grows with its square


class Loci(NamedTuple):
    """Unlinked loci of one length. ``samples`` hold genomes, deme and time for each axis."""

    graph: demes.Graph
    samples: list[tuple[int, str, float]]
    num_loci: int
    morgans: float


def loci_of(
    objective: Objective, point: Evaluation, count: int | None, length: float | None, rate: float | None
) -> Loci | None:
    """Return the loci to simulate, once the fit is seen to be that of a plain demes graph."""
    if count is None:
        if length is None and rate is None:
            return None
        raise InputError("recombination is within loci; give num_loci too")
    source, data = objective.source, objective.data
    values = point.values[: len(source.names)]
    if whole_number("num_loci", count) > MAX_LOCI:
        raise InputError(f"num_loci must be at most {MAX_LOCI:,}, not {count:,}")
    if (length is None) != (rate is None):
        raise InputError("give both locus_length and recombination_rate, or neither for no recombination")
    morgans = 0.0
    if rate:
        morgans = positive_number("locus_length", length) * positive_number("recombination_rate", rate)
    if morgans and objective.uL is None:
        raise InputError("without uL sizes are only relative, so recombination has no scale; fit with uL")
    if 4 * source.root_size(values) * morgans > MAX_RECOMBINATION:
        raise InputError(
            f"a locus's 4 N r L is over the limit of {MAX_RECOMBINATION:g}; give more, shorter loci"
        )
    graph = source.graph(values).in_generations()
    times = data.sample_times and dict(zip(source.samples, data.sample_times, strict=True))
    try:
        timeline = Timeline(graph, source.samples, times or None)
        numbers = timeline.numbers()
        slices = timeline.slices(numbers)
        plain = Program(slices, timeline.sample_sizes).solve(numbers[None])[0]
        whole = source.solve(values, np.empty((0, len(values))), None)[0]
        is_plain = float(rms_error(plain[1:-1], whole[1:-1])) < SAME_SPECTRUM
    except InputError:
        is_plain = False
    if not is_plain:
        raise InputError(
            "msprime simulates one neutral history of outbred demes, and this model is more than that; "
            "resample blocks of the data, or leave num_loci out for unlinked sites"
        )
    draws = sorted(
        (event.axis, timeline.deme_names[event.deme], float(numbers[piece.end]))
        for piece in slices
        for event in piece.events
        if isinstance(event, Sample)
    )
    return Loci(graph, [(data.sample_sizes[i], deme, time) for i, deme, time in draws], count, morgans)


def poisson_counts(objective: Objective, expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    counts = np.zeros(objective.data.values.shape)
    counts.flat[objective.likelihood.entries] = rng.poisson(expected.clip(0))
    return counts


def shaped_like(data: Observed, counts: np.ndarray) -> Observed:
    """Return other counts with the axes, mask and folding of the data, and none of their blocks."""
    return replace(data, values=counts, blocks=None, contrasts=None, skipped={}, findings=(), inspected=True)


def simulate(
    objective: Objective, point: Evaluation, loci: Loci | None, count: int, random_seed: int, **parallel: Any
) -> list[Observed]:
    """Return ``count`` spectra of the model at this point. ``parallel`` goes to ``map_tasks``."""
    data = objective.data
    if whole_number("num_replicates", count) > (most := MAX_ENTRIES_IN_ALL // data.values.size):
        raise InputError(
            f"num_replicates must be at most {most:,} for a spectrum of this size, not {count:,}"
        )
    replicate = functools.partial(_replicate, objective, point, loci, random_seed)
    spectra = map_tasks(
        replicate, range(count), holds_gil=loci is not None, description="replicates", **parallel
    )
    return [shaped_like(data, counts) for counts in spectra]


def _replicate(
    objective: Objective, point: Evaluation, loci: Loci | None, random_seed: int, index: int
) -> np.ndarray:
    rng, expected = np.random.default_rng([random_seed, index]), point.expected
    if loci is not None:
        misidentified = point.values[len(objective.source.names) :].sum()
        expected = point.uL * objective.likelihood.visible(_branch_lengths(loci, rng).ravel(), misidentified)
    return poisson_counts(objective, expected, rng)


def _branch_lengths(loci: Loci, rng: np.random.Generator) -> np.ndarray:
    """Return the mean length, over the loci, of the branches that lead to each entry."""
    import msprime

    replicates = msprime.sim_ancestry(
        [msprime.SampleSet(size, deme, time, ploidy=1) for size, deme, time in loci.samples],
        demography=msprime.Demography.from_demes(loci.graph),
        sequence_length=1,
        discrete_genome=False,
        recombination_rate=loci.morgans,
        num_replicates=loci.num_loci,
        random_seed=int(rng.integers(1, 2**32)),
        record_provenance=False,
    )
    ends = np.cumsum([size for size, _, _ in loci.samples])
    sets = np.split(np.arange(ends[-1], dtype=np.int32), ends[:-1])
    spectra = (ts.allele_frequency_spectrum(sets, mode="branch", polarised=True) for ts in replicates)
    return functools.reduce(np.add, spectra) / loci.num_loci
