"""Checks that a traced function gives what its host gives."""

import warnings
from collections.abc import Iterator

import numpy as np

from tsneural.errors import InputError
from tsneural.sfs.spectra import rms_error
from tsneural.sfs.swap.teachers import FunctionTeacher
from tsneural.sfs.swap.tracing import Untraceable

NUM_CHECKS = 3
NUM_TRACES = 24
# The hosts' own error is usually 1%, but several times that straight after a pulse.
TYPICAL_GAP, WORST_GAP = 0.025, 0.1
MILD = (0.2, 1.0)  # values at which the hosts are quick and accurate
QUICK_SAMPLE, CAREFUL_SAMPLE = 10, 20
PROJECTED_SAMPLE = 3
QUICK_GRID, QUICK_GRID_SAMPLE = (12, 16, 20), 3


def mild_points(lower: np.ndarray, upper: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the same values every time: within the bounds, and as near to 1 in size as those allow."""
    rng = np.random.default_rng(0)
    is_negative = (upper <= 0) & (lower < 0)
    low, high = np.where(is_negative, -upper, lower), np.where(is_negative, -lower, upper)
    ratio = MILD[1] / MILD[0]
    near = np.maximum(low, np.minimum(MILD[0], high / ratio))
    far = np.minimum(high, np.maximum(MILD[1], low * ratio))
    for _ in range(NUM_TRACES):
        share = rng.uniform(0.05, 0.95, len(lower))
        yield np.where(is_negative, -1, 1) * near ** (1 - share) * far**share


def obstacle(
    teacher: FunctionTeacher, ns: tuple[int, ...], lower: np.ndarray, upper: np.ndarray
) -> str | None:
    """Return why the solver cannot stand in for the function, to follow "it", or None if it can."""
    traced, failures = [], []
    with warnings.catch_warnings(action="ignore"):
        for params in mild_points(lower, upper):
            try:
                teacher.traced(params, ns)
                traced.append(params)
            except Untraceable as error:
                return str(error)
            except InputError:
                raise
            except Exception as error:  # the stand-ins' fault, or values that the function itself refuses
                failures.append((params, f"{type(error).__name__}: {error}"))
        for params, failure in failures[: NUM_CHECKS if traced else None]:
            if _works(teacher, params, ns):
                return f"does something that cannot be traced ({failure})"
        if not traced:
            raise InputError(
                f"{teacher.name} fails at all values tried ({failures[0][1]}); "
                "check ns and the number of bounds, and pass any further arguments as func_args"
            )
        points = traced[: NUM_CHECKS if len(lower) else 1]
        mismatch = _mismatch(teacher, points, ns)
        # Bounds may allow only fast migration between large demes, where moments itself errs widely.
        tamed = [np.where(abs(point) > 2 * MILD[1], np.sign(point) * MILD[1], point) for point in points]
        if mismatch and not np.array_equal(tamed, points) and not _mismatch(teacher, tamed, ns):
            return None
        return mismatch


def _works(teacher: FunctionTeacher, params: np.ndarray, ns: tuple[int, ...]) -> bool:
    try:
        return bool(np.isfinite(teacher.original(params, ns, grid=QUICK_GRID).sum()))
    except Exception:
        return False


def _mismatch(teacher: FunctionTeacher, points: list[np.ndarray], ns: tuple[int, ...]) -> str | None:
    """Small samples are quick. A gap that is only the host's error closes on larger ones, projected."""
    quick = QUICK_GRID_SAMPLE if teacher.takes_grid else QUICK_SAMPLE
    large = tuple(max(n, CAREFUL_SAMPLE if len(ns) > 2 else 2 * CAREFUL_SAMPLE) for n in ns)
    attempts = [(tuple(min(n, quick) for n in ns), QUICK_GRID), (ns, None), (large, None)]
    gaps = np.full(len(points), np.inf)
    for sizes, grid in dict.fromkeys(attempts):
        for i in np.argsort(gaps):
            if gaps[i] > TYPICAL_GAP:
                gaps[i] = min(gaps[i], _gap(teacher, points[i], sizes, grid))
            if np.median(gaps) <= TYPICAL_GAP and gaps.max() <= WORST_GAP:
                return None
    return f"differs from its trace by {gaps.max():.0%} at {np.round(points[gaps.argmax()], 3).tolist()}"


def _gap(
    teacher: FunctionTeacher, params: np.ndarray, ns: tuple[int, ...], grid: tuple[int, ...] | None
) -> float:
    try:
        ours, theirs = teacher.traced(params, ns), teacher.original(params, ns, grid=grid)
    except Exception:  # the function may need its own sample sizes
        return np.inf
    if ours.folded != theirs.folded or not np.array_equal(ours.mask, theirs.mask):
        return np.inf
    pairs = [(ours, theirs)]
    if grid is None and min(ns) > PROJECTED_SAMPLE:
        pairs.append(tuple(spectrum.project([PROJECTED_SAMPLE] * len(ns)) for spectrum in (ours, theirs)))
    return min(float(rms_error(a.compressed(), b.compressed())) for a, b in pairs if a.count())
