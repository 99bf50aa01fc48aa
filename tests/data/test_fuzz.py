"""Damaged files give a sound result or an InputError, never another exception."""

import random

import numpy as np
import pytest

from tsneural import InputError
from tsneural.data import build_sfs, load_observed, read_rate_map, read_variants, write_sfs

ROUNDS = 300
PIECES = [
    *'\t\n\r ,;"#|/:.-_019eE*\0\u00b2\u0663\u00e9',
    "nan",
    "inf",
    "1e999",
    "9" * 30,
    "9" * 5000,
    "d1_0",
    "folded",
]
RECORDS = ["1 5 A T,G . AA=T 0|1 1|1", "1 70 C G PASS . 0 .|1", "1 900 C G . AA=c||| 1|0:3 0/0"]


def damage(text, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 4, 20, len(text)])
        text = text[:start] + rng.choice(["", rng.choice(PIECES), text[start:stop] * 2]) + text[stop:]
    return text


def cases(vcf, written):
    def spectrum(path):
        return load_observed(path).values

    return {
        "x.vcf": (vcf.read_text(), lambda path: read_variants(path).positions),
        "y.vcf": (vcf.read_text(), lambda path: build_sfs(path).values),
        "x.fs": ('2 3 folded "A" "B"\n0 1 2 3 0 0\n1 0 0 0 1 1\n', spectrum),
        "old.fs": ("2 3\nnan 1 2 3 4 0\n", spectrum),
        "ours.fs": (written.read_text(), spectrum),
        "x.sfs": ("#SHAPE=<3/3>\n90.5 1 2 3 4 5 6 7 8\n", spectrum),
        "jointDAF.obs": ("1 observation\n\td0_0\td0_1\nd1_0\t0 1\nd1_1\t3 4\n", spectrum),
        "MSFS.obs": ("1 observations\n2\t2 1\n0 3 1 0 0 0\n", spectrum),
        "snps.txt": (
            "In Out Allele1 A Allele2 A Id Pos\n-C- -T- C 3 T 1 g 4\n-C- -C- C 2 G 2 g 9\n",
            spectrum,
        ),
        "x.haps": ("1 a 5 C T 0 1 0 0\n1 b 9 C T 1 1 0 ?\n", lambda path: read_variants(path).positions),
        "x.bg": ("1 0 50 2\n1 50 100 0.5\n", lambda path: read_rate_map(path, sequence_length=100).rate),
        "table.csv": ("sample,deme\na,A\nb,B\n", lambda path: build_sfs(vcf, path).values),
        "list.txt": ("a\nb\n", lambda path: read_variants(vcf, samples=path).positions),
        "x.bed": ("1\t0\t9\n1\t60\t65\n", lambda path: read_variants(vcf, mask=path).masked),
        "x.map": (
            "pos chr cM\n1 1 0\n50 1 0.1\n99 1 0.3\n",
            lambda path: read_rate_map(path, sequence_length=100, contig="1").rate,
        ),
    }


@pytest.mark.filterwarnings("error")
def test_every_reader(small_vcf, write, tmp_path):
    vcf = small_vcf(*RECORDS)
    write("x.sample", "ID_1 ID_2 missing\n0 0 0\na a 0\nb b 0\n")
    write_sfs(build_sfs(vcf, num_blocks=3), tmp_path / "written.fs")
    for name, (text, read) in cases(vcf, tmp_path / "written.fs").items():
        rng, refused = random.Random(name), 0
        for _ in range(ROUNDS):
            damaged = damage(text, rng)
            try:
                result = read(write(name, damaged))
            except InputError:
                refused += 1
            else:
                assert (np.isfinite(result) & (result >= 0)).all(), damaged
        assert 0 < refused < ROUNDS, name
