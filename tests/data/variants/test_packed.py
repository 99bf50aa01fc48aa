import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tsneural.data import read_variants
from tsneural.data.variants.packed import PackedCalls


@given(st.integers(1, 60), st.integers(1, 20), st.integers(0, 10**6))
def test_packed_calls_answer_as_the_matrix_does(num_sites, n, seed):
    calls = np.random.default_rng(seed).choice(np.int8([-1, -1, 0, 1]), (num_sites, n))
    packed, missing = PackedCalls.of(calls), calls < 0
    np.testing.assert_array_equal(packed[1:], calls[1:])
    np.testing.assert_array_equal(packed.counts(), [(calls == 1).sum(axis=1), (~missing).sum(axis=1)])
    np.testing.assert_array_equal(packed.is_missing(n - 1), missing[:, -1])
    runs = missing[:-2] & missing[1:-1] & missing[2:]
    assert set(np.flatnonzero(runs.any(axis=0))) <= set(packed.columns_with_gaps(3))


def test_variants_can_be_read_packed():
    calls = np.random.default_rng(1).choice([-1, 0, 1], (40, 100))
    genotypes = read_variants((calls, np.arange(1, 41)), ancestral="ref", packed=True).genotypes
    np.testing.assert_array_equal(genotypes[:], calls)
    assert genotypes.bits.nbytes < 0.3 * calls.size
