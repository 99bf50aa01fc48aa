"""What a user should know before trusting a fit."""

from collections.abc import Iterator

import numpy as np

from tsneural.sfs.fitting.profile import Intervals
from tsneural.sfs.fitting.resamples import Resamples
from tsneural.sfs.fitting.search import Optimum, Starts
from tsneural.sfs.fitting.uncertainty import Uncertainty
from tsneural.sfs.solver import FLOOR

FEW_RESAMPLES = 20  # also the default number of blocks in a genome of under 40 Mb
NEARLY_EMPTY = 100 * FLOOR
MAX_BOOTSTRAP_OFFSET = 0.4


def notes_on(
    optimum: Optimum,
    uncertainty: Uncertainty,
    intervals: Intervals,
    resamples: Resamples | None,
    starts: Starts,
) -> Iterator[str]:
    objective, point = optimum.objective, optimum.point
    if not optimum.converged:
        yield "the optimiser was still climbing; fit again from this result, or raise max_iterations"
    if starts.num_best < 2 and len(objective.free):
        finder = "only one start" if starts.num_best else "no start, but only the check of the intervals,"
        yield f"{finder} reached this optimum, so a better one may exist; try more starts"
    if not optimum.resolved:
        yield "even the solver's finest resolution may shift this optimum; see the numerical error"
    for reason in uncertainty.touched:
        yield f"the optimum lies on a limit, so another may lie beyond it: {reason}"
    free = np.array(objective.names)[objective.free]
    if names := ", ".join(free[intervals.unidentifiable]):
        lacks_scale = objective.uL is None and intervals.unidentifiable.mean() > 0.5
        remedy = "; without uL, only a fixed size or time that matters to the data can set the scale" * bool(
            lacks_scale
        )
        yield f"the data cannot identify {names}: other values fit about as well{remedy}"
    if names := ", ".join(free[intervals.widened & ~intervals.unidentifiable]):
        yield f"the likelihood is far from quadratic in {names}, so errors were widened; quote the intervals"
    if names := ", ".join(free[intervals.weakly_bounded]):
        yield f"values of {names} far outside the interval fit nearly as well (z < 3), so errors were widened"
    stranded = objective.likelihood.counts[point.expected < NEARLY_EMPTY * point.expected.sum()].sum()
    if stranded >= 0.5:
        yield (
            f"{stranded:.0f} sites lie in entries that the model all but rules out, so the log-likelihood is "
            "only a rough figure; the model may lack migration, or the sites may be errors"
        )
    if resamples is None or uncertainty.variability is None:
        return
    if len(resamples.spectra) <= FEW_RESAMPLES:
        yield f"with {FEW_RESAMPLES} or fewer blocks or bootstraps the standard errors are themselves rough"
    if resamples.are_blocks and resamples.contrasts is None:
        yield (
            "these data do not tell individuals apart, so the errors miss linkage across blocks; on a short "
            "genome those of migration rates are often too small"
        )
    if not resamples.are_blocks:
        scores = resamples.scores(objective, uncertainty.point)[:, ~uncertainty.at_bound]
        # The share of their second moment that the mean makes up, in the worst direction.
        offset = (scores @ np.linalg.lstsq(scores, np.ones(len(scores)))[0]).mean()
        if offset > MAX_BOOTSTRAP_OFFSET + scores.shape[1] / len(scores):
            yield "the bootstraps are not centred on the data, which widens the errors; were both made alike?"
