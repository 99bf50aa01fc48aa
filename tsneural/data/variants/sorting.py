"""Records in the order of their positions, by way of a temporary file."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from tsneural.data.variants.records import Records, records_per_chunk
from tsneural.errors import InputError

MAX_RECORDS = 20_000_000


def in_order(chunks: Iterable[Records], name: str) -> Iterator[Records]:
    """Yield the records of ``chunks`` by contig, in the order of first mention, and then by position."""
    too_much = InputError(
        f"{name} is out of order, and has over {MAX_RECORDS:,} records or a ploidy that rises; "
        "sort it (bcftools sort)"
    )
    numbers: dict[str, int] = {}
    contigs, positions, row = [], [], None
    with tempfile.TemporaryFile() as spool:
        for records in chunks:
            fields = {key: value for key, value in records._asdict().items() if key not in _RUN_FIELDS}
            fields = {key: value for key, value in fields.items() if value is not None}
            layout = np.dtype([(key, value.dtype, value.shape[1:]) for key, value in fields.items()])
            contigs.append(np.empty(len(records.positions), np.int32))
            positions.append(records.positions)
            if (row is not None and layout != row) or sum(map(len, contigs)) > MAX_RECORDS:
                raise too_much
            row = layout
            for contig, run in records.runs():
                contigs[-1][run] = numbers.setdefault(contig, len(numbers))
            spool.write(np.rec.fromarrays(list(fields.values()), dtype=row).tobytes())
        if row is None:
            return
        spool.flush()
        stored, names, contig_of = np.memmap(spool, row, "r"), list(numbers), np.concatenate(contigs)
        order = np.lexsort((np.concatenate(positions), contig_of))
        step = records_per_chunk(stored["calls"][0].size)
        for start in range(0, len(order), step):
            rows = order[start : start + step]
            runs = np.flatnonzero(np.diff(contig_of[rows], prepend=-1))
            columns = {key: np.array(stored[key][rows], order="C") for key in fields}
            yield Records([names[number] for number in contig_of[rows[runs]]], runs, **columns)


_RUN_FIELDS = ("contigs", "contig_starts")
