"""A ranking at a glance: how far each model is behind, and the best one's graph."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tsneural.plot.fit import draw_graph
from tsneural.sfs.choice.ranking import AS_GOOD, PLAUSIBLE, Ranking, Standing

MAX_ROWS = 16
COLOURS = {"best": "tab:green", "as good": "tab:olive", "plausible": "tab:orange", "rejected": "0.65"}


def plot_ranking(ranking: Ranking) -> Figure:
    """Draw the leading models' distances from the lowest AIC, beside the graph of the best.

    Args:
        ranking: the result of ``tsneural.compare`` or ``tsneural.search``.

    Returns:
        A matplotlib ``Figure``, with the free-form history too if the ranking has one.

    Example:
        >>> tsneural.plot_ranking(ranking).savefig("ranking.png")
    """
    best, history = ranking.best, getattr(ranking, "history", None)
    widths = [7.5] + [4.5] * (best.has_graph + (history is not None))
    figure = Figure(figsize=(sum(widths), 5), layout="constrained")
    bars, *others = np.ravel(figure.subfigures(1, len(widths), width_ratios=widths, squeeze=False))
    _draw_bars(bars.subplots(), ranking.rows[:MAX_ROWS])
    bars.suptitle(f"{min(len(ranking), MAX_ROWS)} of {len(ranking)} models; {ranking.linkage}")
    if best.has_graph:
        draw_graph(others[0].subplots(), best.graph, best.display_units)
        others[0].suptitle(ranking.rows[0].name, parse_math=False)
    if history is not None:
        history.plot(others[-1].subplots())
        others[-1].suptitle("free-form history")
    return figure


def _draw_bars(axes: Axes, rows: list[Standing]) -> None:
    places, deltas = np.arange(len(rows)), [row.delta for row in rows]
    colours = [COLOURS[row.verdict] for row in rows]
    axes.hlines(places, 0, deltas, colors=colours, linewidth=2)
    axes.scatter(deltas, places, c=colours, zorder=3, clip_on=False)
    for limit in (AS_GOOD, PLAUSIBLE):
        axes.axvline(limit, color="0.8", linestyle=":", zorder=0)
    axes.set_xscale("symlog", linthresh=AS_GOOD)
    right = 1.5 * max(*deltas, PLAUSIBLE)
    ticks = [tick for tick in (0, 2, *(10**power for power in range(1, 16))) if tick < right]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_yticks(places, [f"{row.name[:50]} ({row.num_parameters})" for row in rows], parse_math=False)
    axes.set(xlim=(0, right), ylim=(len(rows) - 0.5, -0.5), ylabel="model (parameters)")
    axes.set_xlabel("delta: excess AIC, over the effect of linkage")
    shown = [
        Patch(color=COLOURS[verdict], label=verdict) for verdict in dict.fromkeys(row.verdict for row in rows)
    ]
    axes.legend(
        handles=shown,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4,
        ncols=len(shown),
        columnspacing=1,
        handlelength=1,
        frameon=False,
    )
