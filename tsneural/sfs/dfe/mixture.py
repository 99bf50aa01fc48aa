"""All of a DFE's parameters: its family's, the shares beside it, the correlation and the dominance."""

from typing import NamedTuple

import numpy as np

from tsneural.demography.model import Inequalities
from tsneural.sfs.dfe.distributions import SELECTION, SHARE, Cap, DfeParameter, Family
from tsneural.sfs.dfe.grid import MAX_BENEFIT, EffectGrid

NEUTRAL, BENEFICIAL, BENEFIT = "p_neutral", "p_beneficial", "s_beneficial"
CORRELATION, DOMINANCE = "correlation", "h"


class Parts(NamedTuple):
    """What a DFE has beside its deleterious mutations."""

    neutral: bool
    beneficial: bool
    correlated: bool


class EffectMixture:
    """The family's values come first, and the dominance last."""

    def __init__(self, family: Family, parts: Parts, effective_size: float) -> None:
        self.family, self.parts, unit = family, parts, 1 / (2 * effective_size)
        self.parameters = [
            *family.parameters,
            *[DfeParameter(NEUTRAL, 0.1, SHARE, upper=1.0)] * parts.neutral,
            *[
                DfeParameter(BENEFICIAL, 0.01, SHARE, upper=1.0),
                DfeParameter(BENEFIT, 5 * unit, SELECTION, upper=MAX_BENEFIT * unit),
            ]
            * parts.beneficial,
            *[DfeParameter(CORRELATION, 0.7, upper=1.0)] * parts.correlated,
            DfeParameter(DOMINANCE, 0.4, upper=1.0),
        ]
        self.names = [parameter.name for parameter in self.parameters]
        self.index = {name: i for i, name in enumerate(self.names)}
        self._own = slice(len(family.parameters))
        self._shares = [self.index[name] for name in (NEUTRAL, BENEFICIAL) if name in self.index]

    def limits(self) -> Inequalities:
        """Return every rule on the values. Upper limits are scaled to 1."""
        rows, unit = [], np.eye(len(self.names))
        caps = [*self.family.caps, Cap([self.names[i] for i in self._shares])]
        for row, (name, _, _, lower, upper) in zip(unit, self.parameters, strict=True):
            is_strict = lower == 0 and upper == np.inf
            rows.append(
                (-lower, row, is_strict, f"{name} must be {'above' if is_strict else 'at least'} {lower:g}")
            )
            caps += [Cap([name], upper)] * (upper < np.inf)
        for names, most in dict.fromkeys((tuple(names), most) for names, most in caps if names):
            row = -unit[[self.index[name] for name in names]].sum(axis=0) / most
            rows.append((1.0, row, False, f"{' + '.join(names)} must not be above {most:.3g}"))
        offset, matrix, strict, reasons = zip(*rows, strict=True)
        return Inequalities(np.array(offset), np.array(matrix), np.array(strict), reasons)

    def deleterious(self, values: np.ndarray) -> float:
        return 1 - values[self._shares].sum()

    def mean(self, values: np.ndarray) -> float:
        return self.family.mean(values[self._own])

    def survival(self, s: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the share of deleterious mutations above each s, which is positive and finite."""
        return self.family.survival(s, values[self._own])[0]

    def between(self, values: np.ndarray, low: float, high: float) -> float:
        """Return the share of all mutations whose harm lies between two values of s."""
        above = self.deleterious(values) * self.survival(np.array([low, high]).clip(1e-100, 1e100), values)
        harmless = values[self.index[BENEFICIAL]] if self.parts.beneficial else 0.0
        return max(float((above[0] if low else 1 - harmless) - above[1] * (high < np.inf)), 0.0)

    def weights(self, grid: EffectGrid, values: np.ndarray) -> np.ndarray:
        """Return the weight of each node, then its derivative in each parameter."""
        rows = np.zeros((1 + len(self.names), len(grid.nodes)))
        partials = rows[1:]
        own = grid.integrate(self.family.survival(grid.points, values[self._own]))
        rows[: len(own)] = self.deleterious(values) * own
        partials[self._shares] = -own[0]
        if self.parts.beneficial:
            share, s = values[self.index[BENEFICIAL]], -values[self.index[BENEFIT]]
            gain = grid.weights(s) - grid.weights(0.0)
            rows[0] += share * gain
            partials[self.index[BENEFICIAL]] += gain
            partials[self.index[BENEFIT]] = -share * grid.slopes(s)
        rows[0, grid.zero] += 1
        return rows
