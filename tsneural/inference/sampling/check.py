"""Checking particles by importance sampling, and repairing them by Langevin steps.

Draws from a proposal q get weights w = p / q, whose efficiency is mean(w)^2 / mean(w^2). The repair
proposes x + (h^2 / 2) grad ln p(x) + h N(0, I), and accepts by Metropolis and Hastings' rule (MALA;
Roberts and Tweedie 1996, Bernoulli 2:341). Split R-hat judges its chains (Vehtari et al. 2021, Bayesian
Analysis 16:667).
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from tsneural.inference.sampling.mode import Mode
from tsneural.inference.sampling.stein import standard_cloud
from tsneural.inference.target import Target

WIDE_SHARE, WIDE_SCALE = 1 / 8, 2.0  # part of the proposal is wider, to find tails that the particles miss
MIN_EFFICIENCY, SOUND_EFFICIENCY = 0.4, 0.55
MAX_SD_ERROR = 0.1
MAX_MEAN_ERROR = 0.2  # in SDs
MIN_AGREEMENT = 0.98  # efficiency of reweighting an approximation: a shift of 0.14 SD gives this
NUM_CHAINS = 64
TUNING_STEPS = 100
# The most steps of each run, and the R-hat above which a longer one is not worth trying.
REPAIR_RUNS = ((300, 1.35), (800, 1.25), (3000, 0.0))
ACCEPTANCE = 0.57
AMPLE_R_HAT, MAX_R_HAT = 1.05, 1.1


@dataclasses.dataclass(frozen=True)
class Check:
    """How the particles compared with importance sampling, and what a repair achieved.

    ``efficiency`` is the effective share of the importance draws. ``sd_error`` is the worst relative
    gap between the SDs, and ``mean_error`` that between the means, in SDs. If ``reweighted``, these
    are of a second check, of the first one's draws. ``r_hat`` is of the repair's Markov chains.
    ``agreement`` is the efficiency of reweighting to the exact likelihood. ``num_dropped`` counts the
    draws that broke a constraint once widened for linkage; the others are repeated in their place.
    """

    efficiency: float
    sd_error: float
    mean_error: float
    reweighted: bool = False
    repair_steps: int = 0
    r_hat: float | None = None
    agreement: float | None = None
    num_dropped: int = 0

    @property
    def passed(self) -> bool:
        return (
            self.efficiency > MIN_EFFICIENCY
            and self.sd_error < MAX_SD_ERROR
            and self.mean_error < MAX_MEAN_ERROR
        )

    @property
    def converged(self) -> bool:
        return self.passed if self.r_hat is None else self.r_hat < MAX_R_HAT


class _Proposal(NamedTuple):
    """A mixture of two Gaussians around a cloud of coordinates."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def around(cls, cloud: np.ndarray, mode: Mode) -> _Proposal:
        white = mode.whiten(cloud)
        covariance = np.atleast_2d(np.cov(white.T, bias=True))
        ridge = 1e-8 * (1 + np.trace(covariance)) * np.eye(len(covariance))
        return cls(cloud.mean(axis=0), np.linalg.cholesky(covariance + ridge).T @ mode.axes)

    def log_density(self, coordinates: np.ndarray) -> np.ndarray:
        squares = (((coordinates - self.centre) @ np.linalg.inv(self.axes)) ** 2).sum(axis=1)
        wide = np.log(WIDE_SHARE) - len(self.centre) * np.log(WIDE_SCALE) - squares / (2 * WIDE_SCALE**2)
        return np.logaddexp(np.log1p(-WIDE_SHARE) - squares / 2, wide)


def checked_draws(
    target: Target, mode: Mode, particles: np.ndarray, num_draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, Check]:
    """Return equally weighted draws: from importance sampling if it bears the particles out, else MALA."""
    draws, check = _importance_draws(target, mode, particles, num_draws, rng)
    if not check.passed and check.efficiency > SOUND_EFFICIENCY:
        # Weights this even may have mended the particles already, which the same check can tell.
        draws, check = _importance_draws(target, mode, draws, num_draws, rng)
        check = dataclasses.replace(check, reweighted=True)
    if check.passed:
        return draws, check
    size = len(mode.position)
    chains, steps = np.resize(particles, (max(NUM_CHAINS, 2 * size), size)), 0
    for num_steps, hopeless in REPAIR_RUNS:
        path = _langevin(target, mode, chains, num_steps, rng)
        chains, steps = path[-1], steps + TUNING_STEPS + len(path)
        check = dataclasses.replace(check, repair_steps=steps, r_hat=_r_hat(path))
        if check.converged or _r_hat(path) > hopeless:
            break
    pooled = path.reshape(-1, size)
    return pooled[np.resize(rng.permutation(len(pooled)), num_draws)], check


