"""Checks that a traced function gives what its host gives."""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np

from tsneural.errors import InputError
from tsneural.sfs.spectra import rms_error
from tsneural.sfs.swap.arguments import Extras
from tsneural.sfs.swap.teachers import FunctionTeacher
from tsneural.sfs.swap.tracing import Untraceable, with_long_steps

NUM_CHECKS = 3
NUM_TRACES = 24
# The hosts' own error is usually 1%, but several times that straight after a pulse.
TYPICAL_GAP, WORST_GAP = 0.025, 0.1
MILD = (0.2, 1.0)  # values at which the hosts are quick and accurate
QUICK_SAMPLE, CAREFUL_SAMPLE = 10, 20
HUGE_SAMPLE = 600  # what the hosts need for strong selection, and can afford in one deme
PROJECTED_SAMPLE = 3
QUICK_GRID, QUICK_GRID_SAMPLE = (12, 16, 20), 4
# From four demes on a host takes seconds even for the least sample that it accepts, and errs more on it.
MANY_DEMES = 4
TYPICAL_GAP_OF_MANY = 0.05
SAMPLES_OF_MANY, GRIDS_OF_MANY = (4, 6), ((8, 10), (10, 12, 14))

Grid = tuple[int, ...] | None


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
    traced: list[np.ndarray] = []
    failures = []
    with warnings.catch_warnings(action="ignore"):
        sizes = _sizes_to_trace(teacher, next(mild_points(lower, upper)), ns)
        for params in mild_points(lower, upper):
            try:
                teacher.traced(params, sizes, thorough=len(traced) < NUM_CHECKS)
                traced.append(params)
            except Untraceable as error:
                return str(error)
            except InputError:
                raise
            except Exception as error:  # the stand-ins' fault, or values that the function itself refuses
                failures.append((params, f"{type(error).__name__}: {error}"))
        for params, failure in failures[: NUM_CHECKS if traced else None]:
            if _works(teacher, params, sizes):
                return f"does something that cannot be traced ({failure})"
        if not traced:
            raise InputError(
                f"{teacher.name} fails at all values tried ({failures[0][1]}); "
                "check ns and the number of bounds, and pass any further arguments as func_args"
            )
        num_checks = min(NUM_CHECKS, max(MANY_DEMES + 2 - teacher.tracer.most_demes, 1)) if len(lower) else 1
        points = traced[:num_checks]
        mismatch = _mismatch(teacher, points, ns)
        # Bounds may allow only fast migration between large demes, where moments itself errs widely.
        tamed = [np.where(abs(point) > 2 * MILD[1], np.sign(point) * MILD[1], point) for point in points]
        if mismatch and not np.array_equal(tamed, points) and not _mismatch(teacher, tamed, ns):
            return None
        return mismatch


def _capped(ns: tuple[int, ...], most: int) -> tuple[int, ...]:
    return tuple(min(n, most) for n in ns)


def _sizes_to_trace(teacher: FunctionTeacher, params: np.ndarray, ns: tuple[int, ...]) -> tuple[int, ...]:
    if len(ns) >= MANY_DEMES:
        with contextlib.suppress(Exception):  # the function may need its own sample sizes
            teacher.traced(params, small := _capped(ns, SAMPLES_OF_MANY[0]))
            return small
    return ns


def _works(teacher: FunctionTeacher, params: np.ndarray, ns: tuple[int, ...]) -> bool:
    grid = QUICK_GRID if len(ns) < MANY_DEMES else GRIDS_OF_MANY[0]
    try:
        return bool(np.isfinite(teacher.original(params, ns, Extras(pts=grid)).sum()))
    except Exception:
        return False


def _attempts(
    teacher: FunctionTeacher, ns: tuple[int, ...]
) -> list[tuple[FunctionTeacher, tuple[int, ...], Grid]]:
    """Return the functions, sample sizes and grids to compare on, the quickest first."""
    in_dadi = "dadi" in teacher.tracer.hosts and teacher.convention.takes_grid
    if teacher.tracer.most_demes < MANY_DEMES:
        large = tuple(max(n, CAREFUL_SAMPLE if len(ns) > 2 else 2 * CAREFUL_SAMPLE) for n in ns)
        huge = [((HUGE_SAMPLE,), None)] if teacher.tracer.most_demes == 1 else []
        quick = (_capped(ns, QUICK_GRID_SAMPLE), QUICK_GRID) if in_dadi else (_capped(ns, QUICK_SAMPLE), None)
        settings = [(teacher, each) for each in dict.fromkeys([quick, (ns, None), (large, None), *huge])]
        if teacher.tracer.hosts == {"moments"} and not huge:
            settings.insert(0, (teacher.running(with_long_steps(teacher.function)), quick))
        return [(function, sizes, grid) for function, (sizes, grid) in settings]
    if in_dadi:
        return [
            *((teacher, (2,) * len(ns), grid) for grid in GRIDS_OF_MANY),
            (teacher, ns, GRIDS_OF_MANY[-1]),
        ]
    hasty = teacher.running(with_long_steps(teacher.function))
    small, larger = ((n,) * len(ns) for n in SAMPLES_OF_MANY)
    return [(hasty, small, None), (teacher, larger, None), (teacher, ns, None)]


def _mismatch(teacher: FunctionTeacher, points: list[np.ndarray], ns: tuple[int, ...]) -> str | None:
    """Small samples are quick. A gap that is only the host's error closes on larger ones, projected."""
    attempts, has_many = _attempts(teacher, ns), teacher.tracer.most_demes >= MANY_DEMES
    typical = TYPICAL_GAP_OF_MANY if has_many else TYPICAL_GAP
    gaps = np.full(len(points), np.inf)
    for number, (judge, sizes, grid) in enumerate(attempts, 1):
        if has_many and number == len(attempts) and np.isfinite(gaps).all():
            break  # the last is slow, and only for a function that needs its own sample sizes
        for i in np.argsort(gaps):
            if gaps[i] > typical:
                gaps[i] = min(gaps[i], _gap(judge, points[i], sizes, grid))
            if np.median(gaps) <= typical and gaps.max() <= WORST_GAP:
                return None
    return f"differs from its trace by {gaps.max():.0%} at {np.round(points[gaps.argmax()], 3).tolist()}"


def _gap(teacher: FunctionTeacher, params: np.ndarray, ns: tuple[int, ...], grid: Grid) -> float:
    try:
        ours, theirs = teacher.traced(params, ns), teacher.original(params, ns, Extras(pts=grid))
    except Exception:  # the function may need its own sample sizes
        return np.inf
    if ours.folded != theirs.folded or not np.array_equal(ours.mask, theirs.mask):
        return np.inf
    pairs = [(ours, theirs)]
    if grid is None and min(ours.sample_sizes) > PROJECTED_SAMPLE:
        pairs.append(tuple(spectrum.project([PROJECTED_SAMPLE] * ours.ndim) for spectrum in (ours, theirs)))
    return min((_error(*pair) for pair in pairs if pair[0].count()), default=np.inf)


def _error(ours: np.ma.MaskedArray, theirs: np.ma.MaskedArray) -> float:
    """An unmasked corner can outweigh all other entries, so those are also compared alone."""
    parts = [(ours.ravel()[part], theirs.ravel()[part]) for part in (slice(None), slice(1, -1))]
    return max(float(rms_error(a.compressed(), b.compressed())) for a, b in parts if a.count())
