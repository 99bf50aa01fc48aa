"""dadi's table of SNPs as a source of records.

The table has each deme's counts of two alleles. They are dealt to made-up individuals, so that the one
reader serves it too.
"""

import array
import functools
from collections.abc import Iterator

import numpy as np

from tsneural.data.genome import Region
from tsneural.data.tables import Table, listed, parse_position
from tsneural.data.variants.records import MISSING, Records, Source, records_per_chunk, snp_records
from tsneural.errors import InputError

MAX_COUNT = 100_000


def open_snp_table(path: str) -> Source:
    """Open a table headed: ingroup, outgroup, Allele1, the demes, Allele2, the demes, and the SNP's name."""
    rows = iter(Table(path, min_columns=6))
    headings = next((cells for _, cells in rows if "allele2" in map(str.lower, cells)), [])
    middle = [heading.lower() for heading in [*headings, "allele2"]].index("allele2")
    demes, end = headings[3:middle], 2 * middle - 2
    if not demes or len(set(demes)) < len(demes) or headings[middle + 1 : end] != demes:
        raise InputError(
            f"{path}: the headings must name the same demes, in order, after Allele1 and Allele2"
        )
    counts, alleles, names = array.array("i"), [], []
    for number, cells in rows:
        if cells == headings:
            continue
        numbers = cells[3:middle] + cells[middle + 1 : end]
        if len(cells) < end or not all(n.isdecimal() and len(n) < 9 and int(n) <= MAX_COUNT for n in numbers):
            raise InputError(
                f"{path}, line {number}: expected two alleles, each with a whole number of copies in "
                f"{listed(demes)}, but found {listed(cells)}"
            )
        counts.extend(map(int, numbers))
        outgroup = cells[1][1] if len(cells[1]) == 3 else cells[1]  # the base between its two neighbours
        alleles.append((cells[2], cells[middle], outgroup))
        names.append(cells[end:])
    table = np.array(counts).reshape(-1, 2, len(demes))
    if not table.any():
        raise InputError(f"{path} has no SNPs under its headings")
    # Counts that are all even come from homozygotes, which the inspection must see.
    ploidy = 1 if (table % 2).any() else 2
    sizes = np.maximum(table.sum(axis=1).max(axis=0) // ploidy, 1)
    members = [(deme, i) for deme, size in zip(demes, sizes, strict=True) for i in range(size)]
    return Source(
        path,
        tuple(f"{deme} {i}" for deme, i in members),
        functools.partial(_read, *_places(names), alleles, table // ploidy, sizes, ploidy),
        "the outgroup column",
        demes=tuple(deme for deme, _ in members),
        has_individuals=False,
    )


def _places(names: list[list[str]]) -> tuple[list[str], list]:
    """Return the contigs and positions that the SNPs' names give, or else the numbers of their rows."""
    positions = [parse_position(name[-1]) if len(name) > 1 else None for name in names]
    if None in positions:
        return [""] * len(names), list(range(1, len(names) + 1))
    return ["_".join(name[:-1]) for name in names], positions


def _read(
    contigs: list[str],
    positions: list[float],
    alleles: list[tuple[str, str, str]],
    table: np.ndarray,
    sizes: np.ndarray,
    ploidy: int,
    chosen: np.ndarray,
    _: Region,
) -> Iterator[Records]:
    deme = np.repeat(np.arange(len(sizes)), sizes)[chosen]
    rank = chosen - (np.cumsum(sizes) - sizes)[deme]
    step = records_per_chunk(len(chosen))
    for start in range(0, len(table), step):
        rows = slice(start, start + step)
        first, second = np.moveaxis(table[rows][:, :, deme], 1, 0)
        calls = np.where(rank < first + second, rank >= first, MISSING).astype(np.int8)
        genotypes = np.repeat(calls[:, :, None], ploidy, axis=2)
        yield snp_records(
            contigs[rows], positions[rows], alleles[rows], genotypes, np.ones(calls.shape, bool)
        )
