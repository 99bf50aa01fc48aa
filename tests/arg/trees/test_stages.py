"""The stages one by one, against plain reference computations."""

import dataclasses
import itertools

import numpy as np
import pytest
import scipy.cluster.hierarchy
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.benchmarks.arg_scenarios import local_trees
from tsneural import InputError, Mainspring
from tsneural.arg.network import SHIPPED_WEIGHTS
from tsneural.arg.pairs.features import BLOCK, FLANK_RANKS, TOKEN, read_window
from tsneural.arg.pairs.layers import pairs_of, to_square
from tsneural.arg.pairs.pair_network import Predictions
from tsneural.arg.sites import Sites
from tsneural.arg.training.simulation import pair_ancestors
from tsneural.arg.trees import gaps
from tsneural.arg.trees.assembly import LOG_TIME, PAIRS, assemble
from tsneural.arg.trees.constrain import constrain
from tsneural.arg.trees.linkage import link
from tsneural.data.variants import packed

seeds = st.integers(0, 10**6)


def sites_of(case, paired=False):
    position = np.concatenate([[0], case.positions, [case.scenario.length]])
    polarised, partners = np.ones(len(case.positions), bool), np.arange(case.genotypes.shape[1]) ^ paired
    return Sites(case.genotypes, polarised, position, position * 5e-4, position * 5e-4, partners)


def linked(distance, constraints):
    n = len(distance)
    children, height = np.zeros((2 * n - 1, 2), np.int32), np.empty(2 * n - 1)
    link(distance.astype(np.float32), np.ascontiguousarray(constraints, np.int8), children, height)
    return clades_of(children[n:], n)


def clades_of(merges, n):
    clades = [frozenset([leaf]) for leaf in range(n)]
    for a, b in merges.astype(int):
        clades.append(clades[a] | clades[b])
    return set(clades)


def test_pair_features_are_what_they_say(short_case):
    sites = sites_of(short_case)
    sites = dataclasses.replace(
        sites, calls=np.where(np.eye(*sites.calls.shape, -90), -1, sites.calls).astype(np.int8)
    )
    start, token = 84, 1
    features = read_window(sites, start, 8).pairs[token]
    own = slice(start + token * TOKEN, start + (token + 1) * TOKEN)
    where = sites.mutation[1:-1]
    middle = where[own][BLOCK - 1 : BLOCK + 1].mean()
    for row, (a, b) in zip(features, itertools.combinations(sites.calls.T, 2), strict=True):
        differs, missing = (a != b) & (a >= 0) & (b >= 0), (a < 0) | (b < 0)
        np.testing.assert_array_equal(
            row[:24], np.concatenate([differs[own], (a + b == 2)[own], missing[own]])
        )
        ahead = where[differs & (where > middle)] - middle
        for code, rank in zip(row[28:], FLANK_RANKS, strict=True):
            if rank <= len(ahead):
                assert code == pytest.approx(16 * np.log2((ahead[rank - 1] + 0.05) / 4), abs=2.5)


def test_the_pair_network_is_equivariant(short_case):
    sites, order = sites_of(short_case, paired=True), np.random.default_rng(0).permutation(12)
    network = Mainspring.load().pairs
    plain = network.predict(sites, 0, len(sites))
    moved = {"calls": sites.calls[:, order], "partners": np.argsort(order)[sites.partners[order]]}
    shuffled = network.predict(dataclasses.replace(sites, **moved), 0, len(sites))
    first, second = np.triu_indices(12, 1)
    index = scipy.spatial.distance.squareform(np.arange(66))[order[first], order[second]]
    np.testing.assert_allclose(shuffled.log_time, plain.log_time[:, index], atol=1e-3)
    np.testing.assert_allclose(shuffled.breakpoint, plain.breakpoint, atol=1e-3)


def test_the_square_has_the_right_gradient():
    values = torch.rand(2, 6, 4, requires_grad=True)
    weights = torch.rand(2, 4, 4, 4)
    (to_square(values, pairs_of(4, values.device)) * weights.flatten(2)).sum().backward()
    first, second = np.triu_indices(4, 1)
    torch.testing.assert_close(values.grad, weights[:, first, second] + weights[:, second, first])


