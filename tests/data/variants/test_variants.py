import gzip
import os
import shutil
import struct

import cyvcf2
import msprime
import numpy as np
import pytest
import tskit
import tszip
import zarr
from hypothesis import given
from hypothesis import strategies as st

from tsneural import InputError
from tsneural.data import load_trees, read_variants, sample_nodes_by_deme
from tsneural.data.variants import vcf as vcf_module
from tsneural.data.variants.records import MAX_ALLELES


def letters(variants):
    return np.take_along_axis(variants.alleles, variants.genotypes.astype(int), axis=1)


def assert_decodes_to(variants, ts):
    assert np.array_equal(variants.positions, ts.sites_position)
    assert np.array_equal(letters(variants), [np.array(v.alleles)[v.genotypes] for v in ts.variants()])


def convert(vcf, path, mode):
    reader = cyvcf2.VCF(str(vcf))
    writer = cyvcf2.Writer(str(path), reader, mode=mode)
    for record in reader:
        writer.write_record(record)
    writer.close()
    return path


def test_vcf_decodes_to_the_simulation(ts, vcf):
    variants = read_variants(vcf)
    assert_decodes_to(variants, ts)
    assert (variants.contig, variants.sequence_length) == ("chr1", ts.sequence_length)
    assert variants.individuals[-1] == "tsk_6"
    assert variants.ploidy.tolist() == [2] * 7
    assert not variants.ancestral_known.any()
    assert read_variants(vcf, ancestral="ref").ancestral_known.all()


@pytest.mark.parametrize(("name", "mode"), [("x.vcf.gz", "wz"), ("x.bcf", "wb"), ("u.bcf", "wbu")])
def test_htslib_formats_and_their_truncation(ts, vcf, tmp_path, capfd, name, mode):
    path = convert(vcf, tmp_path / name, mode)
    assert_decodes_to(read_variants(path), ts)
    path.write_bytes(path.read_bytes()[:-35])
    with pytest.raises(InputError, match="truncated"):
        read_variants(path)
    assert capfd.readouterr().err == ""


def test_damaged_bcf_is_an_input_error(vcf, write, tmp_path, capfd):
    whole = gzip.decompress(convert(vcf, tmp_path / "x.bcf", "wb").read_bytes())
    for damaged in (whole[:9] + b"\xff" * 40, whole[:-500] + b"\xff" * 500):
        with pytest.raises(InputError, match="damaged"):
            read_variants(write("damaged.bcf", damaged))
    assert capfd.readouterr().err == ""


def test_index_is_used_only_while_up_to_date(ts, vcf, tmp_path, monkeypatch):
    path = convert(vcf, tmp_path / "x.vcf.gz", "wz")
    # A tabix index whose one bin holds the whole file.
    head = b"TBI\x01" + struct.pack("<8i", 1, 2, 1, 2, 0, ord("#"), 0, 5) + b"chr1\0"
    whole = struct.pack("<iIiQQi", 1, 0, 1, gzip.decompress(path.read_bytes()).index(b"\nchr1") + 1, 2**40, 0)
    index = tmp_path / "x.vcf.gz.tbi"
    index.write_bytes(gzip.compress(head + whole))
    monkeypatch.setattr(vcf_module, "MIN_BYTES_TO_USE_INDEX", 0)
    part = ts.keep_intervals([(1_000, 90_001)], simplify=False)
    assert_decodes_to(read_variants(path, region="1:1000-90000"), part)
    index.write_bytes(b"not an index")
    with pytest.raises(InputError, match="index"):
        read_variants(path, region="1:1000-90000")
    os.utime(index, (0, 0))
    assert_decodes_to(read_variants(path, region="1:1000-90000"), part)


@pytest.mark.parametrize("save", [tskit.TreeSequence.dump, tszip.compress])
def test_tree_sequence_files(ts, tmp_path, save):
    path = tmp_path / "x"
    save(ts, path)
    variants = read_variants(path)
    assert_decodes_to(variants, ts)
    assert variants.ancestral_known.all()
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        load_trees(path)


def test_matrices(ts):
    matrix = ts.genotype_matrix()
    for genotypes, ploidy in ((matrix, 1), (matrix.reshape(-1, 7, 2), 2), (matrix > 0, 1)):
        variants = read_variants((genotypes, ts.sites_position))
        assert np.array_equal(variants.genotypes, matrix)
        assert set(variants.ploidy) == {ploidy}
        assert not variants.ancestral_known.any()


def test_isolated_samples_are_missing_and_names_come_from_metadata(ts):
    tables = ts.dump_tables()
    tables.edges.keep_rows(tables.edges.child != 0)
    tables.mutations.keep_rows(tables.mutations.node != 0)
    tables.individuals.metadata_schema = tskit.MetadataSchema.permissive_json()
    tables.individuals.packset_metadata([b'{"name": "n%d"}' % i for i in range(7)])
    variants = read_variants(tables.tree_sequence(), samples=["n2", "n0"])
    assert (variants.genotypes[:, 2] == -1).all()
    assert (variants.genotypes[:, [0, 1, 3]] >= 0).all()


