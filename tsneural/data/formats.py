"""Telling a data file's format from its first bytes."""

import enum
import gzip
import os
import zlib
from pathlib import Path

from tsneural.errors import InputError
from tsneural.files import PathLike

GZIP_MAGIC = b"\x1f\x8b"


class Format(enum.Enum):
    VCF = enum.auto()
    BCF = enum.auto()
    ZARR = enum.auto()
    TREES = enum.auto()
    OTHER = enum.auto()


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_gzipped(path: PathLike) -> bool:
    with open(path, "rb") as stream:
        return stream.read(2) == GZIP_MAGIC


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
            start = stream.read(64)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if start.startswith(b"BCF\x02"):
        return Format.BCF
    if start.startswith(b"PK\x03\x04") and name.endswith((".vcz", ".vcz.zip", ".zarr.zip")):
        return Format.ZARR
    if start.startswith((b"\x89KAS", b"PK\x03\x04")):
        return Format.TREES
    if b"##fileformat" in start or b"#CHROM" in start or name.endswith((".vcf", ".vcf.gz", ".vcf.bgz")):
        return Format.VCF
    return Format.OTHER
