"""Cohorts, as a whole process on one thread"""

import resource
import tempfile
from pathlib import Path

import msprime
import numpy as np
import tskit

from tests.benchmarks.bench_arg_scale import RATE, run, simulate
from tests.benchmarks.harness import Row, duration


def cost(folder, *options):
    """CPU seconds and peak bytes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    _, memory = run(folder, "-t", 1, *options)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, memory


def chromosome(folder, copies):
    """Copies of 2 Mb, end to end, from as many people as 1000 Genomes has, after strong growth."""
    demography = msprime.Demography.isolated_model([1e6], growth_rate=[np.log(100) / 400])
    demography.add_population_parameters_change(400, initial_size=1e4, growth_rate=0)
    piece = msprime.sim_ancestry(
        2504, demography=demography, sequence_length=2e6, recombination_rate=RATE, random_seed=1
    )
    piece = msprime.sim_mutations(piece, RATE, random_seed=1)
    piece.concatenate(*[piece] * (copies - 1)).dump(folder / "input.trees")


def rows():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate(folder, 60, 2e4)
        cost(folder)  # fills the compiler's cache
        start_up, _ = cost(folder)
        yield Row("start-up", duration(start_up))
        # How to make the input, the smaller work, the larger, and the target for the ratio of their times.
        for make, small, large, target in (
            (simulate, (1000, 1e6), (10_000, 1e6), "15x"),
            (simulate, (2500, 5e6), (2500, 2e7), "4x"),
            (chromosome, (8,), (24,), "3x"),
        ):
            times = []
            for size in (small, large):
                make(folder, *size)
                seconds, memory = cost(folder)
                times.append(seconds - start_up)
                ts = tskit.load(folder / "input.trees")
                work = f"{ts.num_samples:,} x {ts.sequence_length / 1e6:g} Mb, {ts.num_sites:,} sites"
                yield Row(f"{work}: CPU time", duration(seconds))
                yield Row(f"{work}: memory", f"{memory / 1e9:.2f} GB", target="under 4 GB")
            yield Row(
                "the second time over the first, after start-up", f"{times[1] / times[0]:.1f}x", target=target
            )