@given(st.integers(1, 1000))
def test_trees_decode_as_in_tskit_with_recurrent_mutations_gaps_and_internal_samples(seed):
    ts = msprime.sim_ancestry(3, sequence_length=60, recombination_rate=0.05, random_seed=seed)
    tables = ts.dump_tables()
    tables.nodes.flags = np.where(np.arange(ts.num_nodes) == 7, 1, tables.nodes.flags).astype(np.uint32)
    tables.edges.keep_rows(np.random.default_rng(seed).random(ts.num_edges) > 0.2)
    tables.build_index()
    model = msprime.SLiMv5MutationModel(type=0) if seed % 2 else msprime.JC69()
    ts = msprime.sim_mutations(tables.tree_sequence(), rate=0.2, model=model, random_seed=seed)
    expected = {}
    for variant in ts.variants(left=5):
        states = [variant.alleles[call] for call in variant.genotypes]
        if len(set(states) - {None}) == 2 and variant.genotypes.max() < MAX_ALLELES - 1:
            expected[variant.site.position] = states, variant.alleles[0] in states
    variants = read_variants(ts, region=(5, 60))
    assert variants.positions.tolist() == list(expected)
    assert np.where(variants.genotypes < 0, None, letters(variants)).tolist() == [
        s for s, _ in expected.values()
    ]
    assert variants.ancestral_known.tolist() == [known for _, known in expected.values()]


def test_sample_nodes_by_deme(ts):
    groups = sample_nodes_by_deme(ts, pop_ids=["B", "A"])
    assert [(deme, time, nodes.tolist()) for deme, time, nodes in groups] == [
        ("B", 0, ts.samples(1).tolist()),
        ("A", 0, ts.samples(0).tolist()),
    ]


def test_vcf_zarr(ts, tmp_path):
    alleles = np.array([variant.alleles for variant in ts.variants()], dtype="U1")
    failed = np.arange(ts.num_sites) == 0
    arrays = {
        "call_genotype": ts.genotype_matrix().reshape(-1, 7, 2).astype(np.int8),
        "call_genotype_phased": np.ones((ts.num_sites, 7), bool),
        "variant_position": ts.sites_position.astype(np.int32),
        "variant_contig": np.ones(ts.num_sites, np.int8),
        "variant_allele": alleles,
        "variant_AA": np.char.add(np.char.lower(alleles[:, 1]), "|||"),
        "variant_filter": np.column_stack([~failed, failed]),
        "filter_id": np.array(["PASS", "q10"]),
        "contig_id": np.array(["1", "2"]),
        "sample_id": np.array(list("abcdefg")),
    }
    path = tmp_path / "x.vcz"
    group = zarr.open_group(str(path), mode="w")
    for name, values in arrays.items():
        group.zeros(name=name, shape=values.shape, dtype=values.dtype, chunks=(100, *values.shape[1:]))[:] = (
            values
        )
    for source in (path, group):
        variants = read_variants(source, region="chr2")
        assert_decodes_to(variants, ts.delete_sites([0]))
        assert np.array_equal(variants.alleles, alleles[1:, ::-1])
        assert variants.skipped == {"failed a filter": 1}
    shutil.rmtree(path / "call_genotype_phased")
    with pytest.raises(InputError, match="not phased"):
        read_variants(path)
    next(file for file in (path / "call_genotype").rglob("*0") if file.is_file()).unlink()
    with pytest.raises(InputError, match="lacks chunks"):
        read_variants(path, require_phase=False)
    shutil.rmtree(path / "sample_id")
    with pytest.raises(InputError, match="no sample_id"):
        read_variants(path)


def test_skipped_records_are_counted_and_sites_polarised(small_vcf):
    variants = read_variants(
        small_vcf(
            "1 10 A T PASS AA=t||| 0|1 1|1",
            "1 11 a g . XAA=A;AA=C 0|1 0|0",
            "1 12 A T q10 . 0|1 0|0",
            "1 13 A AT . . 0|1 0|0",
            "1 13 A C,G,* . AC=1;AA=G 1|2 3|2",
            "1 14 A C,G . . 0|1 2|0",
            "1 15 A * . . 0|1 0|0",
            "1 16 A C . . 1|1 1|1",
            "1 17 A C . . ./. .",
            "1 18 A C . . 0|1 0|0",
            "1 18 A G . . 0|0 0|1",
        )
    )
    assert variants.alleles.tolist() == [["T", "A"], ["A", "G"], ["G", "C"]]
    assert variants.genotypes.tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [1, 0, -1, 0]]
    assert variants.ancestral_known.tolist() == [True, False, True]
    assert "2 of 3" in variants.polarisation
    assert variants.skipped == {
        "failed a filter": 1,
        "not a SNP": 2,
        "more than two alleles": 1,
        "not variable": 1,
        "no calls": 1,
        "repeated position": 2,
    }


