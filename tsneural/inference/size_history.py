"""The posterior of the population size through time."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tsneural.errors import InputError, positive_number

if TYPE_CHECKING:
    import demes
    from matplotlib.axes import Axes

NUM_DRAWS = 1000
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SizeHistory:
    """Draws of the effective size. With population structure it is the inverse coalescence rate.

    Attributes:
        times: the grid, in generations ago.
        draws: sizes in individuals, with a row for each draw and a column for each time.
        random_seed: the seed of the draws.
        ploidy: the genomes of an individual, so that a pair coalesces at the rate 1 / (ploidy size).
        notes: lines on what was done with the data.
    """

    times: np.ndarray  # generations ago
    draws: np.ndarray  # (draws, times)
    random_seed: int
    ploidy: float = 2
    notes: tuple[str, ...] = ()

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

    def to_demes(
        self, *, draw: int | None = None, name: str = "population", generation_time: float | None = None
    ) -> "demes.Graph":
        """Return a graph of one deme whose size changes exponentially between the times of the grid.

        Args:
            draw: the index of the draw to follow. By default, the median.
            name: the deme's name.
            generation_time: years, to give the graph's times in years.
        """
        import demes

        sizes = (self.quantiles(0.5) if draw is None else self.draws[draw])[::-1].tolist()
        times, units = in_units(self.times, generation_time)
        builder = demes.Builder(
            description=f"Effective size inferred by tsneural, in individuals of ploidy {self.ploidy:g}",
            time_units=units,
            generation_time=generation_time,
        )
        epochs = zip([*times[::-1].tolist(), 0], [sizes[0], *sizes], [*sizes, sizes[-1]], strict=True)
        builder.add_deme(name, epochs=[{"end_time": t, "start_size": a, "end_size": b} for t, a, b in epochs])
        return builder.resolve()

    def plot(
        self, ax: "Axes | None" = None, *, label: str = "median", generation_time: float | None = None
    ) -> "Axes":
        """Draw the median with its 50% and 90% bands, and return the axes.

        Args:
            ax: matplotlib axes to draw on. By default, those of a new figure.
            label: the median's name in the legend.
            generation_time: years, to show time in years.
        """
        ax = plot_bands(ax, self.times, self.quantiles(QUANTILES), label, generation_time)
        individuals = "" if self.ploidy == 2 else f" (ploidy {self.ploidy:g})"
        ax.set(yscale="log", ylabel=f"effective population size{individuals}")
        low, high = ax.dataLim.intervaly
        stretch = max(10 * low / high, 1.2) ** 0.5  # to a factor of ten, so that a flat history looks flat
        ax.set_ylim(low / stretch, high * stretch)
        return ax


def in_units(generations: np.ndarray, generation_time: float | None) -> tuple[np.ndarray, str]:
    if generation_time is None:
        return generations, "generations"
    return generations * positive_number("generation_time", generation_time), "years"


def plot_bands(
    ax: Axes | None, generations: np.ndarray, bands: np.ndarray, label: str, generation_time: float | None
) -> Axes:
    """Draw the rows of ``QUANTILES`` against time."""
    times, units = in_units(generations, generation_time)
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
    (line,) = ax.semilogx(times, bands[2], label=label)
    for low, alpha in ((1, 0.3), (0, 0.15)):
        ax.fill_between(times, bands[low], bands[-1 - low], color=line.get_color(), alpha=alpha, lw=0)
    ax.set(xlabel=f"{units} ago", xmargin=0)
    ax.legend(frameon=False, title="with 50% and 90% bands", title_fontsize="small")
    return ax
