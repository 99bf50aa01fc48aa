"""The first pass over the sites, which reduces each to a few counts in a temporary file."""

import itertools
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from tsneural.data.genome import Mask, covered_before, locate
from tsneural.data.spectra.contrasts import pool_sizes
from tsneural.data.variants.sites import SiteChunk, SiteStream
from tsneural.jit import jit

# A longer stretch without SNPs is taken for a gap in the data, which must not make empty blocks.
LONGEST_GAP = 100_000
LONGEST_CONTIG_START = 1_000


class _Counts(NamedTuple):
    """All that a spectrum needs of a chunk of sites."""

    distance: np.ndarray  # along the unmasked genome, from the first site
    ancestral_known: np.ndarray
    demes: np.ndarray  # (2, sites, demes): the genomes that are called, and those that are derived
    pools: np.ndarray  # the same for pools of individuals


class Survey:
    """Stores counts in ``spool``, and keeps the totals that decide their use.

    The totals are of all sites. Only those of a ``selection`` are stored: some effects, or some intervals.
    """

    def __init__(
        self,
        stream: SiteStream,
        groups: list[np.ndarray],
        spool: IO[bytes],
        selection: tuple[int, ...] | Mask | None,
    ) -> None:
        spool.seek(0)
        self._stream, self._spool, self._selection = stream, spool, selection
        self.pools = [pool_sizes(len(group)) for group in groups]
        self._pool_sizes = np.concatenate(self.pools)
        self._last_pools = np.cumsum([len(own) for own in self.pools])
        self._last = (-1, 0.0)  # contig and unmasked position
        self._num_chunks = 0
        self.num_sites = self.num_selected = self.num_known = self.num_contigs = 0
        self.length = 0.0
        self.sites_by_called = [np.zeros(1, int) for _ in groups]

    def add(self, sites: SiteChunk) -> None:
        num_sites, _, ploidy = sites.genotypes.shape
        genomes = ploidy * self._pool_sizes
        demes = np.zeros((2, num_sites, len(self.pools)), np.int32)
        pools = np.empty((2, num_sites, len(genomes)), np.min_scalar_type(genomes.max()))
        _count_alleles(sites.genotypes.reshape(num_sites, -1), genomes, self._last_pools, demes, pools)
        for deme, earlier in enumerate(self.sites_by_called):
            self.sites_by_called[deme] = np.bincount(demes[0, :, deme], minlength=len(earlier))
            self.sites_by_called[deme][: len(earlier)] += earlier
        distance = self.length + np.cumsum(self._gaps(sites))
        self.length = float(distance[-1])
        self.num_sites += len(distance)
        self.num_known += int(sites.ancestral_known.sum())
        self.num_contigs = len(self._stream.contigs)
        self._num_chunks += 1
        counts = _Counts(distance, sites.ancestral_known, demes, pools)
        if self._selection is not None:
            rows = self._selected(sites)
            counts = _Counts(distance[rows], sites.ancestral_known[rows], demes[:, rows], pools[:, rows])
        self.num_selected += len(counts.distance)
        for array in counts:
            np.save(self._spool, np.ascontiguousarray(array))

    def _runs(self, sites: SiteChunk) -> Iterator[tuple[str, slice]]:
        bounds = [0, *(np.flatnonzero(np.diff(sites.contig)) + 1).tolist(), len(sites.contig)]
        for start, stop in itertools.pairwise(bounds):
            yield self._stream.contigs[sites.contig[start]], slice(start, stop)

    def _selected(self, sites: SiteChunk) -> np.ndarray:
        if not isinstance(self._selection, Mask):
            return np.isin(sites.effects, self._selection or ())
        places = [
            locate(self._selection.intervals(name), sites.positions[run]) for name, run in self._runs(sites)
        ]
        return np.concatenate(places) % 2 == 1

    def _gaps(self, sites: SiteChunk) -> np.ndarray:
        positions = sites.positions.copy()
        is_first = np.diff(sites.contig, prepend=self._last[0]) != 0
        for contig, run in self._runs(sites):
            if len(masked := self._stream.mask.intervals(contig)):
                positions[run] -= covered_before(masked, positions[run])
        gaps = np.minimum(np.diff(positions, prepend=self._last[1]), LONGEST_GAP)
        gaps[is_first] = np.minimum(positions[is_first], LONGEST_CONTIG_START)
        if not self.num_sites:
            gaps[0] = 0
        self._last = (sites.contig[-1], positions[-1])
        return gaps

    def counts(self) -> Iterator[_Counts]:
        self._spool.seek(0)
        for _ in range(self._num_chunks):
            yield _Counts(*(np.load(self._spool) for _ in _Counts._fields))


@jit
def _count_alleles(
    genotypes: np.ndarray, genomes: np.ndarray, last_pools: np.ndarray, demes: np.ndarray, pools: np.ndarray
) -> None:
    for site in range(len(genotypes)):
        column = pool = np.uint64(0)  # unsigned, which spares the check for indices from the end
        for deme, last_pool in enumerate(last_pools):
            all_called = all_derived = 0
            while pool < last_pool:
                called = derived = 0
                for _ in range(genomes[pool]):
                    called += genotypes[site, column] >= 0
                    derived += genotypes[site, column] == 1
                    column += np.uint64(1)
                pools[0, site, pool], pools[1, site, pool] = called, derived
                all_called, all_derived, pool = (
                    all_called + called,
                    all_derived + derived,
                    pool + np.uint64(1),
                )
            demes[0, site, deme], demes[1, site, deme] = all_called, all_derived
