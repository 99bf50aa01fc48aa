"""The prior of a history and of the data's flaws.

The parameters are ln of the size in each epoch, in mean pair coalescence times, and then the flaws of
``smc`` on unbounded scales. Given a roughness they are normal: ln size is a Matern process in ln time.
"""

import functools

import numpy as np
from scipy.linalg import block_diag

from tsneural.arg.unphased.smc import EPOCH_STARTS, ERROR, GAPS, HOTSPOTS, NUM_AGES, RATE, STATE_EPOCHS

NUM_EPOCHS = len(EPOCH_STARTS)
_HALF_STEP = np.sqrt(EPOCH_STARTS[2] / EPOCH_STARTS[1])
EPOCH_TIMES = np.append(EPOCH_STARTS[1] / _HALF_STEP, EPOCH_STARTS[1:] * _HALF_STEP)

AMPLITUDES = np.geomspace(0.2, 3.2, 9)
SMOOTH_LENGTHS, ROUGH_LENGTH = (1.0, 2.0, 4.0), 4.0  # in ln time
KERNEL_ODDS = (1, 0.5, 0.25, 5)  # of those four; abrupt changes are common, and hard to rule out
# A steady size where the data see well says little of where they do not: ln size drifts beyond these times.
RECENT, ANCIENT, DRIFT = 0.1, 2.5, 0.45
# The standard deviations of: the stated rate's error, two kinds of hotspot, false calls and three of gap.
FLAW_SPREADS = np.array([0.7, 1.5, 1.5, 1.6, 1.8, 1.8, 1.8])
HOTSPOT_SHARE, GAP_SHARE = 0.1, 0.002  # medians, for each kind
FALSE_HETEROZYGOSITY, FALSE_SHARES = 2e-6, (5e-4, 0.02)  # the median per base, kept within these shares


def prior_mean(heterozygosity: float) -> np.ndarray:
    model = np.ones(GAPS.stop)
    model[HOTSPOTS], model[GAPS] = HOTSPOT_SHARE, GAP_SHARE
    model[ERROR] = np.clip(FALSE_HETEROZYGOSITY / heterozygosity, *FALSE_SHARES)
    return np.append(np.zeros(NUM_EPOCHS), np.log(model[NUM_AGES:]))


@functools.cache
def prior_covariances() -> tuple[np.ndarray, np.ndarray]:
    """Return a covariance for each roughness, and ln of their chances."""
    age = np.log(EPOCH_TIMES)
    apart = np.abs(age[:, None] - age)
    scaled = [np.sqrt(3) * apart / length for length in SMOOTH_LENGTHS]
    kernels = [(1 + each) * np.exp(-each) for each in scaled] + [np.exp(-apart / ROUGH_LENGTH)]
    beyond = np.maximum([np.log(RECENT) - age, age - np.log(ANCIENT)], 0)
    common = 1 + DRIFT**2 * sum(np.minimum.outer(each, each) for each in beyond) + 1e-4 * np.eye(len(age))
    covariances = [
        block_diag(common + amplitude**2 * kernel, np.diag(FLAW_SPREADS**2))
        for amplitude in AMPLITUDES
        for kernel in kernels
    ]
    return np.array(covariances), np.add.outer(-(np.log(AMPLITUDES) ** 2) / 2, np.log(KERNEL_ODDS)).ravel()


def models_of(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the models of ``smc`` for rows of parameters, and their Jacobians."""
    models = np.empty((len(parameters), GAPS.stop))
    jacobians = np.zeros((*models.shape, parameters.shape[1]))
    hazards = np.diff(EPOCH_STARTS) * np.exp(-parameters[:, : NUM_EPOCHS - 1])
    earlier = np.arange(NUM_EPOCHS - 1) < STATE_EPOCHS[:, None]
    survival = np.exp(-np.minimum(hazards @ earlier.T, 200))
    models[:, :NUM_AGES] = -np.diff(survival, append=0)
    slopes = survival[..., None] * earlier * hazards[:, None]
    jacobians[:, :NUM_AGES, : NUM_EPOCHS - 1] = -np.diff(slopes, axis=1, append=0)

    flaws, by_flaw = parameters[:, NUM_EPOCHS - NUM_AGES :], jacobians[..., NUM_EPOCHS - NUM_AGES :]
    models[:, RATE], by_flaw[:, RATE, RATE] = flaws[:, RATE], 1
    for kinds in (HOTSPOTS, slice(ERROR, ERROR + 1), GAPS):
        odds = np.exp(flaws[:, kinds])
        shares = models[:, kinds] = odds / (1 + odds.sum(axis=1, keepdims=True))
        by_flaw[:, kinds, kinds] = shares[..., None] * (np.eye(odds.shape[1]) - shares[:, None])
    return models, jacobians
