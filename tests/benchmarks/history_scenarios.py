"""Simulated genomes of several contigs, with the flaws of real calls, on which size histories are judged."""

from typing import NamedTuple

import msprime
import numpy as np

MUTATION_RATE, RECOMBINATION_RATE = 1.25e-8, 1e-8
RATES = {"mutation_rate": MUTATION_RATE, "recombination_rate": RECOMBINATION_RATE}
STARTS = np.append(0, np.geomspace(30, 600_000, 60))
FLAWS = ("gaps", "false heterozygotes", "missed heterozygotes", "clusters", "misstated rate", "hotspots")


class Contig(NamedTuple):
    calls: np.ndarray  # by site, person and copy
    positions: np.ndarray
    length: float


def random_history(rng):
    """Steps, or a line with corners, and sometimes a recent boom or crash. The mean pair time is 20,000."""
    age = np.log(np.maximum(STARTS, 20))
    corners = np.sort(rng.uniform(np.log(200), np.log(100_000), rng.integers(1, 6)))
    levels = rng.normal(0, rng.uniform(0.3, 1.2), len(corners) + 1)
    if rng.random() < 0.5:
        log_size = levels[np.searchsorted(corners, age)]
    else:
        log_size = np.interp(age, [age[0], *corners], levels)
    if rng.random() < 0.4:
        log_size += rng.uniform(-1.5, 3) * np.maximum(1 - STARTS / np.exp(rng.uniform(5, 8)), 0)
    sizes = 1e4 * np.exp(log_size)
    hazards = np.cumsum(np.diff(STARTS, append=np.inf) / (2 * sizes))
    scale = 1e4 / (sizes @ -np.diff(np.exp(-hazards), prepend=1))
    demography = msprime.Demography.isolated_model([scale * sizes[0]])
    for start, size in zip(STARTS[1:], sizes[1:], strict=True):
        demography.add_population_parameters_change(scale * start, initial_size=scale * size)
    return demography


def split_demography(split):
    demography = msprime.Demography()
    for name, size in (("A", 10_000), ("B", 5000), ("old", 15_000)):
        demography.add_population(name=name, initial_size=size)
    demography.add_population_split(split, derived=["A", "B"], ancestral="old")
    return demography


def true_sizes(demography, times):
    return demography.debug().population_size_trajectory(times)[:, 0]


def hotspot_map(rng, length):
    """Seven crossovers in ten fall in hotspots of 2 kb, about 60 kb apart."""
    position = np.arange(0, length + 1, 2000)
    heat = rng.lognormal(0, 1, len(position) - 1) * (rng.random(len(position) - 1) < 1 / 30)
    return msprime.RateMap(position=position, rate=RECOMBINATION_RATE * (0.3 + 0.7 * heat / heat.mean()))


def simulate_genome(demography, people, num_contigs, seed, *, length=5e6, hotspots=False, model="hudson"):
    rng, contigs = np.random.default_rng(seed), []
    for each in rng.integers(1, 2**31, num_contigs):
        ts = msprime.sim_ancestry(
            people,
            demography=demography,
            sequence_length=length,
            recombination_rate=hotspot_map(rng, length) if hotspots else RECOMBINATION_RATE,
            model=model,
            random_seed=each,
        )
        ts = msprime.sim_mutations(ts, MUTATION_RATE, model="binary", random_seed=each)
        calls = ts.genotype_matrix(alleles=("0", "1")).astype(np.int8).reshape(-1, people, 2)
        contigs.append(Contig(calls, ts.sites_position.astype(int) + 1, length))
    return contigs


def spoil(contigs, flaws, rng):
    """Return the contigs with the flaws of calling that are named, and the rates that a user would state."""
    rates = dict(RATES)
    if "misstated rate" in flaws:
        rates["recombination_rate"] *= rng.choice([1 / 3, 1 / 2, 2, 3])
    error_rate, missed_share, spoilt = rng.uniform(2e-6, 1e-5), rng.uniform(0.02, 0.1), []
    for calls, positions, length in contigs:
        people = calls.shape[1]
        if "false heterozygotes" in flaws:
            places = np.setdiff1d(
                rng.integers(1, length, rng.poisson(error_rate * length * people)), positions
            )
            extra = np.zeros((len(places), people, 2), np.int8)
            extra[np.arange(len(places)), rng.integers(people, size=len(places)), 1] = 1
            order = np.argsort(np.r_[positions, places])
            calls, positions = np.r_[calls, extra][order], np.r_[positions, places][order]
        if "clusters" in flaws:
            rows = np.repeat(np.arange(len(calls)), 1 + 3 * (rng.random(len(calls)) < 0.03))
            offsets = rng.integers(1, 30, len(rows)) * (np.diff(rows, prepend=-1) == 0)
            positions, first = np.unique(
                np.minimum(positions[rows] + offsets, int(length)), return_index=True
            )
            calls = calls[rows[first]]
        calls = calls.copy()
        if "missed heterozygotes" in flaws:  # callers lean to the reference, which is one more haplotype
            missed = (calls[..., 0] != calls[..., 1]) & (rng.random(calls.shape[:2]) < missed_share)
            reference = rng.random(len(calls)) < calls.mean(axis=(1, 2))
            calls = np.where(missed[..., None], reference[:, None, None], calls)
        if "gaps" in flaws:  # of single people, and below of all
            for person in range(people):
                calls[_in_stretches(positions, length, 0.05, rng), person] = -1
        kept = ~_in_stretches(positions, length, 0.04 * ("gaps" in flaws), rng)
        spoilt.append(Contig(calls[kept], positions[kept], length))
    return spoilt, rates


def _in_stretches(positions, length, share, rng):
    """Which positions lie in random stretches of 30 kb to 1 Mb that cover about ``share``."""
    spans = np.exp(rng.uniform(np.log(3e4), np.log(1e6), rng.poisson(share * length / 2.8e5)))
    starts = rng.uniform(0, length, len(spans))
    return ((starts <= positions[:, None]) & (positions[:, None] < starts + spans)).any(axis=1)


def write_vcf(path, contigs, *, separator="/", names=None):
    """Write the contigs as chr1, chr2, ..., or under ``names``. Without phase, ALT comes last in a call."""
    names = names or [f"chr{index + 1}" for index in range(len(contigs))]
    people = [f"person{index}" for index in range(contigs[0].calls.shape[1])]
    with open(path, "w") as stream:
        print("##fileformat=VCFv4.2", file=stream)
        for name, contig in zip(names, contigs, strict=True):
            print(f"##contig=<ID={name},length={contig.length:.0f}>", file=stream)
        print("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *people, sep="\t", file=stream)
        for name, (calls, positions, _) in zip(names, contigs, strict=True):
            letters = np.full((*calls.shape[:2], 2 * calls.shape[2]), ord(separator), np.uint8)
            letters[..., 0] = ord("\t")
            letters[..., 1::2] = np.frombuffer(b"01.", np.uint8)[
                np.sort(calls) if separator == "/" else calls
            ]
            for position, row in zip(positions.tolist(), letters, strict=True):
                stream.write(f"{name}\t{position}\t.\tC\tT\t.\t.\t.\tGT{row.tobytes().decode()}\n")
    return path
