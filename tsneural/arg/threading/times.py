"""When each segment joins its donor's lineage.

A perceptron corrects the posterior mean (1 + events) / (1 / tau + length), where tau is the mean external
branch among as many haplotypes as are threaded so far. A site stays one mutation if its carriers join one
another before any joins an outsider, so each site bounds the time from one side or the other.
"""

from typing import NamedTuple

import numpy as np

from tsneural.arg.threading.bits import ONE, WORD, bit_of, count_between, trailing_zeros, within
from tsneural.arg.threading.paths import DONOR, HAPLOTYPE, NUM_TIED, RIVAL, START, STOP
from tsneural.jit import jit

NUM_FEATURES, NUM_SETTINGS = 46, 6
MARGIN = 0.15  # in ln time, from a bound
DOUBT = 3.0  # how far over its estimate, in ln time, a bound must be to be taken for an error
Layers = tuple[np.ndarray, ...]  # the features' ranges, then each layer's weights with its biases below


class Cohort(NamedTuple):
    """The haplotypes in the order of threading, with 0 for the allele of the scaffold's root."""

    alleles: np.ndarray
    missing: np.ndarray
    counts: np.ndarray  # of each site's carriers
    singletons: np.ndarray  # as bits
    partners: np.ndarray
    mutation: np.ndarray  # at the borders of the sites' cells
    recombination: np.ndarray
    log_tau: np.ndarray  # for each haplotype
    setting: np.ndarray  # features of the whole sample


class Threads(NamedTuple):
    """Segments in order of haplotype and position. The scaffold's have the donor -1."""

    rows: np.ndarray  # haplotype, start, stop, donor
    times: np.ndarray  # the mean and the variance of ln time
    first: np.ndarray  # each haplotype's first row


class Bounds(NamedTuple):
    """For each site, in ln time."""

    low: np.ndarray  # when its carriers so far have all met
    high: np.ndarray  # when they meet anyone else
    earlier: np.ndarray  # their number
    loose: np.ndarray  # bits of the calls that need a further mutation, and bound nothing


