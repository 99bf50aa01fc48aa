"""The solver against msprime and against the exact coalescent, on seeded random graphs."""

import dataclasses

import numpy as np
import pytest

from tests.benchmarks.sfs_models import ladder
from tests.sfs.models import assert_matches_msprime, error, graph_of
from tsneural import Solver, expected_sfs
from tsneural.demography.random import Ranges, random_graph
from tsneural.phasetype import from_demes
from tsneural.sfs.solver import degrees

ORDINARY = Ranges(pulse_chance=0.5, admixture_chance=0.5)
KINDS = {
    "ordinary": ORDINARY,
    "fast migration": dataclasses.replace(ORDINARY, migration=(20, 500), duration=(0.001, 0.1)),
    "slow migration": dataclasses.replace(ORDINARY, migration=(1e-6, 1e-2), duration=(0.1, 30)),
    "extreme sizes": dataclasses.replace(ORDINARY, size=(1e-3, 1e3), duration=(1e-4, 1)),
}


def draw(seed, ranges):
    num_demes = 2 + seed % 2
    graph = random_graph(np.random.default_rng(seed), num_demes=num_demes, num_slices=3, ranges=ranges)
    return graph, {f"d{i}": n for i, n in enumerate([(3, 2), (2, 1, 1)][seed % 2])}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_match_msprime(kind, seed):
    graph, samples = draw(seed, KINDS[kind])
    listed = [(deme, n, None) for deme, n in samples.items()]
    assert_matches_msprime(graph, listed, replicates=1000, seed=seed + 1)


@pytest.mark.parametrize("kind", KINDS)
def test_random_graphs_match_the_exact_coalescent(kind):
    errors = []
    for seed in range(100, 112):
        graph, samples = draw(seed, dataclasses.replace(KINDS[kind], linear_chance=0.3))
        exact = from_demes(graph, samples=samples).expected_sfs(theta=1)
        errors.append(error(expected_sfs(graph, samples), exact))
    assert np.median(errors) < 1e-4
    assert max(errors) < 5e-3


@pytest.mark.parametrize(
    ("size", "into_large", "into_small"),
    [(1e3, 2e-3, 2e-2), (1e2, 2e-4, 2e-2), (10, 1e-3, 1e-1), (1e6, 1e-3, 1e-2)],
)
def test_fast_unequal_migration_is_as_accurate_as_any(size, into_large, into_small):
    graph = graph_of(f"""
demes:
- {{name: R, epochs: [{{start_size: 1e5, end_time: 5e5}}]}}
- {{name: A, ancestors: [R], epochs: [{{start_size: 1e6}}]}}
- {{name: B, ancestors: [R], epochs: [{{start_size: {size}}}]}}
migrations: [{{source: B, dest: A, rate: {into_large}}}, {{source: A, dest: B, rate: {into_small}}}]
""")
    exact = from_demes(graph, samples={"A": 3, "B": 2}).expected_sfs(theta=1)
    assert abs(expected_sfs(graph, {"A": 8, "B": 8}).project([3, 2]) / exact - 1).max() < 2e-3


def test_a_deme_that_gathers_the_lineages_of_others_has_room_for_them(monkeypatch):
    graph = graph_of("""
demes:
- {name: A, epochs: [{start_size: 1e4, end_time: 3000}, {start_size: 3e6}]}
- {name: B, ancestors: [A], start_time: 3000, epochs: [{start_size: 1e6}]}
- {name: C, ancestors: [A], start_time: 3000, epochs: [{start_size: 1e6}]}
migrations: [{source: A, dest: B, rate: 1e-2}, {source: A, dest: C, rate: 1e-2}]
""")
    exact = Solver(graph, {"A": 6, "B": 6, "C": 6}, refinement=3).spectrum()  # a degree for each genome
    assert error(Solver(graph, {"A": 6, "B": 6, "C": 6}).spectrum(), exact) < 1e-4
    monkeypatch.setattr(degrees, "GATHERING_RATE", np.inf)
    assert error(Solver(graph, {"A": 6, "B": 6, "C": 6}).spectrum(), exact) > 1e-2


def test_a_large_model_keeps_fewer_moments_at_little_cost_in_accuracy(monkeypatch):
    graph, samples = ladder(4), {"d2": 12, "d3": 12}
    whole = Solver(graph, samples).spectrum()
    monkeypatch.setattr(degrees, "COMFORTABLE_ENTRIES", 0)
    assert 1e-12 < error(Solver(graph, samples).spectrum(), whole) < 1e-4
