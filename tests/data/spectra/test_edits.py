"""What a Spectrum remembers of its file, and what survives each edit."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

from tests.data.simulated import neutral, spectrum_of, with_missing
from tsneural import InputError
from tsneural.data import load_observed, read_sfs, write_sfs
from tsneural.optional import import_moments

moments = import_moments()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    calls = with_missing(neutral(24, theta=200).reshape(-1, 12, 2), 0.2, np.random.default_rng(1))
    observed = spectrum_of(calls, {i: "AB"[i % 2] for i in range(12)}, projection=[10, 8])
    path = tmp_path_factory.mktemp("edits") / "x.fs"
    write_sfs(replace(observed, sample_times=(0.0, 50.0), sequence_length=1e5), path)
    return path


def masked(spectrum):
    spectrum.mask[1, 0] = True
    return spectrum


@pytest.mark.parametrize(
    ("edit", "options"),
    [
        (lambda s: s, {}),
        (lambda s: pickle.loads(pickle.dumps(copy.deepcopy(s.copy()))), {}),
        (moments.Spectrum, {}),
        (masked, {}),
        (lambda s: s.project([6, 5]).fold(), {"projection": [6, 5], "folded": True}),
        (lambda s: s.marginalize([0]), {"pop_ids": "B"}),
        (lambda s: s.swap_axes(0, 1), {"pop_ids": "B,A"}),
    ],
)
def test_edits_that_blocks_can_follow_give_the_file_with_those_options(path, edit, options):
    spectrum = edit(read_sfs(path))
    ours, expected = load_observed(spectrum), load_observed(path, **options)
    assert isinstance(spectrum, moments.Spectrum)
    assert np.array_equal(ours.mask, spectrum.mask)
    assert ours.blocks == pytest.approx(expected.blocks * ~ours.mask)
    assert ours.contrasts == pytest.approx(expected.contrasts * ~ours.mask, abs=1e-4)
    for name in ("retained_fraction", "sample_times", "sequence_length", "pop_ids", "findings"):
        assert getattr(ours, name) == getattr(expected, name)


def assigned(spectrum):
    spectrum[1, 1] += 1
    return spectrum


@pytest.mark.parametrize(
    "edit", [lambda s: 2 * s, lambda s: s.sample(), np.round, assigned, lambda s: s.fold().unfold()]
)
def test_other_edits_lose_the_blocks_and_say_so(path, edit, caplog):
    ours, whole = load_observed(edit(read_sfs(path))), load_observed(path)
    assert (ours.blocks, ours.contrasts, ours.sequence_length) == (None, None, None)
    assert (ours.retained_fraction, ours.sample_times) == (whole.retained_fraction, (0, 50))
    assert "edited" in caplog.text


def test_a_sum_stands_for_the_sequence_of_both(path):
    first = replace(load_observed(path), retained_fraction=0.5)
    second = replace(first, values=3 * first.values, retained_fraction=1.0)
    total = load_observed(sum([first.spectrum, second.spectrum]))
    assert (total.retained_fraction, total.sequence_length) == (pytest.approx(4 / 5), 2e5)
    with pytest.raises(InputError, match="time of each axis is unknown"):
        load_observed(first.spectrum + replace(second, sample_times=None).spectrum)
    with pytest.raises(ValueError, match="folded"):
        first.spectrum + moments.Spectrum(first.values).fold()


def test_axes_of_one_deme_are_told_apart_by_their_counts(path):
    spectrum = replace(load_observed(path, projection=6), pop_ids=("A", "A")).spectrum
    assert load_observed(3 * spectrum.T).sample_times == (50, 0)
    with pytest.raises(InputError, match="time of each axis is unknown"):
        load_observed(assigned(spectrum))


def test_moments_own_writer_warns_of_what_it_drops(path, tmp_path, caplog):
    read_sfs(path).to_file(str(tmp_path / "x.fs"))
    assert "write_sfs keeps them" in caplog.text
