"""Draws from a posterior, and the summaries that need nothing else."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tsneural.inference.priors import probability
from tsneural.inference.units import Units

SETTLED = 0.05  # of an SD
STRAY = 6.0  # robust SDs from the median

Truth = Sequence[float] | Mapping[str, float] | np.ndarray | None


class TraceAnalysis(NamedTuple):
    """``settled_at`` is the iteration from which the particles' means and SDs stay put, if there is one.

    ``spread`` is the final SD of the particles over that of the checked draws, for each free parameter.
    """

    settled_at: int | None
    n_iterations: int
    spread: dict[str, float]
    num_strays: int
    advice: tuple[str, ...]


class PredictiveCheck(NamedTuple):
    """The data's distribution beside the model's, averaged over the posterior.

    Distribution functions are on ``grid``, with the model's 95% ``band``; densities are between its
    points. ``gap`` is the largest difference between the two distribution functions.
    """

    label: str
    grid: np.ndarray
    observed_cdf: np.ndarray
    cdf: np.ndarray
    band: np.ndarray

    @property
    def gap(self) -> float:
        return float(np.abs(self.cdf - self.observed_cdf).max())

    @property
    def density(self) -> np.ndarray:
        return np.diff(self.cdf) / np.diff(self.grid)

    @property
    def observed_density(self) -> np.ndarray:
        return np.diff(self.observed_cdf) / np.diff(self.grid)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Draws:
    """The numbers of a ``Posterior``, which its tables and plots are made from."""

    names: list[str]
    draws: np.ndarray
    history: np.ndarray
    fixed: dict[str, float]
    failures: tuple[str, ...]
    display_units: Units

    @property
    def particles(self) -> np.ndarray:
        """The SVGD particles (rows) after the last iteration."""
        return self.history[-1]

    @property
    def mean(self) -> np.ndarray:
        """Each parameter's posterior mean."""
        return self.draws[0] + (self.draws - self.draws[0]).mean(axis=0)  # exact for a fixed parameter

    @property
    def median(self) -> np.ndarray:
        """Each parameter's posterior median."""
        return np.median(self.draws, axis=0)

    @property
    def sd(self) -> np.ndarray:
        """Each parameter's posterior standard deviation."""
        return (self.draws - self.draws[0]).std(axis=0)

    @property
    def free(self) -> list[int]:
        """The positions of the parameters that are not fixed."""
        return [i for i, name in enumerate(self.names) if name not in self.fixed]

    @property
    def units(self) -> dict[str, str]:
        """The unit of each parameter's draws, by name. It is empty where none is known."""
        return dict(zip(self.names, self.display_units.stored, strict=True))

    def hpd(self, prob: float = 0.95) -> np.ndarray:
        """Return the highest posterior density intervals: the shortest that hold ``prob``.

        Args:
            prob: the share of the posterior that an interval holds.

        Returns:
            An array with a row of low and high for each parameter, in its own units.

        Example:
            >>> low, high = posterior.hpd(0.9).T
        """
        return shortest_intervals(self.draws, prob)

    def analyze_trace(self) -> TraceAnalysis:
        """Report whether the particles settled, collapsed or strayed, and what to change.

        Returns:
            A ``TraceAnalysis``, whose ``advice`` is empty if all is well.

        Example:
            >>> posterior.analyze_trace().advice
        """
        history, sd = self.history[:, :, self.free], self.sd[self.free]
        moments = np.stack([history.mean(axis=1), history.std(axis=1)], axis=1)
        moving = np.flatnonzero((np.abs(moments - moments[-1]) > SETTLED * sd).any(axis=(1, 2)))
        last, total = int(moving[-1]) + 1 if moving.size else 0, len(history) - 1
        settled_at = last if last <= 0.75 * total else None
        spread = moments[-1, 1] / sd
        low, middle, high = np.quantile(self.draws[:, self.free], [0.025, 0.5, 0.975], axis=0)
        reach = np.where(history[-1] > middle, high - middle, middle - low) / 1.96
        num_strays = int((np.abs(history[-1] - middle) > STRAY * reach).any(axis=1).sum())
        findings = {
            "the particles were still moving: raise n_iterations, or lower learning_rate": settled_at is None,
            "the particles are too close together: raise n_particles or learning_rate": spread.min() < 0.8,
            "some particles strayed: lower learning_rate": num_strays > 0,
        }
        advice = (*(text for text, found in findings.items() if found), *self.failures)
        by_name = {self.names[i]: float(ratio) for i, ratio in zip(self.free, spread, strict=True)}
        return TraceAnalysis(settled_at, total, by_name, num_strays, advice)


def shortest_intervals(draws: np.ndarray, prob: float) -> np.ndarray:
    """Return, for each column, the ends of the shortest interval that holds ``prob`` of the rows."""
    ordered = np.sort(draws, axis=0)
    span = min(int(probability(prob) * len(draws)), len(draws) - 1)
    first = (ordered[span:] - ordered[: len(draws) - span]).argmin(axis=0)
    return np.take_along_axis(ordered, np.array([first, first + span]), axis=0).T
