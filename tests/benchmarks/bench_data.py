"""Reading data"""

import contextlib
import gzip
import io
import os
import sys
import tempfile
import warnings
from collections import deque
from dataclasses import replace
from pathlib import Path

import cyvcf2
import msprime
import numpy as np
import tskit

from tests.benchmarks.harness import Row, duration, process_cost, real_data, seconds, speed_row
from tests.data.variants.test_variants import convert
from tsneural.data import build_sfs, read_rate_map, read_sfs, read_variants, write_sfs
from tsneural.data.genome import Region
from tsneural.data.inspection.stream import Treatment, read_inspected
from tsneural.data.variants.sites import SiteStream
from tsneural.data.variants.sources import open_source
from tsneural.optional import import_moments

TABLE = {f"tsk_{i}": "A" if i < 13 else "B" for i in range(25)}
COMMAND = (sys.executable, "-m", "tsneural", "sfs")


def simulate(length):
    """50 haplotypes from two demes. Recombination is low only to keep the simulation quick."""
    demography = msprime.Demography()
    for name in ("A", "B", "root"):
        demography.add_population(name=name, initial_size=10_000)
    demography.add_population_split(2_000, derived=["A", "B"], ancestral="root")
    ts = msprime.sim_ancestry(
        {"A": 13, "B": 12},
        demography=demography,
        sequence_length=length,
        recombination_rate=1e-9,
        model="smc_prime",
        random_seed=1,
    )
    return msprime.sim_mutations(ts, rate=1.25e-8, random_seed=1)


def write_vcf(ts, path, *, missing=0.0, num_contigs=1):
    rng = np.random.default_rng(1)
    mask = (lambda _: np.repeat(rng.random(25) < missing, 2)) if missing else None
    header, _, body = ts.as_vcf(contig_id="1", sample_mask=mask).partition("tsk_24\n")
    with gzip.open(path, "wt", compresslevel=1) as stream:
        stream.write(header + "tsk_24\n")
        for contig in range(1, num_contigs + 1):
            stream.write(("\n" + body).replace("\n1\t", f"\n{contig}\t")[1:])
    return str(path)


def write_all_sites(ts, path, length):
    """Every base has a record, and one individual has no reads."""
    snps = {
        int(v.site.position): np.minimum(v.genotypes, 1).reshape(-1, 2) for v in ts.variants(right=length)
    }
    with gzip.open(path, "wt", compresslevel=1) as stream:
        stream.write(ts.as_vcf().partition("tsk_24\n")[0] + "tsk_24\n")
        for x in range(1, length):
            calls = "".join(f"{a}/{b}:12\t" for a, b in snps[x][1:]) if x in snps else "0/0:12\t" * 24
            stream.write(f"1\t{x}\t.\tC\t{'T' if x in snps else '.'}\t.\t.\t.\tGT:DP\t{calls}0/0:0\n")
    return str(path)


def inspection_row(work, path, whole):
    """The time to inspect records that are already parsed, beyond that of making them into sites."""
    chosen, source = np.arange(25), open_source(path)
    chunks = list(source.read(chosen, Region()))
    source = replace(source, read=lambda *_: (chunk._replace(calls=chunk.calls.copy()) for chunk in chunks))

    def inspect():
        stream, _ = read_inspected(
            lambda own: deque(own, 0), source, [chosen], Treatment(), ancestral="given"
        )
        stream.frequency_filter()

    extra = seconds(inspect) - seconds(lambda: deque(SiteStream(source, chosen, ancestral="given"), 0))
    return Row(work, f"{extra / whole:.1%}", target="under 10%")


def quietly(function):
    def call():
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return function()

    return call


def cyvcf2_matrix(path):
    return np.array([record.genotype.array()[:, :2] for record in cyvcf2.VCF(path)])


def compare(work, ours, peer):
    return speed_row(work, seconds(ours), seconds(quietly(peer), warm=False), "2x")


