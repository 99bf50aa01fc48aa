"""The text of spectrum files: dadi's and moments', fastsimcoal's and realSFS's."""

import base64
import itertools
import json
import logging
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tsneural.data.spectra.observed import (
    MAX_BLOCK_ENTRIES,
    MAX_ENTRIES,
    Observed,
    beyond_half,
    check_size,
    corners,
    noting,
    parse_sizes,
    rarer_than,
)
from tsneural.errors import InputError
from tsneural.files import PathLike, read_text

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 60 * MAX_ENTRIES
# moments and dadi pass over comments before the header and read nothing after the mask.
NOTES_PREFIX = "# tsneural "
BLOCKS_PREFIX = "# tsneural-blocks "
CONTRASTS_PREFIX = "# tsneural-contrasts "
FORMAT_VERSION = 1

_NOTED = (
    *("polarisation", "retained_fraction", "sample_times", "skipped", "findings", "inspected"),
    *("min_allele_count", "sequence_length", "projected"),
)
_SEPARATORS = ' \t,;"'
_FOLDING_WORD = re.compile(r"\b(un)?folded\b", re.IGNORECASE)
_OBSERVATIONS = re.compile(r'"?([0-9]{1,9})[\s,;]+observation', re.IGNORECASE)
_LABEL = re.compile(r'"?\bd([0-9]{1,9})_[0-9]+"?')


class SpectrumFile(NamedTuple):
    spectra: list[Observed]  # unchecked; several only from fastsimcoal and realSFS
    states_folding: bool
    may_be_summed: bool = False


def parse_spectrum_file(
    path: PathLike, *, pop_ids: Sequence[str] | None, sample_sizes: Any, folded: bool | None
) -> SpectrumFile:
    """Read any spectrum file. The keywords give the shape of a file that does not state it."""
    lines = [line.strip() for line in read_text(path, max_characters=MAX_CHARACTERS).split("\n")]
    comments = [line for line in lines if line.startswith(("#", '"#'))]
    rows = [line for line in lines if line.strip(_SEPARATORS) and not line.startswith(("#", '"#', "sep="))]
    if not rows:
        raise InputError(f"{path} holds no spectrum: it is empty")
    if observations := _OBSERVATIONS.match(rows[0]):
        return _parse_fastsimcoal(path, int(observations[1]), rows[1:])
    if word := _FOLDING_WORD.search(rows[0]):
        shape = _shape(path, _numbers(path, rows[0][: word.start()]))
        spectrum = _parse_body(path, shape, rows[1:])
        spectrum = replace(spectrum, folded=not word[1], pop_ids=_names(rows[0][word.end() :]))
        return SpectrumFile([_with_notes(path, spectrum, comments)], True)
    first = _numbers(path, rows[0])
    is_whole = bool(np.all(np.isfinite(first) & (first == np.round(first))))
    if len(rows) == 1:
        is_header = is_whole and len(first) <= 5 and Path(path).suffix == ".fs" and sample_sizes is None
    else:
        is_header = is_whole and len(first) < len(_numbers(path, rows[1]))
    if is_header:
        return SpectrumFile([_parse_body(path, _shape(path, first), rows[1:])], False)
    shape = _bare_shape(path, first, comments, pop_ids, sample_sizes, folded)
    if len(shape) == 1 and shape[0] > len(first) == (shape[0] + 1) // 2 and folded is not False:
        line = f"the {len(first)} values are read as the folded spectrum of {shape[0] - 1} genomes"
        halves = [_shaped(path, _numbers(path, row), first.shape) for row in rows]
        padded = [_unmasked(np.pad(half, (0, shape[0] - len(half))), folded=True) for half in halves]
        return SpectrumFile([noting(spectrum, line) for spectrum in padded], True)
    return SpectrumFile([_unmasked(_shaped(path, _numbers(path, row), shape)) for row in rows], False)


def _numbers(path: PathLike, line: str) -> np.ndarray:
    line = line.replace('"', " ").strip(_SEPARATORS)
    commas_separate = ", " in line or not re.search(r"[\s;]", line)
    words = (line.replace(",", " ") if commas_separate else line).replace(";", " ").split()
    try:
        return np.array(words, dtype=float)
    except ValueError as error:
        raise InputError(
            f"{path} is not a spectrum that tsneural reads ({str(error)[:80]}); give a dadi, moments, "
            "fastsimcoal or realSFS file, with decimal points and no thousands separators"
        ) from None


def _shape(path: PathLike, lengths: np.ndarray) -> tuple[int, ...]:
    if not np.all((lengths == np.round(lengths)) & (np.abs(lengths) < 1e15)):
        raise InputError(f"{path}: the sizes in the header must be whole numbers")
    shape = tuple(int(length) for length in lengths)
    check_size(shape, f"the spectrum in {path}")
    return shape


