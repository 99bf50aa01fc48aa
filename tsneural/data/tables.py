"""Rows and numbers of the small text tables that people and spreadsheets write."""

import csv
import math
import re
from collections.abc import Iterable, Iterator

from tsneural.errors import InputError
from tsneural.files import PathLike, read_text

MAX_TABLE_CHARACTERS = 500_000_000
MAX_LINE_CHARACTERS = 100_000

_WORD = re.compile(r'"[^"]*"|\S+')
_GROUPED_DIGITS = re.compile(r"\d{1,3}(?:([,' \u00a0\u202f])\d{3})(?:\1\d{3})*|\d{1,3}(?:\.\d{3}){2,}")


def read_rows(path: PathLike, *, min_columns: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is neither blank nor a ``#`` comment.

    Cells are separated by tabs, semicolons or commas. A row that has fewer than ``min_columns``
    of those is split at spaces.
    """
    lines = read_text(path, max_characters=MAX_TABLE_CHARACTERS).split("\n")
    if max(map(len, lines)) > MAX_LINE_CHARACTERS:
        raise InputError(f"{path} is not a table: it has a line of over {MAX_LINE_CHARACTERS:,} characters")
    ends = [line for line in lines[:50] + lines[-50:] if line.strip() and not _is_comment(line)]
    separator = _separator(ends[-1]) if ends else "\t"
    width = max((sum(map(bool, _cells(line, separator))) for line in ends), default=0)
    for number, line in enumerate(lines, 1):
        if _is_comment(line):
            continue
        cells = _cells(line, separator)
        if "" in cells:
            # Empty cells keep their place in a row that lacks a value; in a full row they only align columns.
            filled = [cell for cell in cells if cell]
            cells = filled if len(filled) >= width or len(filled) < 2 else cells
        if len(cells) < min_columns:
            cells = [
                word.strip('"') for word in _WORD.findall(" ".join(cells) if separator in line else line)
            ]
        if any(cells):
            yield number, cells


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", '"#', "sep="))


def _cells(line: str, separator: str) -> list[str]:
    if '"' in line:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    cells = line.split(separator)
    return [cell.strip() for cell in cells] if " " in line or not line.isascii() else cells


def _separator(line: str) -> str:
    for separator in "\t;":
        if separator in line:
            return separator
    commas_inside_numbers = len(line.split()) > 1 and not re.search(r"(?<!\d),|,(?!\d)", line)
    return "," if "," in line and not commas_inside_numbers else "\t"


def parse_position(cell: str) -> float | None:
    """Return a whole number of bases, written as ``1000000``, ``1,000,000`` or ``1e6``, or else None."""
    if cell.isdecimal() and len(cell) < 16:
        return float(cell)
    if _GROUPED_DIGITS.fullmatch(cell):
        cell = re.sub(r"\D", "", cell)
    elif re.fullmatch(r"\d{1,3}\.\d{3}", cell):
        return None  # 1.000 is one or a thousand
    value = parse_decimal(cell)
    return value if value is not None and 0 <= value < 1e15 and value.is_integer() else None


def parse_decimal(cell: str) -> float | None:
    """Return a finite number, written with a decimal point or a decimal comma, or else None."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def listed(names: Iterable[object], limit: int = 6) -> str:
    """Return the first few names, for a message."""
    texts = [str(name)[:60] for name in names]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more if texts else "none"
