"""A model function of moments or dadi as a source of spectra: on the solver, or on a network."""

import abc
import copy
import itertools
import logging
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import demes
import numpy as np

from tsneural.data import Observed
from tsneural.demography import Slice
from tsneural.errors import InputError
from tsneural.inference import units
from tsneural.parallel import resolve_threads
from tsneural.sfs.fitting.sources.base import SpectrumSource, bound_limits
from tsneural.sfs.fitting.sources.parameters import FunctionOptions, FunctionParameters, unpacked_names
from tsneural.sfs.fitting.tables import rough_duration
from tsneural.sfs.solver import FLOOR
from tsneural.sfs.spectra import rms_error
from tsneural.sfs.swap import SwappedFunction, swap_in
from tsneural.sfs.swap.api import HOST_EXAMPLES_PER_PARAMETER, likelihood_of
from tsneural.sfs.swap.host_logs import keeping_dadi_log
from tsneural.sfs.swap.teachers import FunctionTeacher
from tsneural.sfs.swap.tracing import TracedRun, Unsolvable, Untraceable, tangents
from tsneural.sfs.swap.tracing.export import to_graph
from tsneural.sfs.swap.verification import obstacle

REFERENCE = "N_ref"
PLACEHOLDER = 10_000.0  # N_ref in the graph of a fit without uL
SMALL = 1e-3  # of its first guess: below this a value's steps shrink no further
TRAINING_SECONDS = 20
HOST_STEP = 1e-3  # as the hosts' own optimisers take

_log = logging.getLogger(__name__)


@keeping_dadi_log()
def function_source(
    function: Callable[..., Any],
    data: Observed,
    options: FunctionOptions,
    fixed: Mapping[str, float],
    uL: float | None,
) -> SpectrumSource:
    """Return a function on the solver if its trace agrees with its host, and otherwise on a network."""
    if isinstance(function, SwappedFunction):
        if not isinstance(teacher := function.teacher, FunctionTeacher):
            raise InputError("this function stands for a Model; fit the Model itself")
        further = teacher.convention.func_args, teacher.convention.func_kwargs
        teacher = FunctionTeacher(teacher.function, *further, teacher.pts, is_solver=True)
    else:
        teacher = FunctionTeacher(
            function, options.func_args, options.func_kwargs or {}, options.pts, is_solver=True
        )
    own_names = unpacked_names(teacher.plain) if teacher.num_params is None else teacher.param_names
    parameters, ns = FunctionParameters.read(own_names, options, fixed), data.sample_sizes
    why = obstacle(teacher, ns, parameters.lower, parameters.upper)
    teacher.is_solver = why is None
    start = _first_guess(teacher, parameters, data)
    if why is None:
        return TracedSource(teacher, parameters._replace(start=start), data, uL)
    cause = f"{teacher.name} {why}, so the solver cannot run it"
    if not np.isfinite([parameters.lower, parameters.upper]).all():
        raise InputError(f"{cause}; a network needs finite lower and upper bounds for every parameter")
    if (parameters.lower == parameters.upper).all():
        return UntracedSource(teacher, parameters._replace(start=start), data, uL, None)
    before = time.thread_time()
    teacher(start, ns)
    calls = (
        HOST_EXAMPLES_PER_PARAMETER
        * max(len(start), 2)
        / resolve_threads(options.training.get("num_threads"))
    )
    wait = rough_duration(TRAINING_SECONDS + calls * (time.thread_time() - before))
    _log.warning("%s; training a network on the function itself, for about %s", cause, wait)
    network = swap_in(
        teacher.function,
        ns,
        lower=parameters.lower,
        upper=parameters.upper,
        engine="neural",
        data=data,
        func_args=teacher.convention.func_args,
        func_kwargs=teacher.convention.func_kwargs,
        pts=teacher.pts,
        **{"progress": False, **options.training},
    )
    assert network.optimum is not None
    start = next(parameters._replace(start=network.optimum).guesses())
    return UntracedSource(teacher, parameters._replace(start=start), data, uL, network)


def _first_guess(teacher: FunctionTeacher, parameters: FunctionParameters, data: Observed) -> np.ndarray:
    """Return values at which the function works, once its spectrum is seen to match the data's."""
    for start in parameters.guesses():
        try:
            spectrum = teacher(start, data.sample_sizes)
            break
        except Exception as error:  # a model function may refuse values in any way
            failure = f"{type(error).__name__}: {error}"
    else:
        raise InputError(f"{teacher.name} fails at its start ({failure}); give another start")
    if spectrum.shape != data.values.shape:
        raise InputError(
            f"{teacher.name} gives a spectrum of {tuple(n - 1 for n in spectrum.shape)} genomes, but the "
            f"data have {data.sample_sizes}; choose the data's demes with pop_ids"
        )
    if len(likelihood_of(data, spectrum).entries) < np.count_nonzero(~data.mask):
        raise InputError(f"{teacher.name} masks entries that the data do not; mask them in the data too")
    return start


