"""SHAPEIT's and Relate's ``.haps`` files, with their ``.sample`` files, as a source of records."""

import functools
import os
import re
from collections.abc import Iterator

import numpy as np

from tsneural.data.formats import HAPS_SUFFIX, open_text
from tsneural.data.genome import Region
from tsneural.data.tables import Table, parse_position
from tsneural.data.variants.records import ABSENT, MISSING, Records, Source, snp_records
from tsneural.errors import InputError

CHARACTERS_PER_CHUNK = 2**21
_INVALID = -3
_CALL_OF_LETTER = np.full(256, _INVALID, np.int8)
_CALL_OF_LETTER[list(b"01?.-")] = 0, 1, MISSING, MISSING, ABSENT


def open_haps(path: str) -> Source:
    """Open a ``.haps`` file. Its samples are in the ``.sample`` file of the same name."""
    stem = HAPS_SUFFIX.sub("", path)
    choices = [f"{stem}.{suffix}" for suffix in ("sample", "samples", "sample.gz", "samples.gz")]
    table = next(filter(os.path.isfile, choices), None)
    if table is None:
        raise InputError(f"{path} needs the names of its samples; put them beside it, in {choices[0]}")
    rows = [cells for _, cells in Table(table, min_columns=2)]
    if len(rows) < 3 or rows[1][0] != "0":
        raise InputError(f"{table} must have a line of headings, a line of zeros, and then the samples")
    firsts, seconds = zip(*((cells[0], cells[:2][-1]) for cells in rows[2:]), strict=True)
    # PLINK puts the family first. Relate marks a haploid, which has one column, by NA as its second name.
    has_individuals = (
        "NA" not in seconds and len(set(seconds)) == len(seconds) and rows[0][1:2] != ["missing"]
    )
    ploidy = np.where(np.array(seconds) == "NA", 1, 2)
    read = functools.partial(_read, path, ploidy)
    return Source(path, seconds if has_individuals else firsts, read, "")


def _read(path: str, ploidy: np.ndarray, chosen: np.ndarray, _: Region) -> Iterator[Records]:
    columns = (np.cumsum(ploidy) - ploidy)[chosen, None] + np.minimum([0, 1], ploidy[chosen, None] - 1)
    number, width = 0, int(ploidy.sum())
    with open_text(path) as stream:
        while lines := stream.readlines(CHARACTERS_PER_CHUNK):
            numbered = enumerate(lines, number + 1)
            rows = [_parse_line(line, width, f"{path}, line {i}") for i, line in numbered if line.strip()]
            number += len(lines)
            if rows:
                contigs, positions, alleles, calls, starred = zip(*rows, strict=True)
                genotypes = np.array(calls)[:, columns]
                genotypes[:, ploidy[chosen] == 1, 1] = ABSENT
                unphased = np.array(starred)[:, columns].any(axis=2)
                yield snp_records(contigs, positions, alleles, genotypes, unphased)


def _parse_line(line: str, width: int, place: str) -> tuple[str, float, tuple, np.ndarray, np.ndarray]:
    *fixed, rest = line.split(None, 5)
    letters = np.frombuffer(rest.encode().translate(None, b" \t\n"), np.uint8)
    is_star = letters == ord("*")  # follows each allele of an unphased call
    calls = _CALL_OF_LETTER[letters[~is_star]]
    position = parse_position(fixed[2]) if len(fixed) == 5 else None
    if position is None or len(calls) != width or calls.min() == _INVALID:
        raise InputError(
            f"{place}: expected a contig, a name, a position, two alleles and {width:,} calls of 0 or 1, as "
            "the .sample file says; the file may be truncated, or the two may not belong together"
        )
    # Some programs write 1:500_C_T in the first column, and IMPUTE writes dashes.
    contig = re.sub(r":\d+[_:].*|^-+$", "", fixed[0])
    return contig, position, (*fixed[3:], ""), calls, np.roll(is_star, -1)[~is_star]
