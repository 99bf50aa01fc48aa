"""The coalescent of a demography: the time to the samples' common ancestor, and their branch lengths."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tsneural.demography import Model, Timeline
from tsneural.demography.model import Values
from tsneural.demography.sources import as_demography, as_model
from tsneural.errors import InputError, positive_number, whole_number
from tsneural.inference import Likelihood, Posterior
from tsneural.optional import import_moments
from tsneural.phasetype.demographic import expectations
from tsneural.phasetype.demographic.binning import Bins, Histogram, tally
from tsneural.phasetype.demographic.histogram_fit import HistogramFit
from tsneural.phasetype.demographic.process import Process
from tsneural.phasetype.demographic.spans import FOR_DENSITIES, FOR_MOMENTS
from tsneural.phasetype.demographic.sweep import DENSITY, MASS, SURVIVAL
from tsneural.phasetype.graphs.observations import as_observations, at_times
from tsneural.seeds import resolve_seed

NUM_BINS = 48
MAX_DECAY = 100.0  # of the log survival between two knots, so that rare states do not underflow
MAX_TAIL_KNOTS = 200_000


def from_demes(
    demography: Any,
    samples: Mapping[str, int],
    *,
    sample_times: Mapping[str, float] | None = None,
    ploidy: int = 2,
) -> Coalescent:
    """Build the coalescent of some genomes under a demography.

    Args:
        demography: a demes graph or its path, a ``Model``, an ``msprime.Demography``, or a tree sequence
            that msprime simulated.
        samples: genomes from each deme, by name.
        sample_times: when ancient demes were sampled, by name, in the graph's time units.
        ploidy: a pair in a deme of size N coalesces at the rate 1 / (``ploidy`` N) a generation.

    Returns:
        A ``Coalescent``: the distribution of the time to the most recent common ancestor, in generations.

    Example:
        >>> coalescent = from_demes("model.yaml", samples={"A": 2, "B": 2})
        >>> coalescent.cdf([1000, 10_000]), coalescent.expectation()
    """
    return Coalescent(demography, samples, sample_times, ploidy)


class Coalescent:
    """The distribution of the time, in generations, of the samples' most recent common ancestor.

    The parameters are the ``Model``'s or, for a plain graph, all its sizes, times, rates and proportions.
    """

    def __init__(
        self,
        demography: Any,
        samples: Mapping[str, int],
        sample_times: Mapping[str, float] | None,
        ploidy: int,
    ) -> None:
        self._demography, self._ploidy = as_demography(demography), whole_number("ploidy", ploidy)
        self._sampling = samples, sample_times
        self._process = Process(Timeline(self._demography, *self._sampling), self._ploidy)
        self._point = self._demography.values if isinstance(self._demography, Model) else np.empty(0)

    def __repr__(self) -> str:
        timeline = self._process.timeline
        return f"Coalescent({dict(zip(timeline.sample_names, timeline.sample_sizes, strict=True))})"

    @functools.cached_property
    def model(self) -> Model:
        """The ``Model`` that names the parameters."""
        return as_model(self._demography)

    @functools.cached_property
    def _free_process(self) -> Process:
        if self._process.timeline.model is not None:
            return self._process
        return Process(Timeline(self.model, *self._sampling), self._ploidy)

    @property
    def theta(self) -> np.ndarray:
        """The current parameters, in the order of ``model.names``."""
        return (self._point if len(self._point) else self.model.values).copy()

    def update_weights(self, values: Values) -> None:
        """Set the parameters to ``values``. A dict leaves those that it omits at the model's own."""
        point, process = self.model.check(values).copy(), self._free_process
        process.structure(process.timeline.numbers(point))
        self._point, self._process = point, process

    def log_pdf(self, times: Any) -> Any:
        """Return the log density at ``times`` in generations; at an event, that just before it."""
        return at_times(
            lambda t: self._readings(t)[:, DENSITY], times, before_zero=-np.inf, at_infinity=-np.inf
        )

    def pdf(self, times: Any) -> Any:
        """Return the density at ``times`` in generations."""
        return np.exp(self.log_pdf(times))

    def cdf(self, times: Any) -> Any:
        """Return the chance of a common ancestor within ``times`` generations."""

        def cumulative(knots: np.ndarray) -> np.ndarray:
            masses = self._process.readings(self._point[None], knots, FOR_DENSITIES)[0, :, MASS]
            return np.minimum(np.cumsum(masses), 1)

        return at_times(cumulative, times, before_zero=0.0, at_infinity=1.0)

    def cdf_gradient(self, time: float) -> np.ndarray:
        """Return the derivatives of ``cdf`` at one ``time`` in generations, by the parameters."""
        knots, adjoints = np.array([positive_number("time", time)]), np.array([[[1.0, 0.0]]])
        return self._free_process.gradients(self.theta[None], knots, FOR_DENSITIES, adjoints)[0]

    def moments(self, power: int) -> np.ndarray:
        """Return the raw moments from the first to ``power``."""
        since = [1.0, *self._accumulated(lambda _, stage: np.ones(len(stage.counts)), power)]
        first = self._event_times()[0]
        return np.array(
            [
                sum(math.comb(k, j) * since[j] * first ** (k - j) for j in range(k + 1))
                for k in range(1, power + 1)
            ]
        )

    def expectation(self) -> float:
        """Return the mean, in generations."""
        return float(self.moments(1)[0])

    def variance(self) -> float:
        """Return the variance, in generations squared."""
        mean, square = self.moments(2)
        return float(square - mean**2)

    def total_branch_length(self) -> float:
        """Return the mean of the summed length of the genealogy's branches."""
        return float(self._accumulated(lambda _, stage: stage.counts.sum(axis=(1, 2)), 1)[0])

    def branch_lengths(self) -> np.ndarray:
        """Return the mean length of the branches above each number of genomes from each sample."""
        return expectations.branch_lengths(self._process.timeline, self._numbers(), self._ploidy)

    def expected_sfs(self, *, theta: float | None = None, uL: float | None = None) -> Any:
        """Return the joint spectrum as a ``moments.Spectrum``.

        Args:
            theta: 4 N u L for diploids, with N the root's size; 1 by default.
            uL: instead, the mutation rate per base and generation times the length in bases.
        """
        if theta is not None and uL is not None:
            raise InputError("give theta or uL, not both")
        timeline, numbers = self._process.timeline, self._numbers()
        if uL is None:
            root_size = numbers[timeline.slices(numbers)[0].epochs[0].start_size]
            uL = positive_number("theta", 1.0 if theta is None else theta) / (2 * self._ploidy * root_size)
        spectrum = positive_number("uL", uL) * self.branch_lengths()
        return import_moments().Spectrum(spectrum, pop_ids=timeline.sample_names)

    def sample(self, size: int, *, random_seed: int | None = None) -> np.ndarray:
        """Return draws of the time in generations, by inverting ``cdf`` on a grid with steps of 0.5%.

        Args:
            size: the number of draws.
            random_seed: their seed.
        """
        rng = np.random.default_rng(resolve_seed(random_seed))
        hazards, events = rng.standard_exponential(whole_number("size", size)), self._event_times()
        horizon = self.expectation()
        while self._readings(np.array([horizon]))[0, SURVIVAL] > -hazards.max():
            horizon *= 2
        offsets = np.append(0, horizon * np.exp(np.arange(-20, 0.006, 0.005)))
        grid = np.unique(np.minimum(events[:, None] + offsets, np.append(events[1:], np.inf)[:, None]))
        survival = self._process.readings(self._point[None], grid, FOR_MOMENTS)[0, :, SURVIVAL]
        return np.interp(hazards, np.maximum.accumulate(np.clip(-survival, 0, MAX_DECAY)), grid)

    def likelihood(self, times: Any, *, num_bins: int = NUM_BINS) -> Likelihood:
        """Return the function from parameters to the log-likelihood, and its gradient.

        The times are binned, so that the gradient by the time of an event is right.

        Args:
            times: independent times to the common ancestor, in generations.
            num_bins: the number of overlapping bins that they are put in.
        """
        return self._fit(times, num_bins).likelihood()

    def svgd(self, times: Any, *, num_bins: int = NUM_BINS, **options: Any) -> Posterior:
        """Return the ``Posterior`` of the parameters.

        Args:
            times: independent times to the common ancestor, in generations.
            num_bins: the number of overlapping bins that they are put in.
            options: keywords of ``tsneural.svgd``, such as ``prior`` and ``random_seed``.
        """
        return self._fit(times, num_bins).posterior(**options)

    def _fit(self, times: Any, num_bins: int) -> HistogramFit:
        observed = as_observations(times, 1)[:, 0]
        observed = observed[~np.isnan(observed)]
        if not observed.any():
            raise InputError("all the times are 0; give times to the common ancestor, in generations")
        # Bins are narrower in both tails, where each observation says more.
        angles = np.linspace(0, np.pi / 2, whole_number("num_bins", num_bins, minimum=4) + 1)[:-2]
        knots = np.unique([0, *np.quantile(observed, np.sin(angles) ** 2)])
        if len(knots) < 4:  # too few distinct times to place bins by
            knots = np.linspace(0, 2 * observed.max(), num_bins)
        histogram = Histogram("generations", knots, tally(knots, observed), Bins(self._free_process, knots))
        return HistogramFit(self.model, [histogram])

    def _numbers(self) -> np.ndarray:
        timeline = self._process.timeline
        return timeline.offset + timeline.matrix @ self._point

    def _event_times(self) -> np.ndarray:
        numbers = self._numbers()
        return numbers[self._process.structure(numbers)[1].times]

    def _accumulated(self, reward: expectations.Reward, power: int) -> np.ndarray:
        numbers = self._numbers()
        stages = self._process.structure(numbers)[0]
        return expectations.accumulated(stages, numbers, self._ploidy, reward, whole_number("power", power))[
            :, 0
        ]

    def _readings(self, times: np.ndarray) -> np.ndarray:
        """Return the readings at ascending times, with more knots between them where the tail is steep."""
        knots = times
        while True:
            readings = self._process.readings(self._point[None], knots, FOR_DENSITIES)[0]
            with np.errstate(invalid="ignore"):
                is_steep = ~(np.diff(readings[:, SURVIVAL], prepend=0) > -MAX_DECAY)
            if not is_steep.any() or len(knots) >= len(times) + MAX_TAIL_KNOTS // 2:
                return readings[knots.searchsorted(times)]
            last, first = np.append(0, knots)[is_steep.argmax() :][:2]
            spacing = (first - last) / 16
            more = last + spacing * np.arange(1, min((times[-1] - last) / spacing, MAX_TAIL_KNOTS))
            if len(knots) == len(knots := np.union1d(knots, more)):
                return readings[knots.searchsorted(times)]