def seconds_with_children(function):
    """htslib runs in a process of its own."""
    before = sum(os.times()[:4])
    function()
    return sum(os.times()[:4]) - before


def rows():
    moments = import_moments()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        long, short = simulate(50e6), simulate(5e6)
        vcf = write_vcf(long, folder / "long.vcf.gz")
        yield compare(
            "VCF to genotypes, 50 haplotypes x 50 Mb (cyvcf2)",
            lambda: read_variants(vcf),
            lambda: cyvcf2_matrix(vcf),
        )
        yield compare(
            "tree sequence to genotypes, 50 x 50 Mb (tskit)",
            lambda: read_variants(long),
            long.genotype_matrix,
        )._replace(target="")
        yield compare(
            "tree sequence to spectrum in 100 blocks, 50 x 50 Mb (tskit)",
            lambda: build_sfs(long, num_blocks=100),
            lambda: long.allele_frequency_spectrum(
                [long.samples(0), long.samples(1)], windows=np.linspace(0, 50e6, 101), polarised=True
            ),
        )._replace(target="")
        complete = write_vcf(short, folder / "complete.vcf.gz")
        demes = {deme: [sample for sample in TABLE if TABLE[sample] == deme] for deme in "AB"}
        yield compare(
            "VCF to spectrum, 50 x 5 Mb (moments)",
            lambda: build_sfs(complete, TABLE),
            lambda: moments.Spectrum.from_vcf(complete, pop_mapping=demes, folded=True),
        )
        gappy = write_vcf(short, folder / "gappy.vcf.gz", missing=0.1)
        sizes = {"A": 20, "B": 20}
        yield compare(
            "the same with 10% of calls missing, projected (moments)",
            lambda: build_sfs(gappy, TABLE, projection=sizes),
            lambda: moments.Spectrum.from_vcf(gappy, pop_mapping=demes, sample_sizes=sizes, folded=True),
        )
        spectrum = str(folder / "three.fs")
        write_sfs(np.random.default_rng(1).exponential(100, (21, 21, 21)), spectrum)
        yield compare(
            "read a 20 x 20 x 20 spectrum (moments)",
            lambda: read_sfs(spectrum),
            lambda: moments.Spectrum.from_file(spectrum),
        )._replace(target="")
        genome = write_vcf(long, folder / "genome.vcf.gz", num_contigs=20)
        for work, path in (("50 Mb", vcf), ("1 Gb on 20 contigs", genome)):
            wall, peak = process_cost(*COMMAND, path, folder / "out.fs", "--force")
            yield Row(f"`tsneural sfs`, whole process, 50 x {work}: time", duration(wall))
            yield Row("the same: peak memory", f"{peak / 1e6:.0f} MB")
            yield inspection_row("the same: the inspection's share of that time", path, wall)
        every_base = write_all_sites(short, folder / "all.vcf.gz", 1_000_000)
        wall, _ = process_cost(*COMMAND, every_base, folder / "out.fs", "--force")
        yield inspection_row("that share for 1 Mb of all sites, with depths", every_base, wall)
        yield from real_rows(folder)


def real_rows(folder):
    if human := real_data("vcf", "human_chr20_phased.vcf.gz"):
        yield compare(
            "VCF to genotypes, 600 human haplotypes x 3 Mb (cyvcf2)",
            lambda: read_variants(human),
            lambda: cyvcf2_matrix(str(human)),
        )
        binary = str(convert(human, folder / "human.bcf", "wb"))
        ours = seconds_with_children(lambda: read_variants(binary))
        yield speed_row("the same from BCF (cyvcf2)", ours, seconds(lambda: cyvcf2_matrix(binary)))
        hapmap = real_data("vcf", "genetic_map_GRCh37_chr4.txt.gz")
        yield compare(
            "read the HapMap map of human chromosome 4 (tskit)",
            lambda: read_rate_map(hapmap, sequence_length=1.91e8),
            lambda: tskit.RateMap.read_hapmap(hapmap),
        )._replace(target="")
