"""Spoiling a simulated case as real calls are spoilt, by other code than the training's."""

import gzip
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msprime
import numpy as np


def by_person(case):
    return case.genotypes.reshape(len(case.genotypes), -1, 2)


def exchanged(case, where):
    """Exchange people's two alleles ``where``, which is by site and person."""
    calls = by_person(case)
    return case._replace(
        genotypes=np.where(where[..., None], calls[..., ::-1], calls).reshape(len(calls), -1)
    )


def toss_singletons(case, rng):
    return exchanged(
        case, (case.genotypes.sum(axis=1, keepdims=True) == 1) & (rng.random((len(case.positions), 1)) < 0.5)
    )


def add_switches(case, rng, rate=0.01):
    """At this share of heterozygous sites."""
    differs = np.ptp(by_person(case), axis=2) > 0
    return exchanged(case, (differs & (rng.random(differs.shape) < rate)).cumsum(axis=0) % 2 == 1)


def add_false_heterozygotes(case, rng, rate=1e-5):
    """So many for each base of each person."""
    n, length = case.genotypes.shape[1], int(case.scenario.length)
    places = np.setdiff1d(rng.integers(1, length, rng.poisson(rate * length * n / 2)), case.positions)
    order = np.argsort(np.r_[case.positions, places])
    genotypes = np.r_[case.genotypes, np.eye(n, dtype=np.int8)[rng.integers(n, size=len(places))]]
    return case._replace(genotypes=genotypes[order], positions=np.r_[case.positions, places][order])


def miss_heterozygotes(case, rng, rate=0.05):
    """Call this share of them as two ancestral alleles."""
    calls = by_person(case).copy()
    calls[(np.ptp(calls, axis=2) > 0) & (rng.random(calls.shape[:2]) < rate)] = 0
    varies = calls.any(axis=(1, 2))
    return case._replace(genotypes=calls.reshape(len(calls), -1)[varies], positions=case.positions[varies])


def misstate_recombination(case, rng, factor=3):
    """Too high or too low."""
    rate = case.scenario.recombination_rate * float(factor) ** rng.choice([-1, 1])
    return case._replace(scenario=case.scenario._replace(recombination_rate=rate))


def add_gaps(case, rng):
    """One person has no calls, and another lacks a third of them in one stretch."""
    calls = by_person(case).copy()
    first, second = rng.permutation(calls.shape[1])[:2]
    start = rng.integers(2 * len(calls) // 3)
    calls[:, first] = calls[start : start + len(calls) // 3, second] = -1
    return case._replace(genotypes=calls.reshape(len(calls), -1))


def hotspot_map(scenario, rng):
    """With 80% of the crossovers in hotspots of 2 kb, about 50 kb apart."""
    starts = 4000 * np.unique(rng.integers(1, scenario.length // 4000, int(scenario.length // 50_000)))
    position = np.sort([0, scenario.length, *starts, *(starts + 2000)])
    rate, heats = np.full(len(position) - 1, 0.2), rng.exponential(size=len(starts))
    rate[1::2] += 0.8 * scenario.length / 2000 * heats / heats.sum()
    return msprime.RateMap(position=position, rate=rate * scenario.recombination_rate)


def phased_by_beagle(case):
    """Forget the phase, and have Beagle find it."""
    if not shutil.which("beagle"):
        sys.exit("this benchmark needs the command beagle")
    with tempfile.TemporaryDirectory() as folder:
        calls = np.sort(by_person(case)).reshape(case.genotypes.shape)
        vcf = case._replace(genotypes=calls).write_vcf(Path(folder, "in.vcf"))
        vcf.write_text(vcf.read_text().replace("|", "/"))
        command = ["beagle", f"gt={vcf}", f"out={folder}/out", "nthreads=1", "seed=1"]
        subprocess.run(command, check=True, capture_output=True)
        with gzip.open(Path(folder, "out.vcf.gz"), "rt") as stream:
            rows = [line.replace("|", " ").split()[9:] for line in stream if line[0] != "#"]
    return case._replace(genotypes=np.array(rows, np.int8))
