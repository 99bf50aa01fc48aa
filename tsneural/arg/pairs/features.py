"""What the encoder reads about one window of sites."""

from typing import NamedTuple

import numpy as np

from tsneural.arg.sites import Sites, allele_counts
from tsneural.data.variants.records import MISSING
from tsneural.jit import jit

BLOCK = 4  # sites that share one prediction
TOKEN = 8  # sites that share one vector of the pair track
CONTEXT = 384  # sites on either side of a window that its features draw on
FLANK_RANKS = (1, 2, 4, 8)  # a pair is told how far away these mismatches are, on each side
GAP_MISMATCHES = 0b00100010  # a token without calls is no match: it counts as having these
NUM_FLANKS = 2 * len(FLANK_RANKS)
NUM_FREQUENCY_FEATURES = 12
NUM_SITE_FEATURES = NUM_FREQUENCY_FEATURES + 6 + TOKEN
NUM_CONTEXT_FEATURES = NUM_FREQUENCY_FEATURES + 4

_BITS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SPREAD = _BITS_OF_BYTE.view(np.uint64).ravel()  # a byte's bits as eight bytes


class Window(NamedTuple):
    """A batch has one more axis in front."""

    pairs: np.ndarray  # (tokens, pairs, 32) int8: mismatch, both derived, missing; distances to mismatches
    alleles: np.ndarray  # (tokens, haplotypes, 16) int8: derived, missing
    sites: np.ndarray  # (tokens, 8, site features)
    coordinates: np.ndarray  # (tokens, 2): physical and genetic
    context: np.ndarray  # the spectrum, density and size of the sample around the window
    partners: np.ndarray  # as in Sites


def stack(windows: list[Window]) -> Window:
    """Make a batch of windows that have the same shape and partners."""
    return Window(
        *(part[0][None] if len(part) == 1 else np.stack(part) for part in zip(*windows, strict=True))
    )


