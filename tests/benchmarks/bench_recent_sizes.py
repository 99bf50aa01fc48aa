"""Recent sizes from 2,000 haplotypes"""

import msprime
import numpy as np

from tests.benchmarks import arg_flaws
from tests.benchmarks.arg_scenarios import Scenario, infer_people, simulate

TIMES = np.array([20, 50, 100, 200])
HEADINGS = ("History", *(f"{time} generations" for time in TIMES), "Covered")
PAST_SIZE, LENGTH = 1e4, 2e6
# The size today, the generations since it began to change, and false heterozygotes per base of each person.
HISTORIES = {
    "100-fold growth in 300 generations": (1e6, 300, 0),
    "20-fold growth in 150 generations": (2e5, 150, 0),
    "constant": (1e4, 100, 0),
    "100-fold growth, false singletons": (1e6, 300, 1e-6),
    "constant, false singletons": (1e4, 100, 1e-6),
}


def ratios(size, onset, false_rate, seed):
    """The 5%, 50% and 95% quantiles over the truth."""
    demography = msprime.Demography.isolated_model([size], growth_rate=[np.log(size / PAST_SIZE) / onset])
    demography.add_population_parameters_change(onset, growth_rate=0)
    case = simulate(Scenario(demography, 1000, LENGTH), seed)
    case = arg_flaws.add_false_heterozygotes(case, np.random.default_rng(seed), false_rate)
    history = infer_people(case, return_fit=True, random_seed=seed)[1].size_history
    return history.quantiles(times=TIMES) / (
        PAST_SIZE * (size / PAST_SIZE) ** np.maximum(1 - TIMES / onset, 0)
    )


def rows():
    for seed, (name, history) in enumerate(HISTORIES.items(), start=1):
        low, middle, high = ratios(*history, seed)
        cells = (f"{b:.2f} ({a:.2f} to {c:.2f})" for a, b, c in zip(low, middle, high, strict=True))
        yield name, *cells, f"{np.sum((low <= 1) & (high >= 1))} of {len(TIMES)}"
