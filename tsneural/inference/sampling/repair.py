"""Markov chains for a posterior that particles and importance weights could not describe.

Each move is accepted by Metropolis and Hastings' rule. Jumps are fresh draws from a mixture of Gaussians
fitted to the chains so far (Tierney 1994, Annals of Statistics 22:1701). Where few are accepted, Langevin
steps x + (h^2 / 2) grad ln p(x) + h N(0, I) join them (MALA; Roberts and Tweedie 1996, Bernoulli 2:341).
Split R-hat judges the chains (Vehtari et al. 2021, Bayesian Analysis 16:667).

The chains move in the logarithms of positive parameters, with their bounds as walls. Confounded sizes,
times and rates lie along ridges that are straight there, and that a logit would bend.
"""

import dataclasses

import numpy as np

from tsneural.inference.sampling.mixture import GaussianMixture
from tsneural.inference.sampling.mode import Mode
from tsneural.inference.target import Target

NUM_CHAINS = 64
ROUND = 30  # steps between changes to the proposals, or between looks at R-hat
TUNING_ROUNDS, MIN_ROUNDS = 5, 4
MAX_COMPONENTS = 6
LANGEVIN_ACCEPTANCE, WALK_ACCEPTANCE = 0.57, 0.25
JUMPS_SUFFICE = 0.3  # their acceptance, from which gradients are not worth their cost
FEW_PARAMETERS = 10  # so many get a start without gradients
AMPLE_R_HAT, MAX_R_HAT, HOPELESS_R_HAT = 1.05, 1.1, 1.5


def repair(
    target: Target, mode: Mode, cloud: np.ndarray, max_steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, int, float]:
    """Return draws of the coordinates, the number of steps taken and R-hat."""
    space, size = target.space, len(mode.position)
    logs = space.logarithmic()
    cloud = np.resize(cloud, (max(NUM_CHAINS, 2 * size), size))
    target.bar.stage("repair, until it mixes", max_steps * len(cloud))
    # The mode's spread keeps the first proposal sound where the particles have collapsed.
    laplace = mode.position + rng.standard_normal((4 * len(cloud), size)) @ mode.axes
    first, start = (logs.coordinates(space.points(x)) for x in (np.vstack([laplace, cloud]), cloud))
    chains = _Chains(dataclasses.replace(target, space=logs), start, GaussianMixture.fitted(first), rng)
    rounds: list[np.ndarray] = []
    tuned, r_hat = TUNING_ROUNDS, np.inf
    while len(rounds) < max_steps // ROUND:
        rounds.append(chains.run(tune=len(rounds) < tuned))
        if len(rounds) <= tuned:
            chains.refit(np.concatenate(rounds[len(rounds) // 2 :]))
        elif len(rounds) >= tuned + MIN_ROUNDS or len(rounds) == max_steps // ROUND:
            kept = np.concatenate(rounds[tuned:])
            r_hat = _r_hat(kept)
            is_late = len(rounds) >= tuned + 2 * MIN_ROUNDS
            if r_hat < (MAX_R_HAT if is_late else AMPLE_R_HAT) or (is_late and r_hat > HOPELESS_R_HAT):
                break
    return space.coordinates(logs.points(kept.reshape(-1, size))), ROUND * len(rounds), r_hat


class _Chains:
    def __init__(
        self, target: Target, positions: np.ndarray, proposal: GaussianMixture, rng: np.random.Generator
    ) -> None:
        self._target, self._positions, self._proposal, self._rng = target, positions, proposal, rng
        self._values = target.value(positions)
        self._gradients: np.ndarray | None = None  # None while no Langevin step needs them
        self._axes, size = proposal.axes[0], positions.shape[1]
        self._scales = {self._walk: size**-0.5, self._langevin: size ** (-1 / 6)}
        self._step, self._jumped = self._walk if size <= FEW_PARAMETERS else self._langevin, 0.0

    def run(self, tune: bool) -> np.ndarray:
        """Return the positions after each step of a round."""
        path, jumped = [], []
        for step in range(ROUND):
            if step % 3 == 2 or (step % 3 == 1 and self._jumped > JUMPS_SUFFICE):
                jumped.append(self._jump())
            else:  # varied lengths serve both the narrow and the wide parts
                variety = np.exp(0.7 * self._rng.standard_normal((len(self._positions), 1)))
                excess = self._step(self._scales[self._step] * variety)
                self._scales[self._step] *= np.exp(0.5 * excess * tune)
            path.append(self._positions)
        if tune:
            self._jumped = float(np.mean(jumped))
        return np.array(path)

    def refit(self, path: np.ndarray) -> None:
        """Fit the proposals to a stretch of the path, and choose the kind of step."""
        points = path[::3].reshape(-1, path.shape[-1])
        count = int(np.clip(len(np.unique(points[:, 0])) // (4 * points.shape[1] ** 2), 1, MAX_COMPONENTS))
        self._proposal = GaussianMixture.fitted(points, count, self._rng)
        self._axes = self._proposal.axes[0]
        is_langevin = self._jumped < JUMPS_SUFFICE and (len(path) > ROUND or path.shape[-1] > FEW_PARAMETERS)
        self._step = self._langevin if is_langevin else self._walk

    def _move(self, moved: np.ndarray, balance: np.ndarray | float, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            accepted = -self._rng.exponential(size=len(moved)) < values - self._values + balance
        self._positions = np.where(accepted[:, None], moved, self._positions)
        self._values = np.where(accepted, values, self._values)
        return accepted

    def _jump(self) -> float:
        moved = self._proposal.draw(len(self._positions), self._rng)
        balance = self._proposal.log_density(self._positions) - self._proposal.log_density(moved)
        accepted = self._move(moved, balance, self._target.value(moved))
        if self._gradients is not None and accepted.any():
            self._gradients[accepted] = self._target.value_and_gradient(moved[accepted])[1]
        return float(accepted.mean())

    def _walk(self, lengths: np.ndarray) -> float:
        """Take a random step, and return its acceptance less the ideal one."""
        self._gradients = None
        moved = self._positions + lengths * self._rng.standard_normal(self._positions.shape) @ self._axes
        return self._move(moved, 0.0, self._target.value(moved)).mean() - WALK_ACCEPTANCE

    def _langevin(self, lengths: np.ndarray) -> float:
        """Take a Langevin step, and return its acceptance less the ideal one."""
        if self._gradients is None:
            self._gradients = self._target.value_and_gradient(self._positions)[1]
        noise = self._rng.standard_normal(self._positions.shape)
        forth = noise + _drift(self._gradients, self._axes, lengths)
        moved = self._positions + lengths * forth @ self._axes
        values, gradients = self._target.value_and_gradient(moved)
        back = forth + _drift(gradients, self._axes, lengths)
        accepted = self._move(moved, ((noise**2).sum(axis=1) - (back**2).sum(axis=1)) / 2, values)
        self._gradients[accepted] = gradients[accepted]
        return accepted.mean() - LANGEVIN_ACCEPTANCE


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