def read_window(sites: Sites, start: int, num_tokens: int) -> Window:
    """Describe ``num_tokens`` tokens from site ``start`` on, padding past the last site."""
    members = np.column_stack(np.triu_indices(sites.num_haplotypes, 1))
    size = num_tokens * TOKEN
    lead = min(start, CONTEXT) // TOKEN * TOKEN
    near = sites.cut(start - lead, start + size + CONTEXT)
    padding = max(lead + size - len(near), -len(near) % TOKEN)
    calls = np.pad(near.with_singletons_on(both=True), ((0, padding), (0, 0)))
    unphased = np.zeros(len(calls), bool)
    unphased[near.unphased_singletons()[0]] = True
    mutation = np.pad(near.mutation - near.mutation[0], (0, padding), "edge")
    recombination = np.pad(near.recombination - near.recombination[0], (0, padding), "edge")
    inside = slice(lead, lead + size)

    frequency = _frequency_features(near)
    own = np.pad(frequency, ((0, padding), (0, 0)))[inside]
    gaps, crossovers = np.diff(mutation), np.diff(recombination)
    lengths = [np.log(gap[inside] + 0.01) / 2 + 1 for gap in (gaps, gaps[1:], crossovers, crossovers[1:])]
    lengths.append(np.minimum(gaps[inside] + gaps[1:][inside], 6.0))
    features = np.column_stack([own, *lengths, np.tile(np.eye(TOKEN), (num_tokens, 1)), unphased[inside]])

    context = [
        *(2 * frequency.mean(axis=0)),
        np.log(sites.num_haplotypes / 24),
        2 * np.log((mutation[-1] + 1) / (len(near) + 4) * np.log(2 * sites.num_haplotypes)),
        np.clip(np.log((recombination[-1] + 1e-3) / (mutation[-1] + 1e-3)), -4, 4),
        np.log(len(near) / 800) / 2,
    ]
    planes = np.stack([calls == 1, calls == MISSING]).reshape(2, -1, TOKEN, sites.num_haplotypes)
    derived, missing = np.packbits(planes, axis=2, bitorder="little")[:, :, 0].transpose(0, 2, 1).copy()
    alleles = planes[:, lead // TOKEN :][:, :num_tokens].transpose(1, 3, 0, 2)
    middles = np.column_stack([mutation, recombination])[lead + BLOCK : lead + size : TOKEN]
    bits = derived, missing, np.packbits(unphased, bitorder="little")
    return Window(
        _pair_features(members, *bits, mutation.astype(np.float32), lead // TOKEN, num_tokens),
        alleles.reshape(num_tokens, -1, 2 * TOKEN).astype(np.int8),
        features.reshape(num_tokens, TOKEN, -1).astype(np.float32),
        (middles - middles[0]).astype(np.float32),
        np.array(context, dtype=np.float32),
        sites.partners,
    )


def _frequency_features(sites: Sites) -> np.ndarray:
    derived, called = allele_counts(sites.calls)
    frequency = derived / called
    return np.column_stack(
        [
            np.ones(len(sites)),
            np.log(frequency) / 2 + 1,
            np.log1p(-frequency),
            4 * frequency - 1,
            8 * frequency * (1 - frequency) - 1,
            np.log(derived) - 1,
            derived == 1,
            derived == 2,
            called - derived == 1,
            np.exp(-10 * frequency),
            ~sites.polarised,
            4 - 4 * called / sites.num_haplotypes,
        ]
    )


@jit
def _pair_features(
    members: np.ndarray,
    derived: np.ndarray,
    missing: np.ndarray,
    unphased: np.ndarray,
    mutation: np.ndarray,
    first: int,
    num_tokens: int,
) -> np.ndarray:
    """``derived`` and ``missing`` hold a byte for each haplotype and token, context included.

    An ``unphased`` singleton is derived on both haplotypes of its person. It surely parts those two, but
    only perhaps parts them from the others, so there it does not end a match.
    """
    total = derived.shape[1]
    features = np.empty((num_tokens, len(members), 3 * TOKEN + NUM_FLANKS), np.int8)
    words = features.view(np.uint64)
    reach = FLANK_RANKS[-1]
    found = np.empty(total * TOKEN + 2 * reach + 1, np.float32)
    differs, ends_match = np.empty(total, np.uint8), np.empty(total, np.uint8)
    before = np.empty(num_tokens, np.int64)
    for pair in range(len(members)):
        i, j = members[pair]
        for t in range(total):
            either, both = derived[i, t] | derived[j, t], derived[i, t] & derived[j, t]
            unknown = missing[i, t] | missing[j, t]
            differs[t] = (either ^ (both & ~unphased[t])) & ~unknown
            ends_match[t] = GAP_MISMATCHES if unknown == 255 else differs[t] & (both | ~unphased[t])
        _list_mismatches(ends_match, mutation, first, found, before)
        for k in range(num_tokens):
            t = first + k
            words[k, pair, 0] = _SPREAD[differs[t]]
            words[k, pair, 1] = _SPREAD[derived[i, t] & derived[j, t]]
            words[k, pair, 2] = _SPREAD[missing[i, t] | missing[j, t]]
            middle = (mutation[t * TOKEN + BLOCK] + mutation[t * TOKEN + BLOCK + 1]) * np.float32(0.5)
            for slot in range(len(FLANK_RANKS)):
                rank = 1 << slot
                features[k, pair, 24 + slot] = _log_code(middle - found[before[k] - rank])
                features[k, pair, 28 + slot] = _log_code(found[before[k] + rank - 1] - middle)
    return features


@jit(inline="always")
def _list_mismatches(
    differs: np.ndarray, mutation: np.ndarray, first: int, found: np.ndarray, before: np.ndarray
) -> None:
    """Fill ``found`` with where the mismatches are, and ``before`` with their count at tokens' middles.

    Beyond the context, mismatches are taken to come at the average rate.
    """
    reach = FLANK_RANKS[-1]
    start, seen = first, 0
    while start > 0 and seen < reach:
        start -= 1
        seen += differs[start] != 0
    for k in range(reach):
        found[k] = k - reach
    count, seen = reach, 0
    for t in range(start, len(differs)):
        byte = differs[t]
        if first <= t < first + len(before):
            before[t - first] = count + (byte & 1) + (byte >> 1 & 1) + (byte >> 2 & 1) + (byte >> 3 & 1)
        elif t > first:
            if seen == reach:
                break
            seen += byte != 0
        if byte:
            for bit in range(TOKEN):
                found[count] = mutation[t * TOKEN + bit + 1]
                count += byte >> bit & 1
    for k in range(reach):
        found[count + k] = mutation[-1] + k + 1


@jit(inline="always")
def _log_code(distance: float) -> int:
    """About 16 log2(distance / 4), read from the float's exponent and leading digits."""
    bits = np.float32(distance + np.float32(0.05)).view(np.int32)
    return min(int(bits >> 19) - 129 * 16, 127)