def date_segments(
    sample: Cohort,
    paths: np.ndarray,
    margins: np.ndarray,
    scaffold: Threads,
    bounds: Bounds,
    layers: Layers,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, the times and the features of the threads.

    A segment of the ``paths`` is cut wherever no one time fits its sites.
    """
    n, given = len(sample.alleles), len(scaffold.rows)
    path_of, rough = np.searchsorted(paths[:, HAPLOTYPE], np.arange(n + 1)), _rough(sample, paths)
    count, room = -1, len(paths)
    while count < 0:
        room *= 2
        rows, times = (np.pad(table, ((0, room), (0, 0))) for table in scaffold[:2])
        threads = Threads(rows, times, np.pad(scaffold.first, (0, n + 1 - len(scaffold.first))))
        kept = np.empty((len(rows), NUM_FEATURES), np.float32)
        count = _date(
            sample, paths, path_of, margins, rough, threads, Bounds(*map(np.copy, bounds)), layers, kept
        )
    return rows[given:count], times[given:count], kept[given:count]


def _rough(sample: Cohort, paths: np.ndarray) -> np.ndarray:
    """The ln time that each segment's length gives."""
    start, stop, events = paths[:, START], paths[:, STOP], sample.recombination + 0.3 * sample.mutation
    numbers = 1 + (start > 0) + (stop < len(sample.counts))
    return np.log(numbers / (np.exp(-sample.log_tau[paths[:, HAPLOTYPE]]) + events[stop] - events[start]))


@jit
def _date(
    sample: Cohort,
    paths: np.ndarray,
    path_of: np.ndarray,
    margins: np.ndarray,
    rough: np.ndarray,
    threads: Threads,
    bounds: Bounds,
    layers: Layers,
    kept: np.ndarray,
) -> int:
    """Fill in ``threads``, and their features in ``kept``. Return their number, or -1 if they do not fit."""
    n, first = len(sample.alleles), threads.first
    size = paths[0, HAPLOTYPE]
    count = first[size]
    for index, path in enumerate(paths):
        haplotype, start, donor = np.int64(path[HAPLOTYPE]), np.int64(path[START]), np.int64(path[DONOR])
        log_tau = sample.log_tau[haplotype]
        _forgive(sample, bounds, path, rough[index] + DOUBT)
        while start < path[STOP]:
            if count == len(kept):
                return -1
            features = kept[count]
            stop, low, high = _feasible(sample, bounds, haplotype, donor, start, np.int64(path[STOP]))
            _own_features(sample, bounds, haplotype, donor, start, stop, features)
            _kin_features(threads, sample.mutation, path, start, stop, log_tau, features[20:26])
            partner, beside = sample.partners[haplotype], rough[index]
            if partner >= size:
                beside = rough[row_at(paths, path_of, partner, (start + stop) // 2)]
            features[26] = beside - log_tau
            features[27] = threads.times[count - 1, 0] - log_tau if start else 0.0
            features[28] = rough[index + 1] - log_tau if path[STOP] < len(sample.counts) else 0.0
            features[29], features[30] = rough[index] - log_tau, (start > path[START]) + (stop < path[STOP])
            features[31], features[32] = max(low - log_tau, -4.0) / 2, min(high - log_tau, 6.0) / 2
            features[33], features[34] = margins[index] - 1, np.log1p(path[NUM_TIED])
            features[35], features[36] = np.log(haplotype / 300), np.log(n / haplotype) - 1
            features[37], features[38] = log_tau + np.log(haplotype / 2), np.log((donor + 1) / haplotype) + 1
            features[39] = sample.log_tau[haplotype // 4] - log_tau - 1.4
            for column, value in enumerate(sample.setting):
                features[NUM_FEATURES - NUM_SETTINGS + column] = value
            shift, log_variance = _perceive(layers, features)
            margin = min(MARGIN, (high - low) / 3)
            log_time = min(max(log_tau + features[0] + shift, low + margin), high - margin)
            row = threads.rows[count]
            row[HAPLOTYPE], row[START], row[STOP], row[DONOR] = haplotype, start, stop, donor
            threads.times[count, 0], threads.times[count, 1] = log_time, np.exp(log_variance)
            count += 1
            first[haplotype + 1] = count
            _tighten(sample, bounds, haplotype, donor, start, stop, log_time)
            start = stop
    return count


@jit(fastmath=True)
def _perceive(layers: Layers, features: np.ndarray) -> tuple[float, float]:
    """As ``Perceptron`` does. It runs here because each time bounds those that follow."""
    values = np.empty_like(features)
    for row, value in enumerate(features):
        values[row] = min(max(value, layers[0][0, row]), layers[0][1, row])
    for depth, layer in enumerate(layers[1:]):
        sums = layer[-1].copy()
        for row, value in enumerate(values):
            if depth == 0 or value > 0:
                for column in range(len(sums)):
                    sums[column] += value * layer[row, column]
        values = sums
    return values[0], values[1]


@jit
def _forgive(sample: Cohort, bounds: Bounds, path: np.ndarray, limit: float) -> None:
    """Mark the calls that bound nothing: those that no time can explain, or only one beyond belief."""
    own, donor, start, stop = path[HAPLOTYPE], path[DONOR], np.int64(path[START]), np.int64(path[STOP])
    for word in range(start // WORD, (stop - 1) // WORD + 1):
        inside = within(word, start, stop)
        loose = bounds.loose[donor, word] & inside
        bits = (sample.alleles[own, word] ^ sample.alleles[donor, word]) & inside & ~loose
        while bits:
            site = word * WORD + trailing_zeros(bits)
            bit = bit_of(site)
            if sample.alleles[own, word] & bit:
                is_error = bounds.earlier[site] > 0
            else:
                imputed = (sample.missing[own, word] | sample.missing[donor, word]) & bit != 0
                is_error = bounds.low[site] > (sample.log_tau[own] if imputed else limit)
            loose |= bit if is_error else np.uint64(0)
            bits ^= bit
        bounds.loose[own, word] |= loose


@jit
def _feasible(
    sample: Cohort, bounds: Bounds, own: int, donor: int, start: int, stop: int
) -> tuple[int, float, float]:
    """How far one time can satisfy all the sites, and its bounds."""
    low, high = -np.inf, np.inf
    for word in range(start // WORD, (stop - 1) // WORD + 1):
        bits = sample.alleles[donor, word] & within(word, start, stop) & ~bounds.loose[own, word]
        bits &= ~(sample.missing[own, word] & sample.alleles[own, word])
        while bits:
            site = word * WORD + trailing_zeros(bits)
            if sample.alleles[own, word] & bit_of(site):
                lower, upper = low, min(high, bounds.high[site])
            else:
                lower, upper = max(low, bounds.low[site]), high
            if lower >= upper:
                return site, low, high
            low, high = lower, upper
            bits &= bits - ONE
    return stop, low, high


@jit
def _tighten(
    sample: Cohort, bounds: Bounds, own: int, donor: int, start: int, stop: int, time: float
) -> None:
    for word in range(start // WORD, (stop - 1) // WORD + 1):
        bits = (sample.alleles[own, word] | sample.alleles[donor, word]) & within(word, start, stop)
        while bits:
            site = word * WORD + trailing_zeros(bits)
            bit = bit_of(site)
            is_carrier = sample.alleles[own, word] & bit != 0
            bounds.earlier[site] += is_carrier
            if bounds.loose[own, word] & bit:
                pass
            elif not sample.alleles[own, word] & sample.alleles[donor, word] & bit:
                bounds.high[site] = min(bounds.high[site], time)
            elif time < bounds.high[site]:
                bounds.low[site] = max(bounds.low[site], time)
            else:  # an imputed call, which the tree fills in otherwise
                bounds.loose[own, word] |= bit
            bits ^= bit


@jit
def _own_features(
    sample: Cohort, bounds: Bounds, own: int, donor: int, start: int, stop: int, features: np.ndarray
) -> None:
    """Fill the first twenty, of which the first is the closed form, from the two haplotypes' alleles."""
    alleles, n, tau = sample.alleles, len(sample.alleles), np.exp(sample.log_tau[own])
    new = alone = common = errors = theirs = 0
    rarest, rarest_in_all, commonest, spread, spread_lacked = own, n, 0, 0, 0
    for word in range(start // WORD, (stop - 1) // WORD + 1):
        bits = (alleles[own, word] | alleles[donor, word]) & within(word, start, stop)
        bits &= ~sample.singletons[word]
        while bits:
            site = word * WORD + trailing_zeros(bits)
            bit, earlier, count = bit_of(site), bounds.earlier[site], sample.counts[site]
            if alleles[own, word] & alleles[donor, word] & bit:
                rarest, rarest_in_all = min(rarest, earlier), min(rarest_in_all, count)
                theirs += earlier == 1
            elif earlier == 0:
                new, spread = new + 1, max(spread, count)
            elif bounds.loose[own, word] & bit:
                errors += 1
            else:
                alone, common = alone + (earlier == 1), common + (earlier > 1)
                commonest, spread_lacked = max(commonest, earlier), max(spread_lacked, count)
            bits ^= bit
    mine, donors = _singletons(sample, own, start, stop), _singletons(sample, donor, start, stop)
    mutation = tau * (sample.mutation[stop] - sample.mutation[start])
    recombination = tau * (sample.recombination[stop] - sample.recombination[start])
    ends = (start > 0) + (stop < len(sample.counts))
    events = new + alone + common + mine + donors + ends
    features[0] = np.log((1 + events) / (1 + mutation + recombination))
    features[1], features[2] = np.log(mutation + 0.01) / 2, np.log(recombination + 0.01) / 2
    features[3], features[4], features[5] = np.log1p(new), np.log1p(alone), np.log1p(common)
    features[6], features[7], features[8] = np.log1p(mine), np.log1p(donors), np.log1p(errors)
    features[9], features[10] = np.log(rarest) / 2, np.log(rarest_in_all * own / n) / 2
    features[11], features[12] = np.log1p(commonest), np.log1p(theirs)
    features[13], features[14] = np.log1p(spread * own / n), np.log1p(spread_lacked * own / n)
    features[15], features[16] = ends, sample.partners[own] != own
    features[17] = count_between(sample.missing[own], sample.missing[own], start, stop) / (stop - start) * 4
    left = _reach(sample, bounds, own, donor, start, np.int64(-1))
    right = _reach(sample, bounds, own, donor, stop - 1, np.int64(1))
    features[18] = np.log(tau * (sample.mutation[right] - sample.mutation[left]) + 0.01) / 2
    features[19] = np.log(tau * (sample.recombination[right] - sample.recombination[left]) + 0.01) / 2


@jit
def _singletons(sample: Cohort, haplotype: int, start: int, stop: int) -> float:
    """Half of its person's, unless their phase is known."""
    own = count_between(sample.alleles[haplotype], sample.singletons, start, stop)
    return (
        own + count_between(sample.alleles[sample.partners[haplotype]], sample.singletons, start, stop)
    ) / 2


@jit
def _reach(sample: Cohort, bounds: Bounds, own: int, donor: int, site: int, step: int) -> int:
    """The border at which a match ends, going on past mismatches that could be private to the two."""
    site += step
    while 0 <= site < len(sample.counts):
        word = site // WORD
        differ = (sample.alleles[own, word] ^ sample.alleles[donor, word]) & ~sample.singletons[word]
        if not differ:
            site = word * WORD + (WORD if step > 0 else -1)
        elif differ & bit_of(site) and bounds.earlier[site] > (
            step < 0 or not sample.alleles[own, word] & bit_of(site)
        ):
            break
        else:
            site += step
    return min(site + (step < 0), len(sample.counts))


@jit
def row_at(rows: np.ndarray, first: np.ndarray, haplotype: int, site: int) -> int:
    low, high = first[haplotype], first[haplotype + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle, STOP] <= site else (low, middle)
    return low


@jit
def _kin_features(
    threads: Threads,
    mutation: np.ndarray,
    path: np.ndarray,
    start: int,
    stop: int,
    log_tau: float,
    features: np.ndarray,
) -> None:
    """When the donor joined the tree, how often it changes its own donor, and when it meets the rival."""
    donor, middle = np.int64(path[DONOR]), (start + stop) // 2
    first, last = (
        row_at(threads.rows, threads.first, donor, start),
        row_at(threads.rows, threads.first, donor, stop - 1),
    )
    total, weight, youngest = 0.0, 1e-12, np.inf
    for row in range(first, last + 1):
        span = mutation[min(threads.rows[row, STOP], stop)] - mutation[max(threads.rows[row, START], start)]
        total, weight = total + span * (threads.times[row, 0] - log_tau), weight + span
        youngest = min(youngest, threads.times[row, 0] - log_tau)
    features[0], features[1], features[2] = total / weight / 2, youngest / 2, np.log1p(last - first)
    # Two haplotypes meet at the oldest join on the way from one to the other through donors.
    one, other, met = donor, np.int64(path[RIVAL]), -np.inf
    while one != other and min(one, other) >= 0:
        row = row_at(threads.rows, threads.first, max(one, other), middle)
        met = max(met, threads.times[row, 0])
        one, other = min(one, other), np.int64(threads.rows[row, DONOR])
    features[3] = min(met - log_tau, 6.0) / 2 if path[RIVAL] >= 0 else 3.0
    features[4], features[5] = one == other, threads.rows[first, DONOR] < 0
