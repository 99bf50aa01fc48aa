import itertools
import re
import tracemalloc

import msprime
import numpy as np
import pytest
import tskit
from hypothesis import given
from hypothesis import strategies as st

from tsneural import InputError
from tsneural.data import build_sfs, load_observed, write_sfs
from tsneural.data.spectra import build


def tskit_spectrum(ts, sample_sets):
    return ts.allele_frequency_spectrum(sample_sets, polarised=True, span_normalise=False)


def test_equals_tskit(ts, vcf, table):
    expected = tskit_spectrum(ts, [ts.samples(0), ts.samples(1)])
    for observed in (build_sfs(ts), build_sfs(vcf, table, ancestral="ref"), load_observed(ts)):
        assert np.array_equal(observed.values, expected)
        assert (observed.pop_ids, observed.folded, observed.retained_fraction) == (("A", "B"), False, 1)
        assert np.array_equal(observed.blocks.sum(axis=0), expected)
    assert np.array_equal(build_sfs(ts, pop_ids="B,A").values, expected.T)


def test_ref_is_not_taken_as_ancestral(ts, vcf, table):
    observed, expected = build_sfs(vcf, table).spectrum, build_sfs(ts).spectrum.fold()
    assert observed.folded
    assert np.array_equal(observed.mask, expected.mask)
    assert np.ma.allequal(observed, expected)
    with pytest.raises(InputError, match="no ancestral states"):
        build_sfs(vcf, table, folded=False)


@pytest.mark.parametrize(
    ("given_share", "asked", "folded", "finding"),
    [
        (0.0, None, True, "100% of the ancestral states were guessed .* is folded"),
        (0.0, False, False, "100% .* some are wrong"),
        (0.8, None, False, "20% .* some are wrong"),
        (0.0, True, True, "^$"),
        (1.0, None, False, "^$"),
    ],
)
def test_states_that_inferred_trees_guessed_are_not_taken_as_known(ts, given_share, asked, folded, finding):
    tables = ts.dump_tables()
    tables.metadata_schema = tskit.MetadataSchema.permissive_json()
    tables.metadata = {"tsneural": {"polarised": given_share}}
    observed = build_sfs(tables.tree_sequence(), folded=asked)
    assert observed.folded == folded
    assert np.array_equal(observed.values, build_sfs(ts, folded=folded).values)
    assert re.search(finding, "\n".join(observed.findings))


def test_projection_equals_moments(ts):
    expected = build_sfs(ts).spectrum.project([5, 3])
    assert np.ma.allclose(build_sfs(ts, projection={"B": 3, "A": 5}).spectrum, expected)
    with pytest.raises(InputError, match="more than 6 genomes called in B"):
        build_sfs(ts, projection=7)


@given(st.lists(st.lists(st.integers(-1, 1), min_size=9, max_size=9), max_size=12))
def test_projection_is_the_mean_over_all_subsamples(rows):
    rows = [[1, 1, 1, 0, 0, 0, 0, 0, 0], *rows]
    sizes = (2, 1, 2)
    expected = np.zeros((3, 2, 3))
    for row in rows:
        called = [[call for call in row[3 * deme : 3 * deme + 3] if call >= 0] for deme in range(3)]
        draws = list(itertools.product(*map(itertools.combinations, called, sizes, strict=True)))
        for draw in draws:
            expected[tuple(map(sum, draw))] += 1 / len(draws)
    expected.flat[[0, -1]] = 0
    demes = {"A": [0, 1, 2], "B": [3, 4, 5], "C": [6, 7, 8]}
    observed = build_sfs((rows, np.arange(len(rows))), demes, projection=sizes, ancestral="ref")
    assert np.allclose(observed.values, expected)


