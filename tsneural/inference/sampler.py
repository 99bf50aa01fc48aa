"""From a log density to a checked posterior."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tsneural.errors import InputError, whole_number
from tsneural.inference.autodiff import Differentiated
from tsneural.inference.likelihood import Likelihood
from tsneural.inference.posterior import Posterior
from tsneural.inference.priors import PriorLike
from tsneural.inference.progress import StageBar
from tsneural.inference.sampling import linkage
from tsneural.inference.sampling.check import MIN_AGREEMENT, Check, agreement, checked_draws
from tsneural.inference.sampling.mode import Mode, climb, find_modes
from tsneural.inference.sampling.stein import SteinSettings, run_svgd
from tsneural.inference.schedules import Schedule, value_at
from tsneural.inference.space import Fixed, Space, Tied
from tsneural.inference.target import JointPrior, Target, priors_by_position
from tsneural.inference.units import Units, model_units
from tsneural.seeds import resolve_seed

if TYPE_CHECKING:
    from tsneural.demography import Model

MAX_PARAMETERS = 256
MAX_PARTICLES = 4096
MAX_STORED_NUMBERS = 200_000_000
TARGET_OPTIONS = ("model", "names", "lower", "upper", "prior", "fixed", "tied")
MIN_KEPT = 0.05  # of the draws, after the adjustment for linkage
OFF_PEAK = 6.0  # in the peak's SDs
RIVAL_MASS = 0.05  # of the main peak's

Bound = float | Sequence[float] | np.ndarray | None

_log = logging.getLogger(__name__)


def svgd(
    log_density: Likelihood | Callable[[Any], Any],
    initial: Sequence[float] | np.ndarray,
    *,
    model: "Model | None" = None,
    names: Sequence[str] | None = None,
    lower: Bound = None,
    upper: Bound = None,
    prior: PriorLike = None,
    fixed: Fixed = None,
    tied: Tied = None,
    n_particles: int | None = None,
    n_iterations: int | None = None,
    optimizer: Any = None,
    learning_rate: Schedule | None = None,
    regularization: Schedule = 0.0,
    nr_moments: int = 2,
    num_draws: int = 4096,
    num_exact_draws: int = 256,
    max_repair_steps: int = 1200,
    units: Units | None = None,
    notes: Sequence[str] = (),
    random_seed: int | None = None,
    progress: bool = False,
) -> Posterior:
    """Draw from a posterior by Stein variational gradient descent, then check the result and repair it.

    Args:
        log_density: a function of one parameter vector, best written with ``jax.numpy``, which gets no
            prior unless one is given; or a ``Likelihood``, which gets a wide one.
        initial: a first guess, or several as rows, in the parameters' own units.
        model: a ``Model`` that gives the names, bounds and constraints of the leading parameters.
        names: the parameters' names; by default t0, t1 and so on.
        lower: one lower bound for all parameters, or one for each.
        upper: upper bounds, likewise.
        prior: one prior for all, a list or a dict of them, or a function of the vector.
        fixed: values at which to hold parameters, by name or position.
        tied: groups of parameters that share one value.
        n_particles: by default 64, or four for each free parameter if that is more.
        n_iterations: SVGD steps; by default until the particles settle, at most 100.
        optimizer: such as ``Adam()``, or any optax optimiser; by default momentum 0.7.
        learning_rate: a number or a schedule, in posterior SDs, in place of the optimiser's own.
        regularization: the weight, or a schedule, of an early penalty on the gap between the model's
            moments and the data's. It changes the particles' path, and not the posterior.
        nr_moments: how many moments that penalty compares.
        num_draws: draws in the result.
        num_exact_draws: draws at which an approximate ``Likelihood`` is compared with its ``exact`` one.
        max_repair_steps: the most steps, 300 or more, of the Markov chains that repair a failed check.
        units: the parameters' ``Units``, for tables and figures; by default the model's.
        notes: lines to add to the summary.
        random_seed: by default one is drawn, and recorded in the result.
        progress: show a bar that follows every stage.

    Returns:
        A ``Posterior``. Look at ``converged`` before using it.

    Example:
        >>> posterior = tsneural.svgd(lambda x: -((x - 3) ** 2).sum(), [1.0])
        >>> posterior.mean, posterior.hpd()
    """
    seed = resolve_seed(random_seed)
    rng = np.random.default_rng(seed)
    target, starts = make_target(
        log_density,
        initial,
        model=model,
        names=names,
        lower=lower,
        upper=upper,
        prior=prior,
        fixed=fixed,
        tied=tied,
    )
    space, size = target.space, len(target.space.free)
    settings = SteinSettings(
        max(64, 4 * size)
        if n_particles is None
        else whole_number("n_particles", n_particles, minimum=size + 2),
        None if n_iterations is None else whole_number("n_iterations", n_iterations),
        optimizer,
        learning_rate,
        regularization,
        whole_number("nr_moments", nr_moments),
    )
    num_draws = whole_number("num_draws", num_draws, minimum=max(256, 16 * size))
    whole_number("num_exact_draws", num_exact_draws, minimum=16)
    whole_number("max_repair_steps", max_repair_steps, minimum=300)
    _check_settings(settings, target, num_draws)

    draw = functools.partial(checked_draws, num_draws=num_draws, max_repair_steps=max_repair_steps, rng=rng)

    first_choice = target.likelihood.temper
    with StageBar(progress) as bar:
        for attempt in _attempts(dataclasses.replace(target, bar=bar)):
            bar.stage("finding the peak")
            target, (mode, *rivals) = _tempered_modes(attempt, starts)
            history = run_svgd(target, mode, settings, rng)
            draws, check = draw(target, mode, history[-1])
            offsets = np.abs(draws - mode.position) / np.linalg.norm(mode.axes, axis=0)
            if check.converged and np.median(offsets.max(axis=1)) < OFF_PEAK:
                break
        if target.likelihood.exact is not None:
            measured = agreement(target, draws[:num_exact_draws])
            if measured < MIN_AGREEMENT:
                draws, check = draw(dataclasses.replace(target, exact=True), mode, draws)
            check = dataclasses.replace(check, agreement=measured)
        bar.stage("finding the MAP")
        peak = climb(dataclasses.replace(target, jacobian=False), mode.position, mode.axes) or mode
    if target.likelihood.temper != first_choice:
        notes = [
            "Intervals describe the main peak; the data only weakly rule out values far from it.",
            *notes,
        ]
    failures = _failures(check, space, mode, rivals, draws)
    if target.likelihood.linkage is not None:
        stretching = linkage.stretching(target, mode, draws)
        stretched, history = (mode.position + (x - mode.position) @ stretching for x in (draws, history))
        kept = stretched[target.allowed(stretched)]
        check = dataclasses.replace(check, num_dropped=len(draws) - len(kept))
        if len(kept) >= MIN_KEPT * len(draws):
            draws = np.resize(kept, draws.shape)
        else:
            failures.append(
                "widening for linkage takes nearly all draws past the model's constraints, so they were left "
                "as they were, and intervals are too narrow; fix or tie the constrained parameters"
            )
    for failure in failures:
        _log.warning("the posterior is not reliable: %s", failure)
    if units is None:
        units = Units.absolute([]) if model is None else model_units(model)
    return Posterior(
        display_units=units.extended(*[""] * (len(space.names) - len(units.stored))),
        names=space.names,
        draws=space.points(draws),
        map=space.points(peak.position),
        history=space.points(history),
        fixed={space.names[i]: value for i, value in sorted(space.fixed.items())},
        check=check,
        failures=tuple(failures),
        notes=tuple(notes),
        random_seed=seed,
        model=model,
        series=target.likelihood.series,
    )


def make_target(
    log_density: Likelihood | Callable[[Any], Any],
    initial: Sequence[float] | np.ndarray,
    *,
    model: "Model | None" = None,
    names: Sequence[str] | None = None,
    lower: Bound = None,
    upper: Bound = None,
    prior: PriorLike = None,
    fixed: Fixed = None,
    tied: Tied = None,
) -> tuple[Target, np.ndarray]:
    """Return the log posterior that these arguments of ``svgd`` describe, and the starts' coordinates."""
    points = _as_starts(initial)
    size = points.shape[1]
    if model is not None:
        names = model.names if names is None else names
        lower, upper = model.lower if lower is None else lower, model.upper if upper is None else upper
    names = [f"t{i}" for i in range(size)] if names is None else list(names)
    if len(names) != size or len(set(names)) != size:
        raise InputError(f"the start has {size} values, so it needs {size} different names, not {names}")
    supports = [getattr(entry, "lower", -math.inf) for entry in priors_by_position(prior, names)]
    floor = np.maximum(_as_bound("lower", lower, -math.inf, size), supports)
    space = Space(names, floor, _as_bound("upper", upper, math.inf, size), fixed, tied)
    starts = space.coordinates(points)
    guess = None
    if isinstance(log_density, Likelihood):
        likelihood, guess = log_density, space.points(starts[0])
        if model is not None:  # not the start, which may have been fitted to the data
            guess[: len(model.names)] = model.values
    elif callable(log_density):
        function = Differentiated(log_density)
        likelihood = Likelihood(function.value_and_gradient, function.value)
    else:
        raise InputError(f"the log density must be a function or a Likelihood, not {log_density!r:.80}")
    allows = None if model is None else lambda points: model.allows(points[:, : len(model.names)])
    return Target(likelihood, JointPrior(prior, space, guess), space, allows), starts


