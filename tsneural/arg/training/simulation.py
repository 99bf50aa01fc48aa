"""Simulated genealogies, kept as arrays from which any subsample's truth can be read."""

from typing import NamedTuple

import msprime
import numpy as np

from tsneural.jit import jit

LENGTH = 1_000_000  # the rates are scaled to give the wanted number of sites over this many bases
HOTSPOT_WIDTH = 4000
PILOT_TREES = 20
RATIO_RANGE = (0.02, 6)  # of recombination to mutation


class Simulation(NamedTuple):
    genotypes: np.ndarray  # (sites, haplotypes / 8), packed
    positions: np.ndarray
    edges: np.ndarray  # (edges, 4): left, right, parent, child
    times: np.ndarray
    genetic_map: np.ndarray  # (2, knots): position and Morgans
    scales: np.ndarray  # the number of haplotypes, the mutation rate, and roughly the mean pair time

    @property
    def num_haplotypes(self) -> int:
        return int(self.scales[0])

    def ancestors(self, haplotypes: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """As (positions, pairs), the latest ancestor of each pair of the (positions, n) ``haplotypes``."""
        return pair_ancestors(self.edges, len(self.times), haplotypes, positions)


def simulate(
    demography: msprime.Demography,
    samples: list[msprime.SampleSet],
    num_sites: int,
    rng: np.random.Generator,
) -> Simulation:
    """Simulate about ``num_sites`` sites, at a random ratio of recombination to mutation."""
    seeds = rng.integers(1, 2**31, 3)
    pilots = msprime.sim_ancestry(
        samples, demography=demography, num_replicates=PILOT_TREES, random_seed=seeds[0]
    )
    trees = [(ts.first().total_branch_length, ts.diversity(mode="branch") / 2) for ts in pilots]
    branch_length, pair_time = np.mean(trees, axis=0)
    mutation_rate = num_sites / (branch_length * LENGTH)
    ratio = np.clip(rng.lognormal(np.log(0.8), 1.0), *RATIO_RANGE)
    rate_map = _random_map(ratio * mutation_rate, rng)
    ts = msprime.sim_ancestry(
        samples,
        demography=demography,
        recombination_rate=rate_map,
        random_seed=seeds[1],
        record_provenance=False,
    )
    ts = msprime.sim_mutations(
        ts,
        mutation_rate,
        model="binary",
        discrete_genome=False,
        random_seed=seeds[2],
        record_provenance=False,
    )
    return Simulation(
        np.packbits(ts.genotype_matrix().astype(np.uint8), axis=1),
        ts.sites_position.copy(),
        np.column_stack([ts.edges_left, ts.edges_right, ts.edges_parent, ts.edges_child]).astype(np.int32),
        ts.nodes_time.astype(np.float32),
        np.array([rate_map.position, rate_map.get_cumulative_mass(rate_map.position)]),
        np.array([ts.num_samples, mutation_rate, pair_time]),
    )


def _random_map(mean_rate: float, rng: np.random.Generator) -> msprime.RateMap:
    """A flat map, a rugged one, or one with most of its crossovers in narrow hotspots."""
    kind = rng.choice(["flat", "rugged", "hotspots"], p=[0.6, 0.22, 0.18])
    if kind == "flat":
        return msprime.RateMap.uniform(LENGTH, mean_rate)
    if kind == "rugged":
        position = np.unique([0, LENGTH, *rng.integers(1, LENGTH, rng.integers(10, 200))])
        rate = rng.lognormal(0, rng.uniform(0.5, 2.2), len(position) - 1)
    else:
        starts = (
            HOTSPOT_WIDTH * 2 * np.unique(rng.integers(1, LENGTH // HOTSPOT_WIDTH // 2, rng.integers(3, 25)))
        )
        position = np.sort([0, LENGTH, *starts, *(starts + HOTSPOT_WIDTH)])
        rate, share = np.ones(len(position) - 1), rng.uniform(0.4, 0.9)
        rate[1::2] += share / (1 - share) * LENGTH / HOTSPOT_WIDTH * rng.dirichlet(np.ones(len(starts)))
    return msprime.RateMap(position=position, rate=rate * mean_rate * LENGTH / (rate @ np.diff(position)))


@jit
def pair_ancestors(
    edges: np.ndarray, num_nodes: int, haplotypes: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Each pair's ancestor at each position. Parents must have higher numbers than their children."""
    n = haplotypes.shape[1]
    result = np.empty((len(positions), n * (n - 1) // 2), np.int32)
    nearby = edges[(edges[:, 0] <= positions.max()) & (edges[:, 1] > positions.min())]
    parent = np.empty(num_nodes, np.int32)
    for query, position in enumerate(positions):
        parent[:] = -1
        for edge in range(len(nearby)):
            if nearby[edge, 0] <= position < nearby[edge, 1]:
                parent[nearby[edge, 3]] = nearby[edge, 2]
        pair = 0
        for i in range(n):
            for j in range(i + 1, n):
                a, b = haplotypes[query, i], haplotypes[query, j]
                while a != b:
                    a, b = max(a, b), parent[min(a, b)]
                result[query, pair] = a
                pair += 1
    return result
