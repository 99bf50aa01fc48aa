"""Ne(t) from unphased genomes, beside phlash, and cross-coalescence rates"""

import os
import tempfile
import time
from pathlib import Path

import msprime
import numpy as np

import tsneural
from tests.benchmarks.bench_arg_history import HISTORIES, TIMES, demography_of
from tests.benchmarks.harness import Row, duration, speed_row
from tests.benchmarks.history_peer import run_phlash
from tests.benchmarks.history_scenarios import (
    FLAWS,
    RATES,
    random_history,
    simulate_genome,
    split_demography,
    spoil,
    true_sizes,
    write_vcf,
)

PHLASH_PARTICLES, PHLASH_ITERATIONS = 500, 1000  # its defaults
FEW_PARTICLES, PHLASH_HISTORIES = (
    4,
    ("bottleneck", "zigzag", "decline"),
)  # without a GPU its defaults take hours
EVERY_KIND = {"no flaw": (), **{flaw: (flaw,) for flaw in FLAWS}, "all flaws": FLAWS}
NONE_AND_ALL = {"no flaw": (), "all flaws": FLAWS}


def history_of(folder, contigs, rates=RATES, **options):
    """Return the history from a VCF of the contigs, and the CPU seconds that it took."""
    vcf = write_vcf(Path(folder, "calls.vcf"), contigs)
    start = time.process_time()
    history = tsneural.infer_size_history(vcf, **rates, num_threads=1, random_seed=1, **options)
    return history, time.process_time() - start


def error_of(sizes, demography):
    """The RMS error of ln Ne from 500 to 50,000 generations ago."""
    return np.sqrt(np.mean(np.log(sizes / true_sizes(demography, TIMES)) ** 2))


def scores_of(history, demography):
    """The coverage of the 90% band over the whole grid and over ``TIMES``, and the median's error."""
    coverages = []
    for times in (history.times, TIMES):
        (low, high), truth = history.quantiles([0.05, 0.95], times=times), true_sizes(demography, times)
        coverages.append(np.mean((low <= truth) & (truth <= high)))
    return *coverages, error_of(history.quantiles(0.5, times=TIMES), demography)


def named_genomes(name):
    """Yield the truth, a number of people, and their 20 contigs of 5 Mb."""
    demography = demography_of(HISTORIES[name])
    genome = simulate_genome(demography, 10, 20, 11 + list(HISTORIES).index(name), model=msprime.SMCK(1))
    for people in (1, 10):
        yield demography, people, [contig._replace(calls=contig.calls[:, :people]) for contig in genome]


def accuracy_rows(folder, names=tuple(HISTORIES)):
    for name in names:
        for demography, people, contigs in named_genomes(name):
            history, seconds = history_of(folder, contigs)
            coverage, _, error = scores_of(history, demography)
            work, peer = f"{name}, {people} unphased, 100 Mb", ""
            if name in PHLASH_HISTORIES and "TSNEURAL_PHLASH_PYTHON" in os.environ:
                sizes, each = run_phlash(
                    folder, contigs, RATES, TIMES, particles=FEW_PARTICLES, iterations=PHLASH_ITERATIONS
                )
                peer = f"{error_of(np.median(sizes, axis=0), demography):.3f}"
                yield speed_row(f"{work}: CPU time, {FEW_PARTICLES} particles", seconds, each[1:].sum())
            else:
                yield Row(f"{work}: CPU time", duration(seconds))
            yield Row(f"{work}: error", f"{error:.3f}", peer, target="no worse" if peer else "")
            yield Row(f"{work}: coverage", f"{coverage:.0%}")


def default_phlash_rows(folder):
    """Its time is that of one iteration, which is the same for 1 and 10 people, times their number."""
    each = None
    for _, people, contigs in named_genomes("bottleneck"):
        if each is None:
            each = run_phlash(folder, contigs, RATES, TIMES, particles=PHLASH_PARTICLES, iterations=3)[
                1
            ].min()
        work = f"bottleneck, {people} unphased, 100 Mb: CPU time, phlash's defaults"
        yield speed_row(work, history_of(folder, contigs)[1], PHLASH_ITERATIONS * each, "20x")


def coverage_rows(folder, people, num_contigs, num_histories, kinds):
    """Random histories, on contigs of 5 Mb. The method was tuned on seeds below 2,000."""
    results, num_refused = {kind: [] for kind in kinds}, 0
    for seed in range(2000 * people, 2000 * people + num_histories):
        rng = np.random.default_rng(seed)
        demography = random_history(rng)
        genomes = {
            hot: simulate_genome(demography, people, num_contigs, seed, hotspots=hot)
            for hot in {"hotspots" in flaws for flaws in kinds.values()}
        }
        for kind, flaws in kinds.items():
            spoilt = spoil(genomes["hotspots" in flaws], flaws, rng)
            try:
                history, _ = history_of(folder, *spoilt, num_draws=125)
            except tsneural.InputError:
                history, _ = history_of(folder, *spoilt, num_draws=125, check_density=False)
                num_refused += 1
            results[kind].append(scores_of(history, demography))
    work = f"{people} unphased, {5 * num_contigs} Mb"
    for kind, values in results.items():
        whole, middle, error = np.mean(values, axis=0)
        yield Row(f"{work}, {kind}: coverage", f"{whole:.0%}", target="85%")
        yield Row(f"{work}, {kind}: the same, 500 to 50,000 generations ago", f"{middle:.0%}", target="85%")
        yield Row(f"{work}, {kind}: error", f"{error:.3f}")
    yield Row(f"{work}: taken for thinned data", f"{num_refused} of {len(kinds) * num_histories}")


def cross_coalescence_rows():
    for seed, split in enumerate((500, 2000, 8000), start=1):
        ts = msprime.sim_ancestry(
            {"A": 5, "B": 5},
            demography=split_demography(split),
            sequence_length=1e7,
            recombination_rate=RATES["recombination_rate"],
            random_seed=seed,
        )
        ts = msprime.sim_mutations(ts, RATES["mutation_rate"], random_seed=seed)
        trees = tsneural.infer_arg(ts, **RATES, num_threads=1)
        histories = tsneural.infer_size_history(trees, population=["A", "B"], random_seed=1)
        cross = histories.cross_coalescence("A", "B")
        work = f"split {split:,} generations ago, 5 + 5 people, 10 Mb"
        yield Row(f"{work}: half time over the truth", f"{cross.half_time / split:.2f}")
        old = (cross.times > 2 * split) & (cross.times < 50_000)
        yield Row(f"{work}: older cross rates over the truth", f"{np.median(cross.rates[old]) * 30_000:.2f}")


def rows():
    with tempfile.TemporaryDirectory() as folder:
        history_of(folder, simulate_genome(demography_of(1e4), 2, 1, 1))  # compiles
        yield from accuracy_rows(folder)
        if "TSNEURAL_PHLASH_PYTHON" in os.environ:
            yield from default_phlash_rows(folder)
        yield from coverage_rows(folder, 10, 2, 8, EVERY_KIND)
        yield from coverage_rows(folder, 1, 10, 10, NONE_AND_ALL)
        yield from coverage_rows(folder, 100, 1, 4, {"all flaws": FLAWS})
        yield from cross_coalescence_rows()
