import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsneural.data import read_variants
from tsneural.data.variants.packed import PackedCalls


@given(st.integers(3, 60), st.integers(1, 20), st.integers(0, 10**6))
def test_packed_calls_answer_as_the_matrix_does(num_sites, n, seed):
    rng = np.random.default_rng(seed)
    calls, chosen = rng.choice(np.int8([-1, -1, 0, 1]), (num_sites, n)), rng.random(num_sites) < 0.3
    parts = np.split(calls, np.sort(rng.integers(num_sites + 1, size=3)))
    packed = PackedCalls.joined([PackedCalls.of(part) for part in parts])
    for rows in (slice(1, None), slice(2, 2), slice(None, None, -2), 2, -1, [2, 0, 2], chosen):
        np.testing.assert_array_equal(packed[rows], calls[rows], strict=True)
    np.testing.assert_array_equal(packed.take(np.flatnonzero(chosen))[:], calls[chosen])
    np.testing.assert_array_equal(packed.counts, [(calls == 1).sum(axis=1), (calls >= 0).sum(axis=1)])
    with pytest.raises(IndexError):
        packed[num_sites]


def test_variants_can_be_read_packed():
    calls = np.random.default_rng(1).choice([-1, 0, 1], (40, 4000), p=[0.001, 0.989, 0.01])
    genotypes = read_variants((calls, np.arange(1, 41)), ancestral="ref", packed=True).genotypes
    np.testing.assert_array_equal(genotypes[:], calls)
    assert 8 * sum(map(len, genotypes.blocks)) < 0.4 * calls.size
