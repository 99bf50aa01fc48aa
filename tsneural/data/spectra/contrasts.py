"""How the spectrum depends on which individuals were sampled.

A recent migrant or a relative marks one genome over megabases, which the spread between blocks cannot
see. A contrast is the change that a pool of individuals makes to the spectrum, against as many average
members of its deme. Long-range linkage shows as a pool whose contrasts agree between parts of the genome.

For genome i of a deme's n, the contrast is (D_i - mean(D)) / sqrt(1 - 1 / n), where D_i is the spectrum
less its mean over all replacements of i by another genome: a jackknife over individuals (Efron and Stein
1981, Ann. Statist. 9:586).
"""

import math

import numpy as np

from tsneural.data.spectra.observed import MAX_BLOCK_ENTRIES
from tsneural.jit import jit

NUM_PARTS = 3  # blocks are dealt to the parts in turn, so that neighbours never share one
MAX_POOLS = 16  # in each deme


def pool_sizes(num_individuals: int) -> np.ndarray:
    """Return how many individuals each pool of a deme has."""
    return np.bincount(np.arange(num_individuals) % MAX_POOLS)


class ContrastTable:
    """Adds sites up to contrasts. ``pools`` has each deme's ``pool_sizes``, and ``sizes`` its genomes."""

    def __init__(self, pools: list[np.ndarray], sizes: list[int]) -> None:
        self._sizes, self._shape = np.array(sizes), tuple(size + 1 for size in sizes)
        self._first_pools = np.cumsum([0, *map(len, pools)])
        # A large spectrum has room for fewer pools, so they share columns.
        room = MAX_BLOCK_ENTRIES // (NUM_PARTS * math.prod(self._shape) * len(pools))
        columns = [np.arange(len(own)) % max(room, 1) for own in pools]
        self._members = [np.bincount(*pair) for pair in zip(columns, pools, strict=True)]
        self._starts = np.cumsum([0, *map(len, self._members)])
        self._column_of_pool = np.concatenate(list(map(np.add, columns, self._starts[:-1], strict=True)))
        self.is_possible = any(len(members) > 1 for members in self._members)
        width = self._starts[-1] * self.is_possible
        self._crossings = np.zeros((NUM_PARTS, math.prod(self._shape), width), np.float32)
        self._rng = np.random.default_rng(0)

    def add(self, block: np.ndarray, used: np.ndarray, demes: np.ndarray, pools: np.ndarray) -> None:
        """Add the ``used`` sites, given the called and the derived genomes of each deme and of each pool."""
        rows = np.flatnonzero(used)
        called, derived = demes[:, rows]
        # One draw stands for a projected site: its noise does not agree between parts.
        drawn, is_projected = derived.copy(), called > self._sizes
        drawn[is_projected] = self._rng.hypergeometric(
            derived[is_projected],
            (called - derived)[is_projected],
            np.broadcast_to(self._sizes, called.shape)[is_projected],
        )
        _add_crossings(
            self._crossings,
            block[rows] % NUM_PARTS,
            np.stack([called, derived, drawn], axis=2),
            pools[:, rows],
            self._sizes,
            self._first_pools,
            self._column_of_pool,
        )

    def contrasts(self) -> np.ndarray:
        """Return unfolded spectra by part and pool, scaled so that their squares estimate variances."""
        crossings = np.moveaxis(self._crossings, -1, 1).reshape(NUM_PARTS, -1, *self._shape)
        result = []
        for deme, members in enumerate(self._members):
            if len(members) > 1:
                shares = members / members.sum()
                own = crossings[:, self._starts[deme] : self._starts[deme + 1]]
                gained = -np.diff(own, axis=2 + deme, prepend=np.float32(0))
                result.append(gained / math.sqrt(1 - shares @ shares))
        return np.concatenate(result, axis=1)


@jit
def _add_crossings(
    table: np.ndarray,
    parts: np.ndarray,
    counts: np.ndarray,
    pools: np.ndarray,
    sizes: np.ndarray,
    first_pools: np.ndarray,
    column_of_pool: np.ndarray,
) -> None:
    """Add the sites that each pool moves from an entry to the next along its deme's axis.

    Were it replaced by another genome, a carrier would take its site one entry down, and a genome without
    the allele one up. Both count by the pool's derived alleles beyond its share.
    """
    for site, part in enumerate(parts):
        entry = 0
        for deme, size in enumerate(sizes):
            entry = entry * (size + 1) + counts[site, deme, 2]
        stride = 1
        for deme in range(len(sizes) - 1, -1, -1):
            called, derived, drawn = counts[site, deme, 0], counts[site, deme, 1], counts[site, deme, 2]
            if 0 < derived < called:
                odds, frequency = derived / (called - derived), derived / called
                down, up = drawn / odds / (called - 1), (sizes[deme] - drawn) * odds / (called - 1)
                below = entry - stride if drawn else entry
                for pool in range(first_pools[deme], first_pools[deme + 1]):
                    excess = pools[1, site, pool] - pools[0, site, pool] * frequency
                    table[part, below, column_of_pool[pool]] += down * excess
                    table[part, entry, column_of_pool[pool]] += up * excess
            stride *= sizes[deme] + 1
