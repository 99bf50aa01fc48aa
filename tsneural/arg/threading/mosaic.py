"""All that depends on the genotypes and the scaffold alone: the paths, and what they say of the sample."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from tsneural.arg.sites import Sites, cell_bounds
from tsneural.arg.threading import paths
from tsneural.arg.threading.bits import to_words
from tsneural.arg.threading.panel import Panel
from tsneural.arg.threading.scaffold import Scaffold
from tsneural.arg.threading.times import Cohort
from tsneural.parallel import map_tasks

BATCH_GROWTH = 1.4  # each batch sorts all the haplotypes before it again
ERROR_PRICE = 1.6  # in changes of donor; under 2, so that a lone wrong call makes no segment
LACK_PRICE = (0.1, 0.25)  # for lacking the donor's allele: if it alone has it, and per ln of its carriers


class Mosaic(NamedTuple):
    sample: Cohort
    scaffold: Scaffold
    segments: np.ndarray
    margins: np.ndarray


def find_mosaic(sites: Sites, panel: Panel, scaffold: Scaffold, **parallel: Any) -> Mosaic:
    """Turns the alleles of ``panel`` so that those of the scaffold's roots are 0."""
    n, alleles = len(panel.alleles), panel.alleles
    alleles ^= to_words(scaffold.roots)
    counts = np.where(scaffold.roots, n - panel.counts, panel.counts).astype(np.int32)
    mutation, recombination = cell_bounds(sites.mutation), cell_bounds(sites.recombination)
    prices = np.minimum(LACK_PRICE[0] + LACK_PRICE[1] * np.log(np.arange(n + 1).clip(1)), ERROR_PRICE)
    prices[0] = ERROR_PRICE
    count = int(np.ceil(np.log(n / panel.size) / np.log(BATCH_GROWTH)))
    shared, events = to_words(counts > 1), recombination + 0.2 * mutation
    batches = [
        paths.PathTask(alleles[:stop], panel.missing[:stop], shared, first, events, prices)
        for first, stop in itertools.pairwise(
            np.geomspace(panel.size, n, count + 1).round().astype(int).tolist()
        )
    ]
    found = map_tasks(paths.find_paths, batches, description="threads", **parallel)
    segments, margins = (np.concatenate([part[name] for part in found]) for name in ("segments", "margins"))

    log_tau = _log_external_branches(counts, n, np.ptp(mutation))
    setting = _setting(sites, scaffold, counts, segments, np.exp(log_tau))
    described = counts, to_words(counts == 1), panel.partners, mutation, recombination, log_tau, setting
    return Mosaic(Cohort(alleles, panel.missing, *described), scaffold, segments, margins)


def _log_external_branches(counts: np.ndarray, n: int, length: float) -> np.ndarray:
    """For each k, ln of the mean time at which a haplotype joins k others, from its private alleles."""
    spectrum, others = np.bincount(counts, minlength=n + 1), np.unique(np.geomspace(1, n - 1, 40).round())
    carriers = np.flatnonzero(spectrum[1:n])[:, None] + 1
    free = n - carriers - others
    lacked = gammaln(n - carriers + 1) - gammaln(free.clip(0) + 1) - gammaln(n) + gammaln(n - others)
    private = spectrum[carriers[:, 0]] @ (carriers / n * np.exp(np.where(free >= 0, lacked, -np.inf)))
    tau = (private + 3 / (others + 1)) / ((length + 3) / 2)  # a few sites' worth of a constant size
    return np.interp(np.log(np.arange(n).clip(1)), np.log(others), np.log(tau))


def _setting(
    sites: Sites, scaffold: Scaffold, counts: np.ndarray, segments: np.ndarray, tau: np.ndarray
) -> np.ndarray:
    """Features of the whole sample, by which growth, false singletons and switch errors are told apart."""
    size, n = scaffold.size, len(tau)
    changes = np.bincount(segments[:, paths.HAPLOTYPE]) - 1
    crossovers, spectrum = tau * np.ptp(sites.recombination), np.bincount(counts, minlength=9) + 3
    early, late = slice(size, 2 * size), slice((n + size) // 2, n)
    features = [
        np.clip(np.log(sites.crossovers_per_mutation), -4, 3),
        *(np.log((changes[part].sum() + 10) / (crossovers[part].sum() + 10)) for part in (early, late)),
        np.log(scaffold.irregular.sum() / (np.isfinite(scaffold.high).sum() + 10) + 0.003) / 2 + 2,
        2 * np.log(spectrum[1] / (2 * spectrum[2])),
        2 * np.log(spectrum[2:4].sum() / spectrum[4:9].sum()),
    ]
    return np.array(features, np.float32)
