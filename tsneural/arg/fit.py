"""What ``infer_arg`` knows beyond the tree sequence."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import tskit

from tsneural.arg.network import Mainspring
from tsneural.arg.record import Record
from tsneural.arg.sizes.history import SizeHistory, draw_size_history
from tsneural.arg.sizes.summary import without_masked
from tsneural.errors import InputError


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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ArgFit:
    """The details of one inference. The costly ones are worked out when first used.

    Attributes:
        ts: the inferred tree sequence.
        model: the networks that inferred it.
        record: the rates, masks and polarisation that were used, and the records that were skipped.
        breakpoint_positions: the borders between blocks of four sites, in bases.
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
        nodes = self.ts.tables.nodes
        return Gamma(*(nodes.metadata_vector(key, dtype=float) for key in ("mn", "vr")))

    def pair_times(self, position: float) -> Gamma:
        """The posterior coalescence time of each two samples at a ``position`` in bases, as matrices.

        It is NaN for a sample that is in a long gap there.
        """
        if not 0 <= position < self.ts.sequence_length or (tree := self.ts.at(position)).num_edges == 0:
            raise InputError(f"there is no tree at {position}; choose a position among the sites")
        ancestor = np.full((self.ts.num_samples, self.ts.num_samples), tskit.NULL)
        for node in tree.nodes():  # from the root down, so that the youngest common ancestor stays
            below = list(tree.samples(node))
            ancestor[np.ix_(below, below)] = node
        return Gamma(*(np.where(ancestor < 0, np.nan, moment[ancestor]) for moment in self.node_times))

    @functools.cached_property
    def predicted_spectrum(self) -> np.ndarray:
        """The sites with 0 to n derived alleles that the branches should carry."""
        self.record.require_dates()
        trees = without_masked(self.ts, self.record.masked)
        branches = trees.allele_frequency_spectrum(mode="branch", polarised=True, span_normalise=False)
        return self.record.mutation_rate * branches

    @functools.cached_property
    def observed_spectrum(self) -> np.ndarray:
        """The sites with 0 to n derived alleles, as the trees polarise them."""
        return self.ts.allele_frequency_spectrum(polarised=True, span_normalise=False)

    @functools.cached_property
    def size_history(self) -> SizeHistory:
        """The posterior of Ne(t)."""
        return draw_size_history(self.ts, self.model.sizes, self.random_seed)
