"""The table of mutations' ages that ``tsneural arg --ages`` writes."""

import csv
from pathlib import Path

import numpy as np
import tskit

from tsneural.arg.fit import mutation_ages
from tsneural.arg.record import Record
from tsneural.files import as_text

HEADINGS = ("contig", "position", "from", "to", "generations", "2.5%", "97.5%")


def write_ages(trees: list[Path], path: Path) -> None:
    with open(path, "w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(HEADINGS)
        for ts in map(tskit.load, trees):
            ages, contig = mutation_ages(ts), as_text(Record.of(ts).contig)
            numbers = np.column_stack([ages.mean, *ages.interval(0.95)]).tolist()
            states = ts.mutations_inherited_state, ts.mutations_derived_state
            for position, *alleles, row in zip(
                ts.sites_position[ts.mutations_site], *states, numbers, strict=True
            ):
                writer.writerow(
                    [contig, f"{position:.15g}", *map(as_text, alleles), *(f"{x:.5g}" for x in row)]
                )
