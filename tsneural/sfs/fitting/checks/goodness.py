"""Whether a model fits: the size of its residuals, against their variation by chance.

    r = P (data - model) / sqrt(model + 1),    statistic = |r|^2

P removes every direction in which the fitted parameters move the model, so their estimation does not
matter. The 1 keeps nearly empty entries from ruling the sum. By chance the statistic is a weighted sum of
chi-squares, whose tail is matched to three moments (Pearson 1959, Biometrika 46:364).

With blocks, r is a sum of r_b. Under the model the products r_b . r_c of distant blocks have a mean of zero
and are their own measure of spread, however the sites within a block are linked (Chen and Qin 2010, Annals
of Statistics 38:808).
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tsneural.inference.units import text_table
from tsneural.sfs.fitting.objective import Evaluation, Objective
from tsneural.sfs.fitting.resamples import UNLINKED, Resamples

PLAINLY, DOUBTFUL = 0.002, 0.05  # no misfit gives 20 blocks a p-value much under 1e-4
NUM_WORST = 5
# These three kept the test near its level on simulated genomes with blocks of only 250 kb.
NEIGHBOURS = 2  # blocks this close are not compared
NEIGHBOURS_SHARE = 1 / 3  # of what adjacent blocks seem to share, which widens the spread
CONTRASTS_SHARE = 0.15  # of what individuals share between parts; a jackknife overstates it severalfold


class WorstEntry(NamedTuple):
    """An entry by its allele count in each deme. ``residual`` is in standard deviations."""

    counts: tuple[int, ...]
    observed: float
    expected: float
    residual: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Goodness:
    """How well a model fits its data.

    Attributes:
        p_value: the chance of residuals this large if the model is true; NaN if it can fit any data.
        dispersion: the squared residuals, over what chance would make them.
        method: how the variation by chance was measured.
        worst: the entries with the largest residuals.
        residuals: in standard deviations and in the data's shape, with NaN under their mask.
        axes: the deme of each axis.
        is_lenient: whether projected counts, which vary less than whole sites do, were tested as whole.

    Example:
        >>> goodness = fit.goodness_of_fit()
        >>> goodness.p_value, goodness.worst[0].counts
    """

    p_value: float
    dispersion: float
    method: str
    worst: list[WorstEntry]
    residuals: np.ndarray
    axes: list[str]
    is_lenient: bool

    @property
    def misfits(self) -> bool:
        """Whether the model plainly misfits."""
        return self.p_value < PLAINLY

    @property
    def verdict(self) -> str:
        """The p-value in words."""
        if math.isnan(self.p_value):
            return "cannot be tested"
        if self.misfits:
            return "misfits, or sites are linked" if self.method == UNLINKED else "misfits"
        return "doubtful" if self.p_value < DOUBTFUL else "no sign of misfit"

    def line(self) -> str:
        """Return the verdict as a summary gives it."""
        if math.isnan(self.p_value):
            return f"{self.verdict}: the model has a parameter for each entry"
        p_value = f"p = {self.p_value:.2g}" if self.p_value > 1e-10 else "p < 1e-10"
        caveat = "; on projected counts only blocks or bootstraps give a strict test"
        return f"{self.verdict} ({p_value}, {self.method}{caveat * (self.is_lenient and not self.misfits)})"

    def note(self) -> str:
        """Return what a plain misfit means for the user."""
        counts, observed, expected, _ = self.worst[0]
        place = ", ".join(f"{count} in {name}" for count, name in zip(counts, self.axes, strict=True))
        size = f"squared residuals are {float(f'{self.dispersion:.3g}'):g} times"
        worst = f"the worst entry, {place}, has {observed:.6g} sites for {expected:.4g} expected"
        if self.method == UNLINKED:
            return (
                f"{size} those of unlinked sites, and {worst}; either the model misfits or the sites are "
                "linked, so trust no interval here until blocks or bootstraps tell which"
            )
        return f"the model misfits, so its estimates may be biased: {size} those of chance, and {worst}"

    def record(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("p_value", "dispersion")}
        return {name: value if math.isfinite(value) else None for name, value in numbers.items()} | {
            "verdict": self.verdict,
            "method": self.method,
            "worst": [entry._asdict() for entry in self.worst],
        }

    def __repr__(self) -> str:
        rows = [[*self.axes, "observed", "expected", "residual"]]
        rows += [
            [*map(str, at), f"{seen:.6g}", f"{mean:.4g}", f"{z:.1f}"] for at, seen, mean, z in self.worst
        ]
        return "\n".join([self.line(), *text_table(rows, numeric=range(len(rows[0])))])


class _Chance(NamedTuple):
    """The statistic's mean by chance, its excess, and the sums of its chi-squares' squared, cubed weights."""

    usual: float
    excess: float
    squares: float
    cubes: float

    def p_value(self) -> float:
        from scipy.special import chdtrc

        if not self.squares > 0:
            return 1.0 if self.excess <= 0 else 0.0
        freedom = min(self.squares**3 / max(self.cubes, 1e-3 * self.squares**1.5) ** 2, 1e6)
        return float(chdtrc(freedom, max(freedom + self.excess * math.sqrt(freedom / self.squares), 0)))


def goodness(
    objective: Objective, point: Evaluation, resamples: Resamples | None, held: np.ndarray | None = None
) -> Goodness:
    """Test an optimum that has its Jacobian in logs. ``held`` marks free parameters that lie on a limit."""
    likelihood, expected = objective.likelihood, point.expected
    weights = 1 / np.sqrt(expected + 1)
    moves = [point.jacobian[slice(None) if held is None else ~held] * expected]
    moves += [expected[None]] * (objective.uL is None)
    if (outside := objective.outside_changes(point)) is not None:
        moves.append(outside)
    fitted = _orthonormal(np.vstack(moves) * weights)

    def unexplained(changes: np.ndarray) -> np.ndarray:
        changes = changes * weights
        return changes - changes @ fitted.T @ fitted

    statistic = float(np.sum(unexplained(likelihood.counts - expected) ** 2))
    residuals = likelihood.deviance_residuals(expected)
    if resamples is None:
        chance = _of_poisson(statistic, expected, weights, fitted)
    else:
        spectra = _seen(resamples.spectra, objective)
        variances = spectra.var(axis=0, ddof=1) * (len(spectra) if resamples.are_blocks else 1)
        residuals /= np.sqrt(np.maximum(2 * variances / (expected + likelihood.counts), 1))
        if resamples.are_blocks:
            chance = _of_blocks(unexplained(spectra - expected / len(spectra)))
            across = _across_blocks(resamples.contrasts, objective, unexplained)
            chance = chance._replace(excess=chance.excess - CONTRASTS_SHARE * across)
        else:
            chance = _of_bootstraps(statistic, unexplained(spectra - spectra.mean(axis=0)))
    shape, is_testable = objective.data.values.shape, len(fitted) < len(expected)
    whole = np.full(shape, np.nan)
    whole.flat[likelihood.entries] = residuals
    worst = [
        WorstEntry(
            tuple(map(int, np.unravel_index(likelihood.entries[i], shape))),
            *(float(each[i]) for each in (likelihood.counts, expected, residuals)),
        )
        for i in np.argsort(-np.abs(residuals), kind="stable")[:NUM_WORST]
    ]
    return Goodness(
        chance.p_value() if is_testable else math.nan,
        statistic / chance.usual if is_testable and chance.usual > 0 else math.nan,
        UNLINKED if resamples is None else resamples.origin,
        worst,
        whole,
        list(objective.source.samples),
        resamples is None and bool((likelihood.counts % 1).any()),
    )


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-100)
    strengths, directions = np.linalg.eigh(rows @ rows.T)
    seen = strengths > 1e-10
    return (directions[:, seen] / np.sqrt(strengths[seen])).T @ rows


def _seen(spectra: np.ndarray, objective: Objective) -> np.ndarray:
    return spectra.reshape(len(spectra), -1)[:, objective.likelihood.entries]


def _of_poisson(statistic: float, expected: np.ndarray, weights: np.ndarray, fitted: np.ndarray) -> _Chance:
    """Small counts add terms that a normal distribution lacks."""
    unit, left = weights**2, 1 - (fitted**2).sum(axis=0)
    variances = expected * unit
    squares = variances**2 @ (2 * left - 1) + np.sum((fitted * variances @ fitted.T) ** 2)
    squares += variances * unit @ left**2 / 2
    cubes = variances**3 @ left + (22 * variances + unit) * variances * unit @ left**3 / 8
    return _Chance(variances @ left, statistic - variances @ left, squares, cubes)


def _of_blocks(residuals: np.ndarray) -> _Chance:
    count = len(residuals)
    distances = np.abs(np.subtract.outer(np.arange(count), np.arange(count)))
    is_distant, products = distances > min(NEIGHBOURS, count // 6), residuals @ residuals.T
    within = (products.trace() - products.sum() / count) * count / (count - 1)
    usual = max(products.sum() - products[is_distant].mean() * count**2, within)
    products *= is_distant
    spread = products @ (np.eye(count) + NEIGHBOURS_SHARE * (distances == 1))
    return _Chance(usual, products.sum(), np.sum(spread * spread.T), np.sum(spread @ spread * spread.T))


def _across_blocks(
    contrasts: np.ndarray | None, objective: Objective, unexplained: Callable[[np.ndarray], np.ndarray]
) -> float:
    """Return the products that recent migrants and relatives put between distant blocks."""
    if contrasts is None:
        return 0.0
    parts = np.array([unexplained(_seen(part, objective)) for part in contrasts])
    return max(float(np.sum(parts.sum(axis=0) ** 2) - np.sum(parts**2)), 0) * len(parts) / (len(parts) - 1)


def _of_bootstraps(statistic: float, deviations: np.ndarray) -> _Chance:
    count, products = len(deviations), deviations @ deviations.T
    usual = products.trace() / (count - 1)
    np.fill_diagonal(products, 0)
    squares = np.sum(products**2) / (count * (count - 1))
    cubes = np.sum(products @ products * products) / (count * (count - 1) * max(count - 2, 1))
    return _Chance(usual, statistic - usual, squares * (1 + 1 / count), cubes)
