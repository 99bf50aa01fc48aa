import numpy as np
import pytest

from tests.data.simulated import neutral, passes, random_genotypes, spectrum_of, with_missing
from tsneural import InputError
from tsneural.data import load_observed, read_sfs, read_variants, write_sfs

AS_THEY_ARE = {"min_allele_count": 1, "inbred": False}
CALLS = neutral(40, theta=2000).reshape(-1, 20, 2)
DEMES = {i: "ABC"[i % 3] for i in range(20)}


def bare(observed):
    """The spectrum as another program would have written it."""
    return np.ma.masked_array(observed.values, observed.mask)


def assert_whole(observed, whole, tolerance=0.005):
    used = ~observed.mask
    assert observed.values[used].sum() == pytest.approx(whole.values[used].sum(), rel=tolerance)
    assert "frequency filter" in observed.findings[0]


@pytest.mark.parametrize("folded", [False, True])
def test_a_filter_masks_exactly_the_counts_that_it_removed(folded, caplog):
    observed = spectrum_of(CALLS[passes(CALLS, frequency=0.05)], folded=folded)
    whole = spectrum_of(CALLS, folded=folded)
    assert np.flatnonzero(observed.mask & ~whole.mask).tolist() == ([1] if folded else [1, 39])
    assert np.array_equal(observed.values[~observed.mask], whole.values[~observed.mask])
    assert caplog.messages == list(observed.findings)
    assert not whole.findings


@pytest.mark.parametrize("rule", [{"count": 3}, {"frequency": 0.07}])
@pytest.mark.parametrize(
    "options", [{"projection": 8}, {"projection": 4, "folded": True}, {"projection": 10, "pop_ids": ["B"]}]
)
def test_demes_missing_calls_and_projection(rule, options):
    calls = with_missing(CALLS, 0.1, np.random.default_rng(1))
    observed = spectrum_of(calls[passes(calls, **rule)], DEMES, **options)
    assert_whole(observed, spectrum_of(calls, DEMES, **options))
    assert observed.min_allele_count <= 3


def test_projecting_far_down_masks_only_what_the_filter_reaches():
    calls = neutral(200).reshape(-1, 100, 2)
    kept = calls[passes(calls, frequency=0.05)]
    for observed in (spectrum_of(kept, projection=20), load_observed(spectrum_of(kept), projection=20)):
        assert observed.min_allele_count == 5
        assert observed.values[5:16] == pytest.approx(1000 / np.arange(5, 16), rel=0.02)


def test_spectra_from_other_programs():
    kept = CALLS[passes(CALLS, count=3)]
    for options, tolerance in (({}, 1e-12), ({"projection": 10}, 0.005)):
        written = spectrum_of(kept, DEMES, **options, **AS_THEY_ARE)
        assert_whole(load_observed(bare(written)), spectrum_of(CALLS, DEMES, **options), tolerance)
    one_deme = load_observed(spectrum_of(kept, DEMES).spectrum.marginalize([0, 2]))
    assert_whole(one_deme, spectrum_of(CALLS, DEMES, pop_ids=["B"]), 1e-12)


def test_overruling_lasts_and_can_come_later(tmp_path):
    kept, path = CALLS[passes(CALLS, count=3)], tmp_path / "x.fs"
    write_sfs(spectrum_of(kept, min_allele_count=1), path)
    assert load_observed(path).mask.sum() == load_observed(read_sfs(path)).mask.sum() == 2
    write_sfs(spectrum_of(CALLS, min_allele_count=4), path, overwrite=True)
    assert load_observed(path).mask.sum() == 8
    undone = load_observed(path, min_allele_count=1)
    assert (undone.values[1], undone.findings) == (2000, ())
    with pytest.raises(InputError, match="no counts under its mask"):
        load_observed(load_observed(path), min_allele_count=1)


def test_chosen_counts_are_masked():
    observed = spectrum_of(CALLS, DEMES, mask_counts=[1], projection=4)
    assert np.count_nonzero(observed.mask) == 2 + 6
    assert observed.mask[0, 1, 0] and observed.mask[4, 3, 4]
    assert not load_observed(bare(load_observed(observed))).findings
    for counts in (0, 21, "one"):
        with pytest.raises(InputError, match="mask_counts"):
            spectrum_of(CALLS, mask_counts=counts)


def test_a_filter_that_leaves_nothing_whole_is_refused():
    with pytest.raises(InputError, match=r"among all 20 samples.*before the filter"):
        spectrum_of(CALLS[passes(CALLS, count=5)], {0: "A", 1: "A"})


def test_a_genealogy_minds_a_filter_only_if_it_took_many_of_its_sites():
    calls = neutral(400, theta=300).reshape(-1, 200, 2)
    kept = calls[passes(calls, count=2)]
    source = kept, np.arange(len(kept))
    assert "below 2" in read_variants(source).frequency_filter
    assert read_variants(source, samples=range(4)).frequency_filter is None


def test_clean_data_of_random_demographies_are_left_alone():
    alarms = 0
    for seed in range(40):
        calls, demes = random_genotypes(np.random.default_rng([3, seed]), num_trees=(1, 100))
        alarms += bool(spectrum_of(calls, demes, num_blocks=0).findings)
    assert alarms <= 1
