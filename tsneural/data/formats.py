"""Telling a data file's format from its first bytes."""

import contextlib
import enum
import gzip
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tsneural.errors import InputError
from tsneural.files import PathLike

GZIP_MAGIC = b"\x1f\x8b"
HAPS_SUFFIX = re.compile(r"\.haps?(\.gz)?$", re.IGNORECASE)
_SNP_TABLE_HEADINGS = re.compile(rb"(?im)^[^#\n]*\ballele1\b.*\ballele2\b")


class Format(enum.Enum):
    VCF = enum.auto()
    BCF = enum.auto()
    ZARR = enum.auto()
    TREES = enum.auto()
    HAPS = enum.auto()
    SNP_TABLE = enum.auto()
    OTHER = enum.auto()


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_gzipped(path: PathLike) -> bool:
    with open(path, "rb") as stream:
        return stream.read(2) == GZIP_MAGIC


@contextlib.contextmanager
def open_text(path: PathLike) -> Iterator[TextIO]:
    """Yield a file of variants, plain or gzipped, which may be too large to read whole."""
    opener = gzip.open if is_gzipped(path) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}); copy or write it again") from None


def format_of(path: PathLike) -> Format:
    """Return the format of the file or folder at ``path``; spectra and other text are ``OTHER``."""
    name = Path(path).name.lower()
    if os.path.isdir(path):
        if any(Path(path, marker).exists() for marker in (".zgroup", "zarr.json")):
            return Format.ZARR
        raise InputError(f"{path} is a folder but not a VCF Zarr store; name a file")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is a pipe or a device, which can be read only once; save it to a file")
    try:
        with (gzip.open if is_gzipped(path) else open)(path, "rb") as stream:
            text = stream.read(2**14)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    start = text[:64]
    if start.startswith(b"BCF\x02"):
        return Format.BCF
    if start.startswith(b"PK\x03\x04") and name.endswith((".vcz", ".vcz.zip", ".zarr.zip")):
        return Format.ZARR
    if start.startswith((b"\x89KAS", b"PK\x03\x04")):
        return Format.TREES
    if b"##fileformat" in start or b"#CHROM" in start or name.endswith((".vcf", ".vcf.gz", ".vcf.bgz")):
        return Format.VCF
    if HAPS_SUFFIX.search(name):
        return Format.HAPS
    return (
        Format.SNP_TABLE if b"allele2" in text.lower() and _SNP_TABLE_HEADINGS.search(text) else Format.OTHER
    )
