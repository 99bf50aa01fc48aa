"""Reading text, and writing files whole or not at all."""

import contextlib
import gzip
import os
import secrets
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tsneural.errors import InputError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, *, max_characters: int) -> str:
    """Return a UTF-8 file, gzipped if its name ends in ``.gz`` or ``.bgz``, with line ends as ``\\n``."""
    opener = gzip.open if os.fspath(path).lower().endswith((".gz", ".bgz")) else open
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


def as_text(cell: str) -> str:
    """Return a table's cell so that no spreadsheet runs it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) else cell


def refuse_overwrite(path: PathLike, overwrite: bool) -> None:
    if not overwrite and os.path.exists(path):
        raise InputError(f"{path} exists; choose another name, or pass overwrite=True")


@contextlib.contextmanager
def atomic_path(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to, with the same suffix, which becomes ``path`` if the block succeeds.

    A ``durable`` file reaches the disk first: some file systems report only then that they are full.
    """
    target = Path(path)
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: the folder {target.parent} does not exist")
    partial = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield partial
        if durable:
            _flush(partial)
        os.replace(partial, target)
    except OSError as error:
        if error.filename is None or Path(error.filename) == partial:
            raise OSError(error.errno, error.strerror or str(error), os.fspath(target)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_together(writers: Mapping[Path, Callable[[Path], object] | str]) -> None:
    """Write all of some files or none. Each has its text, or a function that writes it to a given path."""
    with contextlib.ExitStack() as stack:
        for target, writer in writers.items():
            partial = stack.enter_context(atomic_path(target, durable=False))
            if isinstance(writer, str):
                partial.write_text(writer, encoding="utf-8")
            else:
                writer(partial)
            _flush(partial)  # before any file takes its place


def _flush(path: Path) -> None:
    with open(path, "rb+") as stream:
        os.fsync(stream.fileno())
