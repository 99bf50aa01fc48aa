"""A DFE at a glance: the distribution and its classes, then data, model and residuals."""

import itertools
import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsneural.errors import InputError
from tsneural.plot.fit import beside_the_spectra
from tsneural.sfs.dfe import DfeFit
from tsneural.sfs.dfe.distributions import CLASS_EDGES, LETHAL
from tsneural.sfs.dfe.mixture import BENEFICIAL

WEAKEST = 0.01  # in 2Ns
STEPS_PER_DECADE = 3
UNSEEN = "0.6"


def plot_dfe(dfe: DfeFit) -> Figure:
    """Draw a distribution of fitness effects with its 95% band, beside the spectra.

    Args:
        dfe: the result of ``tsneural.fit_dfe``.

    Returns:
        A matplotlib ``Figure``. What the data cannot see is grey.

    Example:
        >>> tsneural.plot_dfe(dfe).savefig("dfe.png")
    """
    if not isinstance(dfe, DfeFit):
        raise InputError("plot_dfe takes the result of fit_dfe; for a demography use plot_fit")
    figure, left = beside_the_spectra(dfe, least_rows=1.9)
    distribution, classes = left.subplots(2, height_ratios=(3, 2))
    _draw_distribution(distribution, dfe)
    _draw_classes(classes, dfe)
    return figure


def _draw_distribution(axes: Axes, dfe: DfeFit) -> None:
    per_s = 2 * dfe.reference_size
    horizon = dfe.horizon * per_s
    first, last = min(WEAKEST, horizon / 100), max(LETHAL * per_s, 10 * horizon)
    seen, unseen = (
        np.geomspace(low, high, math.ceil(STEPS_PER_DECADE * math.log10(high / low)) + 1)
        for low, high in ((first, horizon), (horizon, last))
    )
    values, lows, highs = np.array([dfe.share(edge)[:3] for edge in seen * (1 - 1e-9)]).T
    beyond = np.array([dfe.share(edge)[:3] for edge in unseen]).T
    axes.fill_between(seen, lows, highs, color="C0", alpha=0.3, linewidth=0, label="95% band")
    axes.semilogx(seen, values, color="C0")
    axes.fill_between(unseen, *beyond[1:], color=UNSEEN, alpha=0.3, linewidth=0, label="past the horizon")
    axes.semilogx(unseen, beyond[0], "--", color=UNSEEN)
    axes.set(xlabel="harm, 2Ns", ylabel="share of mutations more harmful", xlim=(first, last), ylim=(0, 1))
    to_s_and_back = (lambda x: np.divide(x, per_s)), (lambda s: np.multiply(s, per_s))
    axes.secondary_xaxis("top", functions=to_s_and_back).set_xlabel("s")
    axes.legend(fontsize="small")


def _draw_classes(axes: Axes, dfe: DfeFit) -> None:
    spans = list(itertools.pairwise((0, *CLASS_EDGES, math.inf)))
    names = [f"{low:g} to {high:g}" if high < math.inf else f"over {low:g}" for low, high in spans]
    shares = [dfe.share(*span) for span in spans]
    colours, rows = [UNSEEN if share.extrapolated else "C0" for share in shares], [s[:3] for s in shares]
    if BENEFICIAL in dfe.values:
        names, colours = ["beneficial", *names], ["C2", *colours]
        rows.insert(0, (dfe.values[BENEFICIAL], *dfe.intervals[BENEFICIAL]))
    values, lows, highs = np.array(rows).T
    axes.bar(names, values, yerr=np.abs([values - lows, highs - values]), color=colours, capsize=3)
    axes.set(xlabel="harm, 2Ns", ylabel="share of mutations")
    axes.tick_params("x", labelsize="small")