@pytest.mark.parametrize("chunk", [1, 60, 10**6])
def test_ploidy_and_repeats_do_not_depend_on_chunks(small_vcf, monkeypatch, chunk):
    monkeypatch.setattr(vcf_module, "CHARACTERS_PER_CHUNK", chunk)
    repeats = [f"X 2 A {allele} . . 0 0|1 0|0" for allele in "CGT"]
    variants = read_variants(
        small_vcf("X 1 A T . . 1 0|1 .", *repeats, "X 3 A T . . ./. 1 0|0|1", "X 4 A T . . 0 .|1 0|0")
    )
    assert variants.ploidy.tolist() == [1, 2, 3]
    assert variants.genotypes.tolist() == [[1, 0, 1, -1, -1, -1], [-1, 1, -1, 0, 0, 1], [0, -1, 1, 0, 0, -1]]
    assert variants.skipped == {"repeated position": 3}


def test_a_few_unphased_calls_are_missing_and_many_are_refused(small_vcf):
    phased = [f"1 {position} A T . . 0|1 1/1" for position in range(1, 30)]
    variants = read_variants(small_vcf(*phased, "1 30 A T . . 0|1 1/0", "1 31 A T . . 0|0 1/0"))
    assert variants.genotypes[[0, -1]].tolist() == [[0, 1, 1, 1], [0, 1, -1, -1]]
    assert (variants.num_unphased, variants.skipped) == (2, {"varies only in unphased calls": 1})
    unphased = small_vcf("1 1 A T . . 0|1 0/1")
    with pytest.raises(InputError, match=r"not phased.*\(in b\)"):
        read_variants(unphased)
    assert read_variants(unphased, require_phase=False).genotypes.tolist() == [[0, 1, 0, 1]]


def test_region_mask_and_samples(small_vcf, write):
    path = small_vcf("1 5 A T . . 0|1 1|0", *(f"2 {p} A T . . 0|1 1|0" for p in range(999, 1006)))
    mask = write("mask.bed", "chr2\t1001\t1003\n")
    variants = read_variants(path, region="chr2:1,000-1,004", mask=mask, samples="b")
    assert variants.positions.tolist() == [1000, 1001, 1004]
    assert variants.genotypes.tolist() == [[1, 0]] * 3
    assert (variants.region, variants.masked.tolist()) == ((1000, 1005), [[1002, 1004]])
    assert variants.skipped == {"masked": 2}
    for options, message in [
        ({}, "several contigs"),
        ({"region": "3"}, "its contigs are 1, 2"),
        ({"region": "2:9-1"}, "start first"),
        ({"region": "2:1-9"}, "no usable site"),
        ({"region": "2", "samples": ["a", "z"]}, "names z"),
        ({"region": "2", "samples": ["a", "a"]}, "more than once"),
        ({"region": "2", "mask": write("other.bed", "NC_1\t1\t2\n")}, "same names"),
        ({"ancestral": "alt"}, "one of given"),
    ]:
        with pytest.raises(InputError, match=message):
            read_variants(path, **options)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("1 4 A T . . 0|1 0|0", "out of order at 1:4"),
        ("1 x A T . . 0|1 0|0", "line 4.*POS"),
        ("1 9 A T . . 0|2 0|0", "ALT does not list"),
        ("1 9 A T . . 0|1", "fewer"),
        ("1 9 A T . . 0|1 0|0 0|0", "more columns"),
        ("1 9 A T . . 0|1 0-0", "genotype"),
        ("1 9 A T . . 0|1 " + "|".join("0" * 17), "limit of 16"),
        ("#CHROM POS A T . . b a", "bcftools concat"),
    ],
)
def test_bad_records_are_named(small_vcf, record, message):
    with pytest.raises(InputError, match=message):
        read_variants(small_vcf("1 5 A T . . 0|1 0|0", record))


def test_every_cut_inside_a_line_is_noticed(vcf, write):
    text = vcf.read_bytes()
    for cut in range(2, text[::-1].index(b"\n", 1)):
        with pytest.raises(InputError, match="truncated"):
            read_variants(write("cut.vcf", text[:-cut]))
    with pytest.raises(InputError, match="truncated"):
        read_variants(write("cut.vcf.gz", gzip.compress(text)[:-9]))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\t\t\n\n"),
        lambda text: text.rstrip("\n"),
        lambda text: text[text.index("#CHROM") :],
        lambda text: text.replace("\tPASS\t", '\t"PASS"\t'),
    ],
)
def test_vcf_as_editors_save_it(ts, vcf, write, save):
    assert_decodes_to(read_variants(write("saved.txt", save(vcf.read_text()))), ts)


@given(st.lists(st.lists(st.integers(-1, 1), min_size=4, max_size=4), max_size=20))
def test_matrix_keeps_exactly_its_variable_rows(rows):
    rows = [[0, 1, 0, 0], *rows]
    variants = read_variants((rows, np.arange(len(rows))))
    assert variants.genotypes.tolist() == [row for row in rows if {0, 1} <= set(row)]
    assert len(variants.positions) + sum(variants.skipped.values()) == len(rows)


@pytest.mark.parametrize(
    "source",
    [([[0, 1]], [1, 2]), ([[0.5, 1]], [1]), ([[0, 1]], [np.nan]), ([[0, 1], [0]], [1, 2]), 3, "absent"],
)
def test_bad_sources(source):
    with pytest.raises(InputError):
        read_variants(source)
