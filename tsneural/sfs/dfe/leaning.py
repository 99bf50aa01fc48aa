"""What a discrete DFE's shares owe to the flatness of its bins.

No real distribution is flat within a bin, and with many sites that matters more than their noise. So the fit
is repeated with each bin in turn leaning to either end, and a share's interval takes in how far it moves.
"""

import copy

import numpy as np

from tsneural.sfs.dfe.mixture import EffectMixture
from tsneural.sfs.dfe.source import DfeSource
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.scoring import climb

TOLERANCE, MAX_ITERATIONS = 1e-3, 50
NUDGE = 0.02  # towards the first guess, since a climb in logarithms cannot leave zero


class Leanings:
    """The refits of a family that has bins; any other has none."""

    def __init__(self, source: DfeSource, objective: Objective, values: np.ndarray) -> None:
        self._flat, self._refits = (source.mixture, values), list[tuple[EffectMixture, np.ndarray]]()
        for family in source.mixture.family.leaning():
            mixture, other, refit = copy.copy(source.mixture), copy.copy(source), copy.copy(objective)
            mixture.family, other.mixture, refit.source = family, mixture, other
            start = values + NUDGE * (objective.start - values)
            top = climb(refit, start, tolerance=TOLERANCE, max_iterations=MAX_ITERATIONS).point
            self._refits.append((mixture, top.values))

    def reach(self, low: float, high: float, side: int) -> float:
        """Return how far the share between two values of s moves to one side, if all bins lean that way."""
        flat, *others = (each.between(values, low, high) for each, values in (self._flat, *self._refits))
        return float((side * (np.reshape(others, (-1, 2)) - flat)).max(axis=1, initial=0).sum())
