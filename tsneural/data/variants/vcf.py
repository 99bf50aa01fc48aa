"""VCF and BCF files as a source of records."""

import contextlib
import functools
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO, cast

import numpy as np

from tsneural.data.formats import open_text
from tsneural.data.genome import Region
from tsneural.data.variants import vcf_parser
from tsneural.data.variants.effects import Annotation, annotation_of, read_effects
from tsneural.data.variants.records import MAX_ALLELES, MAX_PLOIDY, Records, Source, describe_letters
from tsneural.errors import InputError

CHARACTERS_PER_CHUNK = 2**21
MAX_LINE_CHARACTERS = 2**28
# Reading a smaller file from its start is quicker than starting htslib to use its index.
MIN_BYTES_TO_USE_INDEX = 2**22
BCF_PREAMBLE_BYTES = 9  # the magic and the header's length; the text header of VCF follows

# The empty block that ends every BGZF file; all its blocks share bytes 12 to 16.
BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


class _Header(NamedTuple):
    samples: tuple[str, ...]
    contig_lengths: dict[str, float]
    num_lines: int
    annotation: Annotation | None


def open_vcf(path: str, *, binary: bool, effects: bool) -> Source:
    """Open a VCF file, or a BCF file if ``binary``. With ``effects``, its annotation is read too."""
    _check_bgzf_end(path)
    with open_text(path) as stream:
        if binary:
            stream.buffer.read(BCF_PREAMBLE_BYTES)
        header = _read_header(stream, path)
    if not effects:
        header = header._replace(annotation=None)
    elif header.annotation is None:
        raise InputError(
            f"{path} declares no CSQ or ANN field with alleles and their consequences; annotate it with "
            "VEP or SnpEff, or give the sites as a BED file"
        )
    read = functools.partial(_read, path, binary, header)
    return Source(path, header.samples, read, "INFO/AA", header.contig_lengths)


def _read(path: str, binary: bool, header: _Header, chosen: np.ndarray, region: Region) -> Iterator[Records]:
    slot_of_sample = np.full(len(header.samples), -1)
    slot_of_sample[chosen] = np.arange(len(chosen))
    span = _indexed_span(path, header, region)
    if span or binary:
        with _htslib_text(path, span) as stream:
            yield from _parse(stream, path, slot_of_sample, header.annotation, None)
    else:
        with open_text(path) as stream:
            _read_header(stream, path)
            yield from _parse(stream, path, slot_of_sample, header.annotation, header.num_lines + 1)


def _check_bgzf_end(path: str) -> None:
    with open(path, "rb") as stream:
        start = stream.read(16)
        stream.seek(max(0, os.path.getsize(path) - len(BGZF_END)))
        if start[:4] == BGZF_END[:4] and start[12:] == BGZF_END[12:16] and stream.read() != BGZF_END:
            raise InputError(f"{path} is truncated: it lacks bgzip's end marker; copy or write it again")


def _indexed_span(path: str, header: _Header, region: Region) -> str:
    """Return what to ask htslib for, if an up-to-date index can lead to the region, or else ""."""
    indexes = [index for index in (f"{path}.csi", f"{path}.tbi") if os.path.exists(index)]
    names = [name for name in header.contig_lengths if region.contig and region.holds_contig(name)]
    if not indexes or len(names) != 1 or ":" in names[0] or os.path.getsize(path) < MIN_BYTES_TO_USE_INDEX:
        return ""
    if any(os.path.getmtime(index) < os.path.getmtime(path) for index in indexes):
        return ""
    return f"{names[0]}:{max(1, int(region.start))}-{'' if region.end == math.inf else int(region.end)}"


@contextlib.contextmanager
def _htslib_text(path: str, span: str) -> Iterator[TextIO]:
    """Yield what ``htslib_child`` prints, and turn its failure into an InputError."""
    script = Path(__file__).with_name("htslib_child.py")
    # An absolute path is never taken for a URL.
    command = [sys.executable, "-X", "utf8", "-P", str(script), os.path.abspath(path), span]
    with tempfile.TemporaryFile() as log:
        # Leaving early closes the pipe, which stops the child.
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, encoding="utf-8") as child:
            yield cast(TextIO, child.stdout)
        log.seek(0)
        lines = log.read(2**16).decode(errors="replace").splitlines()
    errors = [line for line in lines if line.startswith("[E::")]
    if child.returncode or errors:
        cause = errors[0] if errors else lines[-1] if lines else "htslib crashed"
        culprit = f"{path} or its index" if span else path
        raise InputError(f"{culprit} is truncated or damaged ({cause}); copy or write it again")


