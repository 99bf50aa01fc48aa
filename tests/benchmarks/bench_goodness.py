"""How often `goodness_of_fit` rejects, on linked genomes from msprime."""

import msprime
import numpy as np

import tsneural
from tests.benchmarks import sfs_models as models
from tests.sfs.fitting.problems import epochs, two_way_split

RATE, LENGTH = 1.25e-8, 5e6


def random_genome(kind, seed):
    """Return a random graph, and the spectrum with blocks of a genome that evolved under it."""
    rng = np.random.default_rng(seed)

    def draw(low, high, count=None):
        return np.exp(rng.uniform(np.log(low), np.log(high), count)).tolist()

    if kind == "epochs":
        graph = epochs(draw(2e3, 2e4, 3), sorted(draw(300, 2e4, 2), reverse=True))
    else:
        graph = two_way_split(draw(3e3, 3e4), *draw(2e-5, 2e-4, 2), draw(2e3, 1e4, 3))
    ts = msprime.sim_ancestry(
        models.present(graph, 15 if kind == "epochs" else rng.integers(4, 11)),
        demography=msprime.Demography.from_demes(graph),
        sequence_length=LENGTH,
        recombination_rate=1e-8,
        random_seed=seed,
    )
    return graph, tsneural.build_sfs(msprime.sim_mutations(ts, rate=RATE, random_seed=seed))
