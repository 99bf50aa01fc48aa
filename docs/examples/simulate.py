"""Simulates the example: python simulate.py writes two_demes.fs, for which uL is 0.5."""

from pathlib import Path

import msprime

import tsneural

TRUTH = {"N_A": 10_000, "N_B_start": 1_500, "N_B_end": 15_000, "T_split": 3_000, "m": 1e-4}
MUTATION_RATE, RECOMBINATION_RATE, LENGTH = 1.25e-8, 1e-8, 40e6

here = Path(__file__).parent
graph = tsneural.Model(here / "model.yaml", here / "options.yaml").graph(TRUTH)
ts = msprime.sim_ancestry(
    {"A": 10, "B": 10},
    demography=msprime.Demography.from_demes(graph),
    sequence_length=LENGTH,
    recombination_rate=RECOMBINATION_RATE,
    random_seed=1,
)
ts = msprime.sim_mutations(ts, rate=MUTATION_RATE, random_seed=1)
tsneural.write_sfs(tsneural.build_sfs(ts, num_blocks=40), here / "two_demes.fs", overwrite=True)
