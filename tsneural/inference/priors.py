"""Prior distributions, each a density of one parameter in its natural units."""

import abc
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from tsneural.errors import InputError, positive_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDE_LOG_SD = 3.5  # 95% of the default prior lies within a factor of 1,000 of the first guess


class Prior(abc.ABC):
    """A density of one parameter. Calling it sums the log density over a vector."""

    lower = -math.inf

    @abc.abstractmethod
    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Return the logarithm of the density.

        Args:
            values: an array in the parameter's own units.

        Returns:
            An array of the same shape.

        Example:
            >>> tsneural.GaussPrior(0, 1).log_density(np.array([0.5]))
        """

    @abc.abstractmethod
    def derivative(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of the log density.

        Args:
            values: an array in the parameter's own units.

        Returns:
            An array of the same shape.

        Example:
            >>> tsneural.GaussPrior(0, 1).derivative(np.array([0.5]))
        """

    @abc.abstractmethod
    def quantile(self, probability: float) -> float:
        """Return the value below which a share of the prior lies.

        Args:
            probability: that share, between 0 and 1.

        Returns:
            A number in the parameter's own units.

        Example:
            >>> tsneural.HalfCauchyPrior(2).quantile(0.5)
        """

    def __call__(self, values: Any) -> float:
        array = np.array(values, dtype=float, ndmin=1)
        return float(self.log_density(array).sum()) if (array >= self.lower).all() else -math.inf

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v:g}' for k, v in vars(self).items())})"

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the density over the central 99% of the prior.

        Args:
            ax: matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.

        Example:
            >>> tsneural.LogGaussPrior(ci=[1, 100]).plot()
        """
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(figsize=(4.5, 3), layout="constrained")[1]
        low, high = self.quantile(0.005), self.quantile(0.995)
        if self.lower >= 0:
            values = np.geomspace(low, high, 300)
            ax.semilogx(values, values * np.exp(self.log_density(values)), label=repr(self))
        else:
            values = np.linspace(low, high, 300)
            ax.plot(values, np.exp(self.log_density(values)), label=repr(self))
        ax.set(xlabel="value", ylabel="density of the logarithm" if self.lower >= 0 else "density")
        ax.legend(fontsize="small")
        return ax


class GaussPrior(Prior):
    """A normal prior, from its mean and SD or from an interval.

    Args:
        mean: in the parameter's own units.
        std: the standard deviation, in those units.
        ci: a central interval, low and high, in place of ``mean`` and ``std``.
        prob: the share of the prior that ``ci`` holds.

    Example:
        >>> prior = tsneural.GaussPrior(ci=[-2, 2])
    """

    def __init__(
        self,
        mean: float | None = None,
        std: float | None = None,
        *,
        ci: Sequence[float] | None = None,
        prob: float = 0.95,
    ) -> None:
        if (ci is None and (mean is None or std is None)) or (ci is not None and (mean, std) != (None, None)):
            raise InputError(f"{type(self).__name__} takes either mean and std, or ci=[low, high]")
        if ci is not None:
            low, high = self._interval(ci)
            mean, std = (low + high) / 2, (high - low) / 2 / NormalDist().inv_cdf((1 + probability(prob)) / 2)
        if not isinstance(mean, numbers.Real) or not math.isfinite(mean):
            raise InputError(f"mean must be a finite number, not {mean!r}")
        self.mean: float = float(mean)
        self.std: float = positive_number("std", std)

    def _interval(self, ci: Sequence[float]) -> tuple[float, float]:
        try:
            low, high = map(float, ci)
        except TypeError, ValueError:
            low = high = math.nan
        if not self.lower < low < high < math.inf:
            above = " above 0" if self.lower == 0 else ""
            raise InputError(f"ci must be two finite numbers{above}, the lower first, not {ci!r}")
        return low, high

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return -0.5 * ((values - self.mean) / self.std) ** 2 - math.log(self.std * math.sqrt(2 * math.pi))

    def derivative(self, values: np.ndarray) -> np.ndarray:
        return (self.mean - values) / self.std**2

    def quantile(self, probability: float) -> float:
        return NormalDist(self.mean, self.std).inv_cdf(probability)


class LogGaussPrior(GaussPrior):
    """A log-normal prior, for a positive parameter.

    Args:
        mean: of the natural logarithm.
        std: the standard deviation of the natural logarithm.
        ci: a central interval in the parameter's own units, in place of ``mean`` and ``std``.
        prob: the share of the prior that ``ci`` holds.

    Example:
        >>> prior = tsneural.LogGaussPrior(ci=[1_000, 100_000])
    """

    lower = 0.0

    def _interval(self, ci: Sequence[float]) -> tuple[float, float]:
        low, high = super()._interval(ci)
        return math.log(low), math.log(high)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(values, np.finfo(float).tiny))
        return super().log_density(logs) - logs

    def derivative(self, values: np.ndarray) -> np.ndarray:
        return (super().derivative(np.log(values)) - 1) / values

    def quantile(self, probability: float) -> float:
        return math.exp(super().quantile(probability))


class HalfCauchyPrior(Prior):
    """A half-Cauchy prior, for a positive parameter that may be near zero or very large.

    Args:
        scale: the median, in the parameter's own units.
        ci: an upper limit, in place of ``scale``.
        prob: the share of the prior below ``ci``.

    Example:
        >>> prior = tsneural.HalfCauchyPrior(ci=1e-3)
    """

    lower = 0.0

    def __init__(self, scale: float | None = None, *, ci: float | None = None, prob: float = 0.95) -> None:
        if (scale is None) == (ci is None):
            raise InputError("HalfCauchyPrior takes either scale, or an upper limit ci")
        if ci is not None:
            scale = positive_number("ci", ci) / math.tan(math.pi / 2 * probability(prob))
        self.scale = positive_number("scale", scale)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return math.log(2 / (math.pi * self.scale)) - np.log1p((values / self.scale) ** 2)

    def derivative(self, values: np.ndarray) -> np.ndarray:
        return -2 * values / (self.scale**2 + values**2)

    def quantile(self, probability: float) -> float:
        return self.scale * math.tan(math.pi / 2 * probability)


class _Uniform(Prior):
    """Flat between two bounds: in the logarithm if both are positive."""

    def __init__(self, lower: float, upper: float) -> None:
        self.lower, self.upper = lower, upper

    def log_density(self, values: np.ndarray) -> np.ndarray:
        if self.lower > 0:
            return -np.log(values * math.log(self.upper / self.lower))
        return np.full_like(values, -math.log(self.upper - self.lower))

    def derivative(self, values: np.ndarray) -> np.ndarray:
        return -1 / values if self.lower > 0 else np.zeros_like(values)

    def quantile(self, probability: float) -> float:
        if self.lower > 0:
            return self.lower * (self.upper / self.lower) ** probability
        return self.lower + (self.upper - self.lower) * probability


class DataPrior(Sequence[LogGaussPrior]):
    """Log-normal priors centred on the method-of-moments estimates, one for each parameter.

    The data set the prior's place but not its weight, since its width does not shrink as they grow.

    Args:
        graph: a phase-type ``Graph``.
        observed: the observations, as ``graph.svgd`` takes them.
        sd: the standard deviation of the natural logarithm.
        options: go to ``graph.method_of_moments``.

    Example:
        >>> posterior = graph.svgd(times, prior=tsneural.DataPrior(graph, times))
    """

    def __init__(self, graph: Any, observed: Any, *, sd: float = 2.0, **options: Any) -> None:
        self.estimates: np.ndarray = graph.method_of_moments(observed, **options)
        centres = np.log(np.maximum(self.estimates, np.finfo(float).tiny))  # a parameter may be fixed at 0
        self._priors = [LogGaussPrior(centre, positive_number("sd", sd)) for centre in centres]

    def __getitem__(self, index: Any) -> Any:
        return self._priors[index]

    def __iter__(self) -> Iterator[LogGaussPrior]:
        return iter(self._priors)

    def __len__(self) -> int:
        return len(self._priors)

    def __repr__(self) -> str:
        return f"DataPrior({self._priors})"

    def plot(self, *, ax: "Axes | None" = None) -> "Axes | None":
        """Draw every parameter's density.

        Args:
            ax: matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.

        Example:
            >>> tsneural.DataPrior(graph, times).plot()
        """
        for prior in self:
            ax = prior.plot(ax=ax)
        return ax


PriorLike = Prior | Sequence[Any] | Mapping[Any, Any] | Callable[[Any], Any] | None


def wide_prior(guess: float, lower: float, upper: float) -> Prior:
    """Return the default: flat between finite bounds, or else orders of magnitude either side of a guess."""
    if math.isfinite(lower) and math.isfinite(upper):
        return _Uniform(lower, upper)
    if lower >= 0:
        return LogGaussPrior(math.log(guess), WIDE_LOG_SD)
    return GaussPrior(guess, 1000 * max(abs(guess), 1))


def probability(value: float, name: str = "prob") -> float:
    """Return ``value``, refusing anything but a number strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < value < 1:
        raise InputError(f"{name} must lie between 0 and 1, such as 0.95, not {value!r}")
    return float(value)
