"""phlash, in the interpreter that TSNEURAL_PHLASH_PYTHON names: it needs an older JAX than ours.

As a script it takes a job's file, the number of particles and the number of iterations.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

WINDOW = 100  # bases; phlash's default
POOLED = slice(-300, None, 10)  # iterations
XLA_FLAGS = "--xla_cpu_use_thunk_runtime=false --xla_cpu_multi_thread_eigen=false"  # its scans run faster


def run_phlash(folder, contigs, rates, times, *, particles, iterations):
    """Return phlash's sizes at ``times``, and the CPU seconds of each iteration.

    The sizes pool the particles of the last iterations, which makes up for having few particles.
    """
    heterozygous = np.zeros(
        (len(contigs), contigs[0].calls.shape[1], int(contigs[0].length) // WINDOW, 2), np.int8
    )
    heterozygous[..., 0] = WINDOW
    for counts, (calls, positions, _) in zip(heterozygous, contigs, strict=True):
        np.add.at(counts[..., 1].T, (positions - 1) // WINDOW, calls[..., 0] != calls[..., 1])
    derived = np.concatenate([contig.calls.sum(axis=(1, 2)) for contig in contigs])
    spectrum = np.bincount(derived, minlength=2 * heterozygous.shape[1] + 1)[1:-1] / len(contigs)
    job = Path(folder, "job.npz")
    np.savez(job, heterozygous=heterozygous, spectrum=spectrum, times=times, **rates)
    command = [os.environ["TSNEURAL_PHLASH_PYTHON"], "-P", __file__, job, str(particles), str(iterations)]
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | {"XLA_FLAGS": XLA_FLAGS})
    with np.load(job) as result:
        return result["sizes"], result["seconds"]


def run_job(path, particles, iterations):
    import phlash
    from phlash.data import RawContig
    from phlash.util import tree_unstack

    job, steps = dict(np.load(path)), []
    phlash.fit(
        [RawContig(each, job["spectrum"], WINDOW) for each in job["heterozygous"]],
        mutation_rate=float(job["mutation_rate"]),
        rho_over_theta=float(job["recombination_rate"] / job["mutation_rate"]),
        num_particles=particles,
        niter=iterations,
        minibatch_size=1,  # what it chooses for data of this size at its default 1,000 iterations
        num_workers=1,
        progress=False,
        callback=lambda models: steps.append((time.process_time(), models.eta)),
    )
    clock, histories = zip(*steps, strict=True)
    sizes = [each(job["times"], Ne=True) for batch in histories[POOLED] for each in tree_unstack(batch)]
    np.savez(path, sizes=sizes, seconds=np.diff(clock))


if __name__ == "__main__":
    run_job(sys.argv[1], *map(int, sys.argv[2:]))
