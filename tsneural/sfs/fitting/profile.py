"""Intervals from the likelihood itself, where its quadratic approximation may fail.

    z_i(x) = sqrt(2 (ln L at the optimum - highest ln L with parameter i at x or beyond) / k_i)

The 95% interval ends where z_i is 1.96 (Bates and Watts 1988, Nonlinear Regression Analysis and Its
Applications, chapter 6). k_i is the factor by which linkage inflates that parameter's variance.

Each end is first tried where the quadratic puts it, which takes a spectrum or two. If it is not there,
the profile is followed by climbs. One profile can lead onto a plateau where another parameter, sharply
known at the optimum, has no effect; so every point that is met may reopen the others' intervals.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tsneural.sfs.fitting.objective import Evaluation, Objective
from tsneural.sfs.fitting.scoring import STRICT_MARGIN, climb, constrained_step, step_limits
from tsneural.sfs.fitting.uncertainty import MAX_RELATIVE_ERROR, Z95, Uncertainty, fisher_information

Z_FAR = 3.0  # a standard error must not be grossly wrong about values this plausible either
QUADRATIC_HOLDS = (0.88, 1.25)  # z at the quadratic's end, over 1.96
MAX_QUADRATIC_STEP = 1.5  # in logs
MAX_CORRECTIONS = 4
# The profile contradicts a standard error if it calls for one this many times larger.
CONTRADICTS, CONTRADICTS_FAR = 1.25, 2.0
# A profile that has not fallen this far past the estimate and the first guess is open up to its bound.
PAST_ESTIMATE, PAST_GUESS = math.log(10), math.log(100)
MAX_FIRST_STEP = 20.0
MAX_WALKS, MAX_CLIMBS, MAX_ITERATIONS = 3, 14, 12  # for each end, each walk and each climb
Z_TOLERANCE = 0.05


class Intervals(NamedTuple):
    """Arrays cover the free parameters. ``best`` is the highest point met, and ``gain`` its lead."""

    ends: np.ndarray  # low and high, in the parameters' own units
    relative_errors: np.ndarray
    unidentifiable: np.ndarray
    widened: np.ndarray  # where the interval contradicted the quadratic's error
    weakly_bounded: np.ndarray  # where plausible values beyond the interval did
    best: np.ndarray
    gain: float
    met: list[tuple[np.ndarray, float]]  # every point, with its drop in log-likelihood


class _Visit(NamedTuple):
    values: np.ndarray
    drop: float  # in log-likelihood, from the optimum
    information: np.ndarray | None = None
    spreads: np.ndarray | float = 0.0  # the standard errors that the curvature here would give
    walker: _End | None = None


class _End(NamedTuple):
    """One end of an interval: a position among the free parameters, and -1 for low or 1 for high."""

    parameter: int
    side: int


class _Walk(NamedTuple):
    end: _End
    start: _Visit
    known: float  # the end's distance so far


def intervals(
    objective: Objective,
    uncertainty: Uncertainty,
    rivals: Sequence[tuple[np.ndarray, float]],
    run: Callable[..., list],
) -> Intervals:
    """Return 95% intervals, and standard errors that they bear out.

    ``rivals`` are other optima, with their drops in log-likelihood. ``run`` maps a function over tasks.
    """
    profiler, count = _Profiler(objective, uncertainty), len(objective.free)
    ends = [_End(i, side) for i in range(count) for side in (-1, 1)]
    distances = {end: profiler.try_quadratic(end) or 0.0 for end in ends}
    visits = [profiler.top, *(_Visit(*rival) for rival in rivals)]
    pending, tried, done = [end for end in ends if not distances[end]], dict.fromkeys(ends, 0.0), 0
    while done < MAX_WALKS * len(ends):
        # On a shared ridge the first walks do most of the others' work, so at first few run side by side.
        wave = [profiler.from_furthest(end, visits) for end in pending[: max(done, 2)]]
        if not (wave := wave or list(profiler.reopened(distances, visits, tried))):
            break
        for walk, (distance, path) in zip(wave, run(profiler.walk, wave), strict=True):
            distances[walk.end] = max(distances[walk.end], distance)
            visits += [visit._replace(walker=walk.end) for visit in path]
        pending, done = pending[len(wave) :], done + len(wave)
    return profiler.summarise(np.reshape(list(distances.values()), (count, 2)), visits)


def _lenient(distances: np.ndarray) -> np.ndarray:
    """Return distances (low, high) in logs or as shares of the estimate, whichever is less."""
    return np.maximum(-np.expm1(-distances[..., 0]), distances[..., 1])


class _Profiler:
    """Distances are in the logarithm of a parameter, outward from the optimum."""

    def __init__(self, objective: Objective, uncertainty: Uncertainty) -> None:
        self._objective, self._uncertainty, self._point = objective, uncertainty, uncertainty.point
        self._inflations, self._errors = uncertainty.inflations, uncertainty.relative_errors
        self._estimates = self._point.values[objective.free]
        self._bounds = np.column_stack([objective.lower, objective.upper])[objective.free]
        self.top = self._visit(self._point)

    def _visit(self, point: Evaluation) -> _Visit:
        information = fisher_information(point)
        spreads = np.sqrt(np.linalg.inv(_ridged(information, 1e-2)).diagonal().clip(0))
        return _Visit(point.values, self._point.log_likelihood - point.log_likelihood, information, spreads)

    def _offsets(self, values: np.ndarray) -> np.ndarray:
        return np.log(values[..., self._objective.free] / self._estimates)

    def _distance(self, end: _End, values: np.ndarray) -> float:
        return end.side * float(self._offsets(values)[end.parameter])

    def _z(self, end: _End, drop: float) -> float:
        return math.sqrt(2 * max(drop, 0) / self._inflations[end.parameter])

    def try_quadratic(self, end: _End) -> float | None:
        """Return the distance of an end, if it is about where the curvature at the optimum puts it."""
        (i, side), objective, point = end, self._objective, self._point
        inverse, error = self._uncertainty.inverse, self._errors[i]
        if not 0 < error < math.inf:
            return None
        ridge = inverse[i] / inverse[i, i]
        step, conditional = side * Z95 * error * ridge, inverse - np.outer(ridge, inverse[i])
        misfit = self.top.information - self._uncertainty.sensitivity
        for _ in range(1 + MAX_CORRECTIONS):
            if np.abs(step).max() > MAX_QUADRATIC_STEP:
                return None
            values = point.values.copy()
            values[objective.free] *= np.exp(step)
            if (trial := objective.attempt(values, anchor=point.values)) is None:
                return None
            # The optimum's Jacobian is good enough to bring the other parameters back onto a curved ridge.
            gradient = point.jacobian @ (objective.likelihood.counts - trial.expected) + misfit @ step
            correction = conditional @ gradient
            promised = gradient @ correction / 2
            if self._z(end, promised) < 0.4 * Z95:
                ratio = self._z(end, point.log_likelihood - trial.log_likelihood - promised) / Z95
                if not QUADRATIC_HOLDS[0] < ratio < QUADRATIC_HOLDS[1]:
                    return None
                return 2 * Z95 * error / (1 + math.sqrt(4 * ratio - 3))  # as if z were a parabola
            step = step + correction
        return None

    def from_furthest(self, end: _End, visits: list[_Visit]) -> _Walk:
        """Return a walk from the furthest point that is known to lie within the interval."""
        inside = [visit for visit in visits if self._z(end, visit.drop) < Z95]
        return _Walk(end, max(inside, key=lambda visit: self._distance(end, visit.values)), 0.0)

    def walk(self, walk: _Walk) -> tuple[float, list[_Visit]]:
        """Return an end's distance, and the points met on the way to it and beyond."""
        end, start, distance = walk
        if start.information is None:
            start = self._visit(self._objective.in_logs(start.values))
        path = [start]
        if self._z(end, start.drop) < Z95:
            distance = max(distance, self._follow(end, path, distance))
        error = max(self._errors[end.parameter], 0.0)
        is_flattening = walk.known > 0 or distance > 1.1 * Z95 * error
        if is_flattening and error < MAX_RELATIVE_ERROR:
            self._look_far(end, path, CONTRADICTS_FAR * Z_FAR * error)
        return distance, path

    def _limit(self, end: _End) -> float:
        """Return how far to look."""
        bound = self._bounds[end.parameter, int(end.side > 0)]
        room = end.side * math.log(bound / self._estimates[end.parameter]) if bound else math.inf
        return min(room, max(PAST_ESTIMATE, PAST_GUESS + self._distance(end, self._objective.start)))

    def _first_step(self, end: _End, visit: _Visit) -> float:
        assert visit.information is not None
        slack = math.sqrt(max(Z95**2 * self._inflations[end.parameter] - 2 * visit.drop, 0.1))
        # Near zero or infinity a parameter acts through itself or its reciprocal, not its logarithm.
        alone = math.log1p(slack / math.sqrt(visit.information[end.parameter, end.parameter] + 1e-300))
        return max(min(slack * np.take(visit.spreads, end.parameter), 1.0), min(alone, MAX_FIRST_STEP))

    def _follow(self, end: _End, path: list[_Visit], known: float) -> float:
        """Extend ``path`` until z crosses 1.96, and return where. That is infinite if it never does."""
        inside, z_outside = path[-1], None
        step = self._first_step(end, inside)
        limit = self._limit(end)
        step, crossing = max(step, 1.1 * known - self._distance(end, inside.values)), math.inf
        for _ in range(MAX_CLIMBS):
            here, z_here = self._distance(end, inside.values), self._z(end, inside.drop)
            if here > limit - 1e-6:
                return math.inf
            step = min(step, limit - here)
            visit = self._best_beyond(end, inside, step)
            if visit is None:  # a constraint is in the way, or the values are too extreme to solve
                crossing, step = here + step, step / 2
                if step < 0.02 * here + 1e-4:
                    break
                continue
            path.append(visit)
            step, z = max(step, self._distance(end, visit.values) - here), self._z(end, visit.drop)
            share = (Z95 - z_here) / max(z - z_here, 1e-9)  # of this step, at which z would cross
            if abs(z - Z95) < Z_TOLERANCE * (3 if abs(share - 1) < 0.3 else 1):
                return here + step * float(np.clip(share, 0.7, 1.3))
            if z < Z95:
                inside, here, step = visit, here + step, step * min(share - 1, 2.0)
                if crossing <= here:
                    crossing = math.inf
                elif z_outside:  # trusted only once, since a climb from afar may have ended on a lower peak
                    step = (crossing - here) * max((Z95 - z) / (z_outside - z), 0.2)
                z_outside = None
            else:
                crossing, z_outside, step = here + step, z, step * max(share, 0.2)
                if step < 0.005 * here:
                    break
        return crossing

    def _look_far(self, end: _End, path: list[_Visit], distance: float) -> None:
        """Extend ``path`` from ``distance`` on, for as long as z stays under ``Z_FAR``."""
        plausible = [visit for visit in path if self._z(end, visit.drop) < Z_FAR]
        visit = max(plausible, key=lambda visit: self._distance(end, visit.values), default=None)
        while visit and self._z(end, visit.drop) < Z_FAR:
            here = self._distance(end, visit.values)
            step = min(max(distance, 2 * here), self._limit(end)) - here
            if visit := self._best_beyond(end, visit, step) if step > 1e-6 else None:
                path.append(visit)

    def _best_beyond(self, end: _End, visit: _Visit, step: float) -> _Visit | None:
        """Return the best point that is at least ``step`` further out than this one."""
        assert visit.information is not None
        objective, inflation = self._objective, self._inflations[end.parameter]
        outward = end.side * np.eye(len(objective.free))[end.parameter]
        matrix, floor = step_limits(objective, visit.values, STRICT_MARGIN, reach=2 * step + 1)
        curvature = _ridged(visit.information, inflation / max(step, 1) ** 2)
        move = constrained_step(
            curvature, 0 * outward, np.vstack([matrix, outward]), np.append(floor, step - 1e-9)
        )
        values = objective.moved(visit.values, move)
        if move @ outward < step / 2 or objective.limits.broken(values).any():
            return None
        beyond = objective.beyond(objective.free[end.parameter], end.side, values)
        if (start := beyond.attempt(values, np.diag(values)[objective.free])) is None:
            return None

        def suffices(log_likelihood: float, gain: float) -> bool:
            drop = self._point.log_likelihood - log_likelihood
            return gain < 0.05 * inflation or self._z(end, drop - 4 * gain) > Z_FAR

        top = climb(
            beyond, start, tolerance=0.03 * inflation, max_iterations=MAX_ITERATIONS, suffices=suffices
        )
        return self._visit(top.point)

    def reopened(
        self, distances: dict[_End, float], visits: list[_Visit], tried: dict[_End, float]
    ) -> Iterator[_Walk]:
        """Yield walks from points that lie past an end, or are flat enough to lead there.

        ``tried`` keeps how far each end's last such point promised to lead.
        """
        offsets = self._offsets(np.array([visit.values for visit in visits]))
        drops = np.array([max(visit.drop, 0) for visit in visits])
        spreads = np.array([np.broadcast_to(visit.spreads, offsets.shape[1]) for visit in visits])
        for end, distance in distances.items():
            i, is_news = end.parameter, [False, *(visit.walker != end for visit in visits[1:])]
            for z, margin in ((Z95, 1.0), (Z_FAR, CONTRADICTS_FAR)):
                slack, here = z**2 * self._inflations[i] - 2 * drops, end.side * offsets[:, i]
                ahead = np.minimum(np.sqrt(slack.clip(0)) * spreads[:, i], PAST_ESTIMATE)
                # For a quadratic likelihood this never passes the end.
                reach = np.maximum(here / 1.1, (here + ahead) / 1.6) * (slack > 0) * is_news
                if reach.max() > max(margin * distance * z / Z95 + 1e-3, 1.5 * tried[end]):
                    tried[end] = reach.max()
                    yield _Walk(end, visits[reach.argmax()], distance)
                    break

    def summarise(self, distances: np.ndarray, visits: list[_Visit]) -> Intervals:
        offsets = self._offsets(np.array([visit.values for visit in visits]))[..., None] * [-1, 1]
        drops = np.array([visit.drop for visit in visits])

        def furthest(z: float) -> np.ndarray:
            return (offsets * (2 * drops[:, None] < z**2 * self._inflations)[..., None]).max(axis=0)

        distances = np.maximum(distances, furthest(Z95))
        ends = (self._estimates[:, None] * np.exp(distances * [-1, 1])).clip(*self._bounds.T[..., None])
        with np.errstate(divide="ignore"):
            near = _lenient(np.log(ends / self._estimates[:, None]) * [-1, 1]) / Z95
        errors = np.where(near > CONTRADICTS * self._errors, near, self._errors)
        far = _lenient(furthest(Z_FAR)) / Z_FAR
        is_weak = far > CONTRADICTS_FAR * errors
        return Intervals(
            ends,
            np.where(is_weak, far, errors),
            errors > MAX_RELATIVE_ERROR,
            errors > self._errors,
            is_weak,
            visits[drops.argmin()].values,
            -drops.min(),
            [(visit.values, visit.drop) for visit in visits],
        )


def _ridged(information: np.ndarray, ridge: float) -> np.ndarray:
    return information + max(ridge, 1e-12 * information.trace()) * np.eye(len(information))