def _shaped(path: PathLike, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if len(values) != math.prod(shape):
        raise InputError(
            f"{path} has {len(values):,} values where {' x '.join(str(n - 1) for n in shape)} genomes need "
            f"{math.prod(shape):,}; the file is truncated, or the sample sizes are wrong"
        )
    return values.reshape(shape)


def _unmasked(values: np.ndarray, *, folded: bool = False) -> Observed:
    return Observed(values, np.zeros(values.shape, bool), folded)


def _names(text: str) -> tuple[str, ...] | None:
    text = re.sub('["\u201c\u201d]+', '"', text)
    names = text.split('"')[1::2] if text.count('"') > 1 else re.findall(r"[^\s,;'\"]+", text)
    return tuple(names) or None


def _parse_body(path: PathLike, shape: tuple[int, ...], rows: list[str]) -> Observed:
    """Read the values and the optional mask, each of which may be wrapped over several lines."""
    parts = [_numbers(path, row) for row in rows]
    ends = list(itertools.accumulate(map(len, parts)))
    if math.prod(shape) not in ends:
        _shaped(path, parts[0] if parts else np.empty(0), shape)
    values, mask = np.split(np.concatenate(parts), [math.prod(shape)])
    if not len(mask):
        return _unmasked(values.reshape(shape))
    if len(mask) != len(values) or not np.all((mask == 0) | (mask == 1)):
        raise InputError(
            f"{path}: after the {len(values):,} values come {len(mask):,} numbers that are not a mask of "
            f"{len(values):,} zeros and ones; the file is truncated, or its header is wrong"
        )
    return Observed(values.reshape(shape), mask.reshape(shape) == 1)


def _bare_shape(
    path: PathLike,
    values: np.ndarray,
    comments: list[str],
    pop_ids: Sequence[str] | None,
    sample_sizes: Any,
    folded: bool | None,
) -> tuple[int, ...]:
    if sample_sizes is not None:
        sizes = parse_sizes("sample_sizes", sample_sizes, pop_ids, len(pop_ids) if pop_ids else None)
        return tuple(size + 1 for size in sizes)
    if stated := re.search(r"#SHAPE=<([0-9/]+)>", "\n".join(comments)):  # as winsfs writes it
        return _shape(path, _numbers(path, stated[1].replace("/", " ")))
    length = len(values)
    is_prime = all(length % factor for factor in range(2, math.isqrt(length) + 1))
    if is_prime or (pop_ids and len(pop_ids) == 1):
        # Unfolded, the last value counts fixed differences: none, or many. Folded, it is half a class.
        if folded is not False and length > 2 and 0 < values[-1] < values[-2]:
            raise InputError(
                f"{path} has {length:,} values, which may be {length - 1:,} genomes unfolded or "
                f"{2 * length - 2:,} folded; give the number of genomes (sample_sizes, --sample-sizes)"
            )
        return (length,)
    raise InputError(
        f"{path} is a bare line of {length:,} values, which does not say how many demes it has; "
        "give the number of genomes in each (sample_sizes, --sample-sizes)"
    )


def _parse_fastsimcoal(path: PathLike, count: int, rows: list[str]) -> SpectrumFile:
    if len(rows) < 2:
        raise InputError(f"{path} is truncated: it has no counts")
    columns = _LABEL.findall(rows[0])
    body = [row for row in rows[1:] if row != rows[0]]  # each observation may repeat the labels
    row_label = _LABEL.match(body[0]) if body else None
    if not columns:
        header = _numbers(path, rows[0])
        if not len(header) or header[0] != len(header) - 1:
            raise InputError(f"{path}: line 2 must give the number of demes and then each one's sample size")
        shape = _shape(path, header[1:] + 1)
    elif row_label is None:
        shape = (len(columns),)
    else:
        shape = (len(body) // max(count, 1), len(columns))
        labels = [row.split("_", 1)[-1] for row in body]
        if [re.split(r"\D", label)[0] for label in labels] != [str(i) for i in range(shape[0])] * count:
            raise InputError(
                f"{path} lacks rows of its {count} observations; it is truncated or out of order"
            )
    parts = [_numbers(path, _LABEL.sub("", row)) for row in body]
    if row_label:
        parts = [_shaped(path, part, shape[1:]) for part in parts]
    values = np.concatenate([*parts, []])
    if count < 1 or len(values) % count:
        raise InputError(f"{path} does not hold the {count} observations that it announces; it is truncated")
    _shaped(path, values[: len(values) // count], shape)
    spectra = values.reshape(count, *shape)
    if row_label and columns and int(row_label[1]) > int(columns[0]):
        spectra = spectra.transpose(0, 2, 1)  # rows are the later deme
    kinds = re.findall(r"([DM])(?:AF|SFS)", Path(path).name)
    folded = kinds[-1:] == ["M"]
    # A margin may count the minor allele of all demes, so only a whole spectrum's upper half can tell.
    is_misnamed = folded and not columns and bool(spectra[:, beyond_half(shape) & ~corners(shape)].any())
    observations = [_unmasked(part.copy(), folded=folded and not is_misnamed) for part in spectra]
    if is_misnamed:
        line = "the file is named as folded but has counts in its upper half, so it is taken as unfolded; "
        observations[0] = noting(observations[0], line + "folded=True (--folded) folds it")
    return SpectrumFile(observations, bool(kinds), True)


def _with_notes(path: PathLike, spectrum: Observed, comments: list[str]) -> Observed:
    """Add what ``format_spectrum`` left in comments."""
    line = next((line for line in comments if line.startswith(NOTES_PREFIX + "{")), None)
    if line is None:
        return spectrum
    try:
        notes = json.loads(line.removeprefix(NOTES_PREFIX))
        if notes["version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release of tsneural; upgrade to read it")
        times = notes["sample_times"] and tuple(map(float, notes["sample_times"]))
        fraction = float(notes["retained_fraction"])
        if not 0 < fraction <= 1 or (times and (len(times) != spectrum.values.ndim or not min(times) >= 0)):
            raise ValueError("a value is out of range")
        length = notes.get("sequence_length") and float(notes["sequence_length"])
        if length and not 0 < length < math.inf:
            raise ValueError("the sequence length is out of range")
        count = int(notes.get("min_allele_count", 1))
        findings = tuple(" ".join(line.split()) for line in notes.get("findings", ()))
        blocks, contrasts = _decode_blocks(path, spectrum, int(notes["num_blocks"]), comments), None
        if blocks is not None and notes.get("contrasts"):
            parts, pools = map(int, notes["contrasts"])
            contrasts = _decode(comments, CONTRASTS_PREFIX, "<f4", (parts, pools, *spectrum.values.shape))
            if parts < 2 or not np.isfinite(contrasts).all():
                raise ValueError("a contrast is out of range")
        return replace(
            spectrum,
            blocks=blocks,
            contrasts=contrasts,
            skipped={str(reason): int(count) for reason, count in notes["skipped"].items()},
            polarisation=str(notes["polarisation"]),
            retained_fraction=fraction,
            sample_times=times or None,
            findings=findings,
            inspected=bool(notes.get("inspected")),
            min_allele_count=count
            if count > 1 and spectrum.mask[rarer_than(spectrum.mask.shape, count)].all()
            else 1,
            sequence_length=length or None,
            projected=bool(notes.get("projected")),
        )
    except InputError:
        raise
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path}: the '# tsneural' comments are truncated or damaged ({error}); write the file again, "
            "or delete them to use the spectrum without its blocks"
        ) from None


def _decode(comments: list[str], prefix: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    if min(shape) < 1 or math.prod(shape) > MAX_BLOCK_ENTRIES:
        raise ValueError("an array is over the size limit")
    text = "".join(line.removeprefix(prefix) for line in comments if line.startswith(prefix))
    size = np.dtype(dtype).itemsize * math.prod(shape)
    data = zlib.decompressobj().decompress(base64.b64decode(text), size + 1)
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _decode_blocks(path: PathLike, spectrum: Observed, count: int, comments: list[str]) -> np.ndarray | None:
    if count == 0:
        return None
    blocks = _decode(comments, BLOCKS_PREFIX, "<f8", (count, *spectrum.values.shape))
    used = ~spectrum.mask
    if (blocks >= 0).all() and np.allclose(blocks.sum(axis=0)[used], spectrum.values[used], rtol=1e-6):
        return blocks
    logger.warning("%s has been edited, so its genomic blocks no longer sum to it and are left out", path)
    return None


def format_spectrum(observed: Observed) -> Iterator[str]:
    """Yield the lines of a ``.fs`` file."""
    names = observed.pop_ids or ()
    if any('"' in name or not name.isprintable() for name in names):
        raise InputError(
            f"a spectrum file cannot hold the deme names {names}; leave out quotes and line breaks"
        )
    notes = {
        "version": FORMAT_VERSION,
        "num_blocks": 0 if observed.blocks is None else len(observed.blocks),
        "contrasts": None if observed.contrasts is None else observed.contrasts.shape[:2],
    } | {name: getattr(observed, name) for name in _NOTED}
    yield NOTES_PREFIX + json.dumps(notes)
    folding = "folded" if observed.folded else "unfolded"
    yield " ".join([*map(str, observed.values.shape), folding, *(f'"{name}"' for name in names)])
    yield " ".join(repr(value).removesuffix(".0") for value in observed.values.ravel().tolist())
    yield " ".join("01"[masked] for masked in observed.mask.ravel().tolist())
    if observed.blocks is not None:
        yield BLOCKS_PREFIX + _encode(observed.blocks, "<f8")
    if observed.contrasts is not None:
        yield CONTRASTS_PREFIX + _encode(observed.contrasts, "<f4")


def _encode(array: np.ndarray, dtype: str) -> str:
    return base64.b64encode(zlib.compress(array.astype(dtype).tobytes(), 1)).decode()
