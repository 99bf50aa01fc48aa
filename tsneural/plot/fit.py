"""A fit at a glance: the graph, then data, model and residuals."""

import itertools

import demes
import demesdraw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, NullFormatter

from tsneural.data.spectra.observed import Observed, corners, fold
from tsneural.inference.units import RELATIVE_SIZE, RELATIVE_TIME, SIZE, Units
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
    figure, left = beside_the_spectra(fit)
    if fit.has_graph:
        draw_graph(left.subplots(), fit.graph, fit.display_units)
    else:
        lines = [f"{name} = {value:.4g}" for name, value in fit.values.items()]
        left.text(0.5, 0.5, "\n".join(lines), ha="center", va="center", parse_math=False)
    return figure


def beside_the_spectra(fit: Fit, least_rows: float = 1.3) -> tuple[Figure, SubFigure]:
    """Return a figure with the data, the model and the residuals on its right, and its empty left."""
    names = list(fit.objective.source.samples)
    pairs = list(itertools.combinations(range(len(names)), 2))
    figure = Figure(
        figsize=(15 if pairs else 10, ROW_INCHES * max(len(pairs), least_rows)), layout="constrained"
    )
    left, right = np.ravel(figure.subfigures(1, 2, width_ratios=(1, 2.6 if pairs else 1.3), squeeze=False))
    figure.suptitle(f"log-likelihood {fit.log_likelihood:.2f}{'' if fit.converged else ' (not converged)'}")
    if not pairs:
        _draw_one_deme(right, _margin(fit, fit.data.values, (0,)), _margin(fit, fit.expected, (0,)), names[0])
        return figure, left
    for row, pair in zip(right.subplots(len(pairs), 3, squeeze=False), pairs, strict=True):
        data, model = (_margin(fit, values, pair) for values in (fit.data.values, fit.expected))
        _draw_pair(right, row, data, model, [names[axis] for axis in pair])
    return figure, left


def _margin(fit: Fit, values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Sum out the other axes, with NaN in the entries that were not fitted."""
    others = tuple(axis for axis in range(values.ndim) if axis not in axes)
    kept = 1.0 - fit.data.mask
    values, used = (array.sum(axis=others) for array in (values * kept, kept))
    if fit.data.folded:
        values, used = (fold(Observed(array, corners(array.shape))).values for array in (values, used))
    return np.where((used > 0) & ~corners(values.shape), values, np.nan)


def draw_graph(axes: Axes, graph: demes.Graph, units: Units) -> None:
    """Draw the demes as tubes, with sizes and times in the units that the fit's table shows."""
    size, time, size_unit, time_unit = 1.0, 1.0, SIZE, graph.time_units
    if units.reference_size:
        size, size_unit, time_unit = units.reference_size, RELATIVE_SIZE, RELATIVE_TIME
        time = 2 * size * (graph.generation_time or 1)
    elif units.remark:
        size_unit, time_unit = f"{size_unit}, relative", f"{time_unit}, relative"
    times = [each for migration in graph.migrations for each in (migration.start_time, migration.end_time)]
    times += [t for deme in graph.demes for epoch in deme.epochs for t in (epoch.start_time, epoch.end_time)]
    times = [each / time for each in times if 0 < each < np.inf] or [1.0]
    # demesdraw's logarithmic axis starts at 1, so times are drawn from 10 up, and labelled as they are.
    zoom = 10 ** np.ceil(1 - np.log10(min(times)))
    colours = {deme.name: f"C{i % 10}" for i, deme in enumerate(graph.demes)}  # its own run out at 20 demes
    graph, log_time = _rescaled(graph, size, time / zoom), max(times) > 30 * min(times)
    demesdraw.tubes(graph, ax=axes, colours=colours, log_time=log_time, seed=1, scale_bar=True)
    axes.yaxis.set_major_formatter(lambda y, _: f"{y / zoom:,.8g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_ylabel(f"time ago ({time_unit})")
    (scale_bar,) = axes.child_axes
    widest = scale_bar.get_xlim()[1]
    scale_bar.set_xticks([widest], [f"{float(f'{widest:.3g}'):,.7g}"])  # the bar is often too short for more
    scale_bar.minorticks_off()
    scale_bar.set_xlabel(f"deme size ({size_unit})")


def _rescaled(graph: demes.Graph, size: float, time: float) -> demes.Graph:
    """Return a graph for drawing, with its sizes and times in these units."""
    document = graph.asdict()
    epochs = [epoch for deme in document["demes"] for epoch in deme["epochs"]]
    for entry in (*document["demes"], *epochs, *document["migrations"], *document["pulses"]):
        for key in entry:
            if key.endswith(("size", "time")):
                entry[key] /= size if key.endswith("size") else time
    return demes.Graph.fromdict(document)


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
