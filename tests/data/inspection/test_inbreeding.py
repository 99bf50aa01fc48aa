import numpy as np
import pytest

from tests.data.simulated import neutral, passes, spectrum_of
from tsneural import InputError
from tsneural.data import load_observed, read_bootstraps, read_variants
from tsneural.data.variants import records

LINES = neutral(20)[:, :, None]
DOUBLED = np.repeat(LINES, 2, axis=2)


@pytest.mark.parametrize("demes", [None, {i: "AB"[i % 2] for i in range(20)}, {0: "A", 1: "B", 2: "C"}])
def test_lines_give_the_haploid_result(demes):
    observed, haploid = spectrum_of(DOUBLED, demes), spectrum_of(LINES, demes)
    assert np.array_equal(observed.blocks, haploid.blocks)
    assert "one genome" in observed.findings[0]
    assert not haploid.findings
    assert spectrum_of(DOUBLED, demes, inbred=False).sample_sizes[0] == 2 * haploid.sample_sizes[0]


def test_residual_heterozygosity_leaves_the_spectrum_unbiased():
    calls = neutral(40, theta=10_000).reshape(-1, 20, 2)
    calls = np.where(np.random.default_rng(1).random((len(calls), 20, 1)) < 0.12, calls, calls[:, :, :1])
    assert spectrum_of(calls).values[1:4] == pytest.approx(10_000 / np.arange(1, 4), rel=0.025)


def test_haploids_among_diploids(monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS_PER_CHUNK", 50)  # the first chunk cannot tell
    calls = neutral(40).reshape(-1, 20, 2)
    calls[:, :8, 1] = calls[:, :8, 0]
    assert spectrum_of(calls).sample_sizes == (32,)
    variants = read_variants((calls, np.arange(len(calls))))
    assert variants.ploidy.tolist() == [1] * 8 + [2] * 12
    assert spectrum_of(calls, inbred=True).sample_sizes == (20,)


def test_hidden_structure_is_not_inbreeding():
    within = neutral(20, theta=20).reshape(-1, 10, 2)
    fixed = np.tile(np.repeat(np.int8([0, 1]), 5)[:, None], (3000, 1, 2))
    assert not read_variants((calls := np.vstack([within, fixed]), np.arange(len(calls)))).findings


def test_filtered_lines_are_mended_twice():
    observed = spectrum_of(DOUBLED[passes(DOUBLED, frequency=0.1)])
    assert np.flatnonzero(observed.mask).tolist() == [0, 1, 19, 20]


@pytest.mark.parametrize("folded", [False, True])
def test_a_spectrum_of_doubled_lines_is_halved_with_its_bootstraps(folded):
    demes = {i: "AB"[i % 2] for i in range(20)}
    spectrum = spectrum_of(DOUBLED, demes, inbred=False, folded=folded).spectrum
    foreign = type(spectrum).__base__(spectrum.data, mask=spectrum.mask, data_folded=folded)
    observed = load_observed(foreign)
    assert observed.values == pytest.approx(spectrum_of(LINES, demes, folded=folded).values)
    assert read_bootstraps([foreign] * 2, observed)[0] == pytest.approx(observed.values)
    assert (
        load_observed(foreign, inbred=False).sample_sizes == load_observed(spectrum).sample_sizes == (20, 20)
    )


def test_an_overrule_must_be_true_or_false():
    with pytest.raises(InputError, match="True, False or None"):
        spectrum_of(DOUBLED, inbred="no")