def _importance_draws(
    target: Target, mode: Mode, cloud: np.ndarray, num_draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, Check]:
    proposal, size, num_wide = _Proposal.around(cloud, mode), len(mode.position), int(num_draws * WIDE_SHARE)
    narrow, wide = standard_cloud(rng, num_draws - num_wide, size), standard_cloud(rng, num_wide, size)
    draws = proposal.centre + np.vstack([narrow, WIDE_SCALE * wide]) @ proposal.axes
    draws = draws[draws[:, 0].argsort()]  # resampling in order adds less noise
    weights, efficiency = _normalised(target.value(draws) - proposal.log_density(draws))
    mean = weights @ draws
    sd = np.maximum(np.sqrt(weights @ (draws - mean) ** 2), 1e-100)
    check = Check(
        efficiency,
        sd_error=float(np.abs(cloud.std(axis=0) / sd - 1).max()),
        mean_error=float(np.abs((cloud.mean(axis=0) - mean) / sd).max()),
    )
    chosen = np.cumsum(weights).searchsorted((np.arange(num_draws) + rng.random()) / num_draws)
    return rng.permutation(draws[np.minimum(chosen, num_draws - 1)]), check


def agreement(target: Target, draws: np.ndarray) -> float:
    """Return the efficiency of reweighting draws from an approximate likelihood to the exact one."""
    with np.errstate(invalid="ignore"):
        return _normalised(dataclasses.replace(target, exact=True).value(draws) - target.value(draws))[1]


def _normalised(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    finite = np.isfinite(log_weights)
    if not finite.any():
        return np.full(len(finite), 1 / len(finite)), 0.0
    weights = np.exp(np.where(finite, log_weights - log_weights[finite].max(), -np.inf))
    weights /= weights.sum()
    return weights, float(1 / (weights @ weights) / len(weights))


def _langevin(
    target: Target, mode: Mode, chains: np.ndarray, num_steps: int, rng: np.random.Generator
) -> np.ndarray:
    """Run Metropolis-adjusted Langevin chains, until they mix, and return their steps after tuning."""
    count, size = chains.shape
    values, gradients = target.value_and_gradient(chains)
    proposal, scale = _Proposal(mode.position, mode.axes), size ** (-1 / 6)
    path = np.empty((num_steps, count, size))
    for step in range(num_steps):
        noise, jumps = rng.standard_normal(chains.shape), step % 3 == 2
        if jumps:  # fresh draws cross a skewed or walled posterior faster than steps do
            widths = np.where(rng.random((count, 1)) < WIDE_SHARE, WIDE_SCALE, 1)
            moved = proposal.centre + widths * noise @ proposal.axes
        else:  # varied lengths serve both the narrow and the wide parts
            lengths = scale * np.exp(0.7 * rng.standard_normal((count, 1)))
            drift = _drift(gradients, proposal.axes, lengths)
            moved = chains + lengths * (drift + noise) @ proposal.axes
        new_values, new_gradients = target.value_and_gradient(moved)
        if jumps:
            balance = proposal.log_density(chains) - proposal.log_density(moved)
        else:
            back = drift + noise + _drift(new_gradients, proposal.axes, lengths)
            balance = ((noise**2).sum(axis=1) - (back**2).sum(axis=1)) / 2
        with np.errstate(invalid="ignore"):
            accepted = -rng.exponential(size=count) < new_values - values + balance
        path[step] = chains = np.where(accepted[:, None], moved, chains)
        values[accepted], gradients[accepted] = new_values[accepted], new_gradients[accepted]
        if step < TUNING_STEPS and not jumps:
            scale *= np.exp(0.5 * (accepted.mean() - ACCEPTANCE))
        if step < TUNING_STEPS and step % 20 == 19:
            proposal = _Proposal.around(path[step // 2 : step + 1].reshape(-1, size), mode)
        kept = path[TUNING_STEPS : step + 1]
        if len(kept) >= 100 and len(kept) % 50 == 0 and _r_hat(kept) < AMPLE_R_HAT:
            break
    return kept


def _drift(gradients: np.ndarray, axes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Half a gradient step, capped so that a chain on a steep side still gets moves accepted."""
    drift = lengths / 2 * (gradients @ axes.T)
    limit = 2 * np.sqrt(len(axes))
    with np.errstate(over="ignore"):
        return drift * (limit / np.maximum(np.linalg.norm(drift, axis=1, keepdims=True), limit))


def _r_hat(path: np.ndarray) -> float:
    """Return the worst split R-hat, of the coordinates and of their distances from the median."""
    halves = np.concatenate(np.split(path[: len(path) // 2 * 2], 2), axis=1)
    both = np.concatenate([halves, np.abs(halves - np.median(halves, axis=(0, 1)))], axis=2)
    within = both.var(axis=0).mean(axis=0)
    return float(np.sqrt(both.var(axis=(0, 1)) / within).max()) if within.all() else np.inf
