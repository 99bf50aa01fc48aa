"""Distributions of fitness effects, each given by the share of mutations that are more harmful than s.

A harmful effect s is positive here: genotypes have fitness 1, 1 - 2hs and 1 - 2s. A family describes the
deleterious mutations; neutral and beneficial ones are point masses beside it.
"""

import abc
import copy
import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincc, ndtr

from tsneural.errors import InputError

SELECTION, SHARE = "s", "proportion"
LETHAL = 0.5
CLASS_EDGES = (1.0, 10.0, 100.0)  # in 2 N s
BIN_EDGES = (0.1, *CLASS_EDGES)  # most mutations under 1 may be all but neutral, which a flat bin forbids
MAX_BINS = 20
# The quadrature resolves no distribution narrower than these, of about a tenth of its mean.
MAX_SHAPE, MIN_SIGMA = 100.0, 0.1
SHAPE_STEP = 1e-5


class DfeParameter(NamedTuple):
    name: str
    guess: float
    unit: str = ""
    lower: float = 0.0
    upper: float = math.inf


class Cap(NamedTuple):
    """These parameters may sum to ``most`` at most."""

    names: Sequence[str]
    most: float = 1.0


class Family(abc.ABC):
    """The effects of deleterious mutations. Its first guesses suit a population of ``size``."""

    name: str
    parameters: list[DfeParameter]
    edges: list[float] | None = None  # of bins, in s
    caps: tuple[Cap, ...] = ()

    @abc.abstractmethod
    def survival(self, s: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the share above each s (positive and finite), then its derivative in each parameter."""

    @abc.abstractmethod
    def mean(self, values: np.ndarray) -> float: ...

    def leaning(self) -> list[Family]:
        """Return two families for each bin, in which its density falls to zero at either end."""
        return []


class GammaFamily(Family):
    name = "gamma"
    caps = (Cap(["shape"], MAX_SHAPE),)

    def __init__(self, size: float) -> None:
        self.parameters = [DfeParameter("shape", 0.25), DfeParameter("scale", 200 / size, SELECTION)]

    def survival(self, s: np.ndarray, values: np.ndarray) -> np.ndarray:
        shape, scale = values
        x = s / scale
        # The incomplete gamma function has no closed derivative in its shape.
        here, above, below = gammaincc(shape * (1 + SHAPE_STEP * np.array([[0], [1], [-1]])), x)
        by_scale = np.exp(shape * np.log(x) - x - math.lgamma(shape)) / scale
        return np.array([here, (above - below) / (2 * SHAPE_STEP * shape), by_scale])

    def mean(self, values: np.ndarray) -> float:
        return values[0] * values[1]


class LognormalFamily(Family):
    """ln s is normal, with mean ln(scale) and standard deviation sigma."""

    name = "lognormal"

    def __init__(self, size: float) -> None:
        self.parameters = [
            DfeParameter("sigma", 3.0, lower=MIN_SIGMA),
            DfeParameter("scale", 10 / size, SELECTION),
        ]

    def survival(self, s: np.ndarray, values: np.ndarray) -> np.ndarray:
        sigma, scale = values
        z = np.log(s / scale) / sigma
        density = np.exp(-(z**2) / 2) / (sigma * math.sqrt(2 * math.pi))
        return np.array([ndtr(-z), density * z, density / scale])

    def mean(self, values: np.ndarray) -> float:
        return values[1] * math.exp(min(values[0] ** 2 / 2, 600))


class ExponentialFamily(Family):
    name = "exponential"

    def __init__(self, size: float) -> None:
        self.parameters = [DfeParameter("scale", 10 / size, SELECTION)]

    def survival(self, s: np.ndarray, values: np.ndarray) -> np.ndarray:
        x = s / values[0]
        return np.exp(-x) * np.array([np.ones_like(x), x / values[0]])

    def mean(self, values: np.ndarray) -> float:
        return values[0]


class DiscreteFamily(Family):
    """Bins between ``edges`` in s: the first is flat from 0, the others are flat in ln s.

    The last reaches to lethal, or tenfold if that is further, and takes the share that the others leave.
    """

    name = "discrete"

    def __init__(self, edges: np.ndarray) -> None:
        self._edges = np.append(edges, max(LETHAL, 10 * edges[-1]))
        self.edges = [0.0, *self._edges.tolist()]
        names = [f"p_bin{i + 1}" for i in range(len(edges))]
        self.parameters = [DfeParameter(name, 1 / (len(edges) + 2), SHARE, upper=1.0) for name in names]
        self.caps, self._leans = (Cap(names),), np.zeros((len(self._edges), 1))

    def leaning(self) -> list[Family]:
        families: list[Family] = []
        for row, side in itertools.product(np.eye(len(self._edges)), (-1, 1)):
            families.append(other := copy.copy(self))
            other._leans = side * row[:, None]
        return families

    def survival(self, s: np.ndarray, values: np.ndarray) -> np.ndarray:
        low, high = self._edges[:-1, None], self._edges[1:, None]
        bins = np.vstack([1 - s / self._edges[0], np.log(high / s) / np.log(high / low)]).clip(0, 1)
        bins += self._leans * bins * (1 - bins)
        partials = bins[:-1] - bins[-1]
        return np.vstack([bins[-1] + values @ partials, partials])

    def mean(self, values: np.ndarray) -> float:
        means = np.append(self._edges[0] / 2, np.diff(self._edges) / np.diff(np.log(self._edges)))
        return np.append(values, 1 - values.sum()) @ means


FAMILIES = {family.name: family for family in (GammaFamily, LognormalFamily, ExponentialFamily)}
DISCRETE = DiscreteFamily.name


def family_named(name: str, bins: Any, *, reference_size: float, effective_size: float) -> Family:
    """Return a family. ``bins`` are the edges of a discrete one, in 2 ``reference_size`` s."""
    key = name.strip().lower() if isinstance(name, str) else ""
    if key == DISCRETE:
        return DiscreteFamily(_edges(BIN_EDGES if bins is None else bins) / (2 * reference_size))
    if key not in FAMILIES:
        raise InputError(f"distribution must be one of {', '.join([*FAMILIES, DISCRETE])}, not {name!r}")
    if bins is not None:
        raise InputError(f"a {key} distribution has no bins; leave them out, or choose '{DISCRETE}'")
    return FAMILIES[key](effective_size)


def _edges(bins: Any) -> np.ndarray:
    given: list[Any] = list(bins) if isinstance(bins, Iterable) else [bins]
    if all(isinstance(edge, numbers.Real) and float(edge) >= 0 for edge in given):
        edges = np.array([edge for edge in given if 0 < edge < math.inf], float)
        if 0 < len(edges) < MAX_BINS and (edges[1:] >= 1.5 * edges[:-1]).all():
            return edges
    raise InputError(
        f"bins must be 1 to {MAX_BINS - 1} positive edges in 2Ns, each at least 1.5 times the one before, "
        f"such as [1, 10, 100], not {bins!r:.80}"
    )
