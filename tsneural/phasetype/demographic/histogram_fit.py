"""Fitting a ``Model`` to histograms of coalescence times."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tsneural.demography import Model
from tsneural.inference import Likelihood, Posterior, Series, svgd
from tsneural.inference.sampler import find_peaks
from tsneural.parallel import map_brief
from tsneural.phasetype.demographic.binning import Histogram
from tsneural.phasetype.graphs.fitting import scattered
from tsneural.phasetype.graphs.observations import summed


@dataclasses.dataclass(frozen=True)
class HistogramFit:
    """``variability`` maps each histogram's scores, a row for each bin, to the total score's covariance."""

    model: Model
    histograms: Sequence[Histogram]
    variability: Callable[[list[np.ndarray]], np.ndarray] | None = None
    num_threads: int | None = 1

    def likelihood(self) -> Likelihood:
        return Likelihood(
            self._value_and_gradient,
            value=self._value,
            linkage=None if self.variability is None else self._linkage,
            moment_gaps=self._moment_gaps,
            series=self._series,
        )

    def posterior(self, **options: Any) -> Posterior:
        return svgd(self.likelihood(), self._starts(options), model=self.model, **options)

    def estimate(self, **options: Any) -> np.ndarray:
        """Return the posterior's peak alone."""
        return find_peaks(self.likelihood(), self._starts(options), model=self.model, **options)[0]

    def _starts(self, options: dict[str, Any]) -> np.ndarray:
        starts = scattered(self.model.values)
        return find_peaks(Likelihood(self._distance), starts, model=self.model, **options)

    def _each(self, method: Callable[[Histogram, np.ndarray], Any], points: np.ndarray) -> list[Any]:
        return map_brief(lambda histogram: method(histogram, points), self.histograms, self.num_threads)

    def _value(self, points: np.ndarray) -> np.ndarray:
        return np.sum(self._each(Histogram.value, points), axis=0)

    def _value_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return summed(self._each(Histogram.value_and_gradient, points))

    def _distance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return summed(self._each(Histogram.distance, points))

    def _linkage(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.variability is not None
        scores, sensitivities = zip(*(histogram.scores(point) for histogram in self.histograms), strict=True)
        return np.sum(sensitivities, axis=0), self.variability(list(scores))

    def _moment_gaps(self, points: np.ndarray, count: int) -> np.ndarray:
        return np.hstack([histogram.moment_gaps(points, count) for histogram in self.histograms])

    def _series(self) -> list[Series]:
        return [histogram.series() for histogram in self.histograms]
