"""The shape of the folded spectrum, as observed and as a history gives it.

The first of j lineages' coalescences has mean e_j = integral of exp(-j (j - 1) / 2 H(t)) dt, where H is the
integral of the coalescence rate. The expected spectrum is linear in these (Polanski and Kimmel 2003).
"""

import dataclasses

import numpy as np

from tsneural.arg.training.histories import spectrum_weights
from tsneural.arg.unphased.smc import EPOCH_STARTS
from tsneural.arg.unphased.stretches import Genome
from tsneural.data.spectra.observed import hypergeometric

MAX_GENOMES = 200  # larger samples are projected
BIN_RATIO = 1.45  # between the first minor counts of neighbouring bins
# However long the genome, calling and the model itself leave this much doubt in ln of a bin's share.
SYSTEMATIC_ERROR, SINGLETON_ERROR = 0.01, 0.03


@dataclasses.dataclass(frozen=True)
class FoldedSpectrum:
    num_genomes: int
    log_shares: np.ndarray  # of the sites, in each bin of minor counts
    noise: np.ndarray  # (blocks, bins): what each block adds to the error of log_shares
    systematic: np.ndarray
    weights: np.ndarray  # from the e_j to each bin's branch length

    def precision(self) -> np.ndarray:
        covariance = self.noise.T @ self.noise
        # Correlations from a few blocks would claim some contrasts to be nearly exact.
        shrinkage = 2 * len(covariance) / len(self.noise)
        return np.linalg.inv(covariance + np.diag(shrinkage * np.diag(covariance) + self.systematic**2))

    def expected(self, sizes: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ln of the shares for each history, and its Jacobian in the ln sizes and then ``error``.

        Sizes are inverse coalescence rates. False heterozygotes lengthen every leaf by ``error``.
        """
        lineages = np.arange(2, self.num_genomes + 1)[:, None]
        pairs, widths = lineages * (lineages - 1) / 2, np.diff(EPOCH_STARTS)
        hazards = pairs * (widths / sizes[:, None, :-1])
        survival = np.exp(-np.minimum(np.cumsum(hazards, axis=-1), 200))
        waits = -np.diff(survival, prepend=1, append=0) * sizes[:, None] / pairs
        later = np.cumsum(waits[..., :0:-1], axis=-1)[..., ::-1]
        lengths = waits.sum(axis=-1) @ self.weights.T
        waits[..., :-1] += hazards * later - widths * survival
        leaves = np.broadcast_to(self.num_genomes * np.eye(len(self.weights), 1), (*lengths.shape, 1))
        lengths += error[:, None] * leaves[..., 0]
        jacobian = np.concatenate([self.weights @ waits, leaves], axis=-1)
        total = lengths.sum(axis=-1, keepdims=True)
        shared = jacobian.sum(axis=1, keepdims=True) / total[..., None]
        return np.log(lengths / total), jacobian / lengths[..., None] - shared


def spectrum_of(genome: Genome) -> FoldedSpectrum:
    minor = np.concatenate([stretch.minor for stretch in genome.stretches])
    called = np.concatenate([stretch.called for stretch in genome.stretches]).astype(np.int64)
    n = int(np.clip(np.quantile(called, 0.1, method="lower"), 2, MAX_GENOMES))
    copies = np.arange(1, n)
    firsts = np.unique(np.round(BIN_RATIO ** np.arange(np.log(n) / np.log(BIN_RATIO))))
    bins = np.searchsorted(firsts, np.minimum(copies, n - copies), side="right") - 1
    binning = np.eye(bins.max() + 1)[bins]

    kept, base = called >= n, called.max() + 1
    kinds, kind = np.unique(called[kept] * base + minor[kept], return_inverse=True)
    projected = hypergeometric(kinds // base, kinds % base, n)[:, 1:-1] @ binning
    block = np.concatenate(genome.blocks)[kept]
    counts = np.column_stack([np.bincount(block, share[kind], genome.num_blocks) for share in projected.T])
    totals = counts.sum(axis=0) + 0.5
    shares = totals / totals.sum()
    noise = (counts - counts.sum(axis=1, keepdims=True) * shares) / totals
    systematic = np.where(np.arange(len(shares)) == 0, SINGLETON_ERROR, SYSTEMATIC_ERROR)
    # An empty bin has no scatter to tell its error by.
    systematic = np.hypot(systematic, 1 / totals)
    return FoldedSpectrum(n, np.log(shares), noise, systematic, binning.T @ spectrum_weights(n))
