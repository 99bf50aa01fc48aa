"""Mainspring on a long genome, as a whole process"""

import sys
import tempfile
from pathlib import Path

import msprime
import numpy as np
import tskit

from tests.benchmarks.arg_scenarios import local_trees, score
from tests.benchmarks.harness import Row, duration, process_cost
from tsneural.arg import segments
from tsneural.arg.sites import Sites

RATE = 1.25e-8


def simulate(folder, people, length):
    options = {
        "population_size": 1e4,
        "sequence_length": length,
        "recombination_rate": RATE,
        "random_seed": 1,
    }
    truth = msprime.sim_ancestry(people, model=msprime.SMCK(1), **options)
    truth = msprime.sim_mutations(truth, RATE, model="binary", random_seed=1)
    truth.dump(folder / "input.trees")
    return truth


def run(folder, *options):
    files = folder / "input.trees", folder / "output.trees"
    return process_cost(
        sys.executable, "-m", "tsneural", "arg", *files, "-m", RATE, "-r", RATE, "-f", *options
    )


def errors_at(truth, ts, positions):
    trees = zip(local_trees(truth, positions), local_trees(ts, positions), strict=True)
    return np.mean([np.mean((found - real) ** 2) for (real, _), (found, _) in trees])


def seams(ts):
    """Where segments meet."""
    positions = np.concatenate([[0], ts.sites_position, [ts.sequence_length]])
    calls = np.zeros((ts.num_sites, ts.num_samples), np.int8)
    parts = segments.split(None, Sites(calls, calls[:, 0], positions, positions, positions, None))
    return ts.sites_position[[part.offset + part.start for part in parts[1:]]]


def rows():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        truth = simulate(folder, 25, 5e7)
        run(folder, "--region", "1-100000")  # fills the compiler's cache
        start_up, _ = run(folder, "--region", "1-100000")
        short, _ = run(folder, "-t", 1, "--region", "1-10000000")
        serial, _ = run(folder, "-t", 1)
        parallel, memory = run(folder)
        growth = (serial - start_up) / (short - start_up)
        yield Row("50 x 10 Mb, one thread", duration(short))
        yield Row("50 x 50 Mb, one thread", duration(serial))
        yield Row("the second over the first, after start-up", f"{growth:.1f}x", target="5x")
        yield Row("50 x 50 Mb, all cores", duration(parallel))
        yield Row("50 x 50 Mb: memory", f"{memory / 1e9:.2f} GB", target="under 2 GB")
        ts = tskit.load(folder / "output.trees")
        near = errors_at(truth, ts, (seams(ts)[:, None] + np.linspace(-1e4, 1e4, 20)).ravel())
        yield Row("error within 10 kb of where segments meet", f"{near:.3f}")
        yield Row("error everywhere", f"{score(truth, ts, 1000)['error']:.3f}")