def find_peaks(likelihood: Likelihood, initial: np.ndarray, **options: Any) -> np.ndarray:
    """Return the parameters (rows) at the posterior's peaks, the largest first. Options are ``svgd``'s."""
    target, modes = _tempered_modes(*make_target(likelihood, initial, **target_options(options)))
    return target.space.points(np.array([mode.position for mode in modes]))


def target_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return those of ``svgd``'s options that describe the posterior, and not how to draw from it."""
    return {key: options[key] for key in TARGET_OPTIONS if key in options}


def _tempered_modes(target: Target, starts: np.ndarray) -> tuple[Target, list[Mode]]:
    """Return the target, tempered if its observations are linked, and its peaks, the largest first."""
    modes = find_modes(target, starts)
    if target.likelihood.linkage is not None:
        target = dataclasses.replace(target, weight=linkage.tempering(target, modes[0]))
        modes = find_modes(target, np.array([mode.position for mode in modes]))
    return target, modes


def _attempts(target: Target) -> Iterator[Target]:
    """Tempering can raise a distant plateau that swallows the peak. Stretching alone then takes over."""
    yield target
    if target.likelihood.linkage is not None and target.likelihood.temper:
        yield dataclasses.replace(target, likelihood=dataclasses.replace(target.likelihood, temper=False))


