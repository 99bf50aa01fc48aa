"""BCF as htslib writes it must give what its VCF gives."""

import gzip

import numpy as np
import pytest

from tests.data.variants.test_variants import convert
from tsneural import InputError
from tsneural.data import build_sfs
from tsneural.data.genome import Region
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


@pytest.mark.parametrize("seed", [1, 4])
def test_any_records_are_those_of_the_text(write, tmp_path, seed):
    vcf = write("x.vcf", random_vcf(seed))
    assert records(convert(vcf, tmp_path / "x.bcf", "wb")) == records(vcf)


def test_a_damaged_record_is_one_error_and_nothing_else(write, tmp_path, capfd):
    data = gzip.decompress(convert(write("x.vcf", random_vcf(6)), tmp_path / "x.bcf", "wb").read_bytes())
    first = 9 + int.from_bytes(data[5:9], "little")
    version, length, contig, identifier = 4, first + 2, first + 9, first + 32
    for place in (version, length, contig, identifier):
        with pytest.raises(InputError, match=r"damaged\.bcf is truncated or damaged"):
            build_sfs(write("damaged.bcf", data[:place] + b"\x6e" + data[place + 1 :]))
    assert capfd.readouterr().err == ""
