"""The kernels of threading, against brute force and tskit."""

import numpy as np
import pytest

from tests.benchmarks.arg_scenarios import Scenario, simulate
from tsneural.arg.threading import bits, graph, paths, pbwt, sweeps


@pytest.fixture(scope="module")
def case():
    return simulate(Scenario(1e4, 60, 2e5, wrong_calls=1e-3), seed=75)


def edges_of(case):
    """The true edges, over the sites."""
    ts = case.truth
    ends = np.searchsorted(case.positions, [ts.edges_left, ts.edges_right])
    return np.column_stack([*ends, ts.edges_parent, ts.edges_child]).astype(np.int32)[ends[0] < ends[1]]


def test_a_longest_match_is_among_the_neighbours(case):
    calls, alleles = case.genotypes, bits.planes_of(case.genotypes)[0]
    found = pbwt.earlier_neighbours(alleles, bits.to_words(np.ones(len(calls), bool)), 20)
    for haplotype in range(20, 120):
        same = calls[:256, :haplotype] == calls[:256, [haplotype]]
        lengths, nearest = same[::-1].cumprod(axis=0).sum(axis=0), found[haplotype - 20, 3, :2]
        assert lengths[nearest[nearest != pbwt.NOBODY]].max() == lengths.max()


def test_paths_cost_hardly_more_than_the_best_over_all_donors(case):
    calls, price = case.genotypes, 0.8
    shared = calls.sum(axis=1) > 1
    batch = (
        *bits.planes_of(calls),
        bits.to_words(shared),
        60,
        np.arange(len(calls) + 1.0),
        np.full(121, price),
    )
    rows, found, best = paths.find_paths(paths.PathTask(*batch))["segments"], 0, 0
    for haplotype in range(60, 120):
        earlier = calls[:, :haplotype]
        misfit = price * (earlier != calls[:, [haplotype]]) * (shared & earlier.any(axis=1))[:, None]
        costs, own = np.zeros(haplotype), rows[rows[:, paths.HAPLOTYPE] == haplotype]
        for row in misfit:
            costs = np.minimum(costs, costs.min() + 1) + row
        donors = np.repeat(own[:, paths.DONOR], own[:, paths.STOP] - own[:, paths.START])
        found, best = found + len(own) - 1 + misfit[np.arange(len(calls)), donors].sum(), best + costs.min()
    assert best - 1e-6 <= found < 1.05 * best


def test_mutations_are_as_few_as_tskit_finds(case):
    calls = case.genotypes.copy()
    calls[np.random.default_rng(0).random(calls.shape) < 0.05] = -1
    changes, tree = sweeps.changes_of(edges_of(case)), case.truth.first()
    mutations, _ = sweeps.place_mutations(changes, case.truth.num_nodes, *bits.planes_of(calls), len(calls))
    fewest = []
    for position, row in zip(case.positions, calls, strict=True):
        tree.seek(position)
        fewest.append(len(tree.map_mutations(row, ["0", "1"])[1]))
    np.testing.assert_array_equal(np.bincount(mutations[:, 0], minlength=len(calls)), fewest)


def test_sums_over_the_trees_are_tskits(case):
    ts = case.truth
    ends = np.concatenate([ts.edges_left, ts.edges_right])
    borders, places = np.unique(ends, return_inverse=True)
    edges = np.column_stack([*places.reshape(2, -1), ts.edges_parent, ts.edges_child]).astype(np.int32)
    sums, spans = sweeps.measure(sweeps.changes_of(edges), ts.num_nodes, np.arange(121), borders)
    np.testing.assert_allclose(
        sums[120:, sweeps.PAIRS], ts.pair_coalescence_counts(span_normalise=False)[120:]
    )
    branches = ts.allele_frequency_spectrum(mode="branch", polarised=True, span_normalise=False)
    np.testing.assert_allclose(2 * ts.nodes_time @ spans, branches, rtol=1e-3, atol=1e-5 * branches.max())


def test_a_thread_joins_its_donors_lineage_at_its_time():
    """Samples 0 and 1 meet at node 4, and then at 5. Cohort 2 joins 0 between those, and 3 above all."""
    scaffold = np.int32([[0, 5, 4, 0], [0, 5, 4, 1], [5, 9, 5, 0], [5, 9, 5, 1]])
    log_time = np.array([-np.inf] * 4 + [1, 3, 2, 4])
    edges = graph.attach(scaffold, np.int32([[2, 0, 9, 0], [3, 0, 9, 2]]), log_time)

    def parents(edges, site):
        return {child: parent for left, right, parent, child in edges.tolist() if left <= site < right}

    assert parents(edges, 4) == {0: 4, 1: 4, 4: 6, 2: 6, 6: 7, 3: 7}
    assert parents(edges, 5) == {0: 6, 2: 6, 6: 5, 1: 5, 5: 7, 3: 7}
    assert parents(graph.without_nodes(edges, np.arange(8) == 6), 5) == {0: 5, 2: 5, 1: 5, 5: 7, 3: 7}
