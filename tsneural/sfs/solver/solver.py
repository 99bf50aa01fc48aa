"""From parameter values to a spectrum, with no graph in between."""

from collections.abc import Mapping, Sequence

import numpy as np

from tsneural.demography import GraphLike, Model, Timeline
from tsneural.demography.coefficients import Coefficient
from tsneural.demography.model import Values
from tsneural.demography.timeline import MAX_CACHED_CUTS
from tsneural.errors import InputError, whole_number
from tsneural.sfs.solver.program import Program

MAX_REFINEMENT = 6


class Solver:
    """The expected spectrum of a graph or ``Model``, per unit of mutation rate times length.

    Results are plain arrays, positive everywhere, whose two corners mean nothing.

    Args:
        model: a ``Model``, a ``demes.Graph`` or the path of a demes file.
        samples: genomes to draw from each deme, by name, in the order of the axes.
        sample_times: the age of any ancient samples, by name, in the graph's time units.
        gamma: selection as 2 N s, with N the size of the first root: a number, or a dict by deme in which
            "_default" covers the others. Genotypes have fitness 1, 1 + 2hs and 1 + 2s.
        s: the selection coefficient per generation, in place of ``gamma`` and in the same forms.
        h: the dominance coefficient, in the same forms; 0.5 by default.
        inbreeding: F of the sampled diploids, in the same forms; by default 0, or that of a deme's selfing.
        refinement: 0 to 6. Each level doubles the time steps and keeps a quarter more moments.

    Example:
        >>> solver = tsneural.Solver(model, {"A": 20, "B": 20})
        >>> counts = 0.5 * solver.spectrum({"T_split": 2500})  # at uL = 0.5
    """

    def __init__(
        self,
        model: Model | GraphLike,
        samples: Mapping[str, int],
        *,
        sample_times: Mapping[str, float] | None = None,
        gamma: Coefficient = None,
        s: Coefficient = None,
        h: Coefficient = None,
        inbreeding: Coefficient = None,
        refinement: int = 0,
    ) -> None:
        coefficients = {"gamma": gamma, "s": s, "h": h, "inbreeding": inbreeding}
        self.timeline = Timeline(model, samples, sample_times, coefficients=coefficients)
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
            slices = self.timeline.solver_slices(numbers)
            program = self._programs[order] = Program(slices, self.timeline.sample_sizes, self.refinement)
        return program

    def spectrum(self, values: Values | None = None) -> np.ndarray:
        """Return the expected number of sites at each count, per unit of uL.

        Args:
            values: parameter values in the graph's units, in the order of the model's names or as a dict
                by name. Those not given are the graph's own.

        Returns:
            An array with an axis of length n + 1 for each sample of n genomes.

        Example:
            >>> counts = solver.spectrum({"T_split": 2500})
        """
        numbers = self.timeline.numbers(values)
        return self._program(numbers).solve(numbers[None]).reshape(self.shape)

    def jacobian(
        self, values: Values | None = None, *, coefficients: Sequence[str] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the spectrum, and its exact derivatives in the parameters.

        Args:
            values: parameter values in the graph's units, in the order of the model's names or as a dict
                by name. Those not given are the graph's own.
            coefficients: further derivatives, in "gamma" or "s" (whichever was given), "h" or "inbreeding".
                Such a name moves all demes at once, and one like "gamma.A" a single deme.

        Returns:
            The array of ``spectrum``, and an array with a first axis of parameters, then coefficients.

        Example:
            >>> counts, jacobian = solver.jacobian()
        """
        numbers = self.timeline.numbers(values)
        names = [coefficients] if isinstance(coefficients, str) else list(coefficients)
        tangents = self.timeline.tangents(numbers, np.eye(self.timeline.matrix.shape[1]), names)
        rows = self._program(numbers).solve(np.concatenate([numbers[None], tangents]))
        return rows[0].reshape(self.shape), rows[1:].reshape(-1, *self.shape)

    def solve(
        self, values: Values | None, directions: np.ndarray, anchor: Values | None = None
    ) -> np.ndarray:
        """Return the flat spectrum and its directional derivatives.

        The number of time steps follows the values, in jumps as small as the solver's error. Solves
        that share an ``anchor`` all take its steps, so that their differences are smooth.

        Args:
            values: parameter values in the graph's units, in the order of the model's names or as a dict
                by name. Those not given are the graph's own.
            directions: a row for each derivative, with a column for each parameter, in its units.
            anchor: the parameter values that choose the time steps; by default ``values``.

        Returns:
            The spectrum per unit of uL in row 0, then its derivative along each direction.

        Example:
            >>> rows = solver.solve(model.values, np.diag(model.values))  # in the parameters' logarithms
        """
        timeline = self.timeline
        numbers = timeline.numbers(values)
        mesh = numbers if anchor is None else timeline.numbers(anchor)
        if anchor is not None and timeline.order(mesh) != timeline.order(numbers):
            mesh = numbers
        rows = np.concatenate([numbers[None], timeline.tangents(numbers, directions)])
        return self._program(numbers).solve(rows, mesh[None])

    def root_size(self, values: Values | None = None) -> float:
        """Return the size that theta refers to.

        Args:
            values: parameter values in the graph's units, in the order of the model's names or as a dict
                by name. Those not given are the graph's own.

        Returns:
            The first size, in diploid individuals, of the first root that is ancestral to the samples.

        Example:
            >>> theta = 4 * solver.root_size() * 0.5  # at uL = 0.5
        """
        return self.timeline.root_size(self.timeline.numbers(values))
