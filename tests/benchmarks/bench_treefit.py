"""The time of a fit to trees, by the size of the sample."""

import time

import demes
import msprime
import numpy as np

import tsneural
from tests.benchmarks.harness import duration
from tsneural.demography.sources import as_model

HEADINGS = ("Haplotypes", "Time of a fit", "Mean SD of the ln estimates")
TWO_DEMES = """
time_units: generations
demes:
- {name: old, epochs: [{start_size: 12000, end_time: 3000}]}
- {name: A, ancestors: [old], epochs: [{start_size: 10000}]}
- {name: B, ancestors: [old], epochs: [{start_size: 5000}]}
migrations: [{demes: [A, B], rate: 1e-4}]
"""


def simulate(model, length, seed, people=5):
    return msprime.sim_ancestry(
        {"A": people, "B": people},
        demography=msprime.Demography.from_demes(model.graph()),
        sequence_length=length,
        recombination_rate=1e-8,
        random_seed=seed,
    )


def timed_fit(model, ts, seed):
    start = time.process_time()
    posterior = tsneural.fit_coalescent(model, ts, random_seed=seed, num_threads=1)
    return time.process_time() - start, posterior


def rows():
    """True trees are fitted whole, so these rows also show what a larger sample is worth."""
    model = as_model(demes.loads(TWO_DEMES))
    timed_fit(model, simulate(model, 5e6, 1, 25), 1)
    for haplotypes in 100, 2000, 20_000:
        cost, posterior = timed_fit(model, simulate(model, 5e6, 1, haplotypes // 4), 1)
        yield f"{haplotypes:,}", duration(cost), f"{np.log(posterior.draws).std(axis=0).mean():.3f}"
