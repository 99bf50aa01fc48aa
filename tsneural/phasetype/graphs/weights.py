"""The rule that turns parameters and an edge's coefficients into its rate."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tsneural.errors import InputError
from tsneural.inference.autodiff import Differentiated
from tsneural.phasetype.graphs.formula import Formula

WeightCallback = Callable[[Any, Any], Any]
PullBack = Callable[[np.ndarray], np.ndarray]


class EdgeRates:
    """Rates for the distinct ``rows`` of coefficients: by a formula, a callback, or else an inner product."""

    def __init__(self, rows: np.ndarray, rule: Formula | WeightCallback | None, theta_dim: int) -> None:
        self.rows, self.theta_dim = rows, theta_dim
        self._formula = rule if isinstance(rule, Formula) else None
        self._callback = None if rule is None or isinstance(rule, Formula) else Differentiated(rule, rows)

    def rates(self, points: np.ndarray) -> tuple[np.ndarray, PullBack]:
        """Return each point's rate for each row, and the vector-Jacobian product of the rates."""
        if self._formula is not None:
            return self._formula.rates(points, self.rows)
        if (callback := self._callback) is not None:
            return callback.value(points), lambda adjoints: np.einsum(
                "br,brp->bp", adjoints, callback.value_and_gradient(points)[1]
            )
        used = self.rows[:, : self.theta_dim]
        return points @ used.T, lambda adjoints: adjoints @ used

    def checked_rates(self, theta: np.ndarray) -> np.ndarray:
        """Return the rates at one point, refusing any that is negative or not finite."""
        with np.errstate(all="ignore"):
            rates = self.rates(theta[None])[0][0]
        for row in np.flatnonzero(~is_rate(rates))[:1]:
            raise InputError(
                f"an edge with coefficients {self.rows[row].tolist()} has rate {rates[row]:g} at parameters "
                f"{theta.tolist()}; rates must be finite and not negative"
            )
        return rates

    def features(self) -> np.ndarray:
        """Return numbers for each row, whose sums over edges agree only where the summed rates always do."""
        rng = np.random.default_rng(0)
        if self._callback is not None or (self._formula is not None and not self._formula.is_linear):
            return rng.uniform(1, 2, (len(self.rows), 2))
        used = self.rows[:, : self._formula.num_coefficients if self._formula else self.theta_dim]
        scaled = used / np.maximum(np.abs(used).max(axis=0), np.finfo(float).tiny)
        return scaled if scaled.shape[1] <= 4 else scaled @ rng.uniform(1, 2, (scaled.shape[1], 4))


def is_rate(rates: np.ndarray) -> np.ndarray:
    return (rates >= 0) & (rates < np.inf)
