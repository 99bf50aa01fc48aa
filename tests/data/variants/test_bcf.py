"""BCF as htslib writes it must give what its VCF gives."""

import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.variants.test_variants import convert
from tsneural import InputError
from tsneural.data import build_sfs
from tsneural.data.genome import Region
from tsneural.data.variants import bcf
from tsneural.data.variants.sources import open_source

HEADER = """##fileformat=VCFv4.2
##contig=<ID=unused>
##contig=<ID=one,length=900000>
##contig=<ID=two>
##FILTER=<ID=low,Description="a \\"quoted\\" trap,IDX=7,">
##INFO=<ID=DP,Number=1,Type=Integer,Description="depth">
##INFO=<ID=AF,Number=.,Type=Float,Description="frequencies">
##INFO=<ID=DB,Number=0,Type=Flag,Description="known">
{unused}##INFO=<ID=AA,Number=1,Type=String,Description="ancestral">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="depth">
##FORMAT=<ID=GT,Number=1,Type=String,Description="genotype">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\tc
"""
ALTS = ["T", "t", "T,G", "*,T", "<DEL>", "T" * 300, ",".join("T" * length for length in range(1, 80))]
INFOS = [".", "AA=T", "DP=70000;DB;AA=c|||", "AA=.", "AA=TT;DP=3", "AF=" + ",".join(["0.5"] * 20) + ";AA=C"]


def random_vcf(seed):
    rng, lines = np.random.default_rng(seed), []
    for index in range(40):
        alt, keys = rng.choice(ALTS), rng.choice(["GT", "GT:DP", "DP"], p=[0.6, 0.3, 0.1])
        alleles = [".", *map(str, range(alt.count(",") + 2))]
        calls = [
            rng.choice(["/", "|"]).join(rng.choice(alleles, rng.integers(1, 2 + seed % 5))) for _ in "abc"
        ]
        cells = [keys.replace("GT", call).replace("DP", "300") for call in calls]
        fixed = ["one" if index < 25 else "two", str(1 + 997 * index), "rs1", "C", alt, "30"]
        lines.append("\t".join([*fixed, rng.choice([".", "PASS", "low"]), rng.choice(INFOS), keys, *cells]))
    # Many keys need numbers of two bytes.
    unused = "".join(f'##FILTER=<ID=f{key},Description="">\n' for key in range(seed % 2 * 300))
    return HEADER.format(unused=unused) + "\n".join(lines) + "\n"


def records(path):
    rows = []
    for chunk in open_source(path).read(np.array([2, 0]), Region()):
        names = np.repeat(chunk.contigs, np.diff([*chunk.contig_starts, len(chunk.positions)]))
        calls = [[call[call != -2].tolist() or [-1] for call in row] for row in chunk.calls]
        calls = [[call if max(call) >= 0 else None for call in row] for row in calls]
        rows += zip(
            names, *(field.tolist() for field in chunk[2:7]), calls, chunk.unphased.tolist(), strict=True
        )
    return rows


@given(seed=st.integers(0, 10**6), chunk_bytes=st.sampled_from([50, 2**21]))
def test_any_records_are_those_of_the_text(tmp_path_factory, seed, chunk_bytes):
    vcf = tmp_path_factory.mktemp("bcf") / "x.vcf"
    vcf.write_text(random_vcf(seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bcf, "BYTES_PER_CHUNK", chunk_bytes)
        assert records(convert(vcf, vcf.with_suffix(".bcf"), "wb")) == records(vcf)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    vcf = tmp_path_factory.mktemp("bcf") / "x.vcf"
    vcf.write_text(random_vcf(6 * 5 + 6))
    return vcf, gzip.decompress(convert(vcf, vcf.with_suffix(".bcf"), "wb").read_bytes())


def test_keys_are_numbered_in_order_where_the_header_gives_no_numbers(plain, write):
    vcf, data = plain
    unnumbered = re.sub(rb",IDX=\d+>", lambda found: b">".ljust(len(found[0])), data)
    assert records(write("x.bcf", unnumbered)) == records(vcf)


def test_an_old_version_is_named(plain, write):
    with pytest.raises(InputError, match=r"version 2\.2"):
        build_sfs(write("x.bcf", b"BCF\x02\x01" + plain[1][5:]))


@settings(max_examples=300)
@given(seed=st.integers(0, 10**6))
def test_damage_gives_a_result_or_an_input_error(plain, seed):
    vcf, data = plain
    rng, damaged = np.random.default_rng(seed), np.frombuffer(data, np.uint8).copy()
    damaged[rng.integers(len(data), size=4)] = rng.choice([0, 1, 0x11, 0x7F, 0x80, 0xF7, 0xFF], 4)
    vcf.with_name("damaged.bcf").write_bytes(damaged.tobytes())
    try:
        assert build_sfs(vcf.with_name("damaged.bcf")).values.sum() <= 40
    except InputError as error:
        assert "damaged.bcf" in str(error) or "the samples" in str(error)
