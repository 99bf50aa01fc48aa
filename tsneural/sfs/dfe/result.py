"""A fitted DFE: a ``Fit``, with the mean, the shares by strength, and where the data stop."""

import functools
import itertools
import math
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tsneural.errors import InputError
from tsneural.inference.units import text_table
from tsneural.sfs.dfe.derived import DerivedIntervals, Quantity, ReferenceSize
from tsneural.sfs.dfe.distributions import CLASS_EDGES, LETHAL
from tsneural.sfs.dfe.horizon import find_horizon
from tsneural.sfs.dfe.leaning import Leanings
from tsneural.sfs.dfe.mixture import BENEFIT
from tsneural.sfs.dfe.source import DfeSource
from tsneural.sfs.fitting import Fit

EDGES = {"2Ns": CLASS_EDGES, "s": (1e-5, 1e-4, 1e-3, 1e-2)}
SMALL_SHARE = 0.01
MAX_UNSEEN_MEAN = 0.2  # the part of the mean that may lie past the horizon
OPEN_ENDED = 1e6  # an end this many times from its estimate is none


class DfeEstimate(NamedTuple):
    """A value with its 95% interval. It is ``extrapolated`` if it rests on effects past the horizon."""

    value: float
    low: float
    high: float
    extrapolated: bool = False


