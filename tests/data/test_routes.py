"""Every route from the same genotypes gives the same spectrum."""

import gzip

import numpy as np
import pytest
import tskit
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.simulated import passes, random_genotypes, vcf_text, with_missing
from tests.data.variants.test_variants import convert
from tsneural import InputError
from tsneural.data import build_sfs, load_observed, read_sfs, read_variants, write_sfs

HEADER = """##contig=<ID=1>
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">
"""


def as_trees(calls, positions):
    """Each site has a star tree, which leaves out the samples that are missing."""
    tables, haplotypes = tskit.TableCollection(positions[-1] + 1), calls.reshape(len(calls), -1)
    for i in range(calls.shape[1]):
        tables.individuals.add_row()
        for _ in range(2):
            tables.nodes.add_row(tskit.NODE_IS_SAMPLE, individual=i)
    root = tables.nodes.add_row(time=1)
    for position, row in zip(positions, haplotypes, strict=True):
        site = tables.sites.add_row(position, "C")
        for node in np.flatnonzero(row >= 0):
            tables.edges.add_row(position, position + 1, root, node)
            if row[node]:
                tables.mutations.add_row(site, node, "T")
    tables.sort()
    return tables.tree_sequence()


def routes(calls, demes, folder, rng, *, binary):
    """Yield each form of the calls, with the prefix of its samples' names."""
    positions = 10 * np.arange(1, len(calls) + 1)
    rows = list(zip(positions.tolist(), calls.tolist(), strict=True))

    def written(name, text):
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return folder / name

    def records(blank):
        cells = ([f"{a}/{b}:8" if a >= 0 else blank for a, b in row] for _, row in rows)
        return [f"1 {x} . C T . . . GT:DP {' '.join(row)}" for x, row in zip(positions, cells, strict=True)]

    yield as_trees(calls, positions), "tsk_"
    yield written("dots.vcf.gz", vcf_text(records("./.:0"))), "s"
    yield (zeros := written("zeros.vcf", vcf_text(records("0/0:0"), HEADER))), "s"
    yield written("shuffled.vcf", vcf_text(rng.permutation(records("./.")))), "s"
    if binary:
        yield convert(zeros, folder / "x.bcf", "wb"), "s"
    written("x.sample", "ID_1 ID_2 missing\n0 0 0\n" + "".join(f"f s{i} 0\n" for i in demes))
    lines = (f"1 rs {x} C T " + " ".join("01?"[a] for pair in row for a in pair) + "\n" for x, row in rows)
    yield written("x.haps.gz", "".join(lines)), "s"
    group = zarr.open_group({}, mode="w")
    for name, values in {
        "call_genotype": np.maximum(calls, 0),
        "call_DP": 8 * (calls[:, :, 0] >= 0),
        "variant_position": positions,
        "variant_allele": np.tile(["C", "T"], (len(calls), 1)).astype("T"),
        "sample_id": np.array([f"s{i}" for i in demes], "T"),
    }.items():
        group.create_array(name, data=values)
    yield group, "s"
    names, counts = list(dict.fromkeys(demes.values())), []
    for allele in (0, 1):
        copies = (calls == allele).sum(axis=2)
        counts.append(
            np.column_stack([copies[:, [demes[i] == name for i in demes]].sum(1) for name in names])
        )
    lines = (
        " ".join(map(str, ["-C- -C- C", *a, "T", *b, 1, x]))
        for a, b, x in zip(*counts, positions, strict=True)
    )
    yield (
        written(
            "snps.txt", "In Out Allele1 {0} Allele2 {0} Chr Pos\n".format(" ".join(names)) + "\n".join(lines)
        ),
        None,
    )


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(["clean", "filtered", "lines"]), st.booleans())
def test_every_route_gives_the_same_spectrum(tmp_path_factory, seed, flaw, folded):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("routes")
    calls, demes = random_genotypes(rng, individuals=(5, 7), num_sites=(600, 900), num_trees=(100, 200))
    calls = with_missing(calls[:, :, [0, 0]] if flaw == "lines" else calls, 0.1, rng)
    calls = calls[passes(calls, count=2 if flaw == "filtered" else 1)]
    options = {"ancestral": "ref", "folded": folded}
    expected = build_sfs((calls, 10 * np.arange(1, len(calls) + 1)), demes, **options)
    write_sfs(expected, folder / "x.fs")
    results = [load_observed(data, keep_masked=True) for data in (folder / "x.fs", read_sfs(folder / "x.fs"))]
    for source, prefix in routes(calls, demes, folder, rng, binary=seed % 4 == 0):
        table = prefix and {f"{prefix}{i}": deme for i, deme in demes.items()}
        results.append(build_sfs(source, table, **options))
    for result in results:
        assert np.array_equal(result.mask, expected.mask)
        assert result.blocks == pytest.approx(expected.blocks)
        assert result.retained_fraction == pytest.approx(expected.retained_fraction)
        assert result.pop_ids == expected.pop_ids


