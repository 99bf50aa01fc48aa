"""Calls without reads, and files that have all sites."""

import numpy as np
import pytest

from tests.data.simulated import neutral, vcf_text
from tsneural.data import build_sfs, load_observed, read_variants, write_sfs
from tsneural.data.variants import vcf as vcf_module

CALLS = neutral(16, theta=200).reshape(-1, 8, 2)
UNREAD = np.random.default_rng(1).random(CALLS.shape[:2]) < 0.25


def with_depths(write, keys, read, unread):
    rows = [
        [(unread if blank else read).format(*call) for call, blank in zip(row, blanks, strict=True)]
        for row, blanks in zip(CALLS, UNREAD, strict=True)
    ]
    return write(
        "x.vcf", vcf_text([f"1 {9 * i + 9} . C T . . . {keys} {' '.join(row)}" for i, row in enumerate(rows)])
    )


@pytest.mark.parametrize(
    ("keys", "read", "unread"),
    [
        ("GT:DP", "{}/{}:10", "0/0:0"),
        ("GT:AD:DP:GQ:PL", "{}/{}:0,0:7:0:0,0,0", "0/0:0,0:0:0:0,0,0"),
        ("GT:AD:MIN_DP:DP", "{}/{}:0,30:0:.", "0/0:0,0:5:."),
        ("GT:GQ:AD", "{}/{}:0", "0/0:9:0,0"),
    ],
)
def test_a_reference_call_without_reads_is_missing(write, keys, read, unread):
    dots = build_sfs(with_depths(write, "GT", "{}/{}", "./."))
    zeros = build_sfs(path := with_depths(write, keys, read, unread))
    assert np.array_equal(zeros.values, dots.values)
    assert zeros.retained_fraction == dots.retained_fraction
    assert f"{UNREAD.sum():,} calls" in zeros.findings[0]
    assert build_sfs(path, require_reads=False).sample_sizes == (16,)


@pytest.mark.parametrize(
    ("keys", "read", "unread"),
    [
        ("GT:DP", "{}|{}:9", "{}|{}:0"),
        ("GT:DP:DS", "{}/{}:9:1", "{}/{}:0:1"),
        ("GT:DP", "{}/{}:9", "{}/{}:0"),
    ],
)
def test_imputed_calls_stay_calls(write, monkeypatch, keys, read, unread):
    monkeypatch.setattr(vcf_module, "CHARACTERS_PER_CHUNK", 500)  # the first chunk cannot tell
    observed = build_sfs(with_depths(write, keys, read, unread), ancestral="ref")
    assert observed.values[1:-1].tolist() == np.round(200 / np.arange(1, 16)).tolist()


def all_sites():
    """Of bases 1 to 1000, those to 300 and from 501 to 900 are called, but for one that fails a filter."""
    for position in (*range(1, 401), *range(501, 1001)):
        alt, calls = ("T", "0|1 0|0") if position % 50 == 7 else (".", "0|0 ./.")
        calls = "./. ./." if 300 < position <= 400 or position > 900 else calls
        yield f"1 {position} . C {alt} . {'low' if position == 600 else '.'} . GT {calls}"
        if position == 20:
            yield "1 20 . C CA . . . GT 0|1 0|0"


@pytest.mark.parametrize("chunk", [100, 10**6])
def test_an_all_sites_file_gives_the_length_and_the_mask(write, tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(vcf_module, "CHARACTERS_PER_CHUNK", chunk)
    path = write("x.vcf", vcf_text(all_sites()))
    write_sfs(build_sfs(path), tmp_path / "x.fs")
    assert load_observed(tmp_path / "x.fs").sequence_length == 699
    assert build_sfs(path, region="1:101-700", mask=[(251, 551)]).sequence_length == 299
    assert build_sfs(path, sites=write("x.bed", "1 0 100\n1 290 510\n")).sequence_length == 120
    assert read_variants(path).masked.tolist() == [[0, 1], [301, 501], [600, 601]]
    assert build_sfs(path, all_sites=False).sequence_length is None
    assert not len(read_variants(path, all_sites=False).masked)


def test_the_blocks_of_a_gvcf_are_bases(write):
    records = [
        "1 1 . C <NON_REF> . . END=400 GT:DP 0/0:9",
        "1 401 . C T,<NON_REF> . . . GT:DP 0|1:9",
        "1 402 . C <NON_REF> . . XEND=9;END=600 GT:DP 0/0:0",
        "1 601 . C <*> . . END=700;MinDP=4 GT:DP 0/0:4",
    ]
    path = write("x.vcf", vcf_text(records))
    assert build_sfs(path).sequence_length == 501
    assert build_sfs(path, mask=[(1, 11)], region="1:1-650").sequence_length == 441


def test_scattered_reference_calls_are_not_all_sites(write):
    records = [f"1 {100 * i} . C {'.' if i % 9 else 'T'} . . . GT 0/{int(i % 9 == 0)}" for i in range(1, 300)]
    assert build_sfs(write("x.vcf", vcf_text(records))).sequence_length is None
