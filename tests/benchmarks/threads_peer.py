"""Threads, in the interpreter that TSNEURAL_THREADS_PYTHON names: python threads_peer.py FOLDER

It reads the job of ``arg_peers``, is told the true constant size, and prints the CPU seconds of inference.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pgenlib
from threads_arg.convert import threads_convert
from threads_arg.infer import threads_infer

os.chdir(sys.argv[1])
job = dict(np.load("job.npz"))
calls, rate = job["genotypes"].astype(np.int32), float(job["mutation_rate"])
with pgenlib.PgenWriter(
    b"in.pgen", calls.shape[1] // 2, len(calls), False, hardcall_phase_present=True
) as writer:
    writer.append_alleles_batch(calls, all_phased=True)
Path("in.bim").write_text("".join(f"1\tsite{x:.0f}\t0\t{x:.0f}\tT\tC\n" for x in job["positions"]))
Path("map.txt").write_text(f"pos chr cM\n0 1 0\n{job['length']:.0f} 1 {100 * rate * job['length']}\n")
Path("sizes.txt").write_text("0 20000\n")  # haploid

start = time.process_time()
threads_infer(
    "in.pgen",
    "map.txt",
    rate,
    "sizes.txt",
    rate,
    False,
    None,
    0.01,
    0.5,
    "wgs",
    1,
    None,
    None,
    False,
    "out.threads",
)
seconds = time.process_time() - start
threads_convert("out.threads", None, "out.tsz", False)
print(f"\n{seconds}")
