"""Draws of the history, from the composite likelihood of the pairs' differences and the folded spectrum.

Near its peak that likelihood is close to quadratic in the features f: the chances of a pair's ages, the
flaws, and ln of the spectrum's shares. With d = f(parameters) - f(peak), a draw minimises

    d' W d / 2 - (b + noise)' d + (parameters - centre)' P (parameters - centre) / 2

where the centre is drawn from the prior of precision P, and the noise is the sum of the blocks' own
gradients with random normal weights. This is randomised maximum likelihood (Oliver, He and Reynolds 1996).
The noise holds all that linkage and shared ancestry do to the gradient b, which W alone would understate.
"""

import dataclasses

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from tsneural.arg.unphased import smc
from tsneural.arg.unphased.events import Events, events_of
from tsneural.arg.unphased.prior import EPOCH_TIMES, NUM_EPOCHS, models_of, prior_covariances, prior_mean
from tsneural.arg.unphased.spectrum import FoldedSpectrum
from tsneural.arg.unphased.stretches import Genome

FIRST_EVENTS, GROWTH = 30_000, 6  # the peak is approached on a growing share of the events
MAX_EXPANSIONS, SMALL_GAIN = 30, 1.0  # on each share, until ln posterior gains less
NUM_STEPS, MAX_STEP = 14, 1.5  # of Gauss and Newton's method
DRAWS_PER_BATCH = 125
# In ln size, shared by all epochs and of each alone: what coarse epochs and the flaws' forms leave out.
MODEL_ERROR = 0.03
# Missed heterozygotes shrink all sizes and times alike. Half the draws allow for a share of about this many.
MISSED_SPREAD = 0.06
# A normal prior draws an abrupt change as a ramp, and is too sure of its shoulders. So each draw's ln time
# is warped smoothly, and its distance from the median grows by a share. Both were set on random histories.
WARP, EPOCHS_PER_WARP, WIDENING = 0.24, 5, 0.1


