"""Models and data for the tests and benchmarks of fits."""

import demes
import numpy as np

from tests.sfs.models import poisson_sample
from tsneural import expected_sfs
from tsneural.data import Observed

SAMPLES = {"A": 8, "B": 6}


def linked(seed, spectrum, copies=5, count=40):
    """Blocks in which every site comes as several copies, so that variances are that many times Poisson's."""
    blocks = copies * np.random.default_rng(seed).poisson(
        spectrum.filled(0) / copies / count, (count, *spectrum.shape)
    )
    return Observed(
        blocks.sum(axis=0).astype(float),
        spectrum.mask,
        pop_ids=tuple(spectrum.pop_ids),
        blocks=blocks.astype(float),
    )


def epochs(sizes, times):
    builder = demes.Builder()
    builder.add_deme(
        "A", epochs=[{"start_size": n, "end_time": t} for n, t in zip(sizes, [*times, 0], strict=True)]
    )
    return builder.resolve()


def two_way_split(time, into_a, into_b, sizes=(1e4, 1e4, 2e4)):
    builder = demes.Builder()
    builder.add_deme("R", epochs=[{"start_size": sizes[0], "end_time": time}])
    for name, size in zip("AB", sizes[1:], strict=True):
        builder.add_deme(name, ancestors=["R"], epochs=[{"start_size": size}])
    builder.add_migration(source="B", dest="A", rate=into_a)
    builder.add_migration(source="A", dest="B", rate=into_b)
    return builder.resolve()


def simulated(graph, samples, sites, seed, copies=1):
    """Return a spectrum of about this many sites, and its uL."""
    spectrum = expected_sfs(graph, samples, uL=1)
    uL = sites / spectrum.sum()
    return poisson_sample(uL * spectrum, seed) if copies == 1 else linked(seed, uL * spectrum, copies), uL