def test_names_are_those_of_tskits_vcf(ts, table, write):
    tables = ts.simplify(np.r_[ts.samples(1), ts.samples(0)]).dump_tables()
    tables.nodes.flags = np.where(tables.nodes.individual == 2, 0, tables.nodes.flags).astype(np.uint32)
    ts, table = tables.tree_sequence(), {name: deme for name, deme in table.items() if name != "tsk_2"}
    from_vcf = build_sfs(write("x.vcf", ts.as_vcf()), table, ancestral="ref")
    assert np.array_equal(build_sfs(ts, table).values, from_vcf.values)


def test_stacked_mutations_each_shorten_the_sequence(small_vcf):
    single = ["1 10 A T . . 0|1 0|0", "1 30 A T . . 0|1 0|0"]
    stacked = [f"1 50 A T . . {calls}" for calls in ("1|0 0|0", "0|1 0|0", "0|0 1|0", "0|0 0|1")]
    split = ["1 50 A C . . 0|1 0|0", "1 50 A G . . 0|0 0|1"]
    for records, fraction in [
        (stacked, 2 / 6),
        (split, 2 / 4),
        (["1 50 A C,G . . 0|1 0|2"], 2 / 4),
        (stacked[:1] * 2, 2 / 3),
    ]:
        for ordered in ([*single, *records], [records[0], *single, *records[1:]]):
            observed = build_sfs(small_vcf(*ordered))
            assert (observed.values.sum(), observed.retained_fraction) == (2, pytest.approx(fraction))


def test_a_region_of_an_unsorted_file_is_read_whole(small_vcf, monkeypatch):
    monkeypatch.setattr("tsneural.data.variants.vcf.CHARACTERS_PER_CHUNK", 1)
    path = small_vcf(*(f"{place} A T . . 0/1 0/0" for place in ("1 5", "1 99", "2 5", "1 7")))
    assert build_sfs(path, region="1:1-50").values.sum() == 2
    monkeypatch.setattr("tsneural.data.variants.sorting.MAX_RECORDS", 3)
    with pytest.raises(InputError, match="bcftools sort"):
        build_sfs(path)


def test_haps_files(write):
    haps = write(
        "x.haps", "1:5_C_T rs 5 C T 1 0 0 -\n\n1:7_C_CA rs 7 C CA 1 0 1 -\n1:9_c_g rs 9 c g 0 ? 1 -\n"
    )
    with pytest.raises(InputError, match=r"x\.sample"):
        read_variants(haps)
    write("x.sample", "ID_1 ID_2 missing\n0 0 0\na a 0\nb b 0\n")
    variants = read_variants(haps)
    assert (variants.contig, variants.individuals, variants.skipped) == ("1", ("a", "b"), {"not a SNP": 1})
    assert variants.genotypes.tolist() == [[1, 0, 0], [0, -1, 1]]
    with pytest.raises(InputError, match="not phased"):
        read_variants(write("x.haps", "1 rs 5 C T 1* 0* 0 0\n"))
    with pytest.raises(InputError, match="line 2"):
        read_variants(write("x.haps", "1 rs 5 C T 1 0 0 0\n1 rs 6 C T 1 0 0\n"))
    write("x.sample", "ID_1 ID_2 missing\n0 0 0\na NA 0\nb NA 0\n")
    assert read_variants(write("x.haps", "1 rs 5 C T 1 0\n")).ploidy.tolist() == [1, 1]


def test_a_snp_table_gives_what_dadi_gives(write):
    dadi, rng = pytest.importorskip("dadi"), np.random.default_rng(1)
    lines = ["# a comment", "Human Chimp Allele1 N S Allele2 N S Gene Position"]
    for row in range(60):
        (a, b), (c, d) = rng.integers(1, 6, (2, 2))
        lines.append(f"ACG A{rng.choice(list('CCTT-G'))}G C {a} {b} T {c} {d} g{row % 7} {99 - row}")
    path = write("snps.txt", "\n".join(lines) + "\n")
    for folded in (False, True):
        ours = build_sfs(path, pop_ids="S,N", projection=[5, 4], folded=folded, min_allele_count=1)
        theirs = dadi.Spectrum.from_data_dict(
            dadi.Misc.make_data_dict(str(path)), ["S", "N"], [5, 4], polarized=not folded
        )
        assert ours.values == pytest.approx(theirs.filled(0))
        assert ours.contrasts is None
    with pytest.raises(InputError, match="no genotypes"):
        read_variants(path)
    with pytest.raises(InputError, match="line 63"):
        build_sfs(write("snps.txt", "\n".join([*lines, "ACG ACG C 1 2.5 T 1 1 g 1"])))
