"""Checking particles by importance sampling.

Draws from a proposal q around the particles get weights w = p / q, whose efficiency is
mean(w)^2 / mean(w^2) (Kong, Liu and Wong 1994, JASA 89:278).
"""

import dataclasses

import numpy as np

from tsneural.inference.sampling.mixture import WIDE_SCALE, WIDE_SHARE, GaussianMixture
from tsneural.inference.sampling.mode import Mode
from tsneural.inference.sampling.repair import MAX_R_HAT, repair
from tsneural.inference.sampling.stein import standard_cloud
from tsneural.inference.target import Target

MIN_EFFICIENCY, SOUND_EFFICIENCY = 0.4, 0.55
MAX_SD_ERROR = 0.1
MAX_MEAN_ERROR = 0.2  # in SDs
MIN_AGREEMENT = 0.98  # efficiency of reweighting an approximation: a shift of 0.14 SD gives this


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


def checked_draws(
    target: Target,
    mode: Mode,
    particles: np.ndarray,
    num_draws: int,
    max_repair_steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Check]:
    """Return equally weighted draws: from importance sampling if it bears the particles out, else chains."""
    draws, check = _importance_draws(target, particles, num_draws, rng)
    if not check.passed and check.efficiency > SOUND_EFFICIENCY:
        # Weights this even may have mended the particles already, which the same check can tell.
        draws, check = _importance_draws(target, draws, num_draws, rng)
        check = dataclasses.replace(check, reweighted=True)
    if check.passed:
        return draws, check
    pooled, steps, r_hat = repair(target, mode, particles, max_repair_steps, rng)
    check = dataclasses.replace(check, repair_steps=steps, r_hat=r_hat)
    return pooled[np.resize(rng.permutation(len(pooled)), num_draws)], check


def _importance_draws(
    target: Target, cloud: np.ndarray, num_draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, Check]:
    target.bar.stage("check", num_draws)
    proposal, size, num_wide = GaussianMixture.fitted(cloud), cloud.shape[1], int(num_draws * WIDE_SHARE)
    narrow, wide = standard_cloud(rng, num_draws - num_wide, size), standard_cloud(rng, num_wide, size)
    draws = proposal.centres[0] + np.vstack([narrow, WIDE_SCALE * wide]) @ proposal.axes[0]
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
    target.bar.stage("exact likelihood", 2 * len(draws))
    with np.errstate(invalid="ignore"):
        return _normalised(dataclasses.replace(target, exact=True).value(draws) - target.value(draws))[1]


def _normalised(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    finite = np.isfinite(log_weights)
    if not finite.any():
        return np.full(len(finite), 1 / len(finite)), 0.0
    weights = np.exp(np.where(finite, log_weights - log_weights[finite].max(), -np.inf))
    weights /= weights.sum()
    return weights, float(1 / (weights @ weights) / len(weights))
