"""The composite likelihood of pair coalescence times, and the variance of its score under linkage.

    ln L = sum over classes of pairs c and time bins b of  w_c span_cb ln P_c(b)

P_c is the model's phase-type distribution of a pair's coalescence time, span_cb the length of genome
over which the class's pairs meet in bin b, and w_c the class's weight. ``inference.godambe`` gives the
variance of the score.
"""

import functools
import math
from typing import Any

import numpy as np

from tsneural.demography import Model, Timeline
from tsneural.inference.godambe import block_variability, student_factor
from tsneural.inference.sampler import make_target, target_options
from tsneural.inference.space import Space
from tsneural.phasetype.demographic.binning import Bins, Histogram, bin_matrix
from tsneural.phasetype.demographic.histogram_fit import HistogramFit
from tsneural.phasetype.demographic.process import Process
from tsneural.treefit.error_matrix import ErrorMatrix
from tsneural.treefit.pair_times import CENTRES, Group, mean_time, num_pairs, pair_classes, quantile_knots
from tsneural.treefit.tree_data import TreeData

HAPLOTYPE_FREEDOM = 8  # a few haplotypes carry most of the variance between them, however many there are


class PairFit:
    """A model, and the histograms of each class of pairs."""

    def __init__(self, model: Model, data: TreeData, ploidy: float, num_threads: int | None = 1) -> None:
        self.model, self.data, self.ploidy, self._num_threads = model, data, ploidy, num_threads
        self._classes = pair_classes(data.groups)
        names = [sample_name(model, group) for group in data.groups]
        samples = [{names[i]: 2} if i == j else {names[i]: 1, names[j]: 1} for i, j in self._classes]
        self._labels = [f"generations, {' and '.join(sample)}" for sample in samples]
        self._processes = [Process(Timeline(model, sample), ploidy) for sample in samples]
        self._num_pairs = np.array([num_pairs(data.groups, *pair) for pair in self._classes])
        # Pairs share their genealogy, so what a class tells grows far more slowly than its number of pairs.
        weights = np.sqrt(self._num_pairs)
        self._weights = weights / weights.mean() * data.information / data.table[:, 0].sum()
        tables = data.table.swapaxes(0, 1) * self._weights[:, None, None]
        self.knots = [quantile_knots(table.sum(axis=0)) for table in tables]
        self._counts = [table @ bin_matrix(k, CENTRES) for table, k in zip(tables, self.knots, strict=True)]
        # Each block's histogram less its share of the whole, as a share of all the span.
        self._residuals = [
            (c - np.outer(c.sum(axis=1), c.sum(axis=0) / c.sum())) / c.sum() for c in self._counts
        ]
        self.mean_time = mean_time(data.table, data.groups)

    def fit(self, matrices: list[ErrorMatrix] | None) -> HistogramFit:
        histograms = []
        for i, (process, knots) in enumerate(zip(self._processes, self.knots, strict=True)):
            bins = (
                Bins(process, knots)
                if matrices is None
                else Bins(process, matrices[i].knots, matrices[i].matrix)
            )
            # A recent ancestor covers a long span, so the same span there holds fewer independent events.
            times = np.maximum(knots, knots[1] / 2)
            emphasis = np.sqrt(times / (times + self.mean_time))
            histograms.append(Histogram(self._labels[i], knots, self._counts[i].sum(axis=0), bins, emphasis))
        return HistogramFit(
            self.model, histograms, functools.partial(self.variability, matrices), self._num_threads
        )

    def space(self, options: dict[str, Any]) -> Space:
        """Return the free parameters and their bounds, under the options of ``svgd``."""
        likelihood, model = self.fit(None).likelihood(), self.model
        return make_target(likelihood, model.values, model=model, **target_options(options))[0].space

    def variability(self, matrices: list[ErrorMatrix] | None, scores: list[np.ndarray]) -> np.ndarray:
        """Return the covariance of the total score, from the data and from measuring ``matrices``."""
        variability = block_variability(
            self.by_block(self._residuals, scores),
            self._by_haplotype(scores),
            overlap=True,
            inflation=student_factor(HAPLOTYPE_FREEDOM),
        )
        if matrices is not None:
            errors = self.by_block([each.residuals for each in matrices], scores)
            variability += block_variability(errors, overlap=True)
        return variability

    def share_variances(self, index: int) -> np.ndarray:
        """Return the variance of the share of one class's pairs that have met by each bin but the last."""
        scores, variances = [np.zeros((len(knots), 1)) for knots in self.knots], []
        for score in scores[index][:-1]:
            score += 1 / self._counts[index].sum()
            variances.append(self.variability(None, scores).item())
        return np.array(variances)

    def by_block(self, residuals: list[np.ndarray], scores: list[np.ndarray]) -> np.ndarray:
        """Return the scores of blocks, from each class's residuals in shares of its span."""
        parts = zip(self._counts, residuals, scores, strict=True)
        return np.sum([counts.sum() * each @ score for counts, each, score in parts], axis=0)

    def _by_haplotype(self, scores: list[np.ndarray]) -> list[np.ndarray]:
        """Return, for each tree sequence, scores with axes for cluster of haplotypes, block and parameter."""
        data = self.data
        by_time = np.zeros((len(data.groups), len(data.groups), len(data.grid), scores[0].shape[1]))
        per_pair = self._weights / self._num_pairs
        for (i, j), weight, knots, score in zip(self._classes, per_pair, self.knots, scores, strict=True):
            by_time[i, j] = by_time[j, i] = weight * bin_matrix(knots, data.grid) @ score
        return [
            np.concatenate(np.einsum("gcbot,gotp->gcbp", table, by_time, optimize=True))
            for table in data.haplotypes
        ]


def sample_name(model: Model, group: Group) -> str:
    """Return the name by which a timeline knows a group's deme and time."""
    time = group.time * model.history.generation_time
    if math.isclose(time, model.graph()[group.deme].end_time, rel_tol=1e-9):
        return group.deme
    return f"{group.deme}_sampled_{np.format_float_positional(time, trim='-').replace('.', '_')}"
