"""Samples so large that the network reads only some of their pairs."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tsneural
from tests.arg.trees.test_stages import sites_of
from tests.benchmarks.arg_scenarios import Scenario, coverage, infer, local_trees, score, simulate
from tsneural.arg.pairs import pair_network
from tsneural.arg.pairs.landmarks import choose_pairs
from tsneural.arg.pairs.layers import NUM_VALUES, pairs_of
from tsneural.arg.pairs.sketch import Sketch, complete

N = 150
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def large_case():
    return simulate(Scenario(1e4, N // 2, 3e5), seed=73)


@pytest.fixture(scope="module")
def choice(large_case):
    return choose_pairs(sites_of(large_case), 200, 648)


def places(choice):
    return np.flatnonzero(choice.number[np.triu_indices(N, 1)] >= 0)


def test_a_third_of_the_pairs_give_trees_as_good_as_all_do(large_case, choice, monkeypatch):
    assert len(choice.members) < 0.35 * N * (N - 1) / 2
    ts, fit = infer(large_case, return_fit=True)
    monkeypatch.setattr(pair_network, "MAX_FULL_HAPLOTYPES", N)
    some, every = (score(large_case.truth, trees, 100) for trees in (ts, infer(large_case)))
    assert some["error"] < 1.08 * every["error"]
    assert some["f1"] > every["f1"] - 0.02
    assert some["mutations"] < 1.02
    assert 0.88 < coverage(large_case.truth, fit, 20) < 0.99


def test_true_times_of_the_listed_pairs_give_those_of_the_rest(large_case, choice):
    truth = np.array([times for times, _ in local_trees(large_case.truth, large_case.positions[200:648:40])])
    fields = np.stack([truth, -truth]).astype(np.float32)
    whole = np.zeros((2, 1 + len(truth), truth.shape[1]), np.float32)
    complete(np.ascontiguousarray(fields[:, :, places(choice)]), choice, whole, 1)
    assert not whole[:, 0].any()
    assert (whole[0, 1:] >= fields[0]).all()  # a path through the tree is never younger than its ends' pair
    assert np.mean(whole[0, 1:] == fields[0]) > 0.97
    np.testing.assert_array_equal(whole[1], -whole[0])


@pytest.mark.parametrize("temperature", [None, 0.1])
def test_attention_on_a_tree_is_close_to_that_over_all_pairs(large_case, choice, temperature):
    times = torch.tensor(next(local_trees(large_case.truth, large_case.positions[[420]]))[0] - 9).float()
    values, scores = (times[None, :, None] * torch.linspace(-1, 1, NUM_VALUES)).sin(), -times[None, :, None]
    listed = places(choice)
    exact = pairs_of(N, CPU).read_donors(values, scores, temperature, False)[:, listed]
    sketch = Sketch(choice, CPU)
    read = sketch.read_donors(values[:, listed], scores[:, listed], temperature, False)
    assert (read - exact).abs().mean() < 0.1 * exact.abs().mean()
    assert abs(sketch.shares(values) @ times[listed] - times.mean()) < 0.05


@settings(max_examples=8)
@given(
    st.integers(101, 130), st.integers(0, 10**6), st.sampled_from([0, 0.1, 0.5]), st.sampled_from([0, 0.3])
)
def test_any_large_matrix_gives_trees_that_decode_to_it(n, seed, frequency, missing):
    rng = np.random.default_rng(seed)
    calls = (rng.random((rng.integers(10, 80), n)) < frequency).astype(np.int8)
    calls[rng.random(calls.shape) < missing] = -1
    calls[:, :2] = [0, 1]
    positions = 100 * np.arange(1, len(calls) + 1)
    rates = {"mutation_rate": 1e-8, "recombination_rate": 1e-8}
    ts = tsneural.infer_arg((calls, positions), **rates, ancestral="ref", check_density=False)
    np.testing.assert_array_equal(ts.genotype_matrix(alleles=("0", "1"))[calls >= 0], calls[calls >= 0])
    assert np.isfinite(ts.nodes_time).all()
