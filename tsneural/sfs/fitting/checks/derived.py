"""Quantities that follow from a fit's parameters, such as years and migrants, with errors and intervals."""

import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import demes
import numpy as np

from tsneural.errors import InputError, positive_number
from tsneural.inference import godambe, units
from tsneural.sfs.fitting.checks.region import LikelihoodRegion, OfValues
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.profile import CONTRADICTS, Intervals
from tsneural.sfs.fitting.tables import estimates_table
from tsneural.sfs.fitting.uncertainty import Z95, Uncertainty

Formula = Callable[[dict[str, float]], float]

FAR = math.log(5)
FOLLOWS = 0.3  # a quantity that moves by this power of a parameter with an open interval is open too


class Estimate(NamedTuple):
    """A value with its standard error, the ends of its 95% profile-likelihood interval, and its unit."""

    value: float
    standard_error: float
    low: float
    high: float
    unit: str = ""


class Estimates(dict[str, Estimate]):
    """An ``Estimate`` by name, which prints as a table."""

    def __repr__(self) -> str:
        if not self:
            return "no derived quantity: no migration was fitted, and no time needs converting"
        cells, labels = np.array([each[:4] for each in self.values()]), [each.unit for each in self.values()]
        return "\n".join(estimates_table("derived", list(self), cells, labels, {}))

    def record(self) -> dict[str, Any]:
        """Return the estimates for JSON, with None for numbers that are not finite."""
        return {
            name: {
                key: None if part in (math.inf, -math.inf) else part for key, part in each._asdict().items()
            }
            for name, each in self.items()
        }


def derive(
    objective: Objective,
    uncertainty: Uncertainty,
    intervals: Intervals,
    formulas: Mapping[str, Formula] | None,
    generation_time: float | None,
) -> Estimates:
    values = uncertainty.point.values
    if formulas is None or generation_time is not None:
        quantities = [*_in_full_units(objective, values, generation_time), *_migrants(objective, values)]
    else:
        quantities = []
    if formulas is not None:
        if not isinstance(formulas, Mapping) or not all(map(callable, formulas.values())):
            raise InputError(
                "give functions of the values by name, like {'ratio': lambda v: v['a'] / v['b']}"
            )
        quantities += [(str(name), "", _checked(objective, name, each)) for name, each in formulas.items()]
    low, high = intervals.ends.T
    spans = np.where(low == 0, np.minimum(high, objective.upper[objective.free]), np.inf)
    spans[intervals.unidentifiable & ~uncertainty.at_bound] = np.inf
    region = LikelihoodRegion(objective, uncertainty, intervals, spans)
    found = Estimates()
    for name, unit, quantity in quantities:
        estimate = _estimate(quantity, region, objective, uncertainty, intervals)._replace(unit=unit)
        if estimate.low < estimate.high or not unit:  # what the fit held fixed is no estimate
            found[name] = estimate
    return found


def _checked(objective: Objective, name: str, formula: Formula) -> OfValues:
    def quantity(values: np.ndarray) -> float:
        try:
            with np.errstate(divide="ignore"):
                result = formula(dict(zip(objective.names, objective.shown(values + 1e-100), strict=True)))
        except KeyError as error:
            raise InputError(
                f"{name} uses {error}, but the parameters are {', '.join(objective.names)}"
            ) from None
        if not isinstance(result, numbers.Real) or not math.isfinite(result):
            raise InputError(f"{name} must be a finite number wherever the model is allowed, not {result!r}")
        return float(result)

    return quantity


