"""The posterior of the population size through time, from a tree sequence that Mainspring dated."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tskit

from tsneural.arg.record import Record
from tsneural.arg.sizes.decoder import MIN_AMOUNT, TIMES, SizeDecoder
from tsneural.arg.sizes.summary import summarise
from tsneural.errors import InputError

if TYPE_CHECKING:
    import demes
    from matplotlib.axes import Axes

NUM_DRAWS = 1000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SizeHistory:
    """Draws of the diploid effective size. With population structure it is the inverse coalescence rate.

    Attributes:
        times: the grid, in generations ago.
        draws: sizes in diploid individuals, with a row for each draw and a column for each time.
        random_seed: the seed of the draws.
    """

    times: np.ndarray  # generations ago
    draws: np.ndarray  # (draws, times)
    random_seed: int

    def quantiles(
        self, probabilities: float | Sequence[float] = (0.05, 0.5, 0.95), *, times: np.ndarray | None = None
    ) -> np.ndarray:
        """Return quantiles of the size, with a row for each probability and a column for each time.

        Args:
            probabilities: one or several, between 0 and 1.
            times: generations ago, within the grid. By default, the grid's own.
        """
        if not np.all((np.asarray(probabilities) >= 0) & (np.asarray(probabilities) <= 1)):
            raise InputError(f"probabilities must be between 0 and 1, not {probabilities!r}")
        on_grid = np.quantile(np.log(self.draws), probabilities, axis=0)
        wanted = self.times if times is None else np.asarray(times, float)
        if not np.all((self.times[0] <= wanted) & (wanted <= self.times[-1])):
            raise InputError(
                f"times must be from {self.times[0]:,.1f} to {self.times[-1]:,.0f} generations ago"
            )
        return np.exp(
            np.apply_along_axis(lambda row: np.interp(np.log(wanted), np.log(self.times), row), -1, on_grid)
        )

    def to_demes(self, *, draw: int | None = None, name: str = "population") -> "demes.Graph":
        """Return a graph of one deme whose size changes exponentially between the times of the grid.

        Args:
            draw: the index of the draw to follow. By default, the median.
            name: the deme's name.
        """
        import demes

        sizes = (self.quantiles(0.5) if draw is None else self.draws[draw])[::-1].tolist()
        ends = [*self.times[::-1].tolist(), 0]
        builder = demes.Builder(
            description="Population size inferred by Mainspring", time_units="generations"
        )
        epochs = zip(ends, [sizes[0], *sizes], [*sizes, sizes[-1]], strict=True)
        builder.add_deme(name, epochs=[{"end_time": t, "start_size": a, "end_size": b} for t, a, b in epochs])
        return builder.resolve()

    def plot(self, ax: "Axes | None" = None, *, label: str = "median") -> "Axes":
        """Draw the median with its 50% and 90% bands, and return the axes.

        Args:
            ax: matplotlib axes to draw on. By default, those of a new figure.
            label: the median's name in the legend.
        """
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
        (line,) = ax.loglog(self.times, self.quantiles(0.5), label=label)
        for probability, alpha in ((0.5, 0.3), (0.9, 0.15)):
            band = self.quantiles([(1 - probability) / 2, (1 + probability) / 2])
            ax.fill_between(
                self.times, *band, color=line.get_color(), alpha=alpha, lw=0, label=f"{probability:.0%}"
            )
        ax.set(xlabel="generations ago", ylabel="effective population size", xlim=self.times[[0, -1]])
        low, high = ax.get_ylim()
        stretch = (
            max(10 * low / high, 1) ** 0.5
        )  # at least a factor of ten, so that a flat history looks flat
        ax.set_ylim(low / stretch, high * stretch)
        ax.legend(frameon=False)
        return ax


def draw_size_history(
    ts: tskit.TreeSequence, decoder: SizeDecoder, random_seed: int, num_draws: int = NUM_DRAWS
) -> SizeHistory:
    """Draw from the decoder that goes with the method that made ``ts``."""
    record = Record.of(ts)
    record.require_dates()
    summary, time_unit = summarise(
        ts, record.masked, record.mutation_rate, record.recombination_rate, record.polarised
    )
    if summary.amount < MIN_AMOUNT:
        raise InputError(
            f"two haplotypes differ at only {summary.amount:.0f} sites on average, and a size history needs "
            f"{MIN_AMOUNT}; give a longer region"
        )
    log_sizes = decoder.draw(summary, num_draws, np.random.default_rng(random_seed))
    return SizeHistory(TIMES * time_unit, np.exp(log_sizes) * time_unit, random_seed)
