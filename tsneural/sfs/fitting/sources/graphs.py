"""A demes model as a source of spectra."""

import copy
from typing import Self

import demes
import numpy as np

from tsneural.data import Observed
from tsneural.demography import Model, Slice
from tsneural.errors import InputError
from tsneural.inference.units import Units, model_units, relative_units
from tsneural.sfs.fitting.sources.base import SpectrumSource
from tsneural.sfs.solver import Program, Solver


class DemesSource(SpectrumSource):
    """A ``Model`` on the solver, sampled as the data are."""

    def __init__(self, model: Model, data: Observed) -> None:
        self._model = model
        self.names, self.values, self.limits = model.names, model.values, model.limits
        self.lower, self.upper = model.lower, model.upper
        self.samples, self._sample_times = match_axes(model.graph(), data)
        self._solver = Solver(model, self.samples, sample_times=self._sample_times)
        self._resized: dict[bytes, Program] = {}
        require_whole_individuals(self._solver, data)

    def solve(self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        return self._solver.solve(values, directions, anchor)

    def solve_resized(
        self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None
    ) -> np.ndarray:
        """As ``solve``, with one more value, by which every size is multiplied."""
        timeline, programs = self._solver.timeline, self._resized
        numbers = timeline.numbers(values[:-1])
        if (program := programs.get(order := timeline.order(numbers))) is None:
            # A size may share its number with a time, so sizes read a second, scaled copy of the numbers.
            slices = [_with_sizes_from(piece, len(numbers)) for piece in timeline.solver_slices(numbers)]
            program = programs[order] = Program(slices, timeline.sample_sizes, self.refinement)
        rows = np.vstack([numbers, timeline.tangents(numbers, directions[:, :-1])])
        rows = np.hstack([rows, values[-1] * rows + np.outer(np.append(0, directions[:, -1]), numbers)])
        if anchor is None or timeline.order(mesh := timeline.numbers(anchor[:-1])) != order:
            return program.solve(rows)
        return program.solve(rows, np.append(mesh, anchor[-1] * mesh)[None])

    def migration_rates(self) -> list[int]:
        history = self._model.history
        matrix = history.numbers.affine(len(self.names))[1]
        return np.flatnonzero(matrix[[each.rate for each in history.migrations]].any(axis=0)).tolist()

    def identity(self) -> object:
        return self._model.identity(), self.samples, self._sample_times

    def units(self, values: np.ndarray, free: np.ndarray, *, relative: bool) -> Units:
        if not relative:
            return model_units(self._model)
        timeline = self._solver.timeline
        root = timeline.solver_slices(timeline.numbers(values))[0].epochs[0].start_size
        return relative_units(
            self._model, None if timeline.matrix[root, free].any() else self.root_size(values)
        )

    def root_size(self, values: np.ndarray) -> float:
        return self._solver.root_size(values)

    def graph(self, values: np.ndarray) -> demes.Graph:
        return self._model.graph(values)

    def to_yaml(self, values: np.ndarray) -> str:
        return self._model.to_yaml(values)

    @property
    def model(self) -> Model:
        return self._model

    def refined(self) -> Self:
        finer = copy.copy(self)
        finer.refinement, finer._resized = self.refinement + 1, {}
        finer._solver = Solver(
            self._model, self.samples, sample_times=self._sample_times, refinement=finer.refinement
        )
        return finer

    def on(self, data: Observed) -> Self:
        return type(self)(self._model, data)

    def has_ties(self, values: np.ndarray) -> bool:
        return self._solver.timeline.has_ties(self._solver.timeline.numbers(values))

    def neural_log_likelihoods(self, values: np.ndarray, data: Observed, uL: float | None) -> np.ndarray:
        from tsneural.sfs.balance_wheel import neural_log_likelihoods  # loads torch

        return neural_log_likelihoods(self._solver.timeline, values, data, uL=uL)


def _with_sizes_from(piece: Slice, offset: int) -> Slice:
    epochs = [
        e._replace(start_size=e.start_size + offset, end_size=e.end_size + offset) for e in piece.epochs
    ]
    return piece._replace(epochs=tuple(epochs))


def require_whole_individuals(solver: Solver, data: Observed) -> None:
    if solver.timeline.is_inbred and getattr(data, "projected", False):
        raise InputError(
            "projection breaks up the individuals that inbreeding is read from; use whole individuals, "
            "at sites where all are called, or leave inbreeding and selfing out of the model"
        )
    if solver.timeline.is_inbred and any("each counts as one genome" in line for line in data.findings):
        raise InputError(
            "the data count inbred lines as one genome each, but the model samples inbred diploids; give it "
            "'metadata: {tsneural: {inbreeding: 0}}' for those demes, or count two with inbred=False "
            "(--no-inbred)"
        )


def match_axes(graph: demes.Graph, data: Observed) -> tuple[dict[str, int], dict[str, float] | None]:
    """Return the samples of the data's axes by name, and their times in the model's units if known."""
    names = data.pop_ids
    if names is None:
        living = [deme.name for deme in graph.demes if deme.end_time == 0]
        if len(living) != 1 and data.values.ndim == 1:
            raise InputError(
                f"the data have one unnamed deme, but the model's present demes are {', '.join(living)}; for "
                "variants, give each sample's deme with demes_of_samples= or --samples, or else name the one "
                "deme with pop_ids= or --pop-ids"
            )
        if data.values.ndim != 1:
            raise InputError(
                f"the spectrum does not name its {data.values.ndim} axes; give their demes in order "
                f"with pop_ids= or --pop-ids (the model's present demes are {', '.join(living)})"
            )
        names = (living[0],)
    if data.sample_times is None:
        if len(set(names)) < len(names):
            raise InputError(f"two axes of the spectrum have the same name: {', '.join(names)}")
        return dict(zip(names, data.sample_sizes, strict=True)), None
    axes = [name if name not in names[:i] else f"{name}_sampled_{i}" for i, name in enumerate(names)]
    times = [time * (graph.generation_time or 1) for time in data.sample_times]
    return dict(zip(axes, data.sample_sizes, strict=True)), dict(zip(axes, times, strict=True))
