"""tsinfer and tsdate, in the interpreter that TSNEURAL_PEER_PYTHON names: tsinfer does not run on ours.

As a script it reads the names of folders from standard input, one job each, and prints its CPU seconds.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tskit


def peer_command():
    python = os.environ.get("TSNEURAL_PEER_PYTHON")
    if not python:
        sys.exit("this benchmark needs TSNEURAL_PEER_PYTHON, an interpreter that has tsinfer and tsdate")
    return [python, "-P", __file__]


def write_job(folder, case, singletons_phased=True):
    np.savez(
        Path(folder, "job.npz"),
        genotypes=case.genotypes,
        positions=case.positions,
        length=case.scenario.length,
        mutation_rate=case.scenario.mutation_rate,
        singletons_phased=singletons_phased,
    )


@contextlib.contextmanager
def running():
    """Yield a function from a case to the peers' trees and seconds. Given ``trees``, tsdate dates those."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(peer_command(), **pipes) as process:

        def infer_and_date(case, trees=None, singletons_phased=True):
            with tempfile.TemporaryDirectory() as folder:
                write_job(folder, case, singletons_phased)
                if trees is not None:
                    trees.dump(Path(folder, "given.trees"))
                print(folder, file=process.stdin, flush=True)
                seconds = float(process.stdout.readline())
                return tskit.load(Path(folder, "dated.trees")), seconds

        yield infer_and_date


def variant_data(genotypes, positions, length):
    """The genotypes as VCF Zarr in memory, so that reading a file is no part of the peers' time."""
    import tsinfer
    import zarr

    calls = genotypes.reshape(len(genotypes), -1, 2)
    group = zarr.group()
    group.array("call_genotype", calls, chunks=(10_000, *calls.shape[1:]))
    group["call_genotype_phased"] = np.ones(calls.shape[:2], bool)
    group["variant_position"] = positions.astype(int)
    group["variant_allele"] = np.tile(["C", "T"], (len(calls), 1))
    group["sample_id"] = np.arange(calls.shape[1]).astype(str)
    return tsinfer.VariantData(group, np.full(len(calls), "C"), sequence_length=int(length))


def run_job(folder):
    import tsdate
    import tsinfer

    job, given = dict(np.load(folder / "job.npz")), folder / "given.trees"
    data = variant_data(job["genotypes"], job["positions"], job["length"])
    start = time.process_time()
    trees = tskit.load(given) if given.exists() else tsinfer.infer(data, num_threads=0)
    dated = tsdate.date(
        tsdate.preprocess_ts(trees, erase_flanks=False),
        mutation_rate=float(job["mutation_rate"]),
        singletons_phased=bool(job["singletons_phased"]),
    )
    seconds = time.process_time() - start
    dated.dump(folder / "dated.trees")
    return seconds


if __name__ == "__main__":
    for line in sys.argv[1:] or sys.stdin:
        print(run_job(Path(line.strip())), flush=True)
