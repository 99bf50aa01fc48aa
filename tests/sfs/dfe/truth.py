"""Spectra of known DFEs, by plain quadrature of a density with a solve at every point."""

import demes
import numpy as np

from tests.sfs.models import graph_of
from tsneural.data import Observed
from tsneural.data.spectra.observed import corners
from tsneural.sfs.solver import Solver

SIZE = 10_000
SPLIT = graph_of("""
demes:
- {name: A, epochs: [{start_size: 1e4}]}
- {name: B, ancestors: [A], start_time: 3000, epochs: [{start_size: 4000}]}
migrations: [{demes: [A, B], rate: 5e-5}]
""")


def history(*epochs):
    """One deme A, whose root has SIZE. Each later epoch is a start time and a size."""
    ends, sizes = [*(time for time, _ in epochs), 0], [SIZE, *(size for _, size in epochs)]
    listed = [{"end_time": end, "start_size": size} for end, size in zip(ends, sizes, strict=True)]
    return demes.Graph.fromdict({"time_units": "generations", "demes": [{"name": "A", "epochs": listed}]})


def by_quadrature(graph, samples, distribution, *, h=0.5, step=0.5, strongest=2e4):
    """The spectrum per unit of uL, for a scipy distribution of 2Ns. Past ``strongest`` it falls as 1 / s."""
    gammas = strongest * np.exp(-np.arange(-step / 2, np.log(strongest * 1e4), step)[1:])
    neutral = Solver(graph, samples).spectrum()
    spectra = np.array([Solver(graph, samples, gamma=-gamma, h=h).spectrum() for gamma in gammas])
    weights = step * gammas * distribution.pdf(gammas)
    tail = strongest * np.exp(np.arange(step / 2, 60, step))
    beyond = step * tail * distribution.pdf(tail)
    weights[0] += beyond @ (gammas[0] / tail)
    spectrum = np.tensordot(weights, spectra, 1)
    return spectrum + neutral * (1 - step * gammas @ distribution.pdf(gammas) - beyond.sum())


def exact(counts, pop_ids=None):
    mask = corners(counts.shape)
    return Observed(np.where(mask, 0.0, counts), mask, pop_ids=pop_ids)


def sampled(rng, expected, *, clump=1, num_blocks=None):
    """Poisson counts. Sites come ``clump`` at a time, as linked ones do, which multiplies the variance."""
    mask = corners(expected.shape)
    rates = np.where(mask, 0, expected).clip(0) / (clump * (num_blocks or 1))
    blocks = clump * rng.poisson(rates, (num_blocks or 1, *rates.shape)).astype(float)
    return Observed(blocks.sum(axis=0), mask, blocks=blocks if num_blocks else None)


def model_options(graph):
    """Options that free every size and time of a ``history``."""
    count = len(graph["A"].epochs)
    places = {f"N{i}": {i: "start_size"} for i in range(count)}
    places |= {f"T{i}": {i: "end_time"} for i in range(count - 1)}
    bounds = {"lower_bound": 10, "upper_bound": 1e7}
    return {
        "parameters": [
            {"name": name, **bounds, "values": [{"demes": {"A": {"epochs": place}}}]}
            for name, place in places.items()
        ]
    }
