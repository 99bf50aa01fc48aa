"""Moments of accumulated rewards, by sparse solves.

    E[Y^k] = k! a (U R)^k 1,    U = (-S)^-1

for initial probabilities a, transient generator S and a diagonal matrix R of rewards (Hobolth,
Siri-Jegousse and Bladt 2019, Phase-type distributions in population genetics).
"""

import functools

import numpy as np
from scipy import sparse
from scipy.sparse import linalg


class Occupancy:
    """A chain at given rates. States that nothing leaves collect no reward."""

    def __init__(
        self, start: np.ndarray, sources: np.ndarray, targets: np.ndarray, rates: np.ndarray
    ) -> None:
        size = len(start)
        leaves = np.bincount(sources, rates, size)
        self._start, self._stays = start, np.divide(1, leaves, out=np.zeros(size), where=leaves > 0)
        jumps = sparse.csr_array((rates * self._stays[sources], (sources, targets)), shape=(size, size))
        self._matrix = sparse.eye_array(size, format="csr") - jumps
        self._factors = None
        if (sources > targets).any():
            # A shift of one rounding error keeps a closed loop that is never entered solvable.
            self._factors = linalg.splu((self._matrix + 2e-16 * sparse.eye_array(size)).tocsc())

    @functools.cached_property
    def times(self) -> np.ndarray:
        """The expected time spent in each state."""
        if self._factors is not None:
            return self._stays * self._factors.solve(self._start, trans="T")
        return self._stays * linalg.spsolve_triangular(self._matrix.T, self._start, unit_diagonal=True)

    def ahead(self, rewards: np.ndarray) -> np.ndarray:
        """Return the reward still to come from each state. States are along the last axis."""
        visits = (rewards * self._stays).T
        if self._factors is not None:
            return self._factors.solve(visits).T
        return linalg.spsolve_triangular(self._matrix, visits, lower=False, unit_diagonal=True).T

    def moments(self, rewards: np.ndarray, count: int) -> np.ndarray:
        """Return the first ``count`` raw moments, along a new last axis."""
        moments, weighted = [rewards @ self.times], rewards
        for power in range(2, count + 1):
            weighted = power * rewards * self.ahead(weighted)
            moments.append(weighted @ self.times)
        return np.stack(moments, axis=-1)

    def covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the covariance of each row of ``first`` with each row of ``second``."""
        ahead_first = self.ahead(first)
        ahead_second = ahead_first if second is first else self.ahead(second)
        products = (first * self.times) @ ahead_second.T + ahead_first @ (second * self.times).T
        return products - np.outer(first @ self.times, second @ self.times)
