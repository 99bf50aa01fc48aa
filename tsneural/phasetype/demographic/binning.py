"""The likelihood of coalescence times, from their shares in overlapping triangular bins.

    log L = sum over bins b of w_b (n_b log(p_b / P_b) + N_(b+1) log(P_(b+1) / P_b))

for counts n, chances p, their sums N and P from a bin on, and weights w: a discrete-time hazard likelihood.

The density of an exact time jumps when an event crosses it, which no gradient sees, and hard bins
leave kinks. A triangular bin rises from one knot to the next and falls to a third, so its share is
smooth in every event time. The last bin also takes all that is older.
"""

import dataclasses
import functools

import numpy as np

from tsneural.inference import Series
from tsneural.phasetype.demographic.process import Process
from tsneural.phasetype.demographic.spans import FOR_FITS
from tsneural.phasetype.demographic.sweep import AREA, MASS, SURVIVAL

FLOOR = 1e-9  # added to every share, so that an impossible observation is costly but not fatal


def bin_shares(knots: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each time, the earlier of its two bins, and the share of it that goes to the later."""
    place = np.interp(times, knots, np.arange(len(knots)))
    earlier = np.minimum(place.astype(int), len(knots) - 2)
    return earlier, place - earlier


def tally(knots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the number of times in each bin."""
    earlier, share = bin_shares(knots, times)
    return np.bincount(earlier, 1 - share, len(knots)) + np.bincount(earlier + 1, share, len(knots))


def bin_matrix(knots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return each time's share in each bin, a row for each time."""
    earlier, share = bin_shares(knots, times)
    matrix, rows = np.zeros((len(times), len(knots))), np.arange(len(times))
    matrix[rows, earlier], matrix[rows, earlier + 1] = 1 - share, share
    return matrix


@dataclasses.dataclass(frozen=True)
class Bins:
    """The chances of a process's bins. ``knots`` begin at 0.

    ``errors`` gives, for a time in each of these bins, the chance that it is seen in each observed bin.
    """

    process: Process
    knots: np.ndarray
    errors: np.ndarray | None = None

    def chances(self, points: np.ndarray) -> np.ndarray:
        readings = self.process.readings(points, self.knots, FOR_FITS)
        earlier = readings[:, 1:, AREA] / np.diff(self.knots)
        chances = readings[:, :, MASS].copy()
        chances[:, :-1] += earlier
        chances[:, 1:] -= earlier
        chances[:, -1] += np.exp(readings[:, -1, SURVIVAL])
        return FLOOR + np.maximum(chances if self.errors is None else chances @ self.errors, 0)

    def gradients(self, points: np.ndarray, adjoints: np.ndarray) -> np.ndarray:
        """Map adjoints of the chances to adjoints of the parameters."""
        adjoints = adjoints if self.errors is None else adjoints @ self.errors.T
        by_reading = np.zeros((*adjoints.shape, 2))
        by_reading[:, :, MASS] = adjoints - adjoints[:, -1:]  # what has not ended survives
        by_reading[:, 1:, AREA] = -np.diff(adjoints, axis=1) / np.diff(self.knots)
        return self.process.gradients(points, self.knots, FOR_FITS, by_reading)

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        """Return the gradient of each chance, as rows."""
        size = len(self.knots) if self.errors is None else self.errors.shape[1]
        return self.gradients(np.tile(point, (size, 1)), np.eye(size))


@dataclasses.dataclass(frozen=True)
class Histogram:
    """Observed ``counts`` in the bins with peaks at ``knots``, and the model of them.

    The likelihood is a product, over bins, of the chances of ending in that bin or later, given no
    earlier end. ``emphasis`` is the power of each factor. Any powers leave the fit consistent.
    """

    label: str
    knots: np.ndarray
    counts: np.ndarray
    bins: Bins
    emphasis: np.ndarray | float = 1.0

    def value(self, points: np.ndarray) -> np.ndarray:
        return self._total(self.bins.chances(points))

    def value_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances, (ending, surviving) = self.bins.chances(points), self._powers
        adjoints = ending / chances + np.cumsum(surviving / _from_each(chances), axis=1)
        return self._total(chances), self.bins.gradients(points, np.nan_to_num(adjoints))

    def scores(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the score of one observation in each bin, as rows, and the sensitivity matrix."""
        chances, jacobian = self.bins.chances(point[None]), self.bins.jacobian(point).T
        later = np.cumsum(self._drops * _from_each(jacobian) / _from_each(chances), axis=1)
        scores = self.emphasis * jacobian / chances + later
        return scores.T, self.counts.sum() * jacobian @ scores.T

    @functools.cached_property
    def _drops(self) -> np.ndarray:
        emphasis = np.broadcast_to(self.emphasis, self.counts.shape)
        return -np.diff(emphasis, prepend=emphasis[0])

    @functools.cached_property
    def _powers(self) -> tuple[np.ndarray, np.ndarray]:
        return self.emphasis * self.counts, self._drops * _from_each(self.counts)

    def _total(self, chances: np.ndarray) -> np.ndarray:
        ending, surviving = self._powers
        totals = np.log(chances) @ ending + np.log(_from_each(chances)) @ surviving
        return np.where(np.isnan(totals), -np.inf, totals)

    def distance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a score of the distribution function's fit, and its gradient.

        It leads a poor first guess to the data, even across times that the guess makes impossible.
        """
        gaps = np.cumsum(self.bins.chances(points) - self.counts / self.counts.sum(), axis=1)
        weight = self.counts.sum() / len(self.counts)
        adjoints = -2 * weight * _from_each(gaps)
        return -weight * (gaps**2).sum(axis=1), self.bins.gradients(points, np.nan_to_num(adjoints))

    def moment_gaps(self, points: np.ndarray, count: int) -> np.ndarray:
        powers, total = (self.knots[:, None] / self.knots[-1]) ** np.arange(1, count + 1), self.counts.sum()
        means = self.counts @ powers / total
        errors = np.sqrt(self.counts @ (powers - means) ** 2) / total
        return (self.bins.chances(points) @ powers - means) / errors

    def series(self) -> Series:
        """The sum of the bins up to one is the distribution function averaged over the next interval."""
        grid = (self.knots[:-1] + self.knots[1:]) / 2
        observed = np.cumsum(self.counts)[:-1] / self.counts.sum()
        return Series(self.label, grid, observed, functools.partial(_cumulative, self.bins))


def _from_each(values: np.ndarray) -> np.ndarray:
    """Return the sums from each bin to the last."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def _cumulative(bins: Bins, points: np.ndarray) -> np.ndarray:
    return np.cumsum(bins.chances(points), axis=1)[:, :-1]
