"""Genotypes under random demographies, and the things that pipelines do to them."""

import msprime
import numpy as np

from tsneural.data import build_sfs
from tsneural.demography.random import Ranges, log_uniform, random_graph

RANGES = Ranges(size=(0.01, 20.0), migration=(0.02, 5.0), pulse_chance=0.2, admixture_chance=0.3)


def random_genotypes(rng, *, individuals=(1, 16), num_sites=(200, 10_000), num_trees=(1, 1_000)):
    """Return diploid calls by site, individual and copy, and each individual's deme."""
    num_demes = int(rng.integers(1, 4))
    graph = random_graph(rng, num_demes=num_demes, num_slices=num_demes + int(rng.integers(2)), ranges=RANGES)
    samples = {f"d{i}": round(log_uniform(rng, individuals)) for i in range(num_demes)}
    options = {
        "samples": samples,
        "demography": msprime.Demography.from_demes(graph),
        "discrete_genome": False,
    }
    seeds = rng.integers(1, 2**31, 3).tolist()
    pilots = msprime.sim_ancestry(**options, num_replicates=5, random_seed=seeds[0])
    length = np.mean([pilot.first().total_branch_length for pilot in pilots])
    rate = (log_uniform(rng, num_trees) - 1) / length
    ts = msprime.sim_ancestry(**options, sequence_length=1, recombination_rate=rate, random_seed=seeds[1])
    rate = log_uniform(rng, num_sites) / ts.segregating_sites(mode="branch")
    ts = msprime.sim_mutations(ts, rate=rate, discrete_genome=False, random_seed=seeds[2])
    demes = np.repeat(list(samples), list(samples.values())).tolist()
    return ts.genotype_matrix().astype(np.int8).reshape(ts.num_sites, -1, 2), dict(enumerate(demes))


def neutral(num_genomes, theta=1000, seed=1):
    """Return unlinked sites by haplotype, whose spectrum is exactly theta / i, rounded."""
    rng, counts = np.random.default_rng(seed), np.arange(1, num_genomes)
    counts = rng.permutation(np.repeat(counts, np.round(theta / counts).astype(int)))
    return rng.permuted(np.arange(num_genomes) < counts[:, None], axis=1).astype(np.int8)


def with_missing(calls, share, rng):
    return np.where(rng.random((*calls.shape[:2], 1)) < share, -1, calls).astype(np.int8)


def passes(calls, *, count=1, frequency=0.0):
    """Return which sites a filter on the minor allele keeps."""
    called, derived = (calls >= 0).sum(axis=(1, 2)), (calls == 1).sum(axis=(1, 2))
    return np.minimum(derived, called - derived) >= np.maximum(count, frequency * called)


def spectrum_of(calls, demes=None, **options):
    return build_sfs((calls, 100 * np.arange(1, len(calls) + 1)), demes, **{"ancestral": "ref"} | options)


def vcf_text(records, header=""):
    """Return a VCF of records whose columns are separated by spaces, for samples s0, s1 and so on."""
    rows = [record.split() for record in records]
    names = [f"s{i}" for i in range(len(rows[0]) - 9)]
    headings = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *names]
    return f"##fileformat=VCFv4.2\n{header}" + "".join("\t".join(row) + "\n" for row in [headings, *rows])
