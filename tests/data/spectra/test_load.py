import gzip
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsneural import InputError
from tsneural.data import build_sfs, load_observed, read_bootstraps, read_sfs, write_sfs
from tsneural.optional import import_moments

moments = import_moments()
CLEAN = '2 3 unfolded "Deme A" "B"\n9 1.5 2 3 4 9\n1 0 0 0 0 1\n'


def random_spectrum(shape, seed=0):
    values = np.random.default_rng(seed).exponential(100, shape)
    return moments.Spectrum(values, pop_ids=list("ABC"[: len(shape)]))


def assert_same(ours, theirs):
    assert np.array_equal(ours.mask, theirs.mask)
    assert np.ma.allclose(ours, theirs, rtol=1e-10)
    assert (ours.folded, ours.pop_ids) == (theirs.folded, theirs.pop_ids)


@pytest.mark.parametrize("folded", [False, True])
def test_files_pass_between_us_and_moments(tmp_path, folded):
    spectrum = random_spectrum((5, 4, 6))
    spectrum.mask[1, 0, 0] = True
    spectrum = spectrum.fold() if folded else spectrum
    spectrum.to_file(str(tmp_path / "theirs.fs"))
    assert_same(read_sfs(tmp_path / "theirs.fs"), spectrum)
    write_sfs(spectrum, tmp_path / "ours.fs")
    assert_same(moments.Spectrum.from_file(str(tmp_path / "ours.fs")), spectrum)
    with pytest.raises(InputError, match="exists"):
        write_sfs(spectrum, tmp_path / "ours.fs")


def test_blocks_survive_in_a_file_that_both_hosts_read(ts, tmp_path, caplog):
    dadi = pytest.importorskip("dadi")
    built, path = build_sfs(ts, projection=5, mask=[(0, 9_000)]), tmp_path / "x.fs"
    write_sfs(built, path)
    read = load_observed(path)
    assert np.array_equal(read.blocks, built.blocks)
    assert (read.skipped, read.polarisation) == (built.skipped, built.polarisation)
    for host in (moments, dadi):
        assert_same(load_observed(host.Spectrum.from_file(str(path))).spectrum, built.spectrum)
    changed = load_observed(path, pop_ids=["B", "A"], projection=[3, 4], folded=True)
    assert np.allclose(changed.blocks.sum(axis=0), changed.values)
    text = path.read_text()
    for damaged, message in [
        (text[:-99], "truncated"),
        (text.replace('"version": 1', '"version": 2'), "later"),
    ]:
        path.write_text(damaged)
        with pytest.raises(InputError, match=message):
            load_observed(path)
    path.write_text(text.replace('"B"\n0 ', '"B"\n0 1'))
    assert load_observed(path).blocks is None
    assert "edited" in caplog.text


def test_version_1_of_the_notes_opens(write):
    notes = (
        '# tsneural {"version": 1, "num_blocks": 2, "polarisation": "p", "retained_fraction": 0.5, '
        '"sample_times": [7.0], "skipped": {"masked": 3}}'
    )
    blocks = "# tsneural-blocks eAFjYEAGH+yReUhsBxgbACpvAXA="
    observed = load_observed(write("x.fs", f'{notes}\n3 unfolded "A"\n0 3 0\n1 0 1\n{blocks}\n'))
    assert observed.blocks.tolist() == [[0, 1, 0], [0, 2, 0]]
    assert (observed.retained_fraction, observed.sample_times, observed.skipped) == (0.5, (7,), {"masked": 3})


@given(st.lists(st.tuples(st.integers(2, 6), st.integers(0, 3)), min_size=1, max_size=3), st.booleans())
def test_projection_and_folding_equal_moments(axes, folded):
    sizes = [size for size, _ in axes]
    spectrum = random_spectrum([size + extra + 1 for size, extra in axes])
    spectrum = spectrum.fold() if folded else spectrum
    assert_same(load_observed(spectrum, projection=sizes).spectrum, spectrum.project(sizes))
    assert_same(load_observed(spectrum, folded=True).spectrum, spectrum if folded else spectrum.fold())


