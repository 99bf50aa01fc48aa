"""A fit at a glance: the graph, then data, model and residuals."""

import itertools

import demes
import demesdraw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from tsneural.data.spectra.observed import Observed, corners, fold
from tsneural.sfs.fitting import Fit

ROW_INCHES = 3.0
RESIDUAL = "(data - model) / √model"


def plot_fit(fit: Fit) -> Figure:
    """Draw the fitted graph beside the spectra. Three or more demes are shown a pair at a time.

    Args:
        fit: the result of ``tsneural.fit``.

    Returns:
        A matplotlib ``Figure`` of the graph, the data, the model and the residuals.

    Example:
        >>> tsneural.plot_fit(fit).savefig("fit.png")
    """
    names = list(fit.objective.samples)
    pairs = list(itertools.combinations(range(len(names)), 2))
    figure = Figure(figsize=(15 if pairs else 10, ROW_INCHES * max(len(pairs), 1.3)), layout="constrained")
    left, right = np.ravel(figure.subfigures(1, 2, width_ratios=(1, 2.6 if pairs else 1.3), squeeze=False))
    figure.suptitle(f"log-likelihood {fit.log_likelihood:.2f}{'' if fit.converged else ' (not converged)'}")
    _draw_graph(left.subplots(), fit.graph)
    if not pairs:
        _draw_one_deme(right, _margin(fit, fit.data.values, (0,)), _margin(fit, fit.expected, (0,)), names[0])
        return figure
    for row, pair in zip(right.subplots(len(pairs), 3, squeeze=False), pairs, strict=True):
        data, model = (_margin(fit, values, pair) for values in (fit.data.values, fit.expected))
        _draw_pair(right, row, data, model, [names[axis] for axis in pair])
    return figure


def _margin(fit: Fit, values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Sum out the other axes, with NaN in the entries that were not fitted."""
    others = tuple(axis for axis in range(values.ndim) if axis not in axes)
    values, used = (array.sum(axis=others) for array in (values, 1.0 - fit.data.mask))
    if fit.data.folded:
        values, used = (fold(Observed(array, corners(array.shape))).values for array in (values, used))
    return np.where((used > 0) & ~corners(values.shape), values, np.nan)


def _draw_graph(axes: Axes, graph: demes.Graph) -> None:
    times = [epoch.end_time for deme in graph.demes for epoch in deme.epochs]
    times = [time for time in times + [deme.start_time for deme in graph.demes] if 0 < time < np.inf]
    log_time = bool(times) and max(times) > 30 * min(times)
    colours = {deme.name: f"C{i % 10}" for i, deme in enumerate(graph.demes)}  # its own run out at 20 demes
    demesdraw.tubes(graph, ax=axes, colours=colours, log_time=log_time, seed=1, scale_bar=True)


def _draw_one_deme(figure: SubFigure, data: np.ndarray, model: np.ndarray, name: str) -> None:
    spectra, residuals = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    spectra.semilogy(np.where(data > 0, data, np.nan), "o", markersize=4, color="0.25", label="data")
    spectra.semilogy(model, color="tab:red", label="model")
    spectra.set(ylabel="sites")
    spectra.legend()
    residuals.axhline(0, color="0.7")
    residuals.plot((data - model) / np.sqrt(model), "o", markersize=4, color="0.25")
    residuals.set(xlabel=f"allele count in {name}", ylabel=RESIDUAL)
    residuals.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_pair(
    figure: SubFigure, row: np.ndarray, data: np.ndarray, model: np.ndarray, names: list[str]
) -> None:
    top = max(np.nanmax(data), np.nanmax(model))
    counts = LogNorm(min(0.1, top / 1e3), top)
    residuals = (data - model) / np.sqrt(model)
    spread = CenteredNorm(halfrange=max(3.0, np.nanquantile(np.abs(residuals), 0.99)))
    panels = (
        ("data", data, counts, "viridis"),
        ("model", model, counts, "viridis"),
        (RESIDUAL, residuals, spread, "RdBu_r"),
    )
    for axes, (title, values, norm, colours) in zip(row, panels, strict=True):
        image = axes.imshow(values, origin="lower", aspect="auto", norm=norm, cmap=colours)
        axes.set(title=title, xlabel=names[1], ylabel=names[0], box_aspect=1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
        if title != "data":
            figure.colorbar(image, ax=axes, shrink=0.7, label="sites" if title == "model" else None)
