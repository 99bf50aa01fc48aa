"""The model's fit to the spectrum of the trees' sites, which no inference of times has biased.

    ln p = w sum over pairs of groups and folded entries (sites ln(expected) - expected)
           - sum over parameters (ln(value / guess) / PULL)^2 / 2

The weight w leaves as many sites as there are independent genealogies. A spectrum's own optimum is often
absurd in the directions that it cannot see, so there the second term holds to the fit to the trees' times.
"""

import itertools
import logging
from typing import Any

import numpy as np
import tskit

from tsneural.demography import Timeline
from tsneural.errors import InputError
from tsneural.inference import Likelihood
from tsneural.inference.sampler import find_peaks
from tsneural.sfs.solver import Program
from tsneural.treefit.pair_fit import PairFit, sample_name
from tsneural.treefit.pair_times import covered_span

PULL = 0.7  # in logs: about how far the bias of inferred times moves an estimate
# Genomes in a spectrum. The solver's work grows as their power, with the demes that they can be in.
NUM_GENOMES, FEW_GENOMES, MANY_DEMES = 20, 8, 5

_log = logging.getLogger(__name__)


def fit_spectrum(
    pairs: PairFit, trees: list[tskit.TreeSequence], mutation_rate: float, options: dict[str, Any]
) -> np.ndarray:
    """Return the parameters that fit the trees' spectrum or, if there is none, their times as they are."""
    guess, model, data = pairs.fit(None).estimate(**options), pairs.model, pairs.data
    chosen: list[tuple[int, ...]] = list(itertools.combinations(range(len(data.groups)), 2))
    uL = mutation_rate * sum(map(covered_span, trees))
    try:
        spectra = [_Spectrum(pairs, trees, axes, uL) for axes in chosen or [(0,)]]
        if not (total := sum(spectrum.counts.sum() for spectrum in spectra)):
            return guess
        weight = min(data.information, total / len(spectra)) / total

        def value_and_gradient(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = weight * np.array([sum(each.score(point) for each in spectra) for point in points])
            is_free = (points > 0) & (guess > 0)  # a parameter may be fixed at 0
            offsets = np.log(np.where(is_free, points / guess, 1)) / PULL
            pulls = np.where(is_free, offsets / PULL / points, 0)
            return rows[:, 0] - (offsets**2).sum(axis=1) / 2, rows[:, 1:] - pulls

        starts = np.array([guess, model.values])
        return find_peaks(Likelihood(value_and_gradient), starts, model=model, **options)[0]
    except InputError as error:
        _log.info("the simulations start from the fit to the times, since the spectrum has none: %s", error)
        return guess


class _Spectrum:
    """The folded spectrum of one or two groups. Folding makes it immune to wrong ancestral alleles."""

    def __init__(self, pairs: PairFit, trees: list[tskit.TreeSequence], axes: tuple[int, ...], uL: float):
        model, data = pairs.model, pairs.data
        most = (NUM_GENOMES if len(model.history.demes) < MANY_DEMES else FEW_GENOMES) // len(axes)
        sizes = {axis: min(most, *(len(nodes[axis]) for nodes in data.nodes)) for axis in axes}
        counts = sum(
            ts.allele_frequency_spectrum(
                [nodes[axis][:size] for axis, size in sizes.items()], polarised=True, span_normalise=False
            )
            for ts, nodes in zip(trees, data.nodes, strict=True)
        )
        self.counts = _folded(np.ravel(counts)) / 2  # each site is in two mirrored entries
        self._timeline = Timeline(model, {sample_name(model, data.groups[i]): n for i, n in sizes.items()})
        self._ploidy, self._uL = pairs.ploidy, uL
        self._programs: dict[bytes, Program] = {}

    def score(self, point: np.ndarray) -> np.ndarray:
        """Return the log-likelihood, and then its gradient."""
        try:
            numbers = self._timeline.numbers(point)
            rows = np.vstack([numbers, self._timeline.matrix.T])
            solved = self._program(numbers).solve(np.hstack([rows, rows * self._ploidy / 2]))
        except InputError:
            return np.full(1 + len(point), -np.inf)
        expected, *jacobian = self._uL * _folded(solved) / 2
        value = self.counts @ np.log(expected) - expected.sum()
        return np.append(value, jacobian @ (self.counts / expected - 1))

    def _program(self, numbers: np.ndarray) -> Program:
        """The solver counts diploids, so its sizes come from a second, rescaled copy of the numbers."""
        order, shift = self._timeline.order(numbers), len(numbers)
        if order not in self._programs:
            slices = []
            for piece in self._timeline.slices(numbers):
                epochs = (
                    epoch._replace(start_size=epoch.start_size + shift, end_size=epoch.end_size + shift)
                    for epoch in piece.epochs
                )
                slices.append(piece._replace(epochs=tuple(epochs)))
            self._programs[order] = Program(tuple(slices), self._timeline.sample_sizes)
        return self._programs[order]


def _folded(flat: np.ndarray) -> np.ndarray:
    return (flat + flat[..., ::-1])[..., 1:-1]