def test_axes_are_matched_by_name():
    spectrum = random_spectrum((3, 4, 5))
    assert_same(
        load_observed(spectrum, pop_ids=["C", "A"]).spectrum, spectrum.marginalize([1]).swap_axes(0, 1)
    )
    assert_same(load_observed(spectrum.fold(), pop_ids="B").spectrum, spectrum.marginalize([0, 2]).fold())
    assert load_observed(spectrum, pop_ids="X,Y,Z").pop_ids == ("X", "Y", "Z")
    for options, message in [
        ({"pop_ids": "A,B,Z"}, "do not match"),
        ({"sample_sizes": [2, 3, 3]}, "give projection"),
        ({"projection": [2, 3, 9]}, "up to"),
        ({"projection": [2, 3]}, "one for each"),
        ({"region": "chr1"}, "already a spectrum"),
    ]:
        with pytest.raises(InputError, match=message):
            load_observed(spectrum, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# comment\r\n\r\n" + CLEAN.replace("\n", " \r\n"),
        '2,3,Unfolded,"Deme A","B",\nnan,1.5,2,3,4,9\n',
        '"2 3 unfolded ""Deme A"" ""B"""\n9;1.5;2\n3;4;9\n;;\n',
    ],
)
def test_fs_as_people_save_it(write, text):
    assert_same(
        read_sfs(write("saved.fs", text)), read_sfs(write("clean.fs.gz", gzip.compress(CLEAN.encode())))
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 3 unfolded\n0 1 2 3 4\n", "5 values"),
        ("2 3 unfolded\n0 1 2 3 4 5 6\n", "7 values"),
        ("2 3\n0 1 2 3 4 5\n1 0 0\n", "not a mask"),
        ("21 21 21\n", "0 values"),
        ("3 unfolded\n0 nan 0\n", "nan at entry"),
        ("3 unfolded\n0 -1 0\n", "negative"),
        ("3 unfolded\n0 1,5 0\n", "decimal points"),
        ('3 unfolded "A" "B"\n0 1 0\n', "1 axes"),
        ("9999 9999 unfolded\n0\n", "limit"),
        ("", "empty"),
    ],
)
def test_bad_fs(write, text, message):
    with pytest.raises(InputError, match=message):
        read_sfs(write("bad.fs", text))


def test_folded_files(write, caplog):
    path = write("x.fs", "5 folded\n0 7 3 0 0\n")
    assert read_sfs(path).mask.tolist() == [True, False, False, True, True]
    with pytest.raises(InputError, match="is folded"):
        read_sfs(path, folded=False)
    assert not read_sfs(write("y.fs", "5 unfolded\n0 700 300 0 0\n")).folded
    assert "upper half is empty" in caplog.text


def test_fastsimcoal(write, caplog):
    joint = "\td0_0\td0_1\td0_2\nd1_0\t0 1 2\nd1_1\t3 4 5\n"
    expected = [[0, 3], [1, 4], [2, 5]]
    assert read_sfs(write("x_jointDAFpop1_0.obs", "1 observation\n" + joint)).data.tolist() == expected
    multi = write("x_DSFS.obs", "1 observations. No. of demes\n2\t2 1\n0 3 1 4 2 5\n")
    assert read_sfs(multi).data.tolist() == expected
    twice = read_sfs(write("y_jointDAFpop1_0.obs", "2 observations\n" + joint * 2))
    assert np.array_equal(twice.data, 2 * np.array(expected))
    assert "summed" in caplog.text
    minor = read_sfs(
        write("x_MAFpop0.obs", "1 observation\nd0_0\td0_1\td0_2\td0_3\n9 4 0 0\n"), pop_ids=["A"]
    )
    assert (minor.folded, minor.compressed().tolist(), minor.pop_ids) == (True, [4], ["A"])
    for text in ("2 observations\n" + joint, "1 observation\n" + joint[:-3]):
        with pytest.raises(InputError, match="truncated"):
            read_sfs(write("z_jointDAFpop1_0.obs", text))