def test_missing_calls_leave_theta_unbiased():
    rng = np.random.default_rng(1)
    counts = np.repeat(np.arange(1, 20), np.round(6000 / np.arange(1, 20)).astype(int))
    genotypes = rng.permuted(np.arange(20) < rng.permutation(counts)[:, None], axis=1).astype(int)
    missing = np.where(rng.random((len(counts), 1)) < 0.3, 0.7, 0.1)
    genotypes[rng.random(genotypes.shape) < missing] = -1
    observed = build_sfs((genotypes, np.arange(len(counts))), ancestral="ref", projection=16)
    assert observed.retained_fraction == pytest.approx(0.7 * 0.957, abs=0.015)
    theta = observed.values.sum() / (1 / np.arange(1, 16)).sum() / observed.retained_fraction
    assert theta == pytest.approx(6000, rel=0.02)
    assert 13 <= build_sfs((genotypes, np.arange(len(counts)))).sample_sizes[0] <= 17


def test_sites_without_ancestral_state(small_vcf):
    known = ["1 1 A T . AA=T 0/1 1/1", "1 2 A T . AA=A 0/1 1/1", "1 3 A T . AA=A 0/1 0/1"]
    unknown = [f"1 {position} A T . AA=. 0/1 0/0" for position in range(4, 8)]
    observed = build_sfs(small_vcf(*known, unknown[0]))
    assert observed.values.tolist() == [0, 1, 1, 1, 0]
    assert observed.skipped == {"unknown ancestral state": 1}
    assert observed.retained_fraction == pytest.approx(0.75)
    observed = build_sfs(small_vcf(*known, *unknown))
    assert (observed.folded, observed.values.tolist(), observed.retained_fraction) == (
        True,
        [0, 6, 1, 0, 0],
        1,
    )


def test_blocks_are_equal_stretches_of_unmasked_genome():
    positions = np.r_[0:1_000_000:1_000, 1_050_000:2_050_001:500]
    genotypes = np.tile([0, 1], (len(positions), 1))
    observed = build_sfs((genotypes, positions), mask=[(1_000_000, 1_050_000)], num_blocks=4)
    assert np.allclose(observed.blocks[:, 1], [500, 500, 1000, 1000], atol=1)
    across_centromere = build_sfs((genotypes, np.where(positions > 1e6, positions + 3e7, positions)))
    assert len(across_centromere.blocks) == 20
    assert (across_centromere.blocks[:, 1] > 0).all()


def test_one_file_for_each_chromosome(small_vcf, write):
    first = small_vcf("1 5 A T . . 0/1 0/0", name="1.vcf")
    second = write("2.vcf", small_vcf("2 5 A T . . 0/0 0/1").read_text().replace("a\tb", "b\ta"))
    assert build_sfs([first, second], {"a": "A", "b": "B"}, ancestral="ref").values[1, 0] == 2
    with pytest.raises(InputError, match="out of order"):
        build_sfs([small_vcf("1 5 A T . . 0/1 0/0", "1 6 A T . . 0/1 0/0")] * 2)


def test_ancient_samples_get_their_own_axis(tmp_path):
    sets = [msprime.SampleSet(2, time=50), msprime.SampleSet(3)]
    ts = msprime.sim_ancestry(sets, population_size=100, sequence_length=1, random_seed=2)
    ts = msprime.sim_mutations(ts, rate=0.2, discrete_genome=False, random_seed=2)
    write_sfs(build_sfs(ts), tmp_path / "x.fs")
    observed = load_observed(tmp_path / "x.fs")
    assert (observed.pop_ids, observed.sample_times) == (("pop_0", "pop_0"), (0, 50))
    assert np.array_equal(observed.values, tskit_spectrum(ts, [ts.samples(time=0), ts.samples(time=50)]))
    tables = ts.dump_tables()
    tables.time_units = "years"
    with pytest.raises(InputError, match="generations"):
        build_sfs(tables.tree_sequence())


def test_memory_does_not_grow_with_the_sites(monkeypatch):
    monkeypatch.setattr(build, "SPOOL_BYTES", 1000)

    def peak(num_sites):
        source = np.tile(np.int8([0, 1, 1, 0]), (num_sites, 1)), np.arange(num_sites, dtype=float)
        tracemalloc.start()
        assert build_sfs(source).values.sum() == num_sites
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    peak(10)
    assert peak(1_000_000) < 1.3 * peak(100_000)


