"""The time and memory of `tsneural arg` on a genome of many contigs"""

import sys
import tempfile
from pathlib import Path

import msprime

from tests.benchmarks.harness import Row, duration, process_cost
from tests.benchmarks.history_scenarios import RATES, simulate_genome, write_vcf


def rows():
    contigs, costs = simulate_genome(msprime.Demography.isolated_model([1e4]), 10, 20, 1, length=1e6), {}
    options = "-m", RATES["mutation_rate"], "-r", RATES["recombination_rate"], "-t", 1, "-f"
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, 1, 5, 20):  # the first run compiles
            vcf = write_vcf(Path(folder, "calls.vcf"), contigs[:count], separator="|")
            costs[count] = process_cost(sys.executable, "-m", "tsneural", "arg", vcf, f"{folder}/", *options)
    for count, (wall, memory) in costs.items():
        yield Row(f"10 people, {count} x 1 Mb: time", duration(wall), target="linear")
        yield Row(f"10 people, {count} x 1 Mb: memory", f"{memory / 1e6:.0f} MB", target="flat")
