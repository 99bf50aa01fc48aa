"""The histories of several populations, and the rates of coalescence between them.

If a share S(t) of the pairs from A and B has not coalesced by t, their rate is -d ln S / dt. The relative
cross-coalescence rate is 2 rate(A, B) / (rate(A, A) + rate(B, B)) (Schiffels and Durbin 2014).
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tskit

from tsneural.data.tables import listed
from tsneural.errors import InputError
from tsneural.inference.size_history import QUANTILES, SizeHistory, plot_bands

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TIME_EDGES = np.concatenate([[0], np.geomspace(1, 1e9, 9 * 6 + 1), [np.inf]])  # generations
BLOCKS_PER_CONTIG, MAX_BLOCKS = 20, 200
# Rates are given from when this share of the pairs within has coalesced, until this share is left.
FIRST_SHARE, LAST_SHARE = 0.003, 0.05
MAX_DRAWS = 1000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossCoalescence:
    """The rate at which lineages of two populations coalesce, in windows of time.

    Attributes:
        times: the middle of each window, in generations ago.
        rates: between the populations, for one pair of genomes and per generation.
        relative: that over the mean of the two rates within: 0 in isolation, and 1 in one population.
        draws: ``relative`` in rows, from resampling blocks of genome. They leave out the bias of the dates.

    Example:
        >>> cross = tsneural.infer_size_history(trees, population=["A", "B"]).cross_coalescence("A", "B")
        >>> cross.times, cross.relative, cross.half_time
    """

    times: np.ndarray
    rates: np.ndarray
    relative: np.ndarray
    draws: np.ndarray

    @property
    def half_time(self) -> float:
        """The generations ago since which ``relative`` has been below a half; NaN if it never crosses."""
        # One noisy window must not decide: choose the step that fits the whole curve best.
        rise = int(np.argmin(np.cumsum([0, *(np.minimum(self.relative, 1) - 0.5)])))
        if not 0 < rise < len(self.times):
            return np.nan
        around = slice(rise - 1, rise + 1)
        return float(np.exp(np.interp(0.5, self.relative[around], np.log(self.times[around]))))

    def bands(self) -> np.ndarray:
        """Return the 5%, 25%, 50%, 75% and 95% quantiles of the draws, in rows."""
        return np.quantile(self.draws, QUANTILES, axis=0)

    def plot(
        self, ax: "Axes | None" = None, *, label: str = "relative rate", generation_time: float | None = None
    ) -> "Axes":
        """Draw the relative rate with its 50% and 90% bands, and return the axes.

        Args:
            ax: matplotlib axes to draw on. By default, those of a new figure.
            label: the line's name in the legend.
            generation_time: years, to show time in years.
        """
        ax = plot_bands(ax, self.times, self.bands(), label, generation_time)
        ax.set(ylabel="relative cross-coalescence rate", ylim=(0, 1.4))
        return ax


class PopulationHistories(Mapping[str, SizeHistory]):
    """The ``SizeHistory`` of each population, by name.

    Example:
        >>> histories = tsneural.infer_size_history(["chr1.trees", "chr2.trees"], population=["A", "B"])
        >>> histories["A"].plot()
    """

    def __init__(
        self, histories: dict[str, SizeHistory], between: dict[tuple[str, str], CrossCoalescence]
    ) -> None:
        self._histories = histories
        self.between = between

    def __getitem__(self, name: str) -> SizeHistory:
        return self._histories[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._histories)

    def __len__(self) -> int:
        return len(self._histories)

    def cross_coalescence(self, first: str, second: str) -> CrossCoalescence:
        """Return the rates between two populations.

        Args:
            first: a population's name.
            second: another's.
        """
        if first == second or first not in self or second not in self:
            raise InputError(f"name two of the populations {listed(self)}, not {first!r} and {second!r}")
        if not self.between:
            raise InputError("cross-coalescence rates need phase; give the trees from infer_arg")
        return self.between.get((first, second)) or self.between[second, first]


def count_coalescences(trees: tskit.TreeSequence, samples: Sequence[np.ndarray]) -> np.ndarray:
    """The bases over which a pair coalesces in each window of time, as (blocks, pairs of sets, windows)."""
    windows = np.linspace(trees.edges_left.min(), trees.edges_right.max(), BLOCKS_PER_CONTIG + 1)
    windows[[0, -1]] = 0, trees.sequence_length
    return trees.pair_coalescence_counts(
        list(samples),
        list(itertools.combinations_with_replacement(range(len(samples)), 2)),
        windows=windows,
        time_windows=TIME_EDGES,
        span_normalise=False,
        pair_normalise=True,
    )


def cross_coalescences(
    names: Sequence[str], counts: np.ndarray, num_draws: int, rng: np.random.Generator
) -> dict[tuple[str, str], CrossCoalescence]:
    """The rates between each two populations, from the blocks of ``count_coalescences``."""
    starts = np.linspace(0, len(counts), min(len(counts), MAX_BLOCKS), endpoint=False).astype(int)
    blocks = np.add.reduceat(counts, starts)
    weights = np.vstack(
        [np.ones(len(blocks)), rng.exponential(size=(min(num_draws, MAX_DRAWS), len(blocks)))]
    )
    column = {pair: index for index, pair in enumerate(itertools.combinations_with_replacement(names, 2))}
    between = {}
    for a, b in itertools.combinations(names, 2):
        totals = np.tensordot(weights, blocks[:, [column[a, a], column[b, b], column[a, b]]], 1)
        left = np.cumsum(totals[..., ::-1], axis=-1)[..., ::-1] / totals.sum(axis=-1, keepdims=True)
        seen = 1 + np.flatnonzero(
            (left[0, :2, 2:].mean(axis=0) < 1 - FIRST_SHARE)
            & (left[0, :, 1:-1].min(axis=0) > LAST_SHARE)
            & (left[0, :, 2:].min(axis=0) > 0)
        )
        rates = np.log(left[..., seen] / left[..., seen + 1]) / np.diff(TIME_EDGES)[seen]
        relative = 2 * rates[:, 2] / np.maximum(rates[:, 0] + rates[:, 1], 1e-300)
        times = np.sqrt(TIME_EDGES[seen] * TIME_EDGES[seen + 1])
        between[a, b] = CrossCoalescence(times, rates[0, 2], relative[0], relative[1:])
    return between
