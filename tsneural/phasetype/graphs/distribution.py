"""The distribution of a lumped chain's accumulated reward, or of the mutations on it, at any parameters.

A reward r(i) a unit of time turns the generator S into diag(1 / r) S, after states without reward are
eliminated; the reward is then phase-type itself (Bladt and Nielsen 2017).
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tsneural.errors import InputError
from tsneural.phasetype.graphs.lumping import Chain
from tsneural.phasetype.graphs.weights import EdgeRates, is_rate
from tsneural.phasetype.numerics import squaring

SPARSE_FROM = 100  # states
MAX_DENSE_STATES = 1500
CHUNK_NUMBERS = 2**17  # keeps the arrays of a batch in the cache
MAX_DECAY = 50.0  # of the log of the surviving mass in one sparse step, so that rare states do not underflow
MAX_SPARSE_STEPS = 10_000


class Distribution:
    """With a ``mutation_rate``, values are Poisson counts on the reward. Points are rows of parameters."""

    def __init__(self, chain: Chain, weights: EdgeRates, mutation_rate: float | None = None) -> None:
        self.chain, self.weights, self.mutation_rate = chain, weights, mutation_rate
        needs_matrix = mutation_rate is not None or not chain.rewards.all()
        self._is_sparse = chain.size >= SPARSE_FROM and not needs_matrix
        if needs_matrix and chain.size > MAX_DENSE_STATES:
            raise InputError(
                f"{chain.size:,} states remain after lumping, but the distribution of mutation counts, or of "
                f"a reward that is zero in places, is limited to {MAX_DENSE_STATES:,}; use moments or sample"
            )

    def log_density(self, points: np.ndarray, values: np.ndarray, *, with_atom: bool = False) -> np.ndarray:
        """Return log densities. ``with_atom`` gives a value of 0 its probability, if it has one."""
        return self._tabulate(points, values, lambda p, v: self._log_density(p, v, with_atom)[0])

    def log_likelihood(
        self, points: np.ndarray, values: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums of log densities weighted by ``counts``, and their gradients."""
        totals, gradients = np.zeros(len(points)), np.zeros_like(points)
        with np.errstate(all="ignore"):
            for rows, columns in self._chunks(len(points), len(values)):
                logs, pull_back = self._log_density(points[rows], values[columns], with_atom=True)
                totals[rows] += logs @ counts[columns]
                gradients[rows] += pull_back(np.broadcast_to(counts[columns], logs.shape))
        return np.where(np.isfinite(totals), totals, -np.inf), gradients

    def cdf(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self.mutation_rate is not None:
            masses = np.exp(self.log_density(points, np.arange(values.max(initial=0) + 1)))
            return masses.cumsum(axis=1)[:, values.astype(int)]
        return self._tabulate(points, values, self._cdf)

    def moments(self, points: np.ndarray, count: int) -> np.ndarray:
        """Return the first raw moments of the reward or, for mutation counts, the factorial moments."""
        from tsneural.phasetype.numerics.moments import Occupancy

        chain, moments = self.chain, np.full((len(points), count), np.nan)
        for row, rates in enumerate(self._rates(points)[0]):
            if rates.min() >= 0:
                occupancy = Occupancy(chain.start, chain.sources, chain.targets, rates)
                moments[row] = occupancy.moments(np.append(chain.rewards, 0), count)
        return moments * (self.mutation_rate or 1) ** np.arange(1, count + 1)

    def _tabulate(self, points: np.ndarray, values: np.ndarray, function: Callable) -> np.ndarray:
        table = np.empty((len(points), len(values)))
        with np.errstate(all="ignore"):
            for rows, columns in self._chunks(len(points), len(values)):
                table[rows, columns] = function(points[rows], values[columns])
        return table

    def _chunks(self, num_points: int, num_values: int) -> Iterator[tuple[slice, slice]]:
        size = self.chain.size
        width = max(1, min(num_values, 4096))
        per_point = width * (size + squaring.EXTRA_TERMS) + 4 * size**2 + len(self.weights.rows)
        height = 1 if self._is_sparse else max(1, CHUNK_NUMBERS // per_point)
        for row in range(0, num_points, height):
            for column in range(0, num_values, width):
                yield slice(row, row + height), slice(column, column + width)

    def _rates(self, points: np.ndarray) -> tuple[np.ndarray, squaring.PullBack]:
        """Return the rates of the chain's edges, all -1 for a point at which some rate is not allowed."""
        chain = self.chain
        rates, pull_back = self.weights.rates(points)
        allowed = is_rate(rates).all(axis=1, keepdims=True)
        return np.where(allowed, rates[:, chain.rows] * chain.multiples, -1), lambda adjoints: pull_back(
            _sum_into(chain.rows, adjoints * chain.multiples, rates.shape[1])
        )

    def _matrices(self, rates: np.ndarray) -> tuple[np.ndarray, squaring.PullBack]:
        chain, side = self.chain, self.chain.size + 1
        cells, diagonal = chain.sources * side + chain.targets, chain.sources * (side + 1)
        matrices = _sum_into(cells, rates, side**2) - _sum_into(diagonal, rates, side**2)
        matrices[:, -side:] = chain.start
        matrices, pull_back = squaring.with_rewards(matrices.reshape(-1, side, side), chain.rewards)

        def to_edges(adjoints: np.ndarray) -> np.ndarray:
            flat = pull_back(adjoints).reshape(len(adjoints), -1)
            return flat[:, cells] - flat[:, diagonal]

        return matrices, to_edges

    def _log_density(
        self, points: np.ndarray, values: np.ndarray, with_atom: bool
    ) -> tuple[np.ndarray, squaring.PullBack]:
        rates, to_points = self._rates(points)
        allowed, rates = rates[:, :1] >= 0, np.abs(rates)
        if self._is_sparse:
            logs, _, to_rates = _sparse_sweep(self.chain, rates[0], values)
            return np.where(allowed, logs, -np.inf), lambda adjoints: to_points(to_rates(adjoints[0])[None])
        matrices, to_rates = self._matrices(rates)
        if self.mutation_rate is not None:
            logs, to_matrices = squaring.log_pmf(matrices, values, self.mutation_rate)
        elif with_atom and not values.all() and matrices[:, -1, -1].any():
            logs, to_matrices = _with_atom(matrices, values, self.chain.depth)
        else:
            logs, to_matrices = squaring.log_density(matrices, values, self.chain.depth)
        return np.where(allowed, logs, -np.inf), lambda adjoints: to_points(to_rates(to_matrices(adjoints)))

    def _cdf(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        rates = np.abs(self._rates(points)[0])
        if self._is_sparse:
            return _sparse_sweep(self.chain, rates[0], values)[1]
        return squaring.cdf(self._matrices(rates)[0], values, self.chain.depth)


def _sum_into(columns: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    cells = columns + width * np.arange(len(values))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), width * len(values)).reshape(-1, width)


def _with_atom(matrices: np.ndarray, values: np.ndarray, depth: int) -> tuple[np.ndarray, squaring.PullBack]:
    atom, is_zero = matrices[:, -1, -1:], values == 0
    logs, pull_back = squaring.log_density(matrices, np.where(is_zero, values.max() or 1, values), depth)

    def to_matrices(adjoints: np.ndarray) -> np.ndarray:
        result = pull_back(adjoints * ~is_zero)
        result[:, -1, -1] = (adjoints / atom)[:, is_zero].sum(axis=1)
        return result

    return np.where(is_zero, np.log(atom), logs), to_matrices


def _sparse_sweep(
    chain: Chain, rates: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray, squaring.PullBack]:
    """Step through ascending times. Return log densities, the CDF, and a map of the former's adjoints."""
    from tsneural.phasetype.numerics.propagator import advance, advance_adjoints

    speeds = 1 / chain.rewards[chain.sources]
    rates, size, ends = rates * speeds, chain.size + 1, chain.targets == chain.size
    edges = chain.sources.astype(np.uint32), chain.targets.astype(np.uint32)
    leaves, exits = np.bincount(chain.sources, rates, size), np.bincount(chain.sources, rates * ends, size)
    vector, now, scale, absorbed = np.append(chain.start[:-1], 0), 0.0, 0.0, chain.start[-1]
    logs, cdf = np.full((2, len(times)), np.nan)
    tape: list[tuple[np.ndarray, float, float, int]] = []
    for i, time in enumerate(times.tolist()):
        length = time - now
        while len(tape) < MAX_SPARSE_STEPS + i:
            moved = advance(vector, *edges, rates * length, leaves * length)
            if (mass := moved[:-1].sum()) < math.exp(-MAX_DECAY):
                length /= 4
                continue
            absorbed, moved[-1] = absorbed + moved[-1] * math.exp(scale), 0
            is_there = length >= time - now
            tape.append((vector, length, mass, i if is_there else -1))
            vector, scale, now = moved / mass, scale + np.log(mass), time if is_there else now + length
            if is_there or np.isnan(mass):
                logs[i], cdf[i] = np.log(vector @ exits) + scale, min(absorbed, 1)
                break
            length = min(length, time - now)
        else:
            logs[i], cdf[i] = -np.inf, 1

    def pull_back(adjoints: np.ndarray) -> np.ndarray:
        by_vector, by_rate, after = np.zeros(size), np.zeros(len(rates)), vector
        for before, length, mass, i in reversed(tape):
            if i >= 0:
                share = adjoints[i] / (after @ exits)
                by_vector += share * exits
                by_rate += share * after[chain.sources] * ends
            by_vector[-1] = 0
            step = advance_adjoints(before, by_vector / mass, *edges, rates * length, leaves * length)
            by_vector, after = step[0], before
            by_rate += length * (step[1] + step[2][chain.sources])
        return by_rate * speeds

    return logs, cdf, pull_back