def _read_header(stream: TextIO, path: str) -> _Header:
    lengths, annotation = {}, None
    for number, raw_line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS), ""), 1):
        line = raw_line.replace('"', "").strip()
        if line.startswith("##contig=") and (name := re.search(r"[<,]\s*ID=([^,>]+)", line)):
            length = re.search(r"[<,]\s*length=([0-9]{1,15})\b", line)
            lengths[name[1]] = float(length[1]) if length else 0.0
        elif line.startswith("##"):
            annotation = annotation or annotation_of(line)
        elif line.upper().startswith("#CHROM"):
            columns = [column.strip() for column in line.split("\t")]
            if len(columns) < vcf_parser.FORMAT:
                raise InputError(f"{path}: the #CHROM line lacks its tab-separated columns; VCF needs tabs")
            if len(columns) <= vcf_parser.NUM_FIXED_COLUMNS:
                raise InputError(f"{path} has no samples; use a VCF with genotypes")
            return _Header(tuple(columns[vcf_parser.NUM_FIXED_COLUMNS :]), lengths, number, annotation)
        elif line and not line.startswith("#"):
            break
    raise InputError(
        f"{path} has no #CHROM line before its records; it is not a VCF, or is truncated or damaged"
    )


def _parse(
    stream: TextIO, path: str, slot_of_sample: np.ndarray, annotation: Annotation | None, line: int | None
) -> Iterator[Records]:
    """Yield the records of ``stream``, whose first line has the number ``line`` in the file."""
    ploidy = 2
    while text := stream.read(CHARACTERS_PER_CHUNK):
        text += stream.readline(MAX_LINE_CHARACTERS)
        if not text.endswith("\n"):
            _check_last_line(text, path)
            text += "\n"
        data = text.encode()
        status, num_lines, records = _parse_chunk(data, slot_of_sample, ploidy, annotation)
        while status == vcf_parser.HIGHER_PLOIDY and ploidy < MAX_PLOIDY:
            ploidy *= 2
            status, num_lines, records = _parse_chunk(data, slot_of_sample, ploidy, annotation)
        if status != vcf_parser.PARSED:
            culprit = text.split("\n")[num_lines]
            problem = vcf_parser.PROBLEMS[status]
            if culprit.startswith("#"):
                problem = "is a header line among the records; join VCF files with bcftools concat"
            place = "the record" if line is None else f"line {line + num_lines}"
            raise InputError(f"{path}: {place} ({' '.join(culprit.split()[:2])[:60]!r}) {problem}")
        if line is not None:
            line += num_lines
        if len(records.positions):
            yield records


def _check_last_line(text: str, path: str) -> None:
    """Refuse a file cut inside its last genotype, where ``0|1`` would pass for the haploid call ``0``."""
    fields = [line.rpartition("\t")[2] for line in text.rsplit("\n", 2)[-2:]]
    before, last = (len(re.findall("[/|:]", field)) for field in (fields[0], fields[-1]))
    if fields[-1].strip() and last < before:
        raise InputError(f"{path} stops in the middle of a line, so it is truncated; copy or write it again")


def _parse_chunk(
    data: bytes, slot_of_sample: np.ndarray, ploidy: int, annotation: Annotation | None
) -> tuple[int, int, Records]:
    text = np.frombuffer(data, np.uint8)
    # A record has at least a tab for each column; one more row takes the start of a faulty line.
    most_records = len(text) // (vcf_parser.NUM_FIXED_COLUMNS + len(slot_of_sample)) + 1
    size = min(int(np.count_nonzero(text == vcf_parser.NEWLINE)), most_records)
    num_individuals = np.count_nonzero(slot_of_sample >= 0)
    spans = np.empty((size, 3), np.int64)
    positions = np.empty(size)
    passed = np.empty(size, bool)
    letters = np.zeros((size, MAX_ALLELES), np.uint8)
    ancestral = np.empty(size, np.uint8)
    calls = np.empty((size, num_individuals, ploidy), np.int8)
    unphased, no_reads = np.zeros((2, size, num_individuals), bool)
    reference_span, info_spans = np.zeros(size, np.int64), np.empty((size, 2), np.int64)
    fields = positions, passed, letters, ancestral, calls, unphased, no_reads, reference_span, info_spans
    status, num_lines, count, runs = vcf_parser.parse_lines(text, slot_of_sample, spans, *fields)
    records = Records(
        [data[start:end].decode() for _, start, end in spans[:runs].tolist()],
        spans[:runs, 0],
        positions[:count],
        passed[:count],
        *describe_letters(letters[:count], ancestral[:count]),
        calls[:count],
        unphased[:count],
        no_reads[:count],
        reference_span[:count],
    )
    if annotation:
        records = records._replace(
            effects=read_effects(data, info_spans[:count], records.alleles, annotation)
        )
    return status, num_lines, records
