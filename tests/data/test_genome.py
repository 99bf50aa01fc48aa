import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsneural import InputError
from tsneural.data.genome import Mask, covered_before, locate, parse_region


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        ("chr1", ("chr1", 0, np.inf)),
        (" 1:1,000-2e6", ("1", 1000, 2_000_001)),
        ("1:5-", ("1", 5, np.inf)),
        ("5-9", ("", 5, 10)),
        ("HLA:01", ("HLA:01", 0, np.inf)),
        ((5, 9), ("", 5, 9)),
    ],
)
def test_regions(region, expected):
    assert parse_region(region, ["HLA:01"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        "track name=gaps\nchr1\t0\t1000\tHigh Signal\nchr2\t5\t6\n1\t900\t2000\n",
        "\ufeffchrom,start,end\r\nChr1,0,2000\r\n\r\n",
        "chr1 0 2,000\n",
        'Gaps;;\n"chr1";0;2e3\n',
    ],
)
def test_bed_as_people_save_it(write, text):
    assert Mask(write("x.bed", text), bed_offset=1).intervals("1").tolist() == [[1, 2001]]


@pytest.mark.parametrize(
    "text", ["1\t9\t5\n", "1\t1\t5\n1\t7\n", "1\t-1\t5\n1\t6\t7\n", "1\t0\t2.000\n", "words\n", ""]
)
def test_bad_bed(write, text):
    with pytest.raises(InputError, match=r"line \d|no intervals"):
        Mask(write("x.bed", text), bed_offset=1)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8)), max_size=8))
def test_intervals_cover_what_their_rows_cover(rows):
    intervals = Mask([(start, start + length) for start, length in rows], bed_offset=0).intervals("")
    positions = np.arange(40)
    inside = np.array([any(0 <= p - start < length for start, length in rows) for p in positions])
    assert np.array_equal(locate(intervals, positions) % 2 == 1, inside)
    assert np.allclose(covered_before(intervals, positions + 1), np.cumsum(inside))


@given(seed=st.integers(0, 10**6), separator=st.sampled_from("\t ,;"))
def test_plain_rows_read_in_bulk_give_the_intervals_written(tmp_path_factory, seed, separator):
    rng = np.random.default_rng(seed)
    starts, contigs = 1000 * np.arange(1, 301), np.cumsum(rng.random(300) < 0.03) % 3
    lines = [
        separator.join([f"chr{c}", str(s), str(s + 10), "x"]) for c, s in zip(contigs, starts, strict=True)
    ]
    for index in rng.integers(300, size=4):
        lines[index] += rng.choice(["\n", "\n# note", separator, " "])
    path = tmp_path_factory.mktemp("bed") / "mask.bed"
    path.write_text("\n".join(lines))
    mask = Mask(path, bed_offset=0)
    for contig in range(3):
        np.testing.assert_array_equal(mask.intervals(str(contig)), starts[contigs == contig, None] + [0, 10])


@pytest.mark.parametrize("row", ["1\t900\t800", "1\t1.000\t2000", "1\t900"])
def test_a_bad_row_among_plain_ones_is_named_by_its_line(write, row):
    plain = "1\t100\t200\n" * 30
    with pytest.raises(InputError, match="line 31: expected"):
        Mask(write("mask.bed", f"{plain}{row}\n{plain}"), bed_offset=0)


def test_a_bgzipped_bed(write):
    blocks = gzip.compress(b"1\t0\t5\n") + gzip.compress(b"1\t9\t12\n")
    assert Mask(write("x.bed.bgz", blocks), bed_offset=0).intervals("1").tolist() == [[0, 5], [9, 12]]
