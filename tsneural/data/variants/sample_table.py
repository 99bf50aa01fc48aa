"""Tables that give each sample's deme."""

import re
from collections import defaultdict

from tsneural.data.tables import Table, listed
from tsneural.data.variants.records import Source
from tsneural.errors import InputError
from tsneural.files import PathLike

SAMPLE_HEADING = re.compile(r"(sample|individual|indiv|ind|i)?s?(id|name)?s?")
DEME_HEADING = re.compile(r"(deme|pop|population|group)s?(id|name|code|label)?s?")
SEXES = {"m", "f", "u", "male", "female", "unknown"}


def is_heading(cell: str, heading: re.Pattern[str]) -> bool:
    word = "".join(filter(str.isalnum, cell.lower()))
    return len(word) > 1 and bool(heading.fullmatch(word))


def read_sample_table(path: PathLike, source: Source) -> list[tuple[str, str]]:
    """Return each sample and its deme. Headings say which column is which; without them it must be plain."""
    known, table = set(source.individuals), Table(path, min_columns=2)
    numbered = list(table)
    first = next((i for i, (_, cells) in enumerate(numbered) if known.intersection(cells)), None)
    if first is None:
        raise InputError(
            f"{path} names none of the samples of {source.name} ({listed(source.individuals, 3)}); "
            "give one sample and its deme on each line"
        )
    # Rows above the first known sample are titles and headings, or samples that the data lack.
    width, labels = len(numbered[first][1]), {cell for _, cells in numbered[first:] for cell in cells[1:]}
    titles = [
        i
        for i, (_, cells) in enumerate(numbered[:first])
        if (len(cells) != width or _has_heading(cells)) and not (len(cells) > 1 and labels >= set(cells[1:]))
    ]
    start = max(titles, default=-1) + 1
    headings = numbered[start - 1][1] if start and _has_heading(numbered[start - 1][1]) else []
    rows = [cells for _, cells in numbered[start:]]
    if _is_numbered(rows, known):
        rows = [cells[1:] for cells in rows]
        headings = headings[len(headings) == width :]  # R gives its row names a blank heading, or none
    elif headings and len(headings) == width - 1 and not known.intersection(cells[0] for cells in rows):
        headings = ["", *headings]
    elif len(headings) == width - 1 and not any(is_heading(cell, SAMPLE_HEADING) for cell in headings):
        headings = ["sample", *headings] if headings else []
    name_columns = _name_columns(path, headings, rows, known)
    demes = _demes(path, headings, rows, name_columns, table.was_split_at_spaces)
    pairs = list(zip(_column(rows, name_columns[0]), demes, strict=True))
    for (number, cells), pair in zip(numbered[start:], pairs, strict=True):
        if not all(pair):
            raise InputError(f"{path}, line {number}: expected a sample and its deme, found {listed(cells)}")
    return [pair for pair in pairs if pair[1] != "Ignore"]  # EIGENSTRAT's word for leaving a sample out


def _has_heading(cells: list[str]) -> bool:
    return any(is_heading(cell, SAMPLE_HEADING) or is_heading(cell, DEME_HEADING) for cell in cells)


def _column(rows: list[list[str]], index: int) -> list[str]:
    return [cells[index] if index < len(cells) else "" for cells in rows]


def _is_numbered(rows: list[list[str]], known: set[str]) -> bool:
    """Whether the first column counts the rows, and the second has the samples."""
    numbers, names = _column(rows, 0), _column(rows, 1)
    is_counting = any(numbers == [str(i + first) for i in range(len(rows))] for first in (0, 1))
    has_names = len(known.intersection(names)) >= len(known.intersection(numbers)) and known.intersection(
        names
    )
    return is_counting and len(rows[0]) > 2 and bool(has_names)


def _name_columns(path: PathLike, headings: list[str], rows: list[list[str]], known: set[str]) -> list[int]:
    """Return the column of the samples, and any that repeat it, as PLINK's families may."""
    columns = [_column(rows, index) for index in range(max(map(len, rows)))]
    matches = [len(known.intersection(column)) for column in columns]
    headed = [
        i
        for i, cell in enumerate(headings[: len(columns)])
        if is_heading(cell, SAMPLE_HEADING) and matches[i]
    ]
    choices = headed or [
        i for i in range(len(columns)) if not is_heading("".join(headings[i : i + 1]), DEME_HEADING)
    ]
    most = max((matches[i] for i in choices), default=0)
    best = [i for i in choices if matches[i] == most]
    if not most or (len(columns) > 2 and any(columns[i] != columns[best[0]] for i in best)):
        raise InputError(
            f"{path}: cannot tell which column holds the samples; give it alone the heading 'sample'"
        )
    return [i for i, column in enumerate(columns) if column == columns[best[0]]]


def _demes(
    path: PathLike, headings: list[str], rows: list[list[str]], name_columns: list[int], is_spaced: bool
) -> list[str]:
    widths = set(map(len, rows))
    headed = [i for i, cell in enumerate(headings) if is_heading(cell, DEME_HEADING)]
    others = [i for i in range(max(widths)) if i not in name_columns and any(_column(rows, i))]
    if len(others) > 1 and not headed:  # R's row names have a blank heading, and EIGENSTRAT gives the sex
        others = [i for i in others if headings[i : i + 1] != [""]] or others
        others = [i for i in others if not {cell.lower() for cell in _column(rows, i)} <= SEXES] or others
    if headed and (not is_spaced or max(widths) <= len(headings)):
        return _column(rows, headed[0])
    if not headed and len(others) < 2:
        return _column(rows, others[0] if others else name_columns[0] + 1)
    first = headed[0] if headed else others[0]
    words = _column(rows, first)
    rests = [" ".join(filter(None, cells[first : others[-1] + 1])) for cells in rows]
    rests_of_word = defaultdict(set)
    for word, rest in zip(words, rests, strict=True):
        rests_of_word[word].add(rest)
    first_decides = all(
        len(own) == 1 for own in rests_of_word.values()
    )  # every reading gives the same groups
    if first > name_columns[0]:
        is_last = first == len(headings) - 1
        if is_spaced and (is_last or (not headings and (first_decides or len(widths) > 1))):
            return rests  # names with spaces in them
        if not is_spaced and first_decides:
            return words
    raise InputError(
        f"{path}: cannot tell which column holds the demes; give it the heading 'deme', and separate the "
        "columns by tabs if names have spaces"
    )
