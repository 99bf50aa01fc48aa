"""A fit's numbers as text."""

import math
from collections.abc import Container, Mapping, Sequence

import numpy as np

from tsneural.inference.units import text_table


def estimates_table(
    heading: str,
    names: Sequence[str],
    numbers: np.ndarray,
    units: Sequence[str],
    labels: Mapping[str, Container[str]],
) -> list[str]:
    """Return lines for rows of value, standard error, low and high. Each label marks the names it holds."""
    rows = [[heading, "value", "std. error", "95% low", "high", "unit", ""]]
    for name, (value, error, low, high), unit in zip(names, numbers, units, strict=True):
        cells = [f"{value:.6g}", _short(error, 3) if 0 < error < math.inf else "-"]
        cells += ["-" if low == high else _short(end, 4) for end in (low, high)]
        rows.append([name, *cells, unit, ", ".join(key for key, marked in labels.items() if name in marked)])
    return text_table(rows, numeric=range(1, 5))


def _short(number: float, digits: int) -> str:
    """Round to significant digits, but write thousands out."""
    return f"{float(f'{number:.{digits}g}'):.7g}"


def residuals_table(
    axes: Sequence[str], observed: np.ndarray, expected: np.ndarray, residuals: np.ndarray
) -> str:
    """Return tab-separated text, without the entries whose residual is NaN."""
    # The prefix keeps a spreadsheet from reading a deme's name as a formula.
    headings = [*("count_" + "_".join(name.split()) for name in axes), "observed", "expected", "residual"]
    kept = np.nonzero(~np.isnan(residuals))
    form = "%d\t" * len(axes) + "%.10g\t%.7g\t%.4g\n"
    columns = (column.tolist() for column in (*kept, observed[kept], expected[kept], residuals[kept]))
    return "\t".join(headings) + "\n" + "".join(form % row for row in zip(*columns, strict=True))


def rough_duration(seconds: float) -> str:
    if seconds < 90:
        return "a minute" if seconds > 45 else "half a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
