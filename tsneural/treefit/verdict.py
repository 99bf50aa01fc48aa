"""Testing a corrected fit on fresh simulations of its estimate, inferred as the data were.

    data - simulations = (data - prediction) - (simulations - prediction)

The whole gap between the histograms tells whether the estimate reproduces the data. Its second part is the
bias that the correction leaves, and one step of Fisher scoring turns that into a shift of each parameter.
The prediction for a simulation starts from its own true times, which takes out most of its noise.
"""

import dataclasses
from typing import Any

import numpy as np

from tsneural.inference import Posterior
from tsneural.inference.godambe import block_variability
from tsneural.inference.priors import WIDE_LOG_SD
from tsneural.inference.space import Space
from tsneural.inference.units import SIZE
from tsneural.treefit.error_matrix import ErrorMatrix, residuals_of
from tsneural.treefit.pair_fit import PairFit
from tsneural.treefit.trials import Outcome

# A fault must be both beyond chance and large enough to matter: no model is exact for a whole genome.
SHIFT_BY_CHANCE, MAX_SHIFT = 2.5, 1.0  # in its own standard errors, and in the estimate's
GAP_BY_CHANCE, MAX_GAP = 3.5, 0.03  # in standard errors, and in the share of pairs
ON_BOUND = 0.01  # the peak's distance from a bound, over the median's
UNRESOLVED = 1.5  # the SD of a size's logarithm, above which the prior has set it


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The worst ``shift`` of a ``parameter``, in standard errors, and the worst ``gap`` between histograms.

    That is in the share of the ``pairs`` that meet within ``time`` generations.
    """

    parameter: str
    shift: float
    is_biased: bool
    pairs: str
    time: float
    gap: float
    is_misfit: bool

    def failures(self) -> list[str]:
        failures = []
        if self.is_biased:
            failures.append(
                "the correction for bias does not hold in fresh simulations of the estimate, which would "
                f"move {self.parameter} by {self.shift:.1f} standard errors; fix it, or fit a simpler model"
            )
        if self.is_misfit:
            failures.append(
                f"trees inferred from simulations of the estimate are unlike yours: the share of pairs "
                f"({self.pairs}) that meet within {self.time:,.0f} generations is {abs(self.gap):.2f} "
                f"{'higher' if self.gap > 0 else 'lower'} in yours; the model lacks something, or a bound, a "
                "fixed value or a rate is wrong"
            )
        return failures

    def describe(self) -> str:
        return (
            "Passed a test on fresh simulations of the estimate: their trees match yours to "
            f"{abs(self.gap):.3f} in the share of pairs that have met, and would move no estimate by over "
            f"{self.shift:.1f} standard errors."
        )


def judge(
    pairs: PairFit, matrices: list[ErrorMatrix], values: np.ndarray, fresh: Outcome, options: dict[str, Any]
) -> Verdict:
    """Compare the data with ``fresh`` simulations at ``values``, which had no part in ``matrices``."""
    fit = pairs.fit(matrices)
    parts = zip(matrices, pairs.knots, fresh.true, fresh.inferred, strict=True)
    residuals = [residuals_of(each.knots, each.matrix, *tables) for each, *tables in parts]

    scores, sensitivities = map(list, zip(*(each.scores(values) for each in fit.histograms), strict=True))
    space = pairs.space(options)
    in_logs = space.spread * values
    curvature = in_logs @ np.sum(sensitivities, axis=0) @ in_logs.T + np.eye(len(in_logs)) / WIDE_LOG_SD**2
    to_step = np.linalg.solve(curvature, in_logs)
    blocks, measured = (pairs.by_block(each, scores) for each in (residuals, [m.residuals for m in matrices]))
    noise = block_variability(blocks, overlap=True) + block_variability(measured, overlap=True)
    errors, chance = (
        np.sqrt(_variances(to_step, each)) for each in (pairs.variability(matrices, scores), noise)
    )
    steps = np.abs(to_step @ blocks.sum(axis=0))
    excess = steps / np.maximum(MAX_SHIFT * errors, SHIFT_BY_CHANCE * chance)
    worst = excess.argmax() if excess.max() > 1 else (steps / errors).argmax()

    gaps = []
    for index, histogram in enumerate(fit.histograms):
        series, left = histogram.series(), np.cumsum(residuals[index], axis=1)[:, :-1]
        gap = series.observed - series.predict(values[None])[0] - left.sum(axis=0)
        spread = np.sqrt(pairs.share_variances(index) + block_variability(left, overlap=True).diagonal())
        ratios = np.abs(gap) / np.maximum(MAX_GAP, GAP_BY_CHANCE * spread)
        at = ratios.argmax() if ratios.max() > 1 else np.abs(gap).argmax()
        label = series.label.removeprefix("generations, ")
        gaps.append((bool(ratios[at] > 1), abs(gap[at]), label, float(series.grid[at]), float(gap[at])))
    is_misfit, _, label, time, largest = max(gaps)
    name, shift = space.names[space.free[worst]], float(steps[worst] / errors[worst])
    return Verdict(name, shift, bool(excess.max() > 1), label, time, largest, is_misfit)


def _variances(matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the variances of a linear map's outputs, with a floor for a parameter that has no effect."""
    return np.maximum((matrix @ covariance * matrix).sum(axis=1), 1e-100)


def collapsed(posterior: Posterior) -> list[str]:
    """Return a failure for each size that has fallen to nothing.

    All small sizes then fit alike, so the prior puts its mass there, and the times move to make up for it.
    """
    logs = np.log(np.maximum(posterior.draws, 1e-300))
    is_lost = (posterior.map < ON_BOUND * posterior.median) & (logs.std(axis=0) > UNRESOLVED)
    return [
        f"{name} falls to nothing, as if its lineages met at once, which also moves the times around it; the "
        "data cannot tell that size from those times, so fix one, or give the size bounds or a prior"
        for name, unit, lost in zip(posterior.names, posterior.display_units.stored, is_lost, strict=True)
        if lost and unit == SIZE
    ]


def on_bounds(posterior: Posterior, space: Space) -> list[str]:
    """Return a note for each estimate whose peak is on a bound, or on a constraint of the model."""
    assert posterior.model is not None
    notes, peak, median = [], posterior.map, posterior.median
    for side, bounds in ("lower", space.lower), ("upper", space.upper):
        for i, bound in zip(space.free, bounds, strict=True):
            if abs(peak[i] - bound) < ON_BOUND * abs(median[i] - bound):
                effect = "which ends its interval" if bound else "which the data do not rule out"
                notes.append(f"{space.names[i]} sits on its {side} bound, {bound:g}, {effect}.")
    limits = posterior.model.limits
    for offset, row in zip(limits.offset, limits.matrix, strict=True):
        names = [space.names[i] for i in np.flatnonzero(row)]
        if len(names) > 1 and offset + row @ peak < ON_BOUND * (offset + row @ median):
            notes.append(f"{' and '.join(names)} sit on the bound that a constraint puts between them.")
    return notes