def test_size_limits(caplog):
    genotypes = np.eye(100, dtype=int), np.arange(100)
    with pytest.raises(InputError, match="over the limit"):
        build_sfs(genotypes, {i: f"deme{i % 10}" for i in range(100)})
    assert build_sfs(genotypes, {i: f"deme{i % 5}" for i in range(85)}).blocks is None
    assert "too large to keep genomic blocks" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "a\tA\nb\tB\nc\tB\n",
        "\ufeffsample,deme\r\na,A\r\n\r\nb,B\r\nc,B,\r\n",
        'Birds of 2020;;\n"Population";"Sex";"Sample"\n"A";"f";"a"\nB;m;b\nB;m;c\n;;\n',
        "# a comment\na   A\nb\t\tB\n c B \n",
        '"id" "pop"\n"1" "a" "A"\n"2" "b" "B"\n"3" "c" "B"',
        "a a A\nb b B\nc c B\nc c B\n",
        "  a M A\n  b F B\n  c U B\n  d U Ignore\n",
        "a\tA\twest\nb\tB\twest\nc\tB\twest\n",
        "pop\na A\nb B\nc B\n",
        "1,a,A\n2,b,B\n3,c,B\n",
        '"","ind","site"\n"7","a","A"\n"3","b","B"\n"9","c","B"\n',
    ],
)
def test_sample_tables_as_people_save_them(small_vcf, write, text):
    observed = build_sfs(small_vcf("1 5 A T . AA=A 0/1 0/0 1/1 1/1"), write("table.txt", text))
    assert (observed.pop_ids, observed.sample_sizes, observed.values[1, 2]) == (("A", "B"), (2, 4), 1)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("aa A\nb A\n", {}, "names aa"),
        ("aa A\nb B\n", {}, "names aa"),
        ("a A\nb\n", {}, "line 2"),
        ("a A\na B\n", {}, "more than once"),
        ("a North\nb north\n", {}, "nearly alike"),
        ("id\tpop\tregion\na\tA\tX\nb\t\tX\n", {}, "line 3"),
        ("a New York\nb New Jersey\n", {}, "which column holds the demes"),
        ("a,X,A\nb,X,B\n", {}, "which column holds the demes"),
        ("a b A\nb a B\n", {}, "which column holds the samples"),
        ("a A\nz B\n", {"ignore_absent": True}, "no sample of B"),
        ("x A\n", {}, "none of the samples"),
        ("a A\n", {"pop_ids": ["C"]}, "no deme C"),
    ],
)
def test_bad_sample_tables(small_vcf, write, text, options, message):
    with pytest.raises(InputError, match=message):
        build_sfs(small_vcf("1 5 A T . . 0/1 0/0"), write("table.txt", text), **options)


@pytest.mark.parametrize(
    ("text", "demes"),
    [
        ("a North Island\nb South Island\n", ("North Island", "South Island")),
        ("sample pop\na New York\nb New Jersey\n", ("New York", "New Jersey")),
        ("a Lake\nb Lake Shore\n", ("Lake", "Lake Shore")),
        ("a\tNew York\nb\tNew Jersey\n", ("New York", "New Jersey")),
    ],
)
def test_deme_names_keep_their_spaces(small_vcf, write, text, demes):
    assert build_sfs(small_vcf("1 5 A T . . 0/1 0/0"), write("table.txt", text)).pop_ids == demes


@pytest.mark.parametrize("headings", ['"","sample","pop"\n', '"sample","pop"\n', ""])
def test_row_numbers_are_not_taken_for_samples(write, headings):
    table = write("table.csv", headings + '"1",2,"A"\n"2",0,"B"\n"3",1,"B"\n"4",3,"B"\n')
    observed = build_sfs(([[0, 0, 1, 0, 0]], [1]), table, ancestral="ref")
    assert observed.values[1, 0] == 1


def test_absent_samples_can_be_left_out(small_vcf, write):
    vcf, table = small_vcf("1 5 A T . . 0/1 0/0"), write("table.txt", "gone A\na A\nb A\n")
    with pytest.raises(InputError, match="--ignore-absent"):
        build_sfs(vcf, table)
    observed = build_sfs(vcf, table, ignore_absent=True)
    assert observed.sample_sizes == (4,)
    assert "lack gone" in observed.findings[0]
