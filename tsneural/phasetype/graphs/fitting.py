"""Where the fit of a graph starts, and its default prior."""

from typing import Any

import numpy as np

from tsneural.errors import InputError
from tsneural.inference import GaussPrior, Likelihood, LogGaussPrior, Posterior, svgd
from tsneural.inference.autodiff import central_differences
from tsneural.inference.sampler import find_peaks, make_target, target_options
from tsneural.inference.space import Fixed, Tied
from tsneural.inference.target import is_joint, priors_by_position
from tsneural.phasetype.graphs.observations import Observations, as_numbers

# A graph's units are unknown, so 95% of its default prior lies between 1e-6 and 1e6.
RATE_PRIOR = LogGaussPrior(0.0, 7.0)
SIGNED_PRIOR = GaussPrior(0.0, 1000.0)
SCALES = 10.0 ** np.arange(-12, 12.1, 0.5)
NUM_STARTS = 4


def scattered(start: np.ndarray, spread: float = 1.0, count: int = NUM_STARTS) -> np.ndarray:
    """Return ``start`` and, to find rival peaks, copies of it that are each off by random factors."""
    offsets = spread * np.random.default_rng(0).standard_normal((count // 2, len(start)))
    return start * np.exp(np.vstack([0 * start, offsets, -offsets])[:count])


def _starts(value: Any, theta: np.ndarray, **options: Any) -> np.ndarray:
    """Return starts around the best of the current parameters and of equal ones at any scale."""
    candidates = np.vstack([theta, np.outer(SCALES, np.ones_like(theta))])
    target, coordinates = make_target(Likelihood(value, value=value), candidates, **target_options(options))
    best = target.space.points(coordinates[target.value(coordinates).argmax()])
    return scattered(best) if len(target.space.free) > 1 else best


def posterior(
    likelihood: Likelihood,
    theta: np.ndarray,
    theta_init: Any,
    positive: bool,
    prior: Any = None,
    **options: Any,
) -> Posterior:
    if not len(theta):
        raise InputError("the weight formula has no parameters to fit; use t0, t1, ... in it")
    options.setdefault("lower", 0 if positive else None)
    if not is_joint(prior):
        names = options.get("names") or [f"t{i}" for i in range(len(theta))]
        lower = np.broadcast_to(-1 if options["lower"] is None else options["lower"], len(names))
        defaults = [RATE_PRIOR if bound >= 0 else SIGNED_PRIOR for bound in lower]
        prior = [
            entry or default
            for entry, default in zip(priors_by_position(prior, names), defaults, strict=True)
        ]
    if theta_init is None:
        theta_init = _starts(likelihood.value, theta, prior=prior, **options)
    elif as_numbers("theta_init", theta_init).shape[-1:] != theta.shape:
        raise InputError(f"theta_init must hold {len(theta)} parameters, not {theta_init!r:.80}")
    return svgd(likelihood, theta_init, prior=prior, **options)


def match_moments(
    observations: Observations, theta: np.ndarray, *, fixed: Fixed = None, tied: Tied = None
) -> np.ndarray:
    """Return the positive parameters whose moments are nearest the data's, using one for each parameter."""

    def value(points: np.ndarray) -> np.ndarray:
        return -0.5 * (observations.moment_gaps(points, count) ** 2).sum(axis=1)

    options: dict[str, Any] = {"lower": 0, "fixed": fixed, "tied": tied, "prior": RATE_PRIOR}
    likelihood = Likelihood(lambda points: (value(points), central_differences(value, points)), value=value)
    count = len(make_target(likelihood, theta, **options)[0].space.free)
    return find_peaks(likelihood, _starts(value, theta, **options), **options)[0]
