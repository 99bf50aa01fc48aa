"""Fitting and scoring one candidate: the task that comparisons and searches hand to their workers."""

import dataclasses
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tsneural.data import Observed
from tsneural.demography import Model
from tsneural.errors import InputError
from tsneural.inference.units import RATE, SIZE, model_units
from tsneural.sfs.choice.outline import ROOT_SIZE, Outline
from tsneural.sfs.choice.seeding import allowed, carried, shaken
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.procedure import make_objective
from tsneural.sfs.fitting.resamples import Resamples
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.search import polish
from tsneural.sfs.fitting.starts import SPREAD, draw_start
from tsneural.sfs.fitting.uncertainty import assess

TOLERANCE = 0.01  # in log-likelihood
PATIENCE = 15  # a climb is given up if this many steps like its last would leave it short
MAX_ITERATIONS, POLISH_STEPS = 200, 3

Recipe = Outline | Objective  # an outline's objective is built when needed, since a search has hundreds
Named = Mapping[str, float]


class Problem(NamedTuple):
    """The data, and how every candidate is fitted to them."""

    observed: Observed
    uL: float | None
    misid: float | None
    resamples: Resamples | None
    random_seed: int

    def objective(self, recipe: Recipe) -> Objective:
        if isinstance(recipe, Objective):
            return recipe
        fixed = {} if recipe.num_parameters else {ROOT_SIZE: recipe.scale}
        return make_objective(recipe.model(), self.observed, uL=self.uL, fixed=fixed, misid=self.misid)


@dataclasses.dataclass(frozen=True)
class Tryout:
    """Climbs from ``starts``, from the optima of ``donors``, and from random values round the best so far."""

    name: str
    recipe: Recipe = dataclasses.field(repr=False)
    starts: Sequence[Named] = ()
    donors: Sequence[Named] = ()
    num_random: int = 0
    floor: float = -math.inf  # the log-likelihood that a climb must promise to reach
    max_iterations: int = 100
    inflation: float = 1.0  # differences in log-likelihood matter less by this factor
    judged: bool = False  # also polish the optimum, and measure the effect of linkage on it

    @property
    def identity(self) -> str:
        return repr((self, self.recipe if isinstance(self.recipe, Outline) else None))


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """A fitted candidate. ``ends`` and ``reached`` are the values and log-likelihoods of its climbs."""

    name: str
    recipe: Recipe
    values: Named
    ends: np.ndarray
    reached: np.ndarray
    log_likelihood: float
    num_parameters: int
    inflation: float

    def aic(self, inflation: float) -> float:
        return 2 * inflation * self.num_parameters - 2 * self.log_likelihood

    @property
    def outline(self) -> Outline:
        assert isinstance(self.recipe, Outline)
        return self.recipe.edited(self.values)

    def joined(self, other: Entry | None) -> Entry:
        """Return the better of two fits of one model, with the climbs of both."""
        if other is None:
            return self
        better = other if other.log_likelihood > self.log_likelihood else self
        ends, reached = np.vstack([self.ends, other.ends]), np.append(self.reached, other.reached)
        return dataclasses.replace(better, name=self.name, ends=ends, reached=reached)


def run_tryout(problem: Problem, tryout: Tryout) -> dict[str, np.ndarray]:
    """Return a tryout's results as arrays, which a checkpoint can keep: none if the model is impossible."""
    try:
        objective = problem.objective(tryout.recipe)
    except InputError:
        return {}
    ends: list[np.ndarray] = []
    reached: list[float] = []
    rng = np.random.default_rng([problem.random_seed, zlib.crc32(tryout.identity.encode())])
    for start in _starts(objective, tryout, ends, reached, rng):
        if start is None or (point := objective.attempt(start, np.diag(start)[objective.free])) is None:
            continue
        floor = max([tryout.floor, *reached])
        top = climb(
            objective,
            point,
            tolerance=TOLERANCE * max(tryout.inflation, 1),
            max_iterations=tryout.max_iterations,
            suffices=lambda height, gain, floor=floor: height + PATIENCE * gain < floor,  # type: ignore[misc]
        ).point
        ends.append(top.values)
        reached.append(top.log_likelihood)
    if not ends:
        return {}
    best = int(np.argmax(reached))
    values, score, inflation = ends[best], reached[best], 1.0
    if tryout.judged:
        optimum = polish(objective, values, POLISH_STEPS)
        values, score = optimum.point.values, optimum.point.log_likelihood
        if problem.resamples is not None:
            inflation = assess(optimum.objective, optimum.coarse, problem.resamples).inflation
    is_scale_free = isinstance(tryout.recipe, Objective) and _has_idle_scale(objective, values)
    return {
        "names": np.array(objective.names),
        "values": values,
        "ends": np.array(ends),
        "reached": np.array(reached),
        "score": np.array([score, len(objective.free) - is_scale_free, inflation]),
    }


def _has_idle_scale(objective: Objective, values: np.ndarray) -> bool:
    """Without uL, a model that frees all its sizes and times has one parameter that can do nothing."""
    model = objective.source.model
    if objective.uL or not isinstance(model, Model):
        return False
    powers = {SIZE: 1, model.graph().time_units: 1, RATE: -1}
    direction = np.zeros(len(values))
    for i, unit in enumerate(model_units(model).stored):
        direction[i] = powers.get(unit, 0) * values[i] * (i in objective.free)
    point = objective.evaluate(values, direction[None])
    return bool(direction.any() and point.jacobian[0] ** 2 @ point.expected < 1e-12 * point.expected.sum())


def _starts(
    objective: Objective,
    tryout: Tryout,
    ends: list[np.ndarray],
    reached: list[float],
    rng: np.random.Generator,
) -> Iterator[np.ndarray | None]:
    """``ends`` and ``reached`` grow as the caller climbs."""
    for known in tryout.starts:
        yield allowed(objective, known)
    for i, donor in enumerate(tryout.donors):
        if (values := carried(objective, donor)) is not None:
            yield values
            if i == 0:  # where it equals the donor, a new event's time has no pull
                yield shaken(objective, values, donor, rng)
    for i in range(tryout.num_random if len(objective.free) else 0):
        centre = ends[int(np.argmax(reached))] if ends and i % 2 else objective.start
        yield draw_start(objective, centre, rng, None, SPREAD)


def entry_of(tryout: Tryout, arrays: Mapping[str, np.ndarray]) -> Entry | None:
    if not arrays:
        return None
    values = dict(zip(arrays["names"].tolist(), arrays["values"].tolist(), strict=True))
    score, count, inflation = arrays["score"].tolist()
    return Entry(
        tryout.name, tryout.recipe, values, arrays["ends"], arrays["reached"], score, int(count), inflation
    )
