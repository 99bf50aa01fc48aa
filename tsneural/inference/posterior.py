"""The result of every Bayesian fit."""

import dataclasses
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tsneural.errors import InputError, whole_number
from tsneural.inference.draws import Draws, PredictiveCheck, Truth
from tsneural.inference.likelihood import Series
from tsneural.inference.sampling.check import MIN_AGREEMENT, Check
from tsneural.inference.units import text_table
from tsneural.optional import import_extra

if TYPE_CHECKING:
    import demes
    from matplotlib.animation import FuncAnimation
    from matplotlib.figure import Figure

    from tsneural.demography import Model

FORMAT_VERSION = 1  # of as_dict


class Text(str):
    """Text that a notebook or the interpreter shows as it is, without quotes."""

    __repr__ = str.__str__


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Posterior(Draws):
    """Draws from a posterior, as ``svgd``, ``Fit.posterior`` and ``fit_coalescent`` return them.

    Attributes:
        names: the parameters, in the order of every array's columns. Values are in their own units.
        draws: equally weighted rows, from the check or its repair. They give every summary.
        history: the SVGD particles, with axes for iteration, particle and parameter.
        fixed: the values of the parameters that were held still.
        failures: why the result is not ``converged``.
        units: of each parameter. ``display_units`` says how tables and figures show relative ones.
        map: the parameters at the highest posterior density.
        check: the figures of the check and the repair.
        notes: what else to know, in words.
        random_seed: repeats this result.
        model: the ``Model`` whose parameters these are, if any.
        series: gives the observations for ``predictive_check``.

    Example:
        >>> posterior = tsneural.svgd(lambda x: -((x - 3) ** 2).sum(), [1.0])
        >>> print(posterior.summary())
    """

    map: np.ndarray
    check: Check
    notes: tuple[str, ...]
    random_seed: int
    model: "Model | None" = None
    series: Callable[[], Sequence[Series]] | None = None

    @property
    def converged(self) -> bool:
        """Whether the draws passed their check, or the repair mixed."""
        return not self.failures

    def summary(self, prob: float = 0.95) -> str:
        """Return a table of the estimates, followed by the verdict of the check.

        Args:
            prob: the share of the posterior that an interval holds.

        Returns:
            The text.

        Example:
            >>> print(posterior.summary())
        """
        units = self.display_units
        rows = [
            [
                "Parameter",
                "Fixed",
                "MAP",
                "Mean",
                "SD",
                f"HPD {100 * prob:g}% low",
                "high",
                "Unit" * any(units.shown),
            ]
        ]
        numbers = np.column_stack([self.map, self.mean, self.sd, self.hpd(prob)]) * np.c_[list(units.factors)]
        for name, row, unit in zip(self.names, numbers, units.shown, strict=True):
            cells = [f"{number:.5g}" for number in row]
            rows.append([name, *(["yes", cells[0], *"----"] if name in self.fixed else ["no", *cells]), unit])
        table = text_table(rows, numeric=range(1, 7))
        remarks = [*self._verdict(), *[f"Units: {units.remark}."] * bool(units.remark), *self.notes]
        return Text("\n".join([*table, "", *(textwrap.fill(remark, 100) for remark in remarks)]))

    def __repr__(self) -> str:
        return str(self.summary())

    def _verdict(self) -> list[str]:
        if self.failures:
            return [f"NOT CONVERGED: {failure}." for failure in self.failures]
        check = self.check
        verdict = [f"Converged: importance sampling agrees (efficiency {check.efficiency:.2f})."]
        if check.reweighted:
            verdict = [f"Converged after a repair by importance weights (efficiency {check.efficiency:.2f})."]
        if check.repair_steps:
            verdict = [f"Converged after a repair by {check.repair_steps} steps of Markov chains."]
        if check.agreement is not None:
            outcome = "confirmed" if check.agreement >= MIN_AGREEMENT else "corrected"
            verdict.append(
                f"The exact likelihood {outcome} the approximation (agreement {check.agreement:.2f})."
            )
        if check.num_dropped:
            verdict.append(
                f"Widening for linkage took {check.num_dropped:,} of {len(self.draws):,} draws past a "
                "constraint; the others stand in for them."
            )
        return verdict

    def as_dict(self) -> dict[str, Any]:
        """Return the estimates and the verdict as plain data.

        Returns:
            A dict that is ready for JSON, with a ``format_version``. Estimates are dicts by name.

        Example:
            >>> posterior.as_dict()["hpd95"]
        """
        estimates = {
            "map": self.map,
            "mean": self.mean,
            "median": self.median,
            "sd": self.sd,
            "hpd95": self.hpd(),
        }
        check = dataclasses.asdict(self.check)
        return {
            "format_version": FORMAT_VERSION,
            "converged": self.converged,
            **self.display_units.record(self.names, estimates),
            "fixed": self.fixed,
            "check": {key: value for key, value in check.items() if value is not None and np.isfinite(value)},
            "failures": list(self.failures),
            "notes": list(self.notes),
            "random_seed": self.random_seed,
        }

    def predictive_check(self, num_draws: int = 200) -> list[PredictiveCheck]:
        """Compare each set of observations with what the posterior predicts.

        Args:
            num_draws: draws to average the prediction over.

        Returns:
            A ``PredictiveCheck`` for each set of observations.

        Example:
            >>> max(check.gap for check in posterior.predictive_check())
        """
        if self.series is None:
            raise InputError("this posterior came from a log density alone, so it has no data to predict")
        checks = []
        for label, grid, observed, predict in self.series():
            cdfs = predict(self.draws[: whole_number("num_draws", num_draws)])
            band = np.quantile(cdfs, [0.025, 0.975], axis=0)
            checks.append(PredictiveCheck(label, grid, observed, cdfs.mean(axis=0), band))
        return checks

    def to_demes(self, num_draws: int | None = None) -> "demes.Graph | list[demes.Graph]":
        """Return the model's graph at the posterior median, or draws of it.

        Args:
            num_draws: how many graphs to draw; by default the one at the median.

        Returns:
            A ``demes.Graph`` or, with ``num_draws``, a list of them.

        Example:
            >>> demes.dump(posterior.to_demes(), "median.yaml")
        """
        if self.model is None:
            raise InputError("this posterior is not of a Model, so it has no demes graph")
        marked = self.display_units.marked_graph
        if num_draws is None:
            return marked(self.model.graph(self.central_values()))
        if whole_number("num_draws", num_draws) > len(self.draws):
            raise InputError(f"the posterior has {len(self.draws)} draws, fewer than {num_draws}")
        return [marked(self.model.graph(draw[: len(self.model.names)])) for draw in self.draws[:num_draws]]

    def central_values(self) -> np.ndarray:
        """Return the medians of the model's parameters, or their means if the medians break a constraint.

        Returns:
            An array in the order of the model's ``names``.

        Example:
            >>> posterior.model.to_yaml(posterior.central_values())
        """
        if self.model is None:
            return self.median
        median, mean = (values[: len(self.model.names)] for values in (self.median, self.mean))
        return median if self.model.allows(median) else mean

    def to_arviz(self) -> Any:
        """Return the draws as ArviZ data. They are not in a chain's order, so ignore R-hat.

        Returns:
            An ``xarray.DataTree`` with one chain of the free parameters.

        Example:
            >>> arviz.hdi(posterior.to_arviz(), prob=0.95)
        """
        arviz = import_extra("arviz", extra="arviz")
        return arviz.from_dict({"posterior": {self.names[i]: self.draws[None, :, i] for i in self.free}})

    def plot_posterior(self, *, true_theta: Truth = None, prob: float = 0.95) -> "Figure":
        """Draw each parameter's histogram and HPD interval.

        Args:
            true_theta: true values to mark, in the order of ``names`` or as a dict by name.
            prob: the share of the posterior that an interval holds.

        Returns:
            A matplotlib ``Figure``.

        Example:
            >>> posterior.plot_posterior().savefig("posterior.png")
        """
        return _plots().plot_posterior(self, true_theta, prob)

    def plot_pairwise(self, *, true_theta: Truth = None) -> "Figure":
        """Draw every pair of parameters against each other, with the particles on the draws.

        Args:
            true_theta: true values to mark, in the order of ``names`` or as a dict by name.

        Returns:
            A matplotlib ``Figure``.

        Example:
            >>> posterior.plot_pairwise().savefig("pairs.png")
        """
        return _plots().plot_pairwise(self, true_theta)

    def plot_convergence(self) -> "Figure":
        """Draw the particles' mean and SD over the iterations, against those of the checked draws.

        Returns:
            A matplotlib ``Figure``.

        Example:
            >>> posterior.plot_convergence().savefig("convergence.png")
        """
        return _plots().plot_convergence(self)

    def plot_trace(self, *, true_theta: Truth = None) -> "Figure":
        """Draw each particle's path.

        Args:
            true_theta: true values to mark, in the order of ``names`` or as a dict by name.

        Returns:
            A matplotlib ``Figure``.

        Example:
            >>> posterior.plot_trace(true_theta=[7]).savefig("trace.png")
        """
        return _plots().plot_trace(self, true_theta)

    def plot_trace_accel(self) -> "Figure":
        """Draw the particles' speed and acceleration, which fall as they settle.

        Returns:
            A matplotlib ``Figure``.

        Example:
            >>> posterior.plot_trace_accel().savefig("speed.png")
        """
        return _plots().plot_trace_accel(self)

    def plot_ci(self, *, true_theta: Truth = None, prob: float = 0.95) -> "Figure":
        """Draw the particles' mean and HPD interval over the iterations, and then the checked ones.

        Args:
            true_theta: true values to mark, in the order of ``names`` or as a dict by name.
            prob: the share of the posterior that an interval holds.

        Returns:
            A matplotlib ``Figure``.

        Example:
            >>> posterior.plot_ci(prob=0.9).savefig("intervals.png")
        """
        return _plots().plot_ci(self, true_theta, prob)

    def plot_predictive(self, num_draws: int = 200) -> "Figure":
        """Draw the predictive check: the density, the distribution function, and its gap to the data.

        Args:
            num_draws: draws to average the prediction over.

        Returns:
            A matplotlib ``Figure``.

        Example:
            >>> posterior.plot_predictive().savefig("predictive.png")
        """
        return _plots().plot_predictive(self.predictive_check(num_draws))

    def animate(self, *, true_theta: Truth = None, max_frames: int = 100) -> "FuncAnimation":
        """Animate the particles' histograms over the iterations.

        Args:
            true_theta: true values to mark, in the order of ``names`` or as a dict by name.
            max_frames: iterations to show, evenly spaced.

        Returns:
            A matplotlib ``FuncAnimation``. A notebook shows its ``to_jshtml()``.

        Example:
            >>> posterior.animate().save("svgd.gif", writer="pillow")
        """
        return _plots().animate(self, true_theta, whole_number("max_frames", max_frames))


def _plots() -> Any:
    from tsneural.inference import plots

    return plots