def _as_starts(initial: Any) -> np.ndarray:
    try:
        points = np.array(initial, dtype=float, ndmin=2)
    except TypeError, ValueError:
        points = np.array([[np.nan]])
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise InputError(f"the start must be a finite number for each parameter, not {initial!r:.80}")
    if points.shape[1] > MAX_PARAMETERS:
        raise InputError(f"{points.shape[1]} parameters are over the limit of {MAX_PARAMETERS}")
    return points


def _as_bound(name: str, bound: Bound, default: float, size: int) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(default if bound is None else bound, dtype=float), size)
    except TypeError, ValueError:
        raise InputError(f"{name} must be one number, or {size} of them, not {bound!r:.80}") from None


def _check_settings(settings: SteinSettings, target: Target, num_draws: int) -> None:
    stored = len(target.space.names) * (settings.n_particles * (settings.n_iterations or 1) + num_draws)
    if settings.n_particles > MAX_PARTICLES or stored > MAX_STORED_NUMBERS:
        raise InputError(
            f"the limits are {MAX_PARTICLES:,} particles, and {MAX_STORED_NUMBERS:,} numbers in the trace "
            "and draws; lower n_particles, n_iterations or num_draws"
        )
    if value_at(settings.regularization, 0, "regularization") and target.likelihood.moment_gaps is None:
        raise InputError("this log density has no moments to regularize; leave regularization at 0")


def _failures(check: Check, space: Space, mode: Mode, rivals: list[Mode], draws: np.ndarray) -> list[str]:
    failures = []
    if not check.converged:
        failures.append(
            f"importance sampling rejected the particles (efficiency {check.efficiency:.2f}) and the repair "
            f"did not mix (R-hat {check.r_hat:.2f}), so intervals may be too narrow. Parameters are probably "
            "confounded: fix or tie some, narrow their priors, or raise max_repair_steps"
        )
    for rival in rivals:
        is_large = rival.log_mass - mode.log_mass > math.log(RIVAL_MASS)
        distances = np.linalg.norm(rival.whiten(draws), axis=1)
        if is_large and distances.min() > math.sqrt(len(space.free)) + 1:
            values = zip(space.names, space.points(rival.position), strict=True)
            failures.append(
                f"the draws miss another peak, at {', '.join(f'{n}={v:.4g}' for n, v in values)}; "
                "choose between the peaks with bounds or priors"
            )
            break
    return failures
