"""Guarding a command's outputs: nothing of the user's is lost, and two runs never mix."""

import argparse
import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from tsneural.errors import InputError

SNIFFED_BYTES = 2**16
_NUMBER = rb"[-+.\deinfa]+"
_COMMENT = rb"(?:\s*#[^\n]*\n)*"
# What a file of each kind that we write is called, and how it begins.
KINDS = {
    ".trees": ("a tree sequence", rb"\x89KAS"),
    ".fs": ("a spectrum", rb"# tsneural |" + _COMMENT + rb"\s*[\d ]+(?:un)?folded"),
    ".safetensors": ("a weights file", rb".{8}\{.*tsneural"),
    ".yaml": ("a demes model", rb"(?=.*\btime_units\b)(?=.*\bdemes\b)"),
    ".json": ("a result of tsneural", rb'\{\s*"format_version"'),
    ".csv": ("a table of sizes", rb"generations,q05,"),
    ".tsv": ("a table of numbers", _COMMENT + rb"[^\n]*\n(?:%s\t)*%s\r?\n" % (_NUMBER, _NUMBER)),
    ".png": ("a PNG image", rb"\x89PNG"),
    ".pdf": ("a PDF file", rb"%PDF"),
    ".svg": ("an SVG image", rb".*<svg"),
}
KINDS[".yml"] = KINDS[".yaml"]
# Files that a command names itself, and that are not of their suffix's kind.
NAMED_KINDS = {
    "options.yaml": ("an options file", rb"(?=.*\bparameters\b)"),
    "ranking.tsv": ("a ranking of models", rb"name\tlog_likelihood\t"),
}
OUTPUT_OPTIONS = ("output", "out_dir", "size_history")
# These change where and how loudly a command runs, but not its result.
INCIDENTAL_OPTIONS = ("run", "force", "verbose", "progress", "num_threads", "scheduler")


def check_outputs(args: argparse.Namespace, first: Path, *others: Path, kind: str | None = None) -> None:
    """Refuse outputs that cannot be written or would destroy something, before any work.

    Each file's kind is that of its suffix, unless ``kind`` gives it for the first, which the user names.
    """
    paths = first, *others
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("each output must be a different file")
    if hasattr(args, "out_dir"):  # first, since --force would not help here
        for name in sorted(args.result_names - {path.name for path in paths}):
            if (args.out_dir / name).exists():
                raise InputError(f"{args.out_dir} holds {name} from another command; choose another folder")
    for path, suffix in zip(paths, [kind or first.suffix, *(path.suffix for path in others)], strict=True):
        if path.exists():
            named = NAMED_KINDS.get(path.name) if path.parent == getattr(args, "out_dir", None) else None
            _check_existing(args, path, *(named or KINDS[suffix.lower()]))
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {path}: {folder} is not a writable folder")


def _check_existing(args: argparse.Namespace, path: Path, kind: str, pattern: bytes) -> None:
    if not path.is_file():
        raise InputError(f"{path} is a folder or a device; name a file")
    if any(map(path.samefile, _inputs(args))):
        raise InputError(f"{path} is an input, which is never overwritten; choose another output")
    with open(path, "rb") as stream:
        start = stream.read(SNIFFED_BYTES)
    if start and not re.match(pattern, start, re.DOTALL):
        raise InputError(
            f"{path} exists and is not {kind}, so not even --force overwrites it; name another output"
            + " as the last argument" * (path == getattr(args, "output", None))
        )
    if not args.force:
        raise InputError(f"{path} exists; choose another output, or pass --force to overwrite it")


def _inputs(args: argparse.Namespace) -> Iterator[str | Path]:
    """Every file that another argument names."""
    for option, value in vars(args).items():
        for each in value if isinstance(value, list) else [value]:
            if option not in OUTPUT_OPTIONS and isinstance(each, str | Path) and os.path.isfile(each):
                yield each


@contextlib.contextmanager
def claim(args: argparse.Namespace, *paths: Path, kind: str | None = None) -> Iterator[Path]:
    """Check the outputs and hold them against other runs. Yield a folder for this command's finished tasks.

    That folder stays if the command is interrupted or fails, and only the same command takes it up.
    """
    import filelock

    check_outputs(args, *paths, kind=kind)
    missing = {parent for path in paths for parent in path.absolute().parents if not parent.exists()}
    owner = getattr(args, "out_dir", paths[0])
    work = paths[0].with_name(
        ".tsneural-resume" if hasattr(args, "out_dir") else f".{owner.name}.tsneural-resume"
    )
    for folder in (work, *missing):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(work / "lock", blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(f"another run is writing {owner}; wait for it, or choose another output") from None
    tasks = work / _command_digest(args)
    try:
        with lock:
            check_outputs(args, *paths, kind=kind)  # another run may have finished just now
            try:
                yield tasks
            except InputError:
                if len(list(tasks.glob("*"))) <= 1:  # nothing but a seed
                    shutil.rmtree(tasks, ignore_errors=True)
                raise
            else:
                shutil.rmtree(tasks, ignore_errors=True)
            finally:
                (work / "lock").unlink(missing_ok=True)
    finally:
        for folder in (tasks, work, *sorted(missing, reverse=True)):
            with contextlib.suppress(OSError):
                folder.rmdir()  # only if it is empty


def _command_digest(args: argparse.Namespace) -> str:
    ignored = (*INCIDENTAL_OPTIONS, *OUTPUT_OPTIONS, "result_names")
    options = sorted((name, value) for name, value in vars(args).items() if name not in ignored)
    return hashlib.sha256(repr(options).encode()).hexdigest()[:12]
