"""Log densities of small chains at many times, for batches of rates, with their gradients.

    f(t) = a exp(S t) s,    P(k mutations) = a (I - S / mu)^-(k + 1) s / mu

with initial probabilities a, transient generator S and exit rates s (Bladt and Nielsen 2017,
Matrix-Exponential Distributions in Applied Probability).

A chain is one matrix: the transient generator, with the exit rates as a last column and the initial
probabilities as a last row. A short step's propagator is squared again and again, and each time
takes the squares that its binary digits name. Every sum is of positive terms and carries a log
scale, so relative accuracy holds near zero, far in the tail, and with stiff rates.

Each function returns its result and a function that maps adjoints of the result to adjoints of the input.
"""

import math
from collections.abc import Callable

import numpy as np

EXTRA_TERMS = 19  # 1 / 19! is below the rounding error
DRIFT_LEVELS = 14  # with more squarings than this, rounding errors in the rows' sums are removed
_TINY = 1e-300

PullBack = Callable[[np.ndarray], np.ndarray]


def with_rewards(chains: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, PullBack]:
    """Return the chains whose time is the accumulated reward. Their last entry is the chance of none."""
    speeds = 1 / np.append(rewards[rewards > 0], 1)[:, None]
    if rewards.all():
        return chains * speeds, lambda adjoints: adjoints * speeds
    idle, kept = np.flatnonzero(rewards == 0), np.append(np.flatnonzero(rewards), len(rewards))
    stays = np.linalg.inv(_TINY**0.5 * np.eye(len(idle)) - chains[:, idle[:, None], idle])
    left = np.tile(np.eye(len(rewards) + 1)[kept], (len(chains), 1, 1))
    right = left.mT.copy()
    left[:, :, idle] = np.maximum(chains[:, kept[:, None], idle] @ stays, 0)
    right[:, idle] = np.maximum(stays @ chains[:, idle[:, None], kept], 0)
    reduced = chains[:, kept] @ right
    diagonal = np.arange(len(kept) - 1)
    reduced[:, diagonal, diagonal] = 0  # summed afresh, as returns to a state cancel most of its exits
    reduced[:, diagonal, diagonal] = -reduced[:, :-1].sum(axis=2)
    return reduced * speeds, lambda adjoints: left.mT @ (adjoints * speeds) @ right.mT


def log_density(chains: np.ndarray, times: np.ndarray, depth: int) -> tuple[np.ndarray, PullBack]:
    """Return the log densities of absorption at ``times``."""
    logs, backward = _flow(chains[:, -1, :-1], chains[:, :-1, :-1], chains[:, :-1, -1], None, times, depth)
    return logs, lambda adjoints: _assemble(*backward(adjoints))


def cdf(chains: np.ndarray, times: np.ndarray, depth: int) -> np.ndarray:
    """Return the chances of absorption by ``times``, as the mass in one more state."""
    generators, absorbed = chains.copy(), np.zeros(chains.shape[:2])
    generators[:, -1], absorbed[:, -1] = 0, 1
    return np.minimum(np.exp(_flow(chains[:, -1], generators, 0 * absorbed, absorbed, times, depth)[0]), 1)


def log_pmf(chains: np.ndarray, counts: np.ndarray, rate: float) -> tuple[np.ndarray, PullBack]:
    """Return the log chances of ``counts`` events of a Poisson process that runs until absorption."""
    start, exits, atom = chains[:, -1:, :-1], chains[:, :-1, -1:] / rate, chains[:, -1, -1:]
    # From each state, the chance of being in each other at the next event.
    step = np.maximum(np.linalg.inv(np.eye(len(exits[0])) - chains[:, :-1, :-1] / rate), 0)
    vectors, scales, backward = _powers(np.repeat(start, len(counts), axis=1), step, counts[None] + 1.0)
    sums = (vectors @ exits)[:, :, 0]
    moving = np.log(sums) + scales
    logs = np.where(counts == 0, np.logaddexp(moving, np.log(atom)), moving)

    def pull_back(adjoints: np.ndarray) -> np.ndarray:
        shares = (adjoints * np.exp(moving - logs) / sums)[:, :, None]
        vector_adjoints, step_adjoints = backward(shares * exits.mT)
        result = _assemble(
            vector_adjoints.sum(axis=1),
            step.mT @ step_adjoints @ step.mT / rate,
            (shares * vectors).sum(1) / rate,
        )
        result[:, -1, -1] = (adjoints * np.exp(-logs))[:, counts == 0].sum(axis=1)
        return result

    return logs, pull_back


def _assemble(start: np.ndarray, generators: np.ndarray, exits: np.ndarray) -> np.ndarray:
    chains = np.zeros((len(start), start.shape[1] + 1, start.shape[1] + 1))
    chains[:, -1, :-1], chains[:, :-1, :-1], chains[:, :-1, -1] = start, generators, exits
    return chains


