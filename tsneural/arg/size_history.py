"""The posterior of the population size through time, from a tree sequence that Mainspring dated."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tskit

from tsneural.arg.network import Mainspring, resolve_model
from tsneural.arg.record import Record
from tsneural.arg.sizes.decoder import MIN_AMOUNT, TIMES
from tsneural.arg.sizes.summary import summarise
from tsneural.data import load_trees
from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.nn.devices import Device
from tsneural.seeds import resolve_seed

if TYPE_CHECKING:
    import demes
    from matplotlib.axes import Axes

MAX_DRAWS = 1_000_000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SizeHistory:
    """Draws of the diploid effective size. With population structure it is the inverse coalescence rate."""

    times: np.ndarray  # generations ago
    draws: np.ndarray  # (draws, times)
    random_seed: int

    def quantiles(
        self, probabilities: float | Sequence[float] = (0.05, 0.5, 0.95), *, times: np.ndarray | None = None
    ) -> np.ndarray:
        """Quantiles of the size as (probabilities, times), on the grid or at ``times`` within it."""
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

    def to_demes(self, *, draw: int | None = None, name: str = "population") -> demes.Graph:
        """One deme with the median size, or that of one draw, changing exponentially between the times."""
        import demes

        sizes = (self.quantiles(0.5) if draw is None else self.draws[draw])[::-1].tolist()
        ends = [*self.times[::-1].tolist(), 0]
        builder = demes.Builder(
            description="Population size inferred by Mainspring", time_units="generations"
        )
        epochs = zip(ends, [sizes[0], *sizes], [*sizes, sizes[-1]], strict=True)
        builder.add_deme(name, epochs=[{"end_time": t, "start_size": a, "end_size": b} for t, a, b in epochs])
        return builder.resolve()

    def plot(self, ax: Axes | None = None, *, label: str = "median") -> Axes:
        """Draw the median with its 50% and 90% bands."""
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


def infer_size_history(
    ts: tskit.TreeSequence | PathLike,
    *,
    num_draws: int = 1000,
    model: Mainspring | PathLike | None = None,
    device: Device | None = None,
    random_seed: int | None = None,
) -> SizeHistory:
    """Draw Ne(t) given a tree sequence from ``infer_arg``, which may since have been cut or simplified."""
    if whole_number("num_draws", num_draws) > MAX_DRAWS:
        raise InputError(f"num_draws is over the limit of {MAX_DRAWS:,}")
    random_seed = resolve_seed(random_seed)
    ts = load_trees(ts)
    record = Record.of(ts)
    record.require_dates()
    if ts.num_samples < 2 or ts.num_edges == 0 or ts.time_units != "generations":
        raise InputError("a size history needs trees of two or more samples, with times in generations")
    summary, time_unit = summarise(
        ts, record.masked, record.mutation_rate, record.recombination_rate, record.polarised
    )
    if summary.amount < MIN_AMOUNT:
        raise InputError(
            f"two haplotypes differ at only {summary.amount:.0f} sites on average, and a size history needs "
            f"{MIN_AMOUNT}; give a longer region"
        )
    log_sizes = resolve_model(model, device).sizes.draw(
        summary, num_draws, np.random.default_rng(random_seed)
    )
    return SizeHistory(TIMES * time_unit, np.exp(log_sizes) * time_unit, random_seed)
