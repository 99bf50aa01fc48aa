"""Size histories as demes, tables and plots. A history named "" is that of all samples."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tsneural.arg.sizes.populations import CrossCoalescence
from tsneural.files import as_text
from tsneural.inference.size_history import QUANTILES, SizeHistory, in_units

HEADINGS = ("generations", "q05", "q25", "median", "q75", "q95")
MAX_PAIRS_PLOTTED = 10

type Between = Mapping[tuple[str, str], CrossCoalescence]


def write_histories(
    histories: Mapping[str, SizeHistory], between: Between, generation_time: float | None, path: Path
) -> None:
    """Write the kind of file that the suffix names."""
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        _write_demes(histories, generation_time, path)
    elif suffix == ".csv":
        parts = [
            (history.times, history.quantiles(QUANTILES), {"population": as_text(name)} if name else {})
            for name, history in histories.items()
        ]
        _write_table(parts, generation_time, path)
    else:
        _write_plot(histories, between, generation_time, path)


def write_cross_coalescence(between: Between, generation_time: float | None, path: Path) -> None:
    parts = [
        (cross.times, cross.bands(), {"rate": cross.rates, "first": as_text(a), "second": as_text(b)})
        for (a, b), cross in between.items()
    ]
    _write_table(parts, generation_time, path)


def _write_table(
    parts: list[tuple[np.ndarray, np.ndarray, dict[str, Any]]], generation_time: float | None, path: Path
) -> None:
    with open(path, "w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        for index, (generations, bands, others) in enumerate(parts):
            times, units = in_units(generations, generation_time)
            columns = dict(zip(HEADINGS, [generations, *bands], strict=True)) | {units: times} | others
            if index == 0:
                writer.writerow(columns)
            for row in np.broadcast(*columns.values()):
                writer.writerow(cell if isinstance(cell, str) else f"{cell:.6g}" for cell in row)


def _write_demes(histories: Mapping[str, SizeHistory], generation_time: float | None, path: Path) -> None:
    import demes

    graphs: dict[str, Any] = {}
    for name, history in histories.items():
        identifier = name if name.isidentifier() else re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
        while identifier in graphs:
            identifier += "_"
        graph = history.to_demes(name=identifier or "population", generation_time=generation_time)
        graphs[identifier] = graph.asdict()
    joined = next(iter(graphs.values())) | {"demes": [graph["demes"][0] for graph in graphs.values()]}
    if len(graphs) > 1:
        joined["description"] += ". Each deme is a history of its own: splits and migration are not inferred."
    demes.dump(demes.Graph.fromdict(joined), path)


def _write_plot(
    histories: Mapping[str, SizeHistory], between: Between, generation_time: float | None, path: Path
) -> None:
    from matplotlib.figure import Figure

    num_panels = 2 if between else 1
    figure = Figure(figsize=(6.4, 1 + 3 * num_panels), layout="constrained")
    axes = figure.subplots(num_panels, sharex=True, squeeze=False)[:, 0]
    for name, history in histories.items():
        history.plot(axes[0], label=_as_label(name or "median"), generation_time=generation_time)
    for pair in list(between)[:MAX_PAIRS_PLOTTED]:
        between[pair].plot(axes[1], label=_as_label(" and ".join(pair)), generation_time=generation_time)
    for each in axes:
        each.label_outer()
    figure.savefig(path, dpi=150)


def _as_label(name: str) -> str:
    """Matplotlib reads dollars as mathematics, and hides a label that starts with an underscore."""
    return " " * name.startswith("_") + name.replace("$", r"\$")
