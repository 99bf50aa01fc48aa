"""The random demographies that the networks are trained on.

The first of j lineages' coalescences has mean e_j = integral of exp(-j (j - 1) / 2 H(t)) dt, where H is the
integral of 1 / (2 N). The expected spectrum is linear in these (Polanski and Kimmel 2003).
"""

import functools

import msprime
import numpy as np

BASE_SIZE = 10_000
# When each epoch begins, in generations. They reach from 0.001 to 20 times the pair time at the base size.
EPOCH_STARTS = np.concatenate([[0], np.geomspace(20, 400_000, 39)])


def random_sizes(rng: np.random.Generator) -> np.ndarray:
    """A size for each epoch: constant, stepped, smooth or oscillating, and sometimes with recent growth."""
    age = np.log(np.maximum(EPOCH_STARTS, 15))
    spread = rng.uniform(0.1, 1.3)
    kind = rng.choice(["constant", "steps", "smooth", "waves"], p=[0.12, 0.45, 0.35, 0.08])
    log_size = np.zeros(len(age))
    if kind == "steps":
        changes = np.sort(rng.uniform(np.log(100), np.log(100_000), rng.integers(1, 7)))
        log_size = rng.normal(0, spread, 7)[np.searchsorted(changes, age)]
    elif kind == "smooth":
        kernel = np.exp(-(((age[:, None] - age) / rng.uniform(0.3, 1.5)) ** 2))
        log_size = (
            spread * (kernel / np.linalg.norm(kernel, axis=1, keepdims=True)) @ rng.normal(size=len(age))
        )
    elif kind == "waves":
        log_size = spread * np.sin(2 * np.pi * (age / rng.uniform(2, 6) + rng.random()))
    if kind != "constant" and rng.random() < 0.3:
        onset = np.exp(rng.uniform(np.log(100), np.log(5000)))
        log_size += rng.uniform(0.5, 3.5) * np.maximum(1 - EPOCH_STARTS / onset, 0)
    return BASE_SIZE * np.exp(log_size)


def survival(sizes: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The chance that a pair has not coalesced by each time."""
    knots = np.append(EPOCH_STARTS, 1e12)
    return np.exp(-np.interp(times, knots, np.cumsum([0, *(np.diff(knots) / (2 * sizes))])))


def first_coalescence_times(sizes: np.ndarray, n: int) -> np.ndarray:
    """The mean wait for the first coalescence among 2, 3, ..., n lineages."""
    lineages = np.arange(2, n + 1)[:, None]
    rates = lineages * (lineages - 1) / (4 * sizes)
    passed = np.cumsum(rates * np.diff(EPOCH_STARTS, append=np.inf), axis=1)
    return (-np.diff(np.exp(-passed), prepend=1, axis=1) / rates).sum(axis=1)


@functools.cache
def spectrum_weights(n: int) -> np.ndarray:
    """The matrix from ``first_coalescence_times`` to the branch length above 1, ..., n - 1 samples.

    The recursion is that of Polanski and Kimmel (2003).
    """
    tilt = n - 2 * np.arange(1, n)
    columns = [np.full(n - 1, 6 / (n + 1)), 30 * tilt / ((n + 1) * (n + 2))]
    for j in range(2, n - 1):
        older = (1 + j) * (n - j) / (2 * j - 1) * columns[-2]
        columns.append((3 + 2 * j) / (j * (n + j + 1)) * (tilt * columns[-1] - older))
    return np.column_stack(columns[: n - 1])


def demography_of(sizes: list[np.ndarray], splits: np.ndarray, migration: float = 0.0) -> msprime.Demography:
    """Demes with these sizes by epoch, each of which splits from the one before it if that is older, or else
    from the first.
    """
    demography = msprime.Demography.island_model([deme[0] for deme in sizes], migration)
    for index, deme in enumerate(sizes):
        for start, size, previous in zip(EPOCH_STARTS[1:], deme[1:], deme, strict=False):
            if size != previous and (index == 0 or start < splits[index - 1]):
                demography.add_population_parameters_change(start, initial_size=size, population=index)
    for index, time in enumerate(splits, start=1):
        parent = index - 1 if index > 1 and splits[index - 2] > time else 0
        demography.add_mass_migration(time, source=index, dest=parent, proportion=1)
        for other in set(range(len(sizes))) - {index}:
            demography.add_symmetric_migration_rate_change(time, [index, other], 0)
    demography.sort_events()
    return demography


def random_demography(rng: np.random.Generator) -> msprime.Demography:
    """One to three demes, with splits and sometimes migration."""
    num_demes = rng.choice([1, 2, 3], p=[0.5, 0.22, 0.28])
    splits = np.exp(rng.uniform(np.log(300), np.log(30_000), num_demes - 1))
    migration = np.exp(rng.uniform(np.log(2e-6), np.log(3e-4))) * (rng.random() < 0.5)
    sizes = [random_sizes(rng) * (rng.uniform(0.15, 1.2) if deme else 1) for deme in range(num_demes)]
    return demography_of(sizes, splits, migration)
