"""A warning, before it starts, of a fit that will be slow."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from tsneural.sfs.fitting.large.stages import BUDGET
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.search import budget_of
from tsneural.sfs.fitting.tables import rough_duration

SLOW_SECONDS = 60
# Typical counts, in spectra and in Jacobians.
SPECTRA_PER_PARAMETER = 1.6  # of a Jacobian
STEPS_PER_START = 12
FULL_JACOBIANS = 7  # what a large fit takes after its starts, with its intervals

_log = logging.getLogger(__name__)


def warn_if_slow(
    objective: Objective,
    projected: Sequence[Objective],
    values: np.ndarray,
    num_starts: int | None,
    workers: int,
) -> None:
    count, num_starts = (
        len(objective.free),
        num_starts or (BUDGET.least if projected else budget_of(objective, None).first),
    )
    jacobian = 1 + SPECTRA_PER_PARAMETER * count
    starts = -(-num_starts // workers) * STEPS_PER_START * (jacobian + 3)
    rest = FULL_JACOBIANS * jacobian if projected else (4 + count / 2) * jacobian

    def estimate() -> float:
        whole = _seconds(objective, values)
        return rest * whole + starts * (_seconds(projected[0], values) if projected else whole)

    # The first solve may have had to compile.
    if estimate() > SLOW_SECONDS and (seconds := estimate()) > SLOW_SECONDS:
        _log.warning(
            "this fit of %d parameters to %s entries will take about %s, or far longer if the data leave "
            "some parameters loose; a smaller --projection or --num-starts would be faster",
            count,
            f"{objective.data.values.size:,}",
            rough_duration(seconds),
        )


def _seconds(objective: Objective, values: np.ndarray) -> float:
    start = time.thread_time()
    objective.evaluate(values)
    return time.thread_time() - start
