"""From parameter values to a spectrum, with no graph in between."""

from collections.abc import Mapping

import numpy as np

from tsneural.demography import GraphLike, Model, Timeline
from tsneural.demography.model import Values
from tsneural.demography.timeline import MAX_CACHED_CUTS
from tsneural.errors import InputError, whole_number
from tsneural.sfs.solver.program import Program

MAX_REFINEMENT = 6


class Solver:
    """The expected spectrum of a graph or ``Model``, per unit of mutation rate times length.

    ``samples`` counts genomes. Results are plain arrays, positive everywhere, whose two corners mean
    nothing. Each level of ``refinement`` doubles the time steps and keeps a quarter more moments.
    """

    def __init__(
        self,
        model: Model | GraphLike,
        samples: Mapping[str, int],
        *,
        sample_times: Mapping[str, float] | None = None,
        refinement: int = 0,
    ) -> None:
        self.timeline = Timeline(model, samples, sample_times)
        self.refinement = whole_number("refinement", refinement, minimum=0)
        if refinement > MAX_REFINEMENT:
            raise InputError(f"refinement must be at most {MAX_REFINEMENT}, not {refinement}")
        self._programs: dict[bytes, Program] = {}
        self.shape = self._program(self.timeline.numbers()).shape

    def _program(self, numbers: np.ndarray) -> Program:
        order = self.timeline.order(numbers)
        program = self._programs.get(order)
        if program is None:
            if len(self._programs) >= MAX_CACHED_CUTS:
                self._programs.clear()
            slices = self.timeline.slices(numbers)
            program = self._programs[order] = Program(slices, self.timeline.sample_sizes, self.refinement)
        return program

    def spectrum(self, values: Values | None = None) -> np.ndarray:
        numbers = self.timeline.numbers(values)
        return self._program(numbers).solve(numbers[None]).reshape(self.shape)

    def jacobian(self, values: Values | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the spectrum, and its exact derivatives with the parameters along the first axis."""
        rows = self.solve(values, np.eye(self.timeline.matrix.shape[1]))
        return rows[0].reshape(self.shape), rows[1:].reshape(-1, *self.shape)

    def solve(
        self, values: Values | None, directions: np.ndarray, anchor: Values | None = None
    ) -> np.ndarray:
        """Return the flat spectrum in row 0, then its derivative along each row of ``directions``.

        The number of time steps follows the values, in jumps as small as the solver's error. Solves
        that share an ``anchor`` all take its steps, so that their differences are smooth.
        """
        timeline = self.timeline
        numbers = timeline.numbers(values)
        mesh = numbers if anchor is None else timeline.numbers(anchor)
        if anchor is not None and timeline.order(mesh) != timeline.order(numbers):
            mesh = numbers
        rows = np.concatenate([numbers[None], directions @ timeline.matrix.T])
        return self._program(numbers).solve(rows, mesh[None])

    def root_size(self, values: Values | None = None) -> float:
        """Return the size that theta refers to."""
        return self.timeline.root_size(self.timeline.numbers(values))
