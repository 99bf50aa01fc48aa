"""The same model on ever larger projections of the data."""

import dataclasses
import math
from collections.abc import Sequence

from tsneural.data import Observed
from tsneural.data.spectra.observed import beyond_half, project, rarer_than
from tsneural.errors import InputError
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.solver.degrees import visible_degree, with_margin

# By the number of demes, 4 standing for more too: the moments times parameters from which a fit is large,
LARGE = {3: 300_000, 4: 50_000}
SMALLEST = {3: 4, 4: 2}  # and the genomes a deme of its first projection.
MIN_SAVING = 4  # in moments, of each later projection
RARE = 4  # a mask on lower counts stands for a fault, which projection must not spread


def _moments(sizes: Sequence[int]) -> int:
    return math.prod(with_margin(visible_degree(n)) + 1 for n in sizes)


def projections(objective: Objective) -> list[Objective]:
    """Return the objective on smaller samples, the smallest first; or none, if it is cheap as it is."""
    sizes, count = objective.data.sample_sizes, len(objective.free)
    kind, whole = min(len(sizes), max(LARGE)), _moments(sizes)
    if whole * count < LARGE.get(kind, math.inf):
        return []
    found: list[Objective] = []
    most = SMALLEST[kind]
    while most < max(sizes):
        smaller, most = [min(n, most) for n in sizes], 2 * most
        if found and MIN_SAVING * _moments(smaller) > whole:
            break
        try:
            level = objective.on(_projected(objective.data, smaller))
        except InputError:  # as for inbreeding, which needs whole individuals
            return []
        if len(level.likelihood.entries) > 1.5 * count and level.likelihood.total:
            found.append(level)
    return found


def _projected(data: Observed, sizes: Sequence[int]) -> Observed:
    """One masked entry of common alleles would mask a whole projection, so there it counts as it stands."""
    shape = data.values.shape
    kept = rarer_than(shape, max(RARE, data.min_allele_count)) | (beyond_half(shape) & data.folded)
    return project(dataclasses.replace(data, mask=data.mask & kept, blocks=None, contrasts=None), sizes)
