"""The records of a BCF file, read from its start."""

import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from tsneural.data.variants import bcf_parser
from tsneural.data.variants.records import (
    MAX_ALLELES,
    MAX_PLOIDY,
    Records,
    describe_letters,
    records_per_chunk,
)
from tsneural.data.variants.vcf_parser import HIGHER_PLOIDY, PARSED, PROBLEMS
from tsneural.errors import InputError

MAGIC = b"BCF\x02\x02"
PREAMBLE_BYTES = 9  # the magic and the header's length; the text header of VCF follows
BYTES_PER_CHUNK = 2**21
MAX_RECORD_BYTES = 2**28


class _Header(NamedTuple):
    contigs: dict[int, str]
    keys: tuple[int, int, int]  # as parse_records takes them


def read_bcf(stream: BinaryIO, path: str, num_samples: int, chosen: np.ndarray) -> Iterator[Records]:
    """Yield the records of a decompressed BCF file, for the ``chosen`` samples."""
    damaged = InputError(f"{path} is truncated or damaged; copy or write it again")
    preamble = stream.read(PREAMBLE_BYTES)
    if not preamble.startswith(MAGIC):
        raise InputError(f"{path} is not in version 2.2 of BCF; convert it to VCF")
    text = stream.read(min(int.from_bytes(preamble[len(MAGIC) :], "little"), MAX_RECORD_BYTES))
    header = _read_header(text.decode(errors="replace"), num_samples)
    data, step = np.empty(0, np.uint8), records_per_chunk(len(chosen))
    while len(data) < MAX_RECORD_BYTES and (more := stream.read(max(BYTES_PER_CHUNK, len(data)))):
        data = np.concatenate([data, np.frombuffer(more, np.uint8)])
        try:
            starts = bcf_parser.find_records(data)
            for first in range(0, len(starts) - 1, step):
                yield _parse(data, starts[first : first + step + 1], header, chosen, path)
        except IndexError, KeyError:
            raise damaged from None
        data = data[starts[-1] :]
    if len(data):
        raise damaged


def _read_header(text: str, num_samples: int) -> _Header:
    """Records name contigs and keys by number: the line's IDX, or else the order of first mention."""
    contigs: dict[str, int] = {}
    keys = {"PASS": bcf_parser.PASS}
    for kind, fields in re.findall("^##(contig|FILTER|INFO|FORMAT)=(<.*)", text, re.MULTILINE):
        numbers = contigs if kind == "contig" else keys
        if name := re.search(r"[<,]\s*ID=([^,>]+)", fields):
            stated = re.search(r"[<,]\s*IDX=([0-9]{1,9})[,>]", re.sub(r'"(?:\\.|[^"\\])*+"?', "", fields))
            numbers.setdefault(name[1], int(stated[1]) if stated else len(numbers))
    names = {number: name for name, number in contigs.items()}
    return _Header(names, (keys.get("AA", -1), keys.get("GT", -1), num_samples))


def _parse(data: np.ndarray, starts: np.ndarray, header: _Header, chosen: np.ndarray, path: str) -> Records:
    size = len(starts) - 1
    contigs, positions, passed = np.empty(size, np.int64), np.empty(size), np.empty(size, bool)
    letters, ancestral = np.zeros((size, MAX_ALLELES), np.uint8), np.empty(size, np.uint8)
    status, ploidy = HIGHER_PLOIDY, 1
    while status == HIGHER_PLOIDY and ploidy < MAX_PLOIDY:
        ploidy *= 2
        calls, unphased = np.empty((size, len(chosen), ploidy), np.int8), np.zeros((size, len(chosen)), bool)
        status, count = bcf_parser.parse_records(
            data, starts, header.keys, chosen, contigs, positions, passed, letters, ancestral, calls, unphased
        )
    if status != PARSED:
        place = f"{header.contigs[contigs[count]]} {positions[count]:.0f}"
        raise InputError(f"{path}: the record ({place!r}) {PROBLEMS[status]}")
    runs = np.flatnonzero(np.append(True, np.diff(contigs) != 0))
    names = [header.contigs[number] for number in contigs[runs].tolist()]
    return Records(names, runs, positions, passed, *describe_letters(letters, ancestral), calls, unphased)