def _estimate(
    quantity: OfValues,
    region: LikelihoodRegion,
    objective: Objective,
    uncertainty: Uncertainty,
    intervals: Intervals,
) -> Estimate:
    top, free = uncertainty.point.values, objective.free
    value, slope = quantity(top), region.log_slope(quantity)
    inverse, variability = uncertainty.inverse, uncertainty.variability
    covariance = inverse if variability is None else godambe.sandwich(inverse, variability)
    error = math.sqrt(max(slope @ covariance @ slope, 0))
    plain = slope @ inverse @ slope
    if plain > 0 and not slope[uncertainty.at_bound].any():
        inflation = error**2 / plain
    else:
        inflation = uncertainty.inflation_of(slope[None]) if slope.any() else uncertainty.inflation
    # Like the quantity itself near zero, and like its logarithm far above what is typical of it.
    seen = [quantity(values) for values, drop in intervals.met if 2 * drop < Z95**2 * inflation]
    knee = max(abs(value), float(np.mean(np.abs([value, *seen]))) / 1e3, 1e-100) / 2
    here, ends = math.asinh(value / knee), []
    is_open = intervals.unidentifiable[:, None] & np.column_stack(
        [intervals.ends[:, 0] == 0, np.isinf(intervals.ends[:, 1])]
    )
    for side in (-1, 1):
        moved, there = region.furthest(lambda values: math.asinh(quantity(values) / knee), side, inflation)
        end = knee * math.sinh(here + side * moved)
        with np.errstate(divide="ignore", invalid="ignore"):
            gone = np.max(np.outer(np.log(there[free] / top[free]), [-1, 1]), where=is_open, initial=0)
            change = np.log(np.float64(end) / value)
        if gone > FAR and abs(change) > FOLLOWS * min(gone, 2 * FAR):
            end = math.copysign(math.inf, end) if change > 0 else 0.0
        ends.append(0.0 if abs(end) < 1e-9 * knee else end)
    low, high = ends
    if value > 0 and low >= 0:  # as for a parameter
        needed = max(value - low, value * math.log(high / value)) / Z95
    else:
        needed = max(value - low, high - value) / Z95
    return Estimate(value, needed if needed > CONTRADICTS * error else error, low, high)


def _in_full_units(
    objective: Objective, values: np.ndarray, generation_time: float | None
) -> Iterator[tuple[str, str, OfValues]]:
    """Yield times in years, and a function's sizes and times in individuals and generations."""
    if generation_time is not None:
        generation_time = positive_number("generation_time", generation_time)
        if objective.uL is None:
            raise InputError("without uL times are only relative, so they have no years; fit with uL")
    if objective.uL is None:
        return
    source = objective.source

    def scaled(index: int, factor: float, is_relative: bool, values: np.ndarray) -> float:
        size = source.root_size(values[: len(source.names)]) if is_relative else 1
        return float(factor * size * objective.shown(values)[index])

    time_unit, years = ("years", generation_time) if generation_time else ("generations", 1.0)
    conversions = {
        units.RELATIVE_SIZE: (units.SIZE, 1.0, True),
        units.RELATIVE_TIME: (time_unit, 2 * years, True),
        "generations": (time_unit, years, False),
    }
    for i, (name, label) in enumerate(zip(objective.names, objective.units(values).stored, strict=True)):
        if label in conversions and conversions[label][0] != label:
            unit, factor, is_relative = conversions[label]
            yield f"{name} in {unit}", unit, functools.partial(scaled, i, factor, is_relative)


def _migrants(objective: Objective, values: np.ndarray) -> Iterator[tuple[str, str, OfValues]]:
    """Yield N m for each migration, with N the size of its destination when that migration ends."""
    source = objective.source

    @functools.lru_cache(maxsize=1024)
    def all_at(*values: float) -> dict[str, float]:
        return migrants_of(source.graph(np.array(values[: len(source.names)])))

    def one(name: str, values: np.ndarray) -> float:
        return all_at(*values).get(name, 0.0)  # a function drops a migration whose rate is 0

    for name, count in all_at(*values).items() if source.has_graph else ():
        if count:
            yield name, "per generation", functools.partial(one, name)


def migrants_of(graph: demes.Graph) -> dict[str, float]:
    found: dict[str, float] = {}
    for migration in graph.migrations:
        name = stem = f"migrants from {migration.source} to {migration.dest}"
        if earlier := sum(other.partition(" (")[0] == stem for other in found):
            name = f"{stem} ({earlier + 1})"
        found[name] = migration.rate * graph[migration.dest].size_at(migration.end_time)
    return found
