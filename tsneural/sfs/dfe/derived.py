"""95% intervals of a function q of a DFE's parameters, such as a mean or a share.

They are the profiles of ``LikelihoodRegion``, where k is the factor by which linkage and the demography
inflate q's variance. A q in units of 2Ns also moves with the root's size N. That error is correlated with
the parameters', and it can cancel some of theirs, which lowers k; what it adds is added in quadrature.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tsneural.sfs.fitting.checks.region import STEP, LikelihoodRegion
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.profile import Intervals
from tsneural.sfs.fitting.uncertainty import Z95, Uncertainty

Quantity = Callable[[np.ndarray, float], float]  # of the values, and of N over its estimate

NUM_SIZES = 9


class ReferenceSize(NamedTuple):
    """N, the change in ln N with each of the demography's errors, and its lowest and highest far change."""

    value: float
    errors: np.ndarray
    reach: np.ndarray


class DerivedIntervals:
    def __init__(
        self, objective: Objective, uncertainty: Uncertainty, intervals: Intervals, size: ReferenceSize
    ) -> None:
        self._uncertainty, self._size, self._top = uncertainty, size, uncertainty.point
        self._changes = objective.outside_changes(self._top)
        self._region = LikelihoodRegion(objective, uncertainty, intervals, objective.upper[objective.free])

    def ends(self, quantity: Quantity) -> tuple[float, float]:
        """Return the interval of a quantity that is on a scale where errors are roughly even."""

        def at_the_estimated_size(values: np.ndarray) -> float:
            return quantity(values, 1.0)

        values = self._top.values
        here = quantity(values, 1.0)
        inflation, added = self._inflation(quantity, self._region.log_slope(at_the_estimated_size))
        near = Z95**2 * self._size.errors @ self._size.errors
        shifts = np.sqrt(added * near + np.maximum(self._size.reach**2 - near, 0))
        factors = np.exp(np.linspace(-shifts[0], shifts[1], NUM_SIZES))  # a share may peak in between
        by_size = np.array([quantity(values, factor) - here for factor in factors])

        def end(side: int) -> float:
            moved, _ = self._region.furthest(at_the_estimated_size, side, inflation)
            return here + side * math.hypot(moved, max(0, *(side * by_size)))

        return end(-1), end(1)

    def _inflation(self, quantity: Quantity, slope: np.ndarray) -> tuple[float, float]:
        """Return k, and the share of N's variance that is left to add. The slope is in logs."""
        uncertainty, values = self._uncertainty, self._top.values
        inflation = uncertainty.inflation_of(slope[None]) if slope.any() else uncertainty.inflation
        by_size = (quantity(values, 1 + STEP) - quantity(values, 1 - STEP)) / (2 * STEP) * self._size.errors
        if not by_size.any() or self._changes is None or uncertainty.variability is None:
            return inflation, 1.0
        weights, pulls = uncertainty.inverse @ slope, self._changes @ self._top.jacobian.T
        own, extra = (
            weights @ uncertainty.variability @ weights,
            by_size @ (by_size - 2 * pulls[: len(by_size)] @ weights),
        )
        if extra < 0:
            return inflation * max(1 + extra / own, 1e-6), 0.0
        return inflation, extra / (by_size @ by_size)
