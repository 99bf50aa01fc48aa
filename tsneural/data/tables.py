"""Rows and numbers of the small text tables that people and spreadsheets write."""

import csv
import functools
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tsneural.errors import InputError
from tsneural.files import PathLike, read_text

MAX_TABLE_CHARACTERS = 500_000_000
MAX_LINE_CHARACTERS = 100_000

WHOLE = "[0-9]{1,15}+"
DECIMAL = r"[0-9]{1,15}+(?:\.[0-9]{0,40}+)?+(?:[eE][-+]?[0-9]{1,2})?+"

_PLAIN_CELL = "[-+./0-9:A-Z_a-z|]{1,200}+"
_PEEK = 53 * MAX_LINE_CHARACTERS  # holds 50 whole lines
_WORD = re.compile(r'"[^"]*"|\S+')
_GROUPED_DIGITS = re.compile(r"\d{1,3}(?:([,' \u00a0\u202f])\d{3})(?:\1\d{3})*|\d{1,3}(?:\.\d{3}){2,}")


class Table:
    """Yields the line number and the cells of each row that is neither blank nor a ``#`` comment.

    Cells are separated by tabs, semicolons or commas. A row that has fewer than ``min_columns``
    of those is split at spaces.
    """

    def __init__(self, path: PathLike, *, min_columns: int) -> None:
        self._path, self._min_columns = path, min_columns
        self._text = read_text(path, max_characters=MAX_TABLE_CHARACTERS) + "\n"
        self._start = self._end = self._number = 0  # of the last line read
        self.was_split_at_spaces = False  # any row so far
        lines = self._text[:_PEEK].split("\n", 50)[:50] + self._text[-_PEEK:].rsplit("\n", 51)[-51:]
        ends = [self._checked(line) for line in lines if line.strip() and not _is_comment(line)]
        self._separator = _separator(ends[-1]) if ends else "\t"
        self._width = max((sum(map(bool, _cells(line, self._separator))) for line in ends), default=0)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        while self._end < len(self._text):
            self._start, self._end = self._end, self._text.index("\n", self._end) + 1
            self._number += 1
            line = self._checked(self._text[self._start : self._end - 1])
            if not _is_comment(line) and any(cells := self._split(line)):
                yield self._number, cells

    def take_alike(self, width: int, same: int | None, kinds: tuple[tuple[int, str], ...]) -> np.ndarray:
        """Take at once the rows that follow the last one, while they are as plain as a program writes them.

        They have ``width`` cells, and the last row's cell in the column ``same``. ``kinds`` gives the
        columns to return, each with ``WHOLE`` or ``DECIMAL``.
        """
        run = _plain_rows(width, same, kinds, self._separator).match(self._text, self._start)
        if run is None:
            return np.empty((0, len(kinds)))
        lines = self._text[self._end : run.end()].splitlines()
        self._end, self._number = run.end(), self._number + len(lines)
        return np.loadtxt(lines, delimiter=run["gap"], usecols=[column for column, _ in kinds], comments=None)

    def _checked(self, line: str) -> str:
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{self._path} is not a table: it has a line of over {MAX_LINE_CHARACTERS:,} characters"
            )
        return line

    def _split(self, line: str) -> list[str]:
        cells = _cells(line, self._separator)
        if "" in cells:
            # Empty cells keep their place in a row that lacks a value; in a full row they only align columns.
            filled = [cell for cell in cells if cell]
            cells = filled if len(filled) >= self._width or len(filled) < 2 else cells
        if len(cells) >= self._min_columns:
            return cells
        self.was_split_at_spaces |= " " in line.strip() and '"' not in line
        return [
            word.strip('"') for word in _WORD.findall(" ".join(cells) if self._separator in line else line)
        ]


@functools.lru_cache
def _plain_rows(
    width: int, same: int | None, kinds: tuple[tuple[int, str], ...], separator: str
) -> re.Pattern:
    """A row, and then enough like it to repay a call of numpy."""
    first = [dict(kinds).get(column, _PLAIN_CELL) for column in range(width)]
    later = first.copy()
    if same is not None:
        first[same], later[same] = f"(?P<same>{_PLAIN_CELL})", "(?P=same)"
    first_row = f"{first[0]}(?P<gap>[ {separator}])" + "(?P=gap)".join(first[1:])
    return re.compile(f"{first_row}\n(?:{'(?P=gap)'.join(later)}\n){{8,65536}}+")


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


def true_or_false(name: str, value: object) -> bool | None:
    """Return the value of a keyword that overrules the inspection, or None to leave the choice to it."""
    if value is not None and not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True, False or None, not {value!r}")
    return None if value is None else bool(value)
