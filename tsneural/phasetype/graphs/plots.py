"""The picture of a graph. Only plotting imports this module."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from tsneural.errors import InputError
from tsneural.phasetype.graphs.exploration import StateSpace
from tsneural.phasetype.graphs.lumping import jumps_from

MAX_STATES = 300
MAX_LABELLED_EDGES = 80
BEND = 0.15


def plot_graph(space: StateSpace, rates: np.ndarray, ax: Axes | None) -> Axes:
    if len(space.states) > MAX_STATES:
        raise InputError(f"the graph has {len(space.states):,} states; a plot shows up to {MAX_STATES}")
    columns = jumps_from(space.start > 0, space.sources, space.targets).clip(0)
    heights = np.bincount(columns)
    rows = np.array([np.sum(columns[:i] == column) for i, column in enumerate(columns)])
    labels = [",".join(map(str, state)) for state in space.states.tolist()]
    spacing = 1.3 + 0.1 * max(map(len, labels))
    places = np.column_stack([spacing * columns, (heights[columns] - 1) / 2 - rows])
    size = np.minimum([spacing * len(heights), heights.max() + 0.6], 40)
    ax = ax or plt.subplots(figsize=tuple(size), layout="constrained")[1]
    is_absorbing = np.bincount(space.sources, minlength=len(labels)) == 0
    boxes = []
    for (x, y), label, chance, ends in zip(places, labels, space.start, is_absorbing, strict=True):
        colour = "#b9d8ee" if chance else "0.75" if ends else "white"
        boxes.append(ax.text(x, y, label, ha="center", va="center", bbox={"boxstyle": "round", "fc": colour}))
    pairs, inverse = np.unique([space.sources, space.targets], axis=1, return_inverse=True)
    for (source, target), rate in zip(pairs.T, np.bincount(inverse.ravel(), rates), strict=True):
        start, end = places[source], places[target]
        returns = ((pairs[0] == target) & (pairs[1] == source)).any()
        bend = BEND if returns or columns[target] != columns[source] + 1 else 0
        arrow = {"arrowstyle": "-|>", "color": "0.4", "connectionstyle": f"arc3,rad={bend}"}
        ends = {"patchA": boxes[source].get_bbox_patch(), "patchB": boxes[target].get_bbox_patch()}
        ax.annotate("", tuple(end), tuple(start), arrowprops=arrow | ends)
        if pairs.shape[1] <= MAX_LABELLED_EDGES:
            x, y = 0.6 * start + 0.4 * end + 0.48 * bend * (end - start)[::-1] * [1, -1]
            backing = {"fc": "white", "ec": "none", "pad": 1}
            ax.text(x, y, f"{rate:.3g}", ha="center", va="center", size="small", color="C0", bbox=backing)
    reach = heights.max() / 2
    ax.set(xlim=(-spacing / 2, spacing * (len(heights) - 0.5)), ylim=(-reach, reach), aspect="equal")
    ax.set_axis_off()
    return ax
