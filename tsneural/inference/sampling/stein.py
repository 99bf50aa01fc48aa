"""Stein variational gradient descent, in coordinates that the curvature at the mode whitens.

    x_i += step * mean over j of [k(x_j, x_i) grad ln p(x_j) + grad_j k(x_j, x_i)]

See Liu and Wang (2016), Advances in Neural Information Processing Systems 29.
"""

import dataclasses
from typing import Any

import numpy as np

from tsneural.inference import optimizers
from tsneural.inference.autodiff import central_differences
from tsneural.inference.sampling.mode import Mode
from tsneural.inference.schedules import Schedule, value_at
from tsneural.inference.target import Target

MAX_ITERATIONS = 100  # unless the caller names a number
MAX_STEP = 1.0  # in SDs
MAX_GRADIENT = 10.0  # for each dimension, in the same units
START_ATTEMPTS = 40  # to place a particle inside the support, ever nearer the mode
SETTLING_STEPS = 8
SETTLED = 0.01


@dataclasses.dataclass(frozen=True)
class SteinSettings:
    n_particles: int
    n_iterations: int | None
    optimizer: Any
    learning_rate: Schedule | None
    regularization: Schedule
    nr_moments: int


def standard_cloud(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Return normal draws whose mean is exactly 0 and whose covariance is exactly the identity."""
    half = rng.standard_normal((count // 2, size))
    if count >= 4 * size:
        cloud = np.vstack([half, -half, np.zeros((count % 2, size))])
    else:
        cloud = rng.standard_normal((count, size))
        cloud -= cloud.mean(axis=0)
    return np.linalg.solve(np.linalg.cholesky(cloud.T @ cloud / count), cloud.T).T


def stein_direction(particles: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return the direction of steepest descent of the divergence, for the kernel 1 + x.y + RBF.

    The linear part makes a Gaussian's covariance exact, which RBF alone shrinks as dimensions grow.
    """
    count, size = particles.shape
    products = particles @ particles.T
    norms = np.diag(products)
    similarity = np.exp((2 * products - norms - norms[:, None]) / (4 * size))
    repulsion = (particles * similarity.sum(axis=1, keepdims=True) - similarity @ particles) / (2 * size)
    return ((1 + products + similarity) @ gradients + repulsion) / count + particles


def run_svgd(target: Target, mode: Mode, settings: SteinSettings, rng: np.random.Generator) -> np.ndarray:
    """Return the particles' coordinates at every iteration."""
    size = len(mode.position)

    def evaluate(particles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = target.value_and_gradient(mode.position + particles @ mode.axes)
        return np.isfinite(values), gradients @ mode.axes.T

    particles = standard_cloud(rng, settings.n_particles, size)
    inside, gradients = evaluate(particles)
    for attempt in range(1, START_ATTEMPTS + 1):
        if inside.all():
            break
        outside = np.flatnonzero(~inside)
        width = 0.8**attempt if attempt < START_ATTEMPTS else 0
        particles[outside] = width * rng.standard_normal((len(outside), size))
        inside[outside], gradients[outside] = evaluate(particles[outside])
    stepper, rate = optimizers.start(settings.optimizer, particles)
    rate = rate if settings.learning_rate is None else settings.learning_rate
    total = settings.n_iterations or MAX_ITERATIONS
    target.bar.stage("SVGD", total * len(particles))
    history = [particles]
    for iteration in range(total):
        # The penalty is gone by half-way, so that the particles end at the posterior itself.
        fade = max(0, 1 - 2 * iteration / total)
        penalty = fade * value_at(settings.regularization, iteration, "regularization")
        pull = gradients
        if penalty:
            coordinates = mode.position + particles @ mode.axes
            pull = pull - penalty * _moment_gradient(target, coordinates, settings.nr_moments) @ mode.axes.T
        direction = stein_direction(particles, _clip(pull, MAX_GRADIENT * np.sqrt(size)))
        step = value_at(rate, iteration, "learning rate") * stepper(particles, direction)
        moved = particles + _clip(np.nan_to_num(step), MAX_STEP)
        inside, new_gradients = evaluate(moved)
        particles = np.where(inside[:, None], moved, particles)
        gradients = np.where(inside[:, None], new_gradients, gradients)
        history.append(particles)
        if settings.n_iterations is None and not penalty and _has_settled(history):
            break
    return mode.position + np.array(history) @ mode.axes


def _clip(vectors: np.ndarray, limit: float) -> np.ndarray:
    return vectors * (limit / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), limit))


def _has_settled(history: list[np.ndarray]) -> bool:
    if len(history) <= 2 * SETTLING_STEPS:
        return False
    recent = np.array(history[-SETTLING_STEPS:])
    means, sds = recent.mean(axis=1), recent.std(axis=1)
    return bool((np.maximum(np.ptp(means, axis=0), np.ptp(sds, axis=0)) <= SETTLED * sds[-1]).all())


def _moment_gradient(target: Target, coordinates: np.ndarray, nr_moments: int) -> np.ndarray:
    """The penalty only steers early steps, so differences are accurate enough."""

    def penalty(points: np.ndarray) -> np.ndarray:
        assert target.likelihood.moment_gaps is not None
        return 0.5 * (target.likelihood.moment_gaps(points, nr_moments) ** 2).sum(axis=1)

    space = target.space
    gradients = central_differences(penalty, space.points(coordinates)) @ space.spread.T
    return np.nan_to_num(gradients * space.stretch(coordinates)[0], posinf=0, neginf=0)