def _flow(
    start: np.ndarray,
    generators: np.ndarray,
    exits: np.ndarray,
    final: np.ndarray | None,
    times: np.ndarray,
    depth: int,
) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, ...]]]:
    """Return log(start exp(generator t) final), where ``final`` is by default the exit rates."""
    count, size = start.shape
    final = exits if final is None else final
    speeds = np.maximum(-generators.diagonal(axis1=1, axis2=2).min(axis=1), _TINY)[:, None]
    jump = np.eye(size) + generators / speeds[:, :, None]
    orders = np.arange(min(depth, size) + EXTRA_TERMS + 1)
    log_factorials = np.array([math.lgamma(order + 1) for order in orders.tolist()])
    unit_step = np.exp(-1 - log_factorials)
    jumps = np.empty((len(orders), count, size, size))
    jumps[0] = np.eye(size)
    for order in orders[1:]:
        np.matmul(jumps[order - 1], jump, out=jumps[order])
    walks = (start[:, None] @ jumps)[:, :, 0].swapaxes(0, 1)

    fractions, wholes = np.modf(np.minimum(speeds * times, 1 / _TINY))
    log_chances = np.log(np.maximum(fractions, _TINY))[:, :, None] * orders - log_factorials
    # Before the first whole step, a walk that is too short to count must not set the scale.
    shortest = ((walks @ final[:, :, None])[:, :, 0] > 0).argmax(axis=1)
    first = np.where(wholes == 0, shortest[:, None], 0)
    leading = np.take_along_axis(log_chances, first[:, :, None], axis=2)
    chances = np.exp(np.clip(log_chances - leading, -700, 0))

    losses = None
    if wholes.max() > 2**DRIFT_LEVELS:
        later = np.cumsum(unit_step[::-1])[::-1] - unit_step
        losses = np.tensordot(later, jumps, 1) @ (exits / speeds)[:, :, None]
    vectors, scales, backward = _powers(chances @ walks, np.tensordot(unit_step, jumps, 1), wholes, losses)
    sums = (vectors @ final[:, :, None])[:, :, 0]
    logs = np.log(sums) + scales + leading[:, :, 0] - fractions
    logs[(times == 0) & (first > 0)] = -np.inf

    def pull_back(adjoints: np.ndarray) -> tuple[np.ndarray, ...]:
        shares = (adjoints / sums)[:, :, None]
        vector_adjoints, step_adjoints = backward(shares * final[:, None])
        walk_adjoints = chances.mT @ vector_adjoints
        direct = start[:, :, None] * walk_adjoints.swapaxes(0, 1)[:, :, None]
        direct += unit_step[:, None, None, None] * step_adjoints
        start_adjoints = (jumps @ walk_adjoints.swapaxes(0, 1)[..., None]).sum(axis=0)[:, :, 0]
        transposed = jump.mT.copy()
        for order in orders[:1:-1]:
            direct[order - 1] += direct[order] @ transposed
        jump_adjoints = (jumps[:-1].mT @ direct[1:]).sum(axis=0)
        return start_adjoints, jump_adjoints / speeds[:, :, None], (shares.mT @ vectors)[:, 0]

    return logs, pull_back


def _powers(
    vectors: np.ndarray, step: np.ndarray, exponents: np.ndarray, losses: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]:
    """Multiply each vector by its own power of ``step``. Return them scaled, and their log scales.

    ``losses`` is what each row of ``step`` lacks of summing to 1, which is known more exactly.
    """
    ones = np.ones((step.shape[1], 1))
    scales, step_scale = np.zeros(vectors.shape[:2]), np.zeros((len(step), 1, 1))
    tape = []
    while exponents.any():
        halves = np.floor(exponents / 2)
        taken, exponents = (exponents > 2 * halves)[:, :, None], halves
        moved = np.where(taken, vectors @ step, vectors)
        shrink = np.where(taken, 1 / np.maximum(moved @ ones, _TINY), 1)
        scales += (taken * step_scale - np.log(shrink))[:, :, 0]
        square = step @ step
        square_shrink = 1 / np.maximum(square.max(axis=(1, 2), keepdims=True), _TINY)
        tape.append((vectors, step, taken, shrink, square_shrink))
        if losses is not None:
            losses = losses + np.exp(step_scale) * step @ losses
            square *= np.where(losses < 0.5, (1 - losses) / (np.exp(2 * step_scale) * square @ ones), 1)
        vectors, step, step_scale = (
            moved * shrink,
            square * square_shrink,
            2 * step_scale - np.log(square_shrink),
        )

    def pull_back(adjoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step_adjoints = np.zeros_like(step)
        for before, factor, taken, shrink, square_shrink in reversed(tape):
            transposed = factor.mT.copy()
            step_adjoints = (step_adjoints @ transposed + transposed @ step_adjoints) * square_shrink
            moved = adjoints * (shrink * taken)
            step_adjoints += before.mT @ moved
            adjoints = np.where(taken, moved @ transposed, adjoints)
        return adjoints, step_adjoints

    return vectors, scales, pull_back
