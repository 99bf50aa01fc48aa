"""The likelihood of a pair's differences under the SMC' (Marjoram and Wall 2006), with flaws.

A pair's age t is a reversible Markov chain along the genome, and differences arise at rate t + error. With
coalescence rate c, survival S and density p = c S, recombination carries a flux between ages s < t of

    rate c(s) a(s) p(t),    where a' = 1 - 2 c a.

If Q is that generator and D holds the rates of differences, distances d_1, d_2, ... have the density

    p exp((Q - D) d_1) D R exp((Q - D) d_2) D R ... 1,

where R = exp(Q dead distance). In the eigenvectors of Q - D that costs one product of a vector and a matrix
for each difference.
Hotspots at random places, w apart and of exponential strength, turn their share of Q into Q / (1 - w Q).
A gap that nobody masked is one more state, in which there are no differences.
"""

import functools

import numpy as np

from tsneural.arg.unphased.events import CHANGE, DEAD_DISTANCE, DIFFERENCE, END, Events
from tsneural.jit import jit
from tsneural.parallel import map_brief

EPOCH_STARTS = np.concatenate([[0], np.geomspace(0.001, 60, 34)])
STATE_EPOCHS = np.r_[0, 7 : len(EPOCH_STARTS)]  # a pair cannot tell the youngest epochs apart
HOTSPOT_SPACINGS = np.array([10.0, 100.0])
GAP_LENGTHS = np.array([30.0, 200.0, 1500.0])
NUM_AGES = len(STATE_EPOCHS)
NUM_STATES = NUM_AGES + len(GAP_LENGTHS)
# A model is a vector: the chance of each age, ln of the true recombination rate over the stated one, the
# shares of it in hotspots, the rate of false differences, and the shares of the genome in gaps.
RATE, HOTSPOTS = NUM_AGES, slice(NUM_AGES + 1, NUM_AGES + 1 + len(HOTSPOT_SPACINGS))
ERROR, GAPS = HOTSPOTS.stop, slice(HOTSPOTS.stop + 1, HOTSPOTS.stop + 1 + len(GAP_LENGTHS))

LEAST_CHANCE = 1e-6  # of any state, which keeps the eigenvectors well scaled
STEP = 1e-7  # of finite differences
GROUP, RUN = 16, 4096  # events that share one score, and that are read in one go


def generator(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each state's mean age, and the generator at a rate of 1, made symmetric by sqrt(chances)."""
    starts = EPOCH_STARTS[STATE_EPOCHS]
    widths = np.diff(starts)
    hazards = np.log1p(chances[:-1] / np.cumsum(chances[::-1])[-2::-1])
    ages = np.append(starts[:-1] + widths * (1 / hazards - 1 / np.expm1(hazards)), 1.2 * starts[-1])
    a = [0.0]
    for decay, width in zip((2 * hazards).tolist(), widths.tolist(), strict=True):
        a.append(a[-1] * np.exp(-decay) - np.expm1(-decay) * width / decay)
    flux = np.triu(np.outer(np.append(widths - np.diff(a), 0) / 2, chances), 1)
    flux += flux.T
    return ages, (flux - np.diag(flux.sum(axis=1))) / np.sqrt(np.outer(chances, chances))


def _operators(model: np.ndarray, events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each class of rate: the stationary vector, the decay over each distance, and each action."""
    chances, gaps, hot = model[:NUM_AGES] + LEAST_CHANCE, model[GAPS] + LEAST_CHANCE, model[HOTSPOTS]
    chances /= chances.sum()
    ages, symmetric = generator(chances)
    values, vectors = np.linalg.eigh(symmetric)
    values = np.exp(model[RATE]) * events.rates[:, None] * values
    values *= 1 - hot.sum() + (hot / (1 - values[..., None] * HOTSPOT_SPACINGS)).sum(axis=-1)

    unread = np.zeros((len(values), NUM_STATES, NUM_STATES))
    unread[:, :NUM_AGES, :NUM_AGES] = (vectors * np.exp(DEAD_DISTANCE * values[:, None])) @ vectors.T

    entries = gaps / (1 - gaps.sum()) / GAP_LENGTHS
    emission = np.append(ages + model[ERROR], np.zeros(len(gaps)))
    leaving = np.append(np.full(NUM_AGES, entries.sum()), 1 / GAP_LENGTHS)
    quiet = np.tile(np.diag(-emission - leaving), (len(values), 1, 1))
    quiet[:, :NUM_AGES, :NUM_AGES] += (vectors * values[:, None]) @ vectors.T
    quiet[:, NUM_AGES:, :NUM_AGES] = np.sqrt(np.outer(entries / GAP_LENGTHS, chances))
    values, vectors = np.linalg.eigh(quiet)  # reads the lower triangle

    stationary = np.sqrt(np.append((1 - gaps.sum()) * chances, gaps)) @ vectors
    actions = np.empty((len(values), CHANGE + len(values), NUM_STATES, NUM_STATES))
    actions[:, DIFFERENCE] = (vectors.mT * emission) @ unread @ vectors
    actions[:, END] = stationary[..., None] * stationary[0]
    actions[:, CHANGE:] = vectors.mT[:, None] @ vectors
    # The floor keeps out subnormal numbers, which are slow.
    return stationary, np.exp(np.maximum(events.distances[:, None] * values[:, None], -200)), actions


def groups_of(events: Events, stride: int) -> np.ndarray:
    """The first event of each group, in every ``stride``-th run."""
    firsts = np.arange(0, len(events.action), GROUP)
    return firsts[firsts // RUN % stride == 0]


def log_likelihoods(model: np.ndarray, events: Events, groups: np.ndarray) -> np.ndarray:
    """The ln density of each group of events, given the earlier ones."""
    return _forward(groups, events.distance, events.rate, events.action, *_operators(model, events))


def scores(model: np.ndarray, events: Events, groups: np.ndarray, num_threads: int | None) -> np.ndarray:
    """The gradient of each of those, as (model, groups). Being conditional, they are uncorrelated."""
    models = model + STEP * np.eye(len(model) + 1, len(model))
    evaluate = functools.partial(log_likelihoods, events=events, groups=groups)
    values = np.array(map_brief(evaluate, list(models), num_threads))
    return (values[:-1] - values[-1]) / STEP


@jit(fastmath=True)
def _forward(
    groups: np.ndarray,
    distance: np.ndarray,
    rate: np.ndarray,
    action: np.ndarray,
    stationary: np.ndarray,
    decays: np.ndarray,
    actions: np.ndarray,
) -> np.ndarray:
    logs = np.empty(len(groups))
    state, decayed = np.empty(NUM_STATES), np.empty(NUM_STATES)
    stop = -1
    for group, first in enumerate(groups):
        if first != stop:
            state[:] = stationary[rate[first]]
        stop = min(first + GROUP, len(action))
        for event in range(first, stop):
            decay, matrix = decays[rate[event], distance[event]], actions[rate[event], action[event]]
            for i in range(NUM_STATES):
                decayed[i] = state[i] * decay[i]
            for j in range(NUM_STATES):
                total = 0.0
                for i in range(NUM_STATES):
                    total += decayed[i] * matrix[i, j]
                state[j] = total
        total = 0.0
        for i in range(NUM_STATES):
            total += state[i] * stationary[rate[stop] if stop < len(action) else 0, i]
        logs[group] = np.log(total)
        state /= total
    return logs