class FunctionSource(SpectrumSource):
    """The function's parameters, then N_ref if there is a ``uL``. Its spectrum is that of theta = 1."""

    def __init__(
        self, teacher: FunctionTeacher, parameters: FunctionParameters, data: Observed, uL: float | None
    ) -> None:
        self._teacher, self._count, self._is_scaled = teacher, len(parameters.names), uL is not None
        axes = data.pop_ids or [f"pop{axis}" for axis in range(data.values.ndim)]
        axes = [name if name not in axes[:i] else f"{name}_{i}" for i, name in enumerate(axes)]
        self.samples = dict(zip(axes, data.sample_sizes, strict=True))
        self.names, (origins, signs) = list(parameters.names), parameters.directions()
        self._origins, self._signs = origins, signs
        lower, upper = np.sort(signs * (np.array([parameters.lower, parameters.upper]) - origins), axis=0)
        self.lower, self.upper, self.values = lower + 0.0, upper, signs * (parameters.start - origins)
        self._floors = SMALL * np.where(self.values > 0, self.values, 1)
        if uL is not None:
            if REFERENCE in self.names:
                raise InputError(f"with uL, {REFERENCE} is the size that theta refers to; rename yours")
            seen = self._rows(self.values, np.empty((0, self._count)), None)[0][1:-1].sum()
            size = data.values[~data.mask].sum() / (4 * uL * seen)
            self.names.append(REFERENCE)
            self.lower, self.upper = np.append(self.lower, 0), np.append(self.upper, np.inf)
            self.values = np.append(self.values, size)
            origins, signs = np.append(origins, 0), np.append(signs, 1)
        self.limits = bound_limits(self.names, self.lower, self.upper, origins, signs)
        if parameters.lower.min(initial=0) < 0:
            self.origins, self.signs = origins, signs

    @abc.abstractmethod
    def _rows(self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        """As ``solve``, in the function's own parameters and at theta = 1."""

    def solve(self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        own = np.arange(len(values)) != (self._count if self._is_scaled else -1)
        try:
            rows = self._rows(values[own], directions[:, own], None if anchor is None else anchor[own])
        except InputError:
            raise
        except Exception as error:  # a model function may refuse values in any way
            raise InputError(f"{self._teacher.name} fails ({type(error).__name__}: {error})") from None
        floor, size = FLOOR * rows[0, 1:-1].sum(), self.root_size(values)
        if not (0 < floor * size < np.inf and np.isfinite(rows).all()):
            raise InputError(f"{self._teacher.name} gives no finite, positive spectrum at these values")
        rows[1:, rows[0] < floor], rows[0] = 0, np.maximum(rows[0], floor)
        if self._is_scaled:
            rows[1:] += np.outer(directions[:, self._count] / size, rows[0])
        rows *= 4 * size
        return rows

    def _params(self, values: np.ndarray) -> np.ndarray:
        return self._origins + self._signs * values[: self._count]

    def _differences(self, function: Any, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the rows of a function that has no tangents, without leaving its bounds."""
        ns = tuple(self.samples.values())
        lower, upper = self.lower[: self._count], self.upper[: self._count]

        def flat(values: np.ndarray) -> np.ndarray:
            with warnings.catch_warnings(action="ignore"):
                return np.ma.filled(function(self._params(values), ns), 0).ravel()

        rows = np.zeros((1 + len(directions), len(here := flat(values))))
        rows[0] = here
        axes = np.flatnonzero(directions.any(axis=0))
        for i, step in zip(axes, HOST_STEP * (values + 100 * self._floors)[axes], strict=True):
            step = min(step, values[i] / 2 + HOST_STEP * self._floors[i])
            ends = max(values[i] - step, min(lower[i], values[i])), min(values[i] + step, upper[i])
            low, high = (flat(np.where(np.arange(self._count) == i, end, values)) for end in ends)
            rows[1:] += np.outer(directions[:, i], (high - low) / (ends[1] - ends[0]))
        return rows

    def identity(self) -> object:
        spectrum = self.solve(self.values, np.empty((0, len(self.values))), None)
        bounds = self.shown(np.array([self.lower, self.upper]))
        return self._teacher.name, self.names, self.samples, bounds.tolist(), spectrum.tobytes()

    def root_size(self, values: np.ndarray) -> float:
        return float(values[self._count]) if self._is_scaled else PLACEHOLDER

    def _labels(self) -> list[str]:
        return [""] * self._count

    def migration_rates(self) -> list[int]:
        return [i for i, label in enumerate(self._labels()) if label == units.RELATIVE_RATE]

    def units(self, values: np.ndarray, free: np.ndarray, *, relative: bool) -> units.Units:
        own = units.Units.absolute(self._labels())
        if self._is_scaled:
            return own.extended(units.SIZE)
        remark = "without uL, sizes, times and rates are only relative to N_ref"
        remark += f", for which the graph's {PLACEHOLDER:g} is a placeholder" * self.has_graph
        return own._replace(remark=remark, reference_size=PLACEHOLDER)


class TracedSource(FunctionSource):
    """A function on the solver, with the solver's tangents."""

    _anchor: tuple[bytes, tangents.Trace] | None = None

    def _run(self, values: np.ndarray, run: TracedRun) -> np.ndarray:
        spectrum = self._teacher.traced_in(run, self._params(values), tuple(self.samples.values()))
        flat = np.ma.filled(spectrum, 0).ravel()
        flat[0] = flat[-1] = 0
        return flat

    def _anchored(self, anchor: np.ndarray) -> tangents.Trace:
        known = self._anchor
        if known is None or known[0] != anchor.tobytes():
            known = self._anchor = anchor.tobytes(), tangents.histories(self._run, anchor)
        return known[1]

    def _rows(self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        try:
            mesh = None if anchor is None else self._anchored(anchor)
            scales = np.abs(values) + self._floors
            return tangents.linearised(self._run, values, directions, scales, mesh, self.refinement)
        except Unsolvable:
            raise
        except Untraceable:  # in a branch that the check did not meet
            return self._differences(self._teacher, values, directions)

    def refined(self) -> Self:
        finer = copy.copy(self)
        finer.refinement += 1
        return finer

    def on(self, data: Observed) -> Self:
        smaller = copy.copy(self)
        smaller.samples, smaller._anchor = dict(zip(self.samples, data.sample_sizes, strict=True)), None
        if len(smaller.solve(self.values, np.empty((0, len(self.values))), None)[0]) != data.values.size:
            raise InputError(f"{self._teacher.name} ignores its sample sizes")
        return smaller

    def _labels(self) -> list[str]:
        """A parameter has a unit if the history holds its very value as one kind of number."""
        values = self.values[: self._count] * (1 - 1e-4 * np.sqrt(np.arange(2, self._count + 2)))
        try:
            found = tangents.histories(self._run, values)
        except Exception:  # the labels are only a help
            return super()._labels()
        kinds: dict[str, list[float]] = {}
        for cut, numbers in zip(found.cuts, found.numbers, strict=True):
            mixes = [step for step in cut.steps if not isinstance(step, Slice)]
            for label, factor, places in (
                (units.RELATIVE_SIZE, 4, cut.size_places),
                (units.RELATIVE_TIME, 2, [piece.start or 0 for piece in cut.slices]),
                (units.RELATIVE_RATE, 0.5, cut.rate_places),
                (units.PROPORTION, 1, [place for mix in mixes for place in mix.proportions]),
            ):
                kinds.setdefault(label, []).extend(factor * numbers[places])
        matches = [
            [label for label, held in kinds.items() if np.isclose(held, value, rtol=1e-10, atol=0).any()]
            for value in self._params(values)
        ]
        return [labels[0] if len(labels) == 1 else "" for labels in matches]

    def graph(self, values: np.ndarray) -> demes.Graph:
        try:
            found = tangents.trace(self._run, values[: self._count])
        except Exception as error:
            raise InputError(f"{self._teacher.name} has no graph at these values ({error})") from None
        cut, name = found.cuts[0], self._teacher.name
        graph = to_graph(cut, found.numbers[0], self._axis_names(found), self.root_size(values))
        graph.description = (
            f"The first of the {len(found.cuts)} histories" if found.cuts[1:] else "The history"
        )
        graph.description += f" of the function {name}"
        if any(cut.inbreeding) or any(epoch.selection for epoch in cut.epochs):
            graph.description += ", without its selection or inbreeding"
        return graph

    def _axis_names(self, found: tangents.Trace) -> list[str]:
        """Return the data's name for each axis of the first history, which the function may reorder."""
        sizes = found.cuts[0].sample_sizes
        names = [name if name.isidentifier() else f"pop{i}" for i, name in enumerate(self.samples)]
        shape, spectrum = tuple(self.samples.values()), found.spectra[0].reshape(np.add(sizes, 1))
        if len(sizes) != len(shape):
            return [f"axis{i}" for i in range(len(sizes))]

        def mirrored(flat: np.ndarray) -> np.ndarray:
            return (flat + flat[::-1])[1:-1] / flat[1:-1].sum()

        def gap(order: tuple[int, ...]) -> float:
            if tuple(sizes[axis] for axis in order) != shape:
                return np.inf
            return round(
                float(rms_error(mirrored(spectrum.transpose(order).ravel()), mirrored(found.result))), 4
            )

        order = min(itertools.permutations(range(len(sizes))), key=gap)
        return [names[order.index(axis)] for axis in range(len(sizes))]


class UntracedSource(FunctionSource):
    """A function on a network that was made exact round its optimum. One level finer is the function."""

    difference_step = 3 * HOST_STEP
    has_graph = False

    def __init__(
        self,
        teacher: FunctionTeacher,
        parameters: FunctionParameters,
        data: Observed,
        uL: float | None,
        network: SwappedFunction | None,
    ) -> None:
        self._function = network or teacher
        super().__init__(teacher, parameters, data, uL)

    def _rows(self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        return self._differences(self._function, values, directions)

    def refined(self) -> Self:
        itself = copy.copy(self)
        itself._function = self._teacher
        return itself

    def graph(self, values: np.ndarray) -> demes.Graph:
        raise InputError(f"{self._teacher.name} cannot be traced, so its fit has no graph")
