"""The units of parameters, and how to show those that rest on an arbitrary scale."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    import demes

    from tsneural.demography import Model

SIZE, RATE, PROPORTION = "individuals", "per generation", "proportion"
RELATIVE_SIZE, RELATIVE_TIME, RELATIVE_RATE = "N_ref", "2 N_ref generations", "per 2 N_ref generations"

RELATIVE_MARK = "# Relative: "


class Units(NamedTuple):
    """``stored`` are the units of the values as a result holds them, one for each parameter.

    Tables and figures multiply the values by ``factors``, which gives them the units ``shown``. If
    values are only relative, ``remark`` says to what, and ``reference_size`` is N_ref if there is one.
    """

    stored: tuple[str, ...]
    shown: tuple[str, ...]
    factors: tuple[float, ...]
    remark: str = ""
    reference_size: float | None = None

    @classmethod
    def absolute(cls, labels: Sequence[str]) -> Self:
        return cls(tuple(labels), tuple(labels), (1.0,) * len(labels))

    def extended(self, *labels: str) -> Self:
        """Return these units, followed by absolute ones."""
        return self._replace(
            stored=self.stored + labels,
            shown=self.shown + labels,
            factors=self.factors + (1.0,) * len(labels),
        )

    def record(self, names: Sequence[str], estimates: dict[str, np.ndarray]) -> dict[str, object]:
        """Return estimates (a row for each parameter) by name, with their units, for JSON."""

        def table(labels: tuple[str, ...], factors: np.ndarray) -> dict[str, object]:
            columns: dict[str, Any] = {"units": labels}
            for key, rows in estimates.items():
                columns[key] = np.ma.masked_invalid((rows.T * factors).T).tolist()  # masked becomes None
            return {key: dict(zip(names, rows, strict=True)) for key, rows in columns.items()}

        relative = {"remark": self.remark, "reference_size": self.reference_size}
        return table(self.stored, np.ones(len(names))) | {
            "relative": relative | table(self.shown, np.array(self.factors)) if self.remark else None
        }

    def marked_yaml(self, yaml: str) -> str:
        """Return a model's YAML under a comment that says if it is relative, in place of any older one."""
        lines = [line for line in yaml.splitlines(keepends=True) if not line.startswith(RELATIVE_MARK)]
        return "".join([f"{RELATIVE_MARK}{self.remark}.\n"] * bool(self.remark) + lines)

    def marked_graph(self, graph: demes.Graph) -> demes.Graph:
        """Say in a graph's metadata if it is relative, in place of any older remark, and return it."""
        others = dict(graph.metadata)
        ours = {key: value for key, value in others.pop("tsneural", {}).items() if key != "relative"}
        if self.remark:
            ours["relative"] = self.remark
        graph.metadata = others | ({"tsneural": ours} if ours else {})
        return graph


def is_marked_relative(graph: demes.Graph, yaml: str) -> bool:
    """Return whether a graph, or the text that it came from, is the result of a fit without uL."""
    ours = graph.metadata.get("tsneural")
    return (isinstance(ours, dict) and "relative" in ours) or f"\n{RELATIVE_MARK}" in f"\n{yaml}"


def model_units(model: Model) -> Units:
    """Return the units in which a model's graph has its parameters."""
    history = model.history
    epochs = [epoch for deme in history.demes for epoch in deme.epochs]
    spans: list[Any] = [*epochs, *history.migrations]
    mixers: list[Any] = [*history.demes, *history.pulses]
    times = [time for span in spans for time in (span.start_time, span.end_time)]
    indices = {
        PROPORTION: [i for owner in mixers for i in owner.proportions],
        RATE: [migration.rate for migration in history.migrations],
        model.graph().time_units: [i for i in (*times, *(p.time for p in history.pulses)) if i is not None],
        SIZE: [i for epoch in epochs for i in (epoch.start_size, epoch.end_size)],
    }
    labels, matrix = np.full(len(model.names), "", object), history.numbers.affine(len(model.names))[1]
    for label, rows in indices.items():
        labels[matrix[rows].any(axis=0)] = label
    for (field, _), (parameter, _) in history.coefficients.free.items():
        labels[parameter] = {"s": RATE, "gamma": "2 N s"}.get(field, "")
    return Units.absolute(labels.tolist())


def relative_units(model: Model, reference_size: float | None) -> Units:
    """Return a model's units when the data give no scale, as ratios to the root's size if that is fixed."""
    labels, size = model_units(model).stored, reference_size or 1.0
    conversions = {
        SIZE: (RELATIVE_SIZE, 1 / size),
        model.graph().time_units: (RELATIVE_TIME, 1 / (2 * size * model.history.generation_time)),
        RATE: (RELATIVE_RATE, 2 * size),
    }
    stored = [f"{label} (relative)" if label in conversions else label for label in labels]
    remark = "without uL, sizes, times and rates are only relative to "
    if reference_size is None:
        return Units.absolute(stored)._replace(remark=remark + "those that the model holds fixed")
    shown, factors = zip(*(conversions.get(label, (label, 1.0)) for label in labels), strict=True)
    remark += f"the root's size, N_ref, for which the model's {size:g} is a placeholder"
    return Units(tuple(stored), shown, factors, remark, reference_size)


def text_table(rows: Sequence[Sequence[str]], numeric: range) -> list[str]:
    """Return the lines of a table whose ``numeric`` columns are aligned on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if i in numeric else '<'}{width}" for i, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats, strict=True)).rstrip() for row in rows]