class DfeFit(Fit):
    """A ``Fit`` of a distribution of fitness effects. Harmful effects are given as positive s.

    Attributes:
        reference_size: the N of 2Ns. Unless it was given, it is theta's: the first size of the root.
        horizon: the s beyond which the data cannot tell a mutation from a lethal one.
        demography: the ``Fit`` whose uncertainty the errors include, or None.

    Example:
        >>> dfe = tsneural.fit_dfe("best.yaml", "missense.fs", uL=0.34)
        >>> dfe.values["shape"], dfe.scale("2Ns"), dfe.share(0, 1, "2Ns")
    """

    def __init__(self, *parts: Any, reference_size: float | None = None) -> None:
        super().__init__(*parts)
        assert isinstance(self.objective.source, DfeSource)
        self.source = source = self.objective.source
        self._size = _reference(source, reference_size)
        self.reference_size, self.demography = self._size.value, source.background.fit
        self._size_origin = "the root's size" if reference_size is None else "as given"
        self.horizon = find_horizon(source, self.objective, self.uncertainty, self.resamples)
        self._mixture, self._values = source.mixture, self.point.values
        self._derived = DerivedIntervals(self.objective, self.uncertainty, self.profiles, self._size)
        self._leanings = Leanings(source, self.objective, self._values)
        self._unseen = self._mixture.between(self._values, self.horizon, math.inf)
        self._seen_mean = self._mean_to_horizon(self._values) / self._mixture.mean(self._values)
        if self.demography:
            self.error_method += ", with the demography's uncertainty"
        self.notes += self._notes()

    def _notes(self) -> Iterator[str]:
        if self._seen_mean < 1 - MAX_UNSEEN_MEAN or self._unseen > SMALL_SHARE:
            yield (
                f"{self._unseen:.0%} of mutations are too harmful for these data to weigh (2Ns above "
                f"{self._rounded_horizon('2Ns')}); what is marked extrapolated rests on the family's tail"
            )
        if (lethal := self._mixture.between(self._values, LETHAL, math.inf)) > 5 * SMALL_SHARE:
            yield f"{lethal:.0%} of this distribution lies beyond s = {LETHAL}, which is lethal; " + (
                "read it as lethal"
                if self.horizon < LETHAL
                else "even lethal mutations leave more sites than that, so check uL, h and the demography"
            )
        if (np.abs(self._size.reach) > math.log(2)).any():
            low, high = self.reference_size * np.exp(self._size.reach)
            yield (
                f"the neutral sites allow a root of {low:.3g} to {high:.3g}, which blurs everything in 2Ns; "
                "read s instead, or choose N with reference_size (--reference-size)"
            )
        if self.demography is None:
            yield "the errors take the demography as exact, so are too small; give its fit, not its graph"
        elif self.resamples and not self.demography.resamples:
            yield "the demography's errors assume unlinked sites, so their part in these is too small"
        if self.demography and not self.demography.converged:
            yield "the demography's fit had not converged"

    def _per_s(self, unit: str, size_factor: float = 1.0) -> float:
        if unit not in EDGES:
            raise InputError(f"unit must be 's' or '2Ns', not {unit!r}")
        return 1.0 if unit == "s" else 2 * self.reference_size * size_factor

    def _rounded_horizon(self, unit: str) -> str:
        return f"{float(f'{self.horizon * self._per_s(unit):.2g}'):g}"

    def _mean_to_horizon(self, values: np.ndarray) -> float:
        """Return the mean if no mutation were more harmful than the horizon."""
        logs = math.log(self.horizon) - np.linspace(16, 0, 161)
        return float(np.trapezoid(np.exp(logs) * self._mixture.survival(np.exp(logs), values), logs))

    def _positive(self, quantity: Quantity, unit: str) -> DfeEstimate:
        value = float(quantity(self._values, 1.0) * self._per_s(unit))
        ends = self._derived.ends(
            lambda v, size: math.log(quantity(v, size) * self._per_s(unit, size) + 1e-300)
        )
        low, high = (math.exp(min(end, 700)) for end in ends)
        return DfeEstimate(
            value, low * (low > value / OPEN_ENDED), high if high < value * OPEN_ENDED else math.inf
        )

    def _parameter(self, name: str, unit: str) -> DfeEstimate:
        if name not in self.values:
            raise InputError(f"this DFE has no {name}; its parameters are {', '.join(self.values)}")
        value, low, high = (self._per_s(unit) * s for s in (self.values[name], *self.intervals[name]))
        if unit == "s" or not self.demography:
            return DfeEstimate(value, low, high)
        # N is uncertain too, but an end that is open in s stays open.
        moved = self._positive(lambda values, _: values[self._mixture.index[name]], unit)
        return DfeEstimate(value, moved.low if low else 0.0, moved.high if high < math.inf else high)

    def scale(self, unit: str = "s") -> DfeEstimate:
        """Return the scale parameter, whose interval takes the family's shape for granted.

        Args:
            unit: "s" or "2Ns".

        Returns:
            Its ``value``, ``low`` and ``high`` ends, and whether it is ``extrapolated``.

        Example:
            >>> dfe.scale("2Ns").value
        """
        return self._parameter("scale", unit)._replace(extrapolated=self.values["scale"] > self.horizon)

    def mean(self, unit: str = "s") -> DfeEstimate:
        """Return the mean effect of the deleterious mutations.

        Args:
            unit: "s" or "2Ns".

        Returns:
            An estimate, as of ``scale``. If it is extrapolated, the data give only its low end.

        Example:
            >>> value, low, high, extrapolated = dfe.mean()
        """
        if self._seen_mean >= 1 - MAX_UNSEEN_MEAN:
            return self._positive(lambda values, _: self._mixture.mean(values), unit)
        least = self._positive(lambda values, _: self._mean_to_horizon(values), unit)
        return DfeEstimate(float(least.value / self._seen_mean), least.low, math.inf, True)

    def share(self, low: float, high: float = math.inf, unit: str = "2Ns") -> DfeEstimate:
        """Return the share of all new mutations whose harm lies between two strengths.

        Args:
            low: the weaker strength. From 0, neutral mutations count too; beneficial ones never do.
            high: the stronger one.
            unit: of both; "s" or "2Ns".

        Returns:
            An estimate, as of ``scale``. Its interval lets the mutations past the horizon lie anywhere there.

        Example:
            >>> nearly_neutral = dfe.share(0, 1, "2Ns")
        """
        if not (isinstance(low, numbers.Real) and isinstance(high, numbers.Real) and 0 <= low < high):
            raise InputError(f"a share lies between strengths with 0 <= low < high, not {low!r} and {high!r}")
        horizon = self.horizon * self._per_s(unit)

        def between(low: float, high: float) -> Quantity:
            def quantity(values: np.ndarray, size_factor: float) -> float:
                per_s = self._per_s(unit, size_factor)
                return math.log(self._mixture.between(values, low / per_s, high / per_s) + SMALL_SHARE)

            return quantity

        # The fewest and the most that the class can hold, as the unseen mutations leave it or join it.
        fewest = (low, high) if high <= horizon or high == math.inf else (low, horizon)
        most = (low, high) if high <= horizon else (min(low, horizon), math.inf)
        ends = functools.cache(lambda span: np.exp(self._derived.ends(between(*span))) - SMALL_SHARE)

        def end(span: tuple[float, float], side: int) -> float:
            weak, strong = (strength / self._per_s(unit) for strength in span)
            here, by_bins = (
                self._mixture.between(self._values, weak, strong),
                self._leanings.reach(weak, strong, side),
            )
            return here + side * math.hypot(ends(span)[max(side, 0)] - here, by_bins)

        least, greatest = end(fewest, -1) if low < horizon else 0.0, end(most, 1)
        value = self._mixture.between(self._values, low / self._per_s(unit), high / self._per_s(unit))
        is_open = (low >= horizon or fewest != most) and self._unseen > SMALL_SHARE
        return DfeEstimate(
            value, float(np.clip(least, 0, value)), float(np.clip(greatest, value, 1)), is_open
        )

    @functools.cached_property
    def estimates(self) -> dict[str, DfeEstimate]:
        """The scale, the mean and the shares of the usual classes, by their names in ``summary``."""
        found = {"scale in 2Ns": self.scale("2Ns")} if "scale" in self.values else {}
        if self._mixture.parts.beneficial:
            found[f"{BENEFIT} in 2Ns"] = self._parameter(BENEFIT, "2Ns")
        found |= {f"mean in {unit}": self.mean(unit) for unit in ("s", "2Ns")}
        for unit, edges in EDGES.items():
            for low, high in itertools.pairwise((0, *edges, math.inf)):
                found[_class_name(low, high, unit)] = self.share(low, high, unit)
        return found

    def _record(self) -> dict[str, Any]:
        estimates = {
            name: {key: None if part == math.inf else part for key, part in estimate._asdict().items()}
            for name, estimate in self.estimates.items()
        }
        return super()._record() | {
            "distribution": self._mixture.family.name,
            "bin_edges": self._mixture.family.edges,
            "reference_size": self.reference_size,
            "horizon": self.horizon,
            "estimates": estimates,
        }

    def _tables(self) -> list[str]:
        rows = [[f"{self._mixture.family.name} DFE", "value", "95% low", "high", ""]]
        for name, (*cells, extrapolated) in self.estimates.items():
            form = "{:.3f}".format if name.startswith("share") else lambda x: f"{float(f'{x:.3g}'):.7g}"
            rows.append([name, *map(form, cells), "extrapolated" * extrapolated])
        horizon = f"2Ns = {self._rounded_horizon('2Ns')}, s = {self._rounded_horizon('s')}"
        return [
            *super()._tables(),
            *text_table(rows, numeric=range(1, 4)),
            "",
            f"fitnesses        1, 1 - 2hs, 1 - 2s; N is {self.reference_size:.6g}, {self._size_origin}",
            f"horizon          {horizon}; the data cannot tell stronger effects apart",
        ]


def _reference(source: DfeSource, given: float | None) -> ReferenceSize:
    background = source.background
    if given is not None:
        return ReferenceSize(given, 0 * background.size_errors, np.zeros(2))
    sizes = [each.background.root_size for each in (source.caches, *source.caches.alternatives)]
    return ReferenceSize(
        sizes[0], background.size_errors, np.log(np.array([min(sizes), max(sizes)]) / sizes[0])
    )


def _class_name(low: float, high: float, unit: str) -> str:
    return f"share with {unit} " + (f"{low:g} to {high:g}" if high < math.inf else f"above {low:g}")
