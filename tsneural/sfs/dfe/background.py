"""The demography under a DFE: its spectra with selection, and how well it is known."""

import copy
import os
from collections.abc import Iterator
from typing import Any

import demes
import numpy as np

from tsneural.data import Observed
from tsneural.demography import Model, Sample
from tsneural.demography.coefficients import DEFAULT
from tsneural.demography.documents import load_graph, read_model
from tsneural.errors import InputError
from tsneural.inference.units import is_marked_relative
from tsneural.sfs.fitting import Fit
from tsneural.sfs.fitting.sources import match_axes, require_whole_individuals
from tsneural.sfs.fitting.uncertainty import Z95
from tsneural.sfs.solver import Solver

# Along a ridge a straight line is soon off it, so no direction's standard error counts for more, in logs.
MAX_ERROR = 1.5
NEEDS_SCALE = (
    "the demography was fitted without uL, so its sizes are placeholders and would make a wrong DFE; fit it "
    "with the neutral sites' uL (if the mutation rate is unknown, any guess gives the same 2Ns and shares, "
    "so long as the two uL are in the right ratio)"
)


class Background:
    """A graph, a ``Model`` or a fitted model, sampled as the data are.

    ``errors`` has a row for each independent error of a fit's parameters: their change at one standard error.
    """

    def __init__(self, demography: Any, data: Observed) -> None:
        self.fit = demography if isinstance(demography, Fit) else None
        self._model, self._values, self.errors = demography, None, np.empty((0, 0))
        if self.fit:
            if not isinstance(self.fit.model, Model):
                raise InputError("a DFE needs a demes model; fit a tsneural.Model, or give a demes graph")
            if self.fit.objective.uL is None:
                raise InputError(NEEDS_SCALE)
            self._model = self.fit.model
            self._values = self.fit.point.values[: len(self._model.names)]
            self.errors = _errors(self.fit)[:, : len(self._values)]
        if isinstance(self._model, Model):
            self.graph = self._model.graph(self._values)
            self.errors = self.errors.reshape(len(self.errors), len(self._model.names))
            text = "" if self.fit else self._model.to_yaml()
        else:
            self.graph = self._model = load_graph(demography)
            text = read_model(demography)[1] if isinstance(demography, str | os.PathLike) else ""
        if self.fit is None and is_marked_relative(self.graph, text):
            raise InputError(NEEDS_SCALE)
        self.samples, self._sample_times = match_axes(self.graph, data)
        solver = self._solver(s=0.0)
        timeline, numbers = solver.timeline, solver.timeline.numbers(self._values)
        require_whole_individuals(solver, data)
        self.root_size, slices = solver.root_size(self._values), timeline.solver_slices(numbers)
        self.num_demes = max(len(piece.demes) for piece in slices)
        draws = sorted(event for piece in slices for event in piece.events if isinstance(event, Sample))
        self._sampled_demes = [timeline.deme_names[draw.deme] for draw in draws]
        self.is_pair = len(draws) == len(set(self._sampled_demes)) == 2
        # The root's size may be far from what the sample feels, so the grid follows its diversity.
        spectrum = solver.spectrum(self._values)
        count, n = np.indices(spectrum.shape).sum(axis=0), sum(self.samples.values())
        self.effective_size = float((spectrum * count * (n - count)).sum()) / (2 * n * (n - 1))
        self.neutral_sites = float(spectrum.ravel()[1:-1].sum())  # per unit of uL
        root = slices[0].epochs[0].start_size
        self.size_errors = timeline.tangents(numbers, self.errors)[:, root] / numbers[root]  # in ln N

    def _solver(self, **options: Any) -> Solver:
        return Solver(self._model, self.samples, sample_times=self._sample_times, **options)

    def alternatives(self) -> list[Background]:
        """Return the furthest histories that fit the neutral sites too, where ``errors`` are no guide."""
        if self.fit is None or self._values is None:
            return []
        profiles, free = self.fit.profiles, self.fit.objective.free
        chosen = {}
        for i in np.flatnonzero(profiles.widened | profiles.unidentifiable):
            allowed = Z95**2 * self.fit.uncertainty.inflations[i] / 2
            met = np.array([values for values, drop in profiles.met if drop < allowed])
            for values in met[[met[:, free[i]].argmin(), met[:, free[i]].argmax()]]:
                chosen[values.tobytes()] = other = copy.copy(self)
                other._values = values[: len(self._values)]
                other.root_size = self._solver().root_size(other._values)
        return list(chosen.values())

    def sampled_like(self, data: Observed) -> bool:
        require_whole_individuals(self._solver(), data)
        return repr(match_axes(self.graph, data)) == repr((self.samples, self._sample_times))

    def solve(
        self, effects: tuple[float, ...], h: float, *, with_errors: bool, refinement: int
    ) -> np.ndarray:
        """Return the flat spectrum per unit of uL and, if asked, its change with each error.

        ``effects`` has one harmful s for all demes, or the first's and the second's.
        """
        s = {DEFAULT: -effects[0]}
        if len(effects) > 1:
            s |= dict.fromkeys(self.second_lineage(), -effects[1])
        solver = self._solver(s=s, h=h, refinement=refinement)
        return solver.solve(self._values, self.errors if with_errors else self.errors[:0])

    def second_lineage(self) -> set[str]:
        """Return the demes of the second effect: one sampled deme, and those ancestral to it alone."""
        if not self.is_pair:
            raise InputError(
                f"a correlated effect needs two different demes, not {', '.join(self.samples)}; "
                "choose two with pop_ids (--pop-ids), or fit a shared effect"
            )
        first, second = (set(_lineage(self.graph, name)) for name in self._sampled_demes)
        return second - first or first - second


def _lineage(graph: demes.Graph, name: str) -> Iterator[str]:
    yield name
    for ancestor in graph[name].ancestors:
        yield from _lineage(graph, ancestor)


def _errors(fit: Fit) -> np.ndarray:
    """Return rows of changes to a fit's values, whose outer products sum to their covariance."""
    objective, uncertainty = fit.objective, fit.uncertainty
    # The curvature's pseudo-inverse leaves out the directions that the neutral sites cannot see at all.
    information = uncertainty.sensitivity + np.eye(len(objective.free)) / MAX_ERROR**2
    inverse = np.linalg.inv(information)
    variability = uncertainty.sensitivity if uncertainty.variability is None else uncertainty.variability
    covariance = inverse @ (variability + information - uncertainty.sensitivity) @ inverse
    variances, directions = np.linalg.eigh(covariance)
    rows = np.zeros((len(variances), len(objective.names)))
    rows[:, objective.free] = (directions * np.sqrt(variances.clip(0, MAX_ERROR**2))).T
    return rows * fit.point.values