@dataclasses.dataclass(frozen=True)
class _Expansion:
    """The ln likelihood around one point."""

    spectrum: FoldedSpectrum
    point: np.ndarray
    origin: np.ndarray  # the model there, then the observed ln shares
    curvature: np.ndarray  # W
    gradient: np.ndarray  # b
    noise: np.ndarray  # independent terms of b's error, in rows
    weight: float  # of the pairs' ln likelihood

    def terms(self, parameters: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, ...]:
        """For rows of parameters: the ln likelihood, its gradient, and its information."""
        models, of_models = models_of(parameters)
        shares, of_shares = self.spectrum.expected(np.exp(parameters[:, :NUM_EPOCHS]), models[:, smc.ERROR])
        chained = of_shares[..., -1:] * of_models[:, None, smc.ERROR]
        chained[..., :NUM_EPOCHS] = of_shares[..., :-1]
        moved, jacobian = np.hstack([models, shares]) - self.origin, np.hstack([of_models, chained])
        pull = moved @ self.curvature
        value = np.vecdot(gradient - pull / 2, moved)
        return value, np.vecmat(gradient - pull, jacobian), jacobian.mT @ (self.curvature @ jacobian)

    def roughness(self, mean: np.ndarray) -> np.ndarray:
        """The posterior chance of each of the prior's covariances, by Laplace's method."""
        _, (slope,), (information,) = self.terms(self.point[None], self.gradient)
        covariances, log_chances = prior_covariances()
        pull = slope + information @ (self.point - mean)
        factor = np.eye(len(mean)) + covariances @ information
        shift = np.linalg.solve(factor, (covariances @ pull)[..., None])[..., 0]
        return softmax(log_chances + (shift @ pull - np.linalg.slogdet(factor)[1]) / 2)

    def maximise(self, gradient: np.ndarray, centres: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        """The peak of the posterior for each row of centres."""
        best, best_value = np.tile(self.point, (len(centres), 1)), np.full(len(centres), -np.inf)
        step = np.zeros_like(best)
        for _ in range(NUM_STEPS):
            trial = best + step
            value, slope, information = self.terms(trial, gradient)
            pull = np.matvec(precisions, trial - centres)
            value -= np.vecdot(pull, trial - centres) / 2
            better = value >= best_value
            best[better], best_value[better] = trial[better], value[better]
            full = np.linalg.solve(information + precisions, (slope - pull)[..., None])[..., 0]
            full /= np.maximum(np.abs(full).max(axis=1, keepdims=True) / MAX_STEP, 1)
            step = np.where(better[:, None], full, step / 3)
        return best


def _expand(
    point: np.ndarray, events: Events, groups: np.ndarray, spectrum: FoldedSpectrum, num_threads: int | None
) -> _Expansion:
    (model,), (jacobian,) = models_of(point[None])
    scores = smc.scores(model, events, groups, num_threads)
    information, gradient = scores @ scores.T, scores.sum(axis=1)
    scores -= scores.mean(axis=1, keepdims=True)
    noise = np.column_stack([np.bincount(events.block[groups], row, len(spectrum.noise)) for row in scores])
    # Pairs share ancestors. They count for as many independent ones as would scatter the estimate as much.
    covariances = prior_covariances()[0]
    vague = np.linalg.inv(covariances[len(covariances) // 2])
    spread = jacobian @ np.linalg.solve(jacobian.T @ information @ jacobian + vague, jacobian.T)
    weight = min(np.sum(spread * information) / np.sum(spread * (noise.T @ noise)), 1)
    precision = spectrum.precision()
    systematic = np.hstack([np.zeros((len(precision), len(model))), spectrum.systematic[:, None] * precision])
    return _Expansion(
        spectrum=spectrum,
        point=point,
        origin=np.append(model, spectrum.log_shares),
        curvature=block_diag(weight * information, precision),
        gradient=np.append(weight * gradient, np.zeros(len(precision))),
        noise=np.vstack([np.hstack([weight * noise, spectrum.noise @ precision]), systematic]),
        weight=weight,
    )


def _climb(
    near: _Expansion, mean: np.ndarray, events: Events, groups: np.ndarray
) -> tuple[np.ndarray, float]:
    """Step towards the expansion's peak as far as the true posterior rises; return the point and the gain."""
    precision = np.linalg.inv(np.tensordot(near.roughness(mean), prior_covariances()[0], 1))

    def log_posterior(point: np.ndarray) -> float:
        model = models_of(point[None])[0][0]
        shares = near.spectrum.expected(np.exp(point[None, :NUM_EPOCHS]), model[None, smc.ERROR])[0][0]
        misfit, moved = shares - near.spectrum.log_shares, point - mean
        penalty = misfit @ near.spectrum.precision() @ misfit + moved @ precision @ moved
        return near.weight * smc.log_likelihoods(model, events, groups).sum() - penalty / 2

    step = near.maximise(near.gradient, mean[None], precision[None])[0] - near.point
    before = log_posterior(near.point)
    for share in 0.5 ** np.arange(6):
        if (gain := log_posterior(near.point + share * step) - before) > 0:
            return near.point + share * step, gain
    return near.point, 0.0


def draw_parameters(
    genome: Genome,
    spectrum: FoldedSpectrum,
    num_draws: int,
    rng: np.random.Generator,
    num_threads: int | None,
) -> np.ndarray:
    """Draw the parameters of ``prior``, in rows."""
    events = events_of(genome)
    point = mean = prior_mean(genome.heterozygosity)
    strides = [max(len(events.action) // FIRST_EVENTS, 1)]
    while strides[-1] > 1:
        strides.append(max(strides[-1] // GROWTH, 1))
    for stride in strides:
        groups = smc.groups_of(events, stride)
        for _ in range(MAX_EXPANSIONS):
            near = _expand(point, events, groups, spectrum, num_threads)
            point, gain = _climb(near, mean, events, groups)
            if gain < SMALL_GAIN:
                break
    covariances, chances = prior_covariances()[0], near.roughness(mean)
    roots, precisions = np.linalg.cholesky(covariances), np.linalg.inv(covariances)
    batches = []
    for start in range(0, num_draws, DRAWS_PER_BATCH):
        count = min(DRAWS_PER_BATCH, num_draws - start)
        kind = rng.choice(len(chances), count, p=chances)
        centres = mean + np.matvec(roots[kind], rng.normal(size=(count, len(mean))))
        gradients = near.gradient + rng.normal(size=(count, len(near.noise))) @ near.noise
        batches.append(near.maximise(gradients, centres, precisions[kind]))
    return np.concatenate(batches)


def draw_sizes(parameters: np.ndarray, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The size at ``times`` for each row of parameters, with the errors that no data can show."""
    log_sizes, count = parameters[:, :NUM_EPOCHS], len(parameters)
    errors = rng.normal(0, MODEL_ERROR, (count, 1 + NUM_EPOCHS))
    log_sizes = (
        log_sizes + WIDENING * (log_sizes - np.median(log_sizes, axis=0)) + errors[:, :1] + errors[:, 1:]
    )
    missed = np.maximum(rng.normal(0, MISSED_SPREAD, count), 0)
    wanted, known = np.log(times), np.log(EPOCH_TIMES)
    warps = rng.normal(0, WARP, (count, len(knots := known[::EPOCHS_PER_WARP])))
    return np.exp(
        [
            np.interp(wanted + np.interp(wanted, knots, warp), known + shift, row + shift)
            for row, shift, warp in zip(log_sizes, missed, warps, strict=True)
        ]
    )
