"""The strength of selection beyond which the data cannot tell one effect from another.

Strongly selected mutations leave a few singletons, and stronger ones fewer, so the data count them without
weighing them. For each s, set all the mutations above it at s, or make them lethal. The horizon is where a
score test, with the parameters free to follow, stops telling the two apart. Past it, the shape of a DFE is
its family's assumption.
"""

import numpy as np

from tsneural.sfs.dfe.source import DfeSource
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.resamples import Resamples
from tsneural.sfs.fitting.uncertainty import Z95, Uncertainty, score_variability

LEAST_HORIZON = 1.0  # in 2 N s: weaker mutations leave sites as neutral ones do, however few they are


def find_horizon(
    source: DfeSource, objective: Objective, uncertainty: Uncertainty, resamples: Resamples | None
) -> float:
    """Return the horizon in s."""
    point, mixture, s = uncertainty.point, source.mixture, source.cache.effects.points
    values = point.values[: len(source.names)]
    shares = mixture.deleterious(values) * mixture.survival(s, values)
    changes = point.uL * shares[:, None] * objective.likelihood.visible(source.at_effects(s, values))
    root = np.sqrt(point.expected)
    followed = point.jacobian[np.isfinite(uncertainty.relative_errors)] * root
    left = changes / root
    left -= left @ np.linalg.pinv(followed, rtol=1e-8) @ followed
    variability = score_variability(objective, point._replace(jacobian=left / root), resamples)
    information = (left**2).sum(axis=1)
    variances = information if variability is None else np.maximum(variability.diagonal(), information)
    seen = np.flatnonzero(information**2 > Z95**2 * variances)
    found = float(s[min(seen[-1] + 1, len(s) - 1)]) if len(seen) else 0.0
    return max(found, LEAST_HORIZON / (2 * source.background.effective_size))
