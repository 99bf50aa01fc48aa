"""Finds where the data put the optimum of a teacher that has no gradient.

It minimises the squares of the deviance residuals of counts y and expected counts m, scaled to one total:

    r = sign(y - m) sqrt(2 (y ln(y / m) - y + m))    (McCullagh and Nelder 1989, Generalized Linear Models)
"""

import functools

import numpy as np

from tsneural.sfs.likelihood import PoissonLikelihood
from tsneural.sfs.swap.surrogate.examples import Focus, Teacher, Workers

DIFFERENCE_STEP = 1e-3  # as the hosts' own optimisers take
MAX_EVALUATIONS = 60
NEGLIGIBLE_GAIN = 1e-3


def seen_by(likelihood: PoissonLikelihood, mask: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """Return the teacher's unmasked entries (last axis) as the data would show them."""
    whole = np.zeros((*entries.shape[:-1], mask.size))
    whole[..., ~mask.ravel()] = entries
    return likelihood.visible(whole)


def deviances(likelihood: PoissonLikelihood, mask: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Return residuals whose squares sum to twice the multinomial log-likelihood that is lacking."""
    expected = seen_by(likelihood, mask, np.exp(logs, dtype=float))
    return likelihood.deviance_residuals(likelihood.scaled(expected))


def _descend(teacher: Teacher, likelihood: PoissonLikelihood, start: np.ndarray) -> dict[str, np.ndarray]:
    from scipy.optimize import least_squares

    box = teacher.box

    def whole(free: np.ndarray) -> np.ndarray:
        coordinates = start.copy()
        coordinates[box.free] = free
        return coordinates

    @functools.lru_cache(maxsize=1)
    def cached(key: bytes) -> np.ndarray:
        return deviances(likelihood, teacher.mask, teacher.log_spectrum(whole(np.frombuffer(key))))

    def jacobian(free: np.ndarray) -> np.ndarray:
        here = cached(free.tobytes())
        steps = np.where(free > (box.low + box.high)[box.free] / 2, -DIFFERENCE_STEP, DIFFERENCE_STEP)
        columns = [
            (cached(point.tobytes()) - here) / step
            for point, step in zip(free + np.diag(steps), steps, strict=True)
        ]
        return np.nan_to_num(np.transpose(columns))

    result = least_squares(
        lambda free: cached(free.tobytes()),
        start[box.free],
        jacobian,
        bounds=(box.low[box.free], box.high[box.free]),
        ftol=NEGLIGIBLE_GAIN / (5 * len(likelihood.counts)),
        xtol=1e-5,
        max_nfev=MAX_EVALUATIONS,
    )
    information = np.zeros((len(start), len(start)))
    information[np.ix_(box.free, box.free)] = result.jac.T @ result.jac
    return {"centre": whole(result.x), "information": information, "cost": np.array(result.cost)}


def find_optimum(
    teacher: Teacher, likelihood: PoissonLikelihood, starts: np.ndarray, workers: Workers
) -> Focus:
    """Return the best optimum reached from the starts."""
    ends = workers.map(functools.partial(_descend, teacher, likelihood), list(starts), "finding the optimum")
    best = min(ends, key=lambda end: float(end["cost"]))
    return Focus(best["centre"], best["information"])
