import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsneural import InputError
from tsneural.data import build_sfs, load_observed, write_sfs
from tsneural.data.spectra import contrasts


def haploids(seed, sizes, num_sites=60):
    rng = np.random.default_rng(seed)
    genotypes = (rng.random((num_sites, sum(sizes), 1)) < rng.random((num_sites, 1, 1))).astype(np.int8)
    demes = dict(enumerate(np.repeat(["A", "B"], sizes).tolist()))
    return genotypes, demes


def built(genotypes, demes, **options):
    return build_sfs((genotypes, 10 * np.arange(len(genotypes))), demes, ancestral="ref", **options)


@given(st.integers(0, 999), st.integers(2, 5), st.integers(2, 5))
def test_a_contrast_is_the_change_from_replacing_a_genome_by_another(seed, first, second):
    genotypes, demes = haploids(seed, (first, second))
    observed = built(genotypes, demes, num_blocks=3)
    for members in (range(first), range(first, first + second)):
        changes = np.zeros((len(members), *observed.values.shape))
        for change, genome in zip(changes, members, strict=True):
            for other in set(members) - {genome}:
                replaced = genotypes[:, :, 0].copy()
                replaced[:, genome] = replaced[:, other]
                np.add.at(change, (replaced[:, :first].sum(1), replaced[:, first:].sum(1)), -1)
        expected = (changes - changes.mean(axis=0)) / np.sqrt((len(members) - 1) ** 3 / len(members))
        expected[:, observed.mask] = 0
        assert observed.contrasts.sum(axis=0)[members] == pytest.approx(expected, abs=1e-4)


def test_projecting_sites_gives_about_the_contrasts_of_a_projected_spectrum():
    genotypes, demes = haploids(1, (8, 6), num_sites=100_000)
    genotypes[::2, 0] = 1
    later = load_observed(built(genotypes, demes), projection=[5, 4]).contrasts[:, 0].sum(0)
    at_once = built(genotypes, demes, projection=[5, 4]).contrasts[:, 0].sum(0)
    assert np.linalg.norm(at_once - later) < 0.1 * np.linalg.norm(later)


def test_they_follow_the_axes_and_survive_in_a_file(tmp_path):
    genotypes, demes = haploids(2, (3, 4))
    write_sfs(built(genotypes, demes), path := tmp_path / "x.fs")
    read = load_observed(path, pop_ids="B,A", folded=True).contrasts
    expected = built(genotypes, demes, pop_ids="B,A", folded=True).contrasts
    assert np.roll(read, 4, axis=1) == pytest.approx(expected, abs=1e-5)
    path.write_text(path.read_text().rsplit("#", 1)[0])
    with pytest.raises(InputError, match="truncated"):
        load_observed(path)


def test_pools_are_as_many_as_there_is_room_for(monkeypatch):
    genotypes, demes = haploids(3, (20, 1))
    assert built(genotypes, demes).contrasts.shape == (3, 16, 21, 2)
    monkeypatch.setattr(contrasts, "MAX_BLOCK_ENTRIES", 3 * 42 * 2 * 5)
    merged = built(genotypes, demes).contrasts
    assert merged.shape == (3, 5, 21, 2)
    assert merged.sum(axis=1) == pytest.approx(0, abs=1e-4)
    assert built(*haploids(3, (1, 1))).contrasts is None
