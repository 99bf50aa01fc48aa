"""How many moments selection needs, and when.

Back in time, selection gives a sample's probability a boundary layer like exp(-2 S x), whose moment j has a
weight near exp(-j^2 / 2S). With r the steepest selection in a deme of size N, and m_ba the rate at which deme
b takes parents from it, the strength S follows the equation of a branching process of rare alleles:

    dS_a/dt = (r_a - sum_b m_ab) S_a - S_a^2 / 2 N_a + sum_b m_ba S_b

Bounds on it give the degrees. They only have to be near, since every solve is checked.
"""

import collections
import math
from collections.abc import Container, Sequence

from tsneural.demography import Slice, size_at
from tsneural.sfs.solver.degrees import BOOST_PER_REFINEMENT, Mix, PlannedStep, with_margin
from tsneural.sfs.solver.rates import steepest_selection

DEGREE_PER_ROOT_STRENGTH = 6.0
EXTRA_DEGREES = 4
MIN_SAMPLE_STRENGTH = 10.0  # a sample of n genomes starts as a layer of strength n / 2
DEGREES_PER_OCTAVE = 8  # nearby values share their degrees, and so their matrices

Strengths = dict[int, float]  # by deme


def plan_strengths(
    plan: Sequence[PlannedStep], sample_size: int, numbers: Sequence[float], selected: Container[int]
) -> list[Strengths]:
    """Return the strength of each deme at each step of a plan, for a total of ``sample_size`` genomes."""
    strengths: Strengths = collections.defaultdict(float)
    found = []
    for step, _ in reversed(plan):
        if isinstance(step, Slice):
            _through_slice(strengths, step, max(sample_size / 2, MIN_SAMPLE_STRENGTH), numbers, selected)
        found.append(dict(strengths))
        if isinstance(step, Mix) and step.proportions:
            first, *later = (numbers[i] for i in step.proportions)
            strengths[step.source] += strengths[step.dest] * first / max(1 - sum(later), first, 1e-300)
        elif isinstance(step, Mix):
            strengths[step.source] += strengths.pop(step.dest, 0)
    return found[::-1]


def _through_slice(
    strengths: Strengths, piece: Slice, sampled: float, numbers: Sequence[float], selected: Container[int]
) -> None:
    end = numbers[piece.end]
    start = math.inf if piece.start is None else numbers[piece.start]
    sharpest, sizes = max([sampled, *strengths.values()]), {}
    for deme, epoch in zip(piece.demes, piece.epochs, strict=True):
        sizes[deme] = max(size_at(epoch, start, numbers), size_at(epoch, end, numbers))
        if epoch.selection in selected:
            rate = steepest_selection.py_func(numbers[epoch.selection or 0], numbers[epoch.dominance or 0])
            rate = max(rate, 1e-100)  # a derivative at zero needs the margin too
            reached = sharpest * math.exp(min(rate * (start - end), 100))
            strengths[deme] = max(strengths[deme], min(2 * sizes[deme] * rate, reached))
    for _ in piece.demes[1:] if piece.flows else ():
        for deme in piece.demes:
            gain = sum(
                numbers[flow.rate] * strengths[flow.dest] for flow in piece.flows if flow.source == deme
            )
            loss = sum(numbers[flow.rate] for flow in piece.flows if flow.dest == deme)
            if gain > 0:
                steady = 2 * gain / (loss + math.sqrt(loss**2 + 2 * gain / sizes[deme]))
                strengths[deme] = max(strengths[deme], min(steady, gain * (start - end)))


def with_selection(
    plan: Sequence[PlannedStep], strengths: Sequence[Strengths], level: int
) -> list[PlannedStep]:
    """Return a neutral plan with its degrees raised for selection, at a level of refinement from -1 up."""
    boost = BOOST_PER_REFINEMENT**level

    def raised(degree: int, strength: float) -> int:
        if not strength:
            return degree
        wanted = boost * (DEGREE_PER_ROOT_STRENGTH * math.sqrt(min(strength, 1e30)) + EXTRA_DEGREES)
        rounded = 2 ** (math.ceil(DEGREES_PER_OCTAVE * math.log2(wanted)) / DEGREES_PER_OCTAVE)
        return max(math.ceil(rounded), with_margin(degree) + 2 * level, degree)

    return [
        PlannedStep(step, {deme: raised(degree, found.get(deme, 0)) for deme, degree in degrees.items()})
        for (step, degrees), found in zip(plan, strengths, strict=True)
    ]
