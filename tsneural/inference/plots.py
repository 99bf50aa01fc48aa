"""Pictures of posteriors. Only plotting imports this module."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsneural.errors import InputError
from tsneural.inference.draws import Draws, PredictiveCheck, Truth, shortest_intervals
from tsneural.inference.space import parameter_index

MAX_COLUMNS = 4
MAX_PAIRWISE = 20
LOG_AXIS_RATIO = 30  # values that span more than this get a logarithmic axis


def plot_posterior(posterior: Draws, truth: Truth, prob: float) -> Figure:
    posterior, true = _as_shown(posterior, truth)
    figure, panels = _panels(posterior, true, "x")
    intervals = posterior.hpd(prob)
    for i, ax in panels:
        ax.hist(posterior.draws[:, i], _bins(posterior.draws[:, i]), color="C0")
        ax.axvspan(*intervals[i], color="C0", alpha=0.15, label=f"{100 * prob:g}% HPD")
        ax.set_yticks([])
    return _with_legend(figure)


def plot_trace(posterior: Draws, truth: Truth) -> Figure:
    posterior, true = _as_shown(posterior, truth)
    figure, panels = _panels(posterior, true, "y")
    for i, ax in panels:
        ax.plot(posterior.history[:, :128, i], color="C0", alpha=0.4, linewidth=0.7)
        ax.plot(posterior.history[:, :, i].mean(axis=1), color="black", label="mean")
    return _with_legend(figure)


def plot_ci(posterior: Draws, truth: Truth, prob: float) -> Figure:
    posterior, true = _as_shown(posterior, truth)
    figure, panels = _panels(posterior, true, "y")
    intervals, last = posterior.hpd(prob), len(posterior.history) - 1
    for i, ax in panels:
        paths = posterior.history[:, :, i]
        low, high = shortest_intervals(paths.T, prob).T
        ax.fill_between(range(last + 1), low, high, alpha=0.25, label=f"particles' {100 * prob:g}% HPD")
        ax.plot(paths.mean(axis=1), label="mean")
        ax.plot([1.04 * last] * 2, intervals[i], color="black", label="checked")
        ax.plot(1.04 * last, posterior.mean[i], "o", color="black")
    return _with_legend(figure)


def plot_convergence(posterior: Draws) -> Figure:
    history, sd = posterior.history[:, :, posterior.free], posterior.sd[posterior.free]
    offsets = (history.mean(axis=1) - posterior.mean[posterior.free]) / sd
    curves = {
        "mean less the checked mean, in SDs": offsets,
        "SD over the checked SD": history.std(axis=1) / sd,
    }
    figure = _curves(posterior, curves)
    for ax, aim in zip(figure.axes, (0, 1), strict=True):
        ax.axhline(aim, color="gray", linestyle=":")
    return figure


def plot_trace_accel(posterior: Draws) -> Figure:
    paths = posterior.history[:, :, posterior.free] / posterior.sd[posterior.free]
    speed, acceleration = (np.sqrt((np.diff(paths, n, axis=0) ** 2).mean(axis=1)) for n in (1, 2))
    figure = _curves(posterior, {"speed, in SDs a step": speed, "acceleration": acceleration})
    for ax, values in zip(figure.axes, (speed, acceleration), strict=True):
        if values.any():
            ax.set_yscale("log")
    return figure


def plot_pairwise(posterior: Draws, truth: Truth) -> Figure:
    posterior, true = _as_shown(posterior, truth)
    free = posterior.free
    if len(free) > MAX_PAIRWISE:
        raise InputError(f"a pair plot shows up to {MAX_PAIRWISE} parameters; use plot_posterior")
    side = 1.5 + 1.8 * len(free)
    figure, axes = plt.subplots(
        len(free), len(free), figsize=(side, side), sharex="col", squeeze=False, layout="constrained"
    )
    for (row, column), ax in np.ndenumerate(axes):
        x, y = free[column], free[row]
        if column > row:
            ax.remove()
            continue
        ax.set_xscale(_scale(posterior.draws[:, x]))
        if row == column:
            ax.hist(posterior.draws[:, x], _bins(posterior.draws[:, x]))
            ax.set_yticks([])
            ax.axvline(true.get(x, np.nan), color="C3")
        else:
            ax.plot(*posterior.draws[:1500, [x, y]].T, ".", markersize=2, alpha=0.3, rasterized=True)
            ax.plot(*posterior.particles[:, [x, y]].T, ".", markersize=3, color="black")
            ax.plot(true.get(x, np.nan), true.get(y, np.nan), "+", markersize=12, color="C3")
            ax.set(yscale=_scale(posterior.draws[:, y]), ylabel=_label(posterior, y))
        ax.set_xlabel(_label(posterior, x))
        ax.tick_params(labelsize="x-small")
        ax.tick_params(axis="x", labelrotation=45)
        ax.xaxis.label.set_size("small")
        ax.yaxis.label.set_size("small")
        ax.label_outer()
    return figure


def plot_predictive(checks: Sequence[PredictiveCheck]) -> Figure:
    figure, axes = plt.subplots(
        len(checks), 3, figsize=(11, 0.4 + 2.6 * len(checks)), squeeze=False, layout="constrained"
    )
    for check, (density, cdf, gap) in zip(checks, axes, strict=True):
        density.stairs(check.observed_density, check.grid, fill=True, color="0.8", label="data")
        density.stairs(check.density, check.grid, color="C0", label="model")
        density.set_ylabel("density")
        cdf.plot(check.grid, check.observed_cdf, color="0.7", linewidth=4)
        cdf.plot(check.grid, check.cdf, color="C0")
        cdf.set_ylabel("distribution function")
        gap.fill_between(check.grid, *(check.band - check.observed_cdf), color="C0", alpha=0.25)
        gap.plot(check.grid, check.cdf - check.observed_cdf, color="C0")
        gap.axhline(0, color="0.7")
        gap.set(ylabel="model less data", title=f"largest gap {check.gap:.3f}")
        for ax in (density, cdf, gap):
            ax.set_xlabel(check.label)
            ax.locator_params(axis="x", nbins=5)
    axes[0, 0].legend()
    return figure


def animate(posterior: Draws, truth: Truth, max_frames: int) -> FuncAnimation:
    posterior, true = _as_shown(posterior, truth)
    figure, panels = _panels(posterior, true, "x")
    stairs = {}
    for i, ax in panels:
        bins = _bins(posterior.history[:, :, i], 20)
        checked = np.histogram(posterior.draws[:, i], bins)[0] / len(posterior.draws)
        ax.stairs(checked, bins, color="black", label="checked", zorder=3)
        stairs[i] = ax.stairs(0 * checked, bins, fill=True, alpha=0.6, label="particles")
        ax.set(ylim=(0, min(1, 2 * checked.max() + 0.05)), ylabel="share")
    title = _with_legend(figure).suptitle("")

    def draw(iteration: int) -> list:
        title.set_text(f"iteration {iteration}")
        for i, patch in stairs.items():
            values = posterior.history[iteration, :, i]
            patch.set_data(np.histogram(values, patch.get_data()[1])[0] / len(values))
        return [title, *stairs.values()]

    frames = np.unique(np.linspace(0, len(posterior.history) - 1, max_frames).astype(int))
    animation = FuncAnimation(figure, draw, frames.tolist(), interval=100)
    plt.close(figure)  # or a notebook would show a still beside the animation
    return animation


def _panels(posterior: Draws, true: dict[int, float], axis: str) -> tuple[Figure, Iterator[tuple[int, Axes]]]:
    """Return a figure with a panel for each free parameter, whose values run along ``axis``."""
    free = posterior.free
    rows = -(-len(free) // MAX_COLUMNS)
    columns = -(-len(free) // rows)
    figure = plt.figure(figsize=(1.5 + 3 * columns, 0.6 + 2.4 * rows), layout="constrained")
    for position, i in enumerate(free, 1):
        ax = figure.add_subplot(rows, columns, position)
        ax.set(xlabel="iteration")
        ax.set(**{f"{axis}label": _label(posterior, i), f"{axis}scale": _scale(posterior.draws[:, i])})
        if ax.get_xscale() == "linear":
            ax.locator_params(axis="x", nbins=4)
            ax.ticklabel_format(axis="x", scilimits=(-3, 6))
        if i in true:
            (ax.axvline if axis == "x" else ax.axhline)(true[i], color="C3", label="truth", zorder=4)
    return figure, zip(free, figure.axes, strict=True)


def _curves(posterior: Draws, curves: Mapping[str, np.ndarray]) -> Figure:
    figure, axes = plt.subplots(1, len(curves), figsize=(9, 3.4), layout="constrained")
    for ax, (label, values) in zip(axes, curves.items(), strict=True):
        for i, curve in zip(posterior.free, values.T, strict=True):
            ax.plot(curve, label=posterior.names[i])
        ax.set(xlabel="iteration", ylabel=label)
    return _with_legend(figure)


def _with_legend(figure: Figure) -> Figure:
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    figure.legend(entries.values(), list(entries), loc="outside lower center", ncols=6, frameon=False)
    return figure


def _as_shown(posterior: Draws, truth: Truth) -> tuple[Draws, dict[int, float]]:
    """Return the posterior, and true values by position, in the units that figures show."""
    factors, true = np.array(posterior.display_units.factors), {}
    if truth is not None:
        pairs = truth.items() if isinstance(truth, Mapping) else enumerate(np.atleast_1d(truth))
        true = {parameter_index(posterior.names, key): float(value) for key, value in pairs}
    shown = dataclasses.replace(
        posterior, draws=posterior.draws * factors, history=posterior.history * factors
    )
    return shown, {i: value * factors[i] for i, value in true.items()}


def _label(posterior: Draws, i: int) -> str:
    unit = posterior.display_units.shown[i]
    return posterior.names[i] + f"\n[{unit}]" * bool(unit)


def _scale(values: np.ndarray) -> str:
    low, high = np.quantile(values, [0.02, 0.98])
    return "log" if values.min() > 0 and high > LOG_AXIS_RATIO * low else "linear"


def _bins(values: np.ndarray, count: int = 40) -> list[float]:
    if _scale(values) == "log":
        return np.geomspace(values.min(), values.max(), count + 1).tolist()
    return np.histogram_bin_edges(values, count).tolist()
