"""Reading text, and writing files whole or not at all."""

import contextlib
import gzip
import os
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path

from tsneural.errors import InputError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, *, max_characters: int) -> str:
    """Return a UTF-8 file, gzipped if its name ends in ``.gz``, with line ends turned into ``\\n``."""
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            text = stream.read(max_characters + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(text) > max_characters:
        raise InputError(f"{path} is over the limit of {max_characters:,} characters for this kind of file")
    return text


def refuse_overwrite(path: PathLike, overwrite: bool) -> None:
    if not overwrite and os.path.exists(path):
        raise InputError(f"{path} exists; choose another name, or pass overwrite=True")


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, with the same suffix, which becomes ``path`` if the block succeeds."""
    target = Path(path)
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: the folder {target.parent} does not exist")
    partial = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield partial
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
