"""The steady state of several roots joined by migration.

It solves dc/dt = 0 in the equations of ``evolve``. They tie a moment only to others of the same or a lower
total degree, so they are solved one total degree at a time. Fixed alleles pile up for ever in one corner, at
the rate of mutation; that part of the rate of change is left out.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tsneural.demography.slices import Slice
from tsneural.errors import InputError
from tsneural.sfs.solver.basis import frequency_stencil

MAX_FACTORISED = 1500  # larger blocks are solved by iteration


class _Moments:
    """A state, with its Legendre moments along every axis."""

    def __init__(self, num_demes: int, size: int) -> None:
        self.values = np.zeros(size)
        self.legendre = np.zeros((num_demes, size))


class _Block:
    """The equations of the entries that have one total degree."""

    def __init__(self, entries: np.ndarray, lengths: np.ndarray, stencils: list[np.ndarray]) -> None:
        self.entries = entries
        self.indices = np.array(np.unravel_index(entries, lengths))
        self._strides = np.cumprod([1, *lengths[:0:-1]])[::-1]
        self._stencils = [stencil[k].T for stencil, k in zip(stencils, self.indices, strict=True)]
        self._two_before = entries - np.minimum(self.indices, 2) * self._strides[:, None]

    def fill(self, moments: _Moments, values: np.ndarray | float) -> None:
        moments.values[self.entries] = values
        for axis, j in enumerate(self.indices):
            rest = moments.legendre[axis, self._two_before[axis]]
            moments.legendre[axis, self.entries] = np.where(j > 0, rest - 2 * (2 * j - 1) * values, values)

    def _decay(self, drift: np.ndarray, migration: np.ndarray) -> np.ndarray:
        return drift @ (self.indices * (self.indices - 1)) + migration.sum(axis=1) @ self.indices

    def change(self, drift: np.ndarray, migration: np.ndarray, moments: _Moments) -> np.ndarray:
        """The rate of change without mutation, which is linear in the rates and in the moments."""
        total = -self._decay(drift, migration) * moments.values[self.entries]
        for dest, source in zip(*migration.nonzero(), strict=True):
            legendre, before = moments.legendre[dest], self.entries - self._strides[dest]
            neighbours = before + np.array([[-1], [0], [1]]) * self._strides[source]
            product = (self._stencils[source] * legendre.take(neighbours, mode="clip")).sum(axis=0)
            gain = legendre[self._two_before[dest]] - product
            total += migration[dest, source] / 2 * gain * (self.indices[dest] > 0)
        return total

    def matrix(self, drift: np.ndarray, migration: np.ndarray) -> scipy.sparse.csc_array:
        """The part of ``change`` that depends on this block's own entries."""
        own = np.arange(len(self.entries))
        parts = [(-self._decay(drift, migration), own, own)]
        for dest, source in zip(*migration.nonzero(), strict=True):
            j, above = self.indices[dest], self._stencils[source][2]
            rows = np.flatnonzero((j > 0) & (above != 0))
            columns = self.entries.searchsorted(
                self.entries[rows] - self._strides[dest] + self._strides[source]
            )
            to_legendre = np.where(j > 1, -2 * (2 * j - 3), 1)
            parts.append((-migration[dest, source] / 2 * (above * to_legendre)[rows], rows, columns))
        weights, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return scipy.sparse.csc_array((weights, (rows, columns)), shape=(len(own), len(own)))


def _solver_for(matrix: scipy.sparse.csc_array) -> Callable[[np.ndarray], np.ndarray]:
    if matrix.shape[0] <= MAX_FACTORISED:
        return scipy.sparse.linalg.splu(matrix).solve
    scaling = 1 / matrix.diagonal()
    scaled = (scipy.sparse.diags_array(scaling) @ matrix).tocsr()

    def iterate(target: np.ndarray) -> np.ndarray:
        solution, failed = scipy.sparse.linalg.lgmres(scaled, scaling * target, rtol=1e-11)
        if failed:
            raise RuntimeError("no convergence")
        return solution

    return iterate


def joint_equilibrium(roots: Slice, lengths: np.ndarray, max_degree: int, numbers: np.ndarray) -> np.ndarray:
    """Return the roots' moments up to a total degree, with a row for each row of ``numbers``."""
    num_demes, size = len(roots.demes), int(lengths.prod())
    sizes = numbers[:, [epoch.start_size for epoch in roots.epochs]]
    drift = np.vstack([0.25 / sizes[0], -0.25 * sizes[1:] / sizes[0] ** 2])
    migration = np.zeros((len(numbers), num_demes, num_demes))
    for dest, source, rate in roots.flows:
        migration[:, roots.demes.index(dest), roots.demes.index(source)] = numbers[:, rate]
    stencils = [np.array([frequency_stencil.py_func(k, n - 1) for k in range(n)]) for n in lengths]
    total_degree = np.ravel(sum(np.ix_(*(np.arange(n) for n in lengths))))
    states = {
        row: _Moments(num_demes, size)
        for row in range(len(numbers))
        if drift[row].any() or migration[row].any()
    }
    for degree in range(2, min(max_degree, total_degree.max()) + 1):
        block = _Block(np.flatnonzero(total_degree == degree), lengths, stencils)
        mutation = (block.indices.max(axis=0) == degree).astype(float) - (block.indices.max(axis=0) == 1)
        try:
            solve = _solver_for(block.matrix(drift[0], migration[0]))
            for row, moments in states.items():
                forcing = block.change(drift[row], migration[row], states[0]) if row else mutation
                block.fill(moments, 0.0)
                block.fill(moments, solve(-forcing - block.change(drift[0], migration[0], moments)))
        except RuntimeError:
            raise InputError(
                "migration between the roots is too slow or too fast to find their equilibrium; "
                "lineages can never meet if it is zero"
            ) from None
    result = np.zeros((len(numbers), size))
    for row, moments in states.items():
        result[row] = moments.values
    return result


def longest_pair_time(roots: Slice, numbers: np.ndarray) -> float:
    """Return the longest mean coalescence time of two lineages in the roots, for one row of numbers."""
    return float(abs(joint_equilibrium(roots, np.full(len(roots.demes), 3), 2, numbers)).max())