@given(st.integers(2, 30), seeds)
def test_linkage_is_scipys_and_obeys_constraints(n, seed):
    rng = np.random.default_rng(seed)
    condensed, other = 10 * rng.random((2, n * (n - 1) // 2))
    distance = scipy.spatial.distance.squareform(condensed) - 3  # ln times have either sign
    assert linked(distance, np.empty((0, n))) == clades_of(
        scipy.cluster.hierarchy.average(condensed)[:, :2], n
    )
    wanted = [c for c in clades_of(scipy.cluster.hierarchy.average(other)[:, :2], n) if len(c) > 1][::2]
    assert set(wanted) <= linked(distance, np.array([[leaf in c for leaf in range(n)] for c in wanted]))


def test_assembly_recovers_the_trees_from_true_times(short_case):
    sites = sites_of(short_case)
    probed = np.arange(1, len(sites), BLOCK)
    centres = short_case.positions[np.minimum(np.arange(1, len(sites) + 1, BLOCK), len(sites) - 1)]
    truth = (np.array([times for times, _ in local_trees(short_case.truth, centres)]) - 10).astype(np.float32)
    change = (np.diff(truth, axis=0, prepend=0) != 0).astype(np.float32)
    predictions = Predictions(truth, np.full_like(truth, 0.01), change, None, None)
    genealogy = assemble(sites, np.ones(len(sites), bool), predictions)
    assert len(genealogy.mutations) == len(sites)
    assert len(genealogy.edges) < 1.2 * short_case.truth.num_edges
    times = genealogy.node_sums[:, LOG_TIME] / np.maximum(genealogy.node_sums[:, PAIRS], 1e-9)
    ancestors = pair_ancestors(
        genealogy.edges, len(times), np.tile(np.arange(12), (len(probed), 1)), probed.astype(float)
    )
    assert np.mean((times[ancestors] - truth[: len(probed)]) ** 2) < 0.07


@given(st.integers(2, 40), seeds)
def test_constraining_orders_any_graph_and_is_optimal_on_a_chain(size, seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=size), rng.lognormal(size=size)
    chain = np.column_stack([np.arange(1, size), np.arange(size - 1)])
    best = scipy.optimize.isotonic_regression(values, weights=weights).x
    np.testing.assert_allclose(constrain(values, weights, chain), best, atol=0.005)
    edges = rng.permutation(size)[np.argwhere(np.tril(rng.random((size, size)) < 0.2, -1))]
    ordered = constrain(values, weights, edges)
    assert np.all(ordered[edges[:, 0]] > ordered[edges[:, 1]])
    assert weights @ (ordered - values) == pytest.approx(0, abs=0.005 * weights.sum())


def test_the_shipped_weights_are_small_and_say_how_they_were_made():
    model = Mainspring.load()
    assert isinstance(model, torch.nn.Module) and SHIPPED_WEIGHTS.stat().st_size < 10e6
    assert model.info["settings"]["effort"] == 1 and 0.9 < model.info["error"]["coverage_of_95"] < 0.98
    with pytest.raises(InputError, match="its parts are"):
        Mainspring(without=("escapement",))


@given(st.integers(1, 300), st.sampled_from([0.5, 0.9, 1]), st.integers(0, 10**6))
def test_long_gaps_are_the_long_runs_of_missing_calls(num_sites, share, seed):
    calls = -(np.random.default_rng(seed).random((num_sites, 5)) < share).astype(np.int8)
    expected = []
    for haplotype, column in enumerate(calls.T):
        for call, run in itertools.groupby(range(num_sites), column.__getitem__):
            if len(run := list(run)) >= min(6, num_sites) and call < 0:
                expected.append([haplotype, run[0], run[-1] + 1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gaps, "MIN_GAP_SITES", 6)
        patch.setattr(packed, "CALLS_AT_ONCE", 1)
        assert gaps.long_gaps(packed.PackedCalls.of(calls)).tolist() == expected
