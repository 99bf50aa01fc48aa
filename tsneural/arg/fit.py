"""What ``infer_arg`` knows beyond the tree sequence."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tskit

from tsneural.arg.network import Mainspring
from tsneural.arg.record import Record
from tsneural.arg.sizes.history import SizeHistory, draw_size_history
from tsneural.arg.sizes.summary import without_masked
from tsneural.data import load_trees
from tsneural.errors import InputError
from tsneural.files import PathLike

MAX_PAIRED_SAMPLES = 5000  # their matrices take 0.8 GB


class Gamma(NamedTuple):
    """Gamma distributions of times, in generations. A time that is known to be zero has NaN parameters."""

    mean: np.ndarray
    variance: np.ndarray

    @property
    def shape(self) -> np.ndarray:
        return self.mean * self.rate

    @property
    def rate(self) -> np.ndarray:
        return self.mean / np.where(self.variance > 0, self.variance, np.nan)

    def interval(self, probability: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds ``probability``."""
        from scipy.special import gammaincinv

        if not 0 < probability < 1:
            raise InputError(f"probability must be between 0 and 1, not {probability!r}")
        low, high = (gammaincinv(self.shape, (1 + sign * probability) / 2) / self.rate for sign in (-1, 1))
        return np.where(self.mean == 0, 0, low), np.where(self.mean == 0, 0, high)


def _times_of(table: tskit.NodeTable | tskit.MutationTable) -> Gamma:
    return Gamma(*(table.metadata_vector(key, dtype=float) for key in ("mn", "vr")))


def mutation_ages(ts: tskit.TreeSequence | PathLike) -> Gamma:
    """Return the posterior of each mutation's age.

    Args:
        ts: a tree sequence from ``infer_arg``, or its path.

    Returns:
        Gamma distributions in generations, in the order of the mutations: ``mean``, ``variance`` and
        ``interval(probability)``.

    Example:
        >>> low, high = tsneural.arg.mutation_ages("chr20.trees").interval(0.95)
    """
    ts = load_trees(ts)
    Record.of(ts).require_dates()
    return _times_of(ts.tables.mutations)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ArgFit:
    """The details of one inference. The costly ones are worked out when first used.

    Attributes:
        ts: the inferred tree sequence.
        model: the networks that inferred it.
        record: the rates, masks and polarisation that were used, and the records that were skipped.
        breakpoint_positions: the borders between blocks of four sites, in bases. In a large sample those
            are the sites of its scaffold, and so are the trees that follow.
        breakpoint_probabilities: the chance that points in the two blocks have different trees.
        random_seed: the seed of ``size_history``.
    """

    ts: tskit.TreeSequence
    model: Mainspring
    record: Record
    breakpoint_positions: np.ndarray
    breakpoint_probabilities: np.ndarray
    random_seed: int

    @functools.cached_property
    def node_times(self) -> Gamma:
        """The posterior of each node's time."""
        self.record.require_dates()
        return _times_of(self.ts.tables.nodes)

    @functools.cached_property
    def mutation_ages(self) -> Gamma:
        """The posterior of each mutation's age."""
        return mutation_ages(self.ts)

    def pair_times(self, position: float, samples: Sequence[int] | None = None) -> Gamma:
        """The posterior coalescence time of each two samples at a ``position`` in bases, as matrices.

        ``samples`` are up to 5,000 sample nodes; by default all. A sample in a long gap there has NaN.
        """
        if not 0 <= position < self.ts.sequence_length or (tree := self.ts.at(position)).num_edges == 0:
            raise InputError(f"there is no tree at {position}; choose a position among the sites")
        chosen, n = np.asarray(self.ts.samples() if samples is None else samples), self.ts.num_samples
        if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or not np.all((chosen >= 0) & (chosen < n)):
            raise InputError(f"samples must be a list of sample nodes, from 0 to {n - 1:,}")
        if len(chosen) > MAX_PAIRED_SAMPLES:
            raise InputError(
                f"pair times take at most {MAX_PAIRED_SAMPLES:,} samples; choose some with samples="
            )
        ancestor = np.where(chosen[:, None] == chosen, chosen, tskit.NULL)
        below = {node: np.flatnonzero(chosen == node) for node in chosen.tolist()}
        for node in tree.postorder().tolist():
            if node in below and (parent := tree.parent(node)) != tskit.NULL:
                own, others = below.pop(node), below.get(parent, np.empty(0, int))
                ancestor[np.ix_(own, others)] = ancestor[np.ix_(others, own)] = parent
                below[parent] = np.concatenate([others, own])
        return Gamma(*(np.where(ancestor < 0, np.nan, moment[ancestor]) for moment in self.node_times))

    @functools.cached_property
    def predicted_spectrum(self) -> np.ndarray:
        """The sites with 0 to n derived alleles that the branches should carry."""
        self.record.require_dates()
        trees = without_masked(self.ts, self.record.masked)
        branches = trees.allele_frequency_spectrum(mode="branch", polarised=True, span_normalise=False)
        return self.record.site_rate * branches

    @functools.cached_property
    def observed_spectrum(self) -> np.ndarray:
        """The sites with 0 to n derived alleles, as the trees polarise them."""
        return self.ts.allele_frequency_spectrum(polarised=True, span_normalise=False)

    @functools.cached_property
    def size_history(self) -> SizeHistory:
        """The posterior of Ne(t)."""
        return draw_size_history(self.ts, self.model.sizes, self.random_seed)
