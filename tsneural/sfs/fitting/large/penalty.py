"""A weak pull towards the first guess, for searches on samples too small to see every parameter.

Without it such a parameter drifts to zero or infinity, where solves are slow and larger samples can no
longer bring it back. The pull is a normal prior on each logarithm, written as further Poisson counts.
"""

import copy

import numpy as np

from tsneural.sfs.fitting.objective import Evaluation, Objective

SLACK = 1.5  # the prior's standard deviation, in logs
COUNT = 1e4  # large enough for Poisson's to be normal


class PenalisedObjective(Objective):
    def __init__(self, objective: Objective) -> None:
        vars(self).update(vars(objective))
        self._plain, self.likelihood = objective, copy.copy(objective.likelihood)
        self.likelihood.counts = np.append(objective.likelihood.counts, np.full(len(self.free), COUNT))

    def evaluate(
        self, values: np.ndarray, directions: np.ndarray | None = None, anchor: np.ndarray | None = None
    ) -> Evaluation:
        point, free, power = (
            self._plain.evaluate(values, directions, anchor),
            self.free,
            1 / SLACK / COUNT**0.5,
        )
        logs = power * np.log(values[free] / self.start[free])
        derivatives = (
            np.empty((0, len(free))) if directions is None else power * directions[:, free] / values[free]
        )
        return point._replace(
            log_likelihood=point.log_likelihood + COUNT * float(np.sum(logs - np.expm1(logs))),
            expected=np.append(point.expected, COUNT * np.exp(logs)),
            jacobian=np.hstack([point.jacobian, derivatives]),
        )