def test_realsfs(write):
    path = write("x.sfs", "1000.5 1 2 3 4 5 6 7 8 \n")
    with pytest.raises(InputError, match="how many demes"):
        read_sfs(path)
    spectrum = read_sfs(path, sample_sizes=[2, 2])
    assert (spectrum[1, 0], spectrum.sum(), spectrum.folded) == (3, 28, False)
    assert read_sfs(path, pop_ids=["A"]).shape == (9,)
    assert read_sfs(write("folded.sfs", "1000.5 4 2 0 0\n")).folded
    with pytest.raises(InputError, match="sum the parts"):
        read_sfs(write("two.sfs", "9.5 4 2 1 1\n" * 2))


def test_a_short_folded_realsfs_file(write):
    path = write("x.sfs", "1e6 1143 667 533 250\n")
    for options in ({}, {"folded": True}):
        with pytest.raises(InputError, match="4 genomes unfolded or 8 folded"):
            read_sfs(path, pop_ids=["A"], **options)
        spectrum = read_sfs(path, sample_sizes=8, **options)
        assert (spectrum.shape, spectrum.folded, spectrum.compressed().tolist()) == (
            (9,),
            True,
            [1143, 667, 533, 250],
        )
    assert read_sfs(path, folded=False).shape == read_sfs(path, sample_sizes=4).shape == (5,)


def test_the_upper_half_says_whether_an_msfs_file_is_folded(write):
    head = "1 observations\n2\t2 3\n"
    assert not read_sfs(write("x_MSFS.obs", head + "0 50 20 9 40 6 4 3 15 3 4 0\n")).folded
    assert read_sfs(write("x_MSFS.obs", head + "0 50 20 0 40 6 0 0 15 0 0 0\n")).folded


@pytest.mark.parametrize("options", [{}, {"folded": True}, {"projection": 5}])
def test_poisson_bootstraps_of_moments_count_their_masked_entries_as_empty(options):
    np.random.seed(1)
    data = moments.Spectrum([0, 41, 19, 14, 9, 8, 0, 6, 0])
    like = load_observed(data, **options)
    assert read_bootstraps([data.sample() for _ in range(300)], like).mean(0) == pytest.approx(
        like.values, rel=0.1
    )
    data.mask[1] = True
    with pytest.raises(InputError, match="the same mask"):
        read_bootstraps([data.sample() for _ in range(30)], like)


def test_bootstraps(tmp_path):
    replicates = [random_spectrum((5, 6), seed) for seed in range(3)]
    for i, replicate in enumerate(replicates):
        write_sfs(moments.Spectrum(replicate.data.T, pop_ids=["B", "A"]), tmp_path / f"{i}.fs")
    like = load_observed(replicates[0], projection=3, folded=True)
    expected = [replicate.project([3, 3]).fold().filled(0) for replicate in replicates]
    assert np.allclose(read_bootstraps(tmp_path, like), expected)
    assert np.allclose(read_bootstraps(replicates, like), expected)
    with pytest.raises(InputError, match="must agree"):
        read_bootstraps([random_spectrum((3, 3))] * 2, like)
    with pytest.raises(InputError, match="found 1"):
        read_bootstraps(replicates[:1], like)


def test_reading_a_spectrum_loads_nothing_heavy(write):
    heavy = "{'cyvcf2', 'tskit', 'numba', 'zarr', 'moments', 'scipy'}"
    script = (
        f"import sys, tsneural.data as d; d.load_observed(sys.argv[1]); print({heavy} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, write("x.fs", CLEAN)], text=True) == "set()\n"
    )
