"""The posterior of a fit, on the solver or on a network that the solver checks."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tsneural.data import Observed
from tsneural.errors import InputError
from tsneural.inference import Likelihood, Posterior, svgd
from tsneural.parallel import map_brief
from tsneural.seeds import resolve_seed
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.profile import Intervals
from tsneural.sfs.fitting.uncertainty import Uncertainty
from tsneural.sfs.likelihood import PoissonLikelihood
from tsneural.sfs.swap.surrogate import Box, Surrogate, examples

# Entries times parameters times demes, from which the solver's Jacobians cost more than training a network.
NETWORK_PAYS = 100_000
NUM_EXAMPLES, NUM_STEPS = 4000, 2500
STEPS_ON_A_RIDGE = 25  # where particles never settle, they only start the repair
POINTS_PER_TASK = 8
BOX_ERRORS = 6.0  # the network covers this many standard errors either way


def spectrum_posterior(
    objective: Objective,
    uncertainty: Uncertainty,
    intervals: Intervals,
    engine: str | None,
    options: Mapping[str, Any],
    *,
    is_linked: bool,
) -> Posterior:
    if engine not in (None, "solver", "neural"):
        raise InputError(f"engine must be 'solver', 'neural' or None, not {engine!r}")
    if not len(objective.free):
        raise InputError("every parameter of this fit is fixed, so there is no posterior to draw")
    options = {**options, "random_seed": resolve_seed(options.get("random_seed"))}
    workers = examples.Workers(
        options.pop("executor", None), options.pop("num_threads", None), options.get("progress", False)
    )
    values = uncertainty.point.values
    # A posterior that reaches a bound or follows a ridge would leave the network's region.
    is_compact = not (uncertainty.at_bound.any() or (intervals.unidentifiable | intervals.widened).any())
    if not is_compact and not options.get("optimizer") and not options.get("n_iterations"):
        options["n_iterations"] = STEPS_ON_A_RIDGE
    if engine is None:
        cost = objective.data.values.size * len(objective.free) * objective.data.values.ndim
        engine = "neural" if is_compact and cost > NETWORK_PAYS else "solver"
    solver = _OnSolver(objective, workers.num_threads)
    likelihood = Likelihood(solver.value_and_gradient, solver.value)
    notes = []
    if engine == "neural":
        network = _OnNetwork(solver, _train(objective, values, uncertainty, workers, options["random_seed"]))
        likelihood = Likelihood(network.value_and_gradient, network.value, solver.value)
        notes.append("drawn on a network, and checked by the solver")
    if not is_linked:
        notes.append("assumes unlinked sites; fit with blocks or bootstraps to allow for linkage")
    if uncertainty.variability is not None:
        from_logs = np.eye(len(values))[:, objective.free] / values[objective.free]
        matrices = [from_logs @ m @ from_logs.T for m in (uncertainty.sensitivity, uncertainty.variability)]
        # Linkage inflates some directions tens of times more than others, so no one tempering suits all.
        likelihood = dataclasses.replace(
            likelihood, linkage=lambda _: (matrices[0], matrices[1]), temper=False
        )
    shown = objective.shown(values)
    held = {name: float(shown[i]) for i, name in enumerate(objective.names) if i not in objective.free}
    options["fixed"] = held | dict(options.get("fixed") or {})
    inside = values.copy()  # a prior on the open interval has no density on a bound itself
    inside[objective.free] = np.clip(values, objective.lower * (1 + 1e-6), objective.upper * (1 - 1e-6))[
        objective.free
    ]
    lower, upper = np.sort(objective.shown(np.array([objective.lower, objective.upper])), axis=0)
    return svgd(
        _as_shown(likelihood, objective),
        objective.shown(inside),
        model=objective.source.model,
        units=objective.units(values),
        names=objective.names,
        lower=lower,
        upper=upper,
        notes=notes,
        **options,
    )


def _as_shown(likelihood: Likelihood, objective: Objective) -> Likelihood:
    """Return the likelihood of the values as the user knows them, so that priors apply to those."""
    if objective.source.origins is None:
        return likelihood
    signs = objective.signs

    def shown(function: Any) -> Any:
        return function and (lambda points: function(objective.inner(points)))

    def value_and_gradient(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = likelihood.value_and_gradient(objective.inner(points))
        return values, signs * gradients

    def linkage(point: np.ndarray) -> Any:
        return tuple(matrix * np.outer(signs, signs) for matrix in shown(likelihood.linkage)(point))

    return dataclasses.replace(
        likelihood,
        value_and_gradient=value_and_gradient,
        value=shown(likelihood.value),
        exact=shown(likelihood.exact),
        linkage=linkage if likelihood.linkage else None,
    )


class _OnSolver(NamedTuple):
    """The exact log-likelihood."""

    objective: Objective
    num_threads: int | None

    def value(self, points: np.ndarray) -> np.ndarray:
        return self._in_parts(points, [])[0]

    def value_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._in_parts(points, self.objective.free.tolist())

    def _in_parts(self, points: np.ndarray, free: list[int]) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = np.full(len(points), -np.inf), np.zeros(points.shape)
        directions = np.eye(points.shape[1])[free]

        def solve(rows: np.ndarray) -> None:
            for row in rows:
                if point := self.objective.attempt(points[row], directions=directions):
                    values[row], gradients[row, free] = point.log_likelihood, self.objective.gradient(point)

        parts = np.array_split(np.arange(len(points)), max(len(points) // POINTS_PER_TASK, 1))
        map_brief(solve, parts, self.num_threads)
        return values, gradients


class _OnNetwork:
    """The log-likelihood from a surrogate of the expected counts, and from the solver outside its box."""

    def __init__(self, solver: _OnSolver, surrogate: Surrogate) -> None:
        self._solver, self._objective, self._surrogate = solver, solver.objective, surrogate

    def _expected(self, points: np.ndarray) -> np.ndarray:
        expected = np.exp(
            self._surrogate.log_spectra(self._surrogate.outputs(self._surrogate.offsets(points)))
        )
        return expected if self._objective.uL else self._objective.likelihood.scaled(expected)

    def _covers(self, points: np.ndarray) -> np.ndarray:
        return self._surrogate.box.contains(points) & ~self._objective.limits.broken(points).any(axis=1)

    def value(self, points: np.ndarray) -> np.ndarray:
        values, covered = np.empty(len(points)), self._covers(points)
        values[~covered] = self._solver.value(points[~covered])
        for rows in np.array_split(np.flatnonzero(covered), len(points) // 64 + 1):
            values[rows] = self._objective.likelihood(self._expected(points[rows]))
        return values

    def value_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients, covered = np.empty(len(points)), np.empty(points.shape), self._covers(points)
        values[~covered], gradients[~covered] = self._solver.value_and_gradient(points[~covered])
        likelihood, expected = self._objective.likelihood, self._expected(points[covered])
        values[covered] = likelihood(expected)
        gradients[covered] = self._surrogate.gradient(points[covered], likelihood.counts - expected)
        return values, gradients


def _expected_counts(objective: Objective, values: np.ndarray) -> np.ndarray:
    return objective.evaluate(values).expected


def _train(
    objective: Objective,
    values: np.ndarray,
    uncertainty: Uncertainty,
    workers: examples.Workers,
    random_seed: int,
) -> Surrogate:
    from tsneural.sfs.swap.surrogate.building import SurrogateSettings, build_surrogate

    free, lower, upper = objective.free, values.copy(), values.copy()
    reach = np.exp(np.minimum(BOX_ERRORS * np.nan_to_num(uncertainty.relative_errors, nan=1), 4))
    lower[free] = np.maximum(values[free] / reach, objective.lower[free])
    upper[free] = np.minimum(values[free] * reach, objective.upper[free])
    box = Box(lower, upper)
    to_logs = np.eye(len(values))[:, free] * np.hypot(values, box.knee)[free] / values[free]
    information = to_logs @ uncertainty.sensitivity @ to_logs.T / uncertainty.inflation
    counts = objective.likelihood.counts
    nothing_masked = np.zeros(len(counts), bool)
    return build_surrogate(
        examples.Teacher(functools.partial(_expected_counts, objective), box, nothing_masked),
        SurrogateSettings(NUM_EXAMPLES, NUM_STEPS, num_starts=0, tolerance=0.0, random_seed=random_seed),
        workers,
        likelihood=PoissonLikelihood(Observed(counts, nothing_masked)),
        focus=examples.Focus(
            box.coordinates(values), information, radii=(3.0, 10.0), temperatures=(0.3, 6.0)
        ),
    )
