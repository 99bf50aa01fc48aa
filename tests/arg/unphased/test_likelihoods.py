import itertools

import msprime
import numpy as np
import pytest
from scipy.linalg import expm

from tsneural.arg.unphased import events, smc
from tsneural.arg.unphased.prior import EPOCH_TIMES, NUM_EPOCHS, models_of, prior_mean
from tsneural.arg.unphased.spectrum import FoldedSpectrum, spectrum_weights

SIZES = np.where((EPOCH_TIMES > 0.1) & (EPOCH_TIMES < 0.6), 0.3, 1.5)


def point(sizes=SIZES):
    return np.append(np.log(sizes), prior_mean(1e-3)[NUM_EPOCHS:])


def simulate(samples, **options):
    demography = msprime.Demography.isolated_model([SIZES[0]])
    for start, size in zip(smc.EPOCH_STARTS[1:], SIZES[1:], strict=True):
        demography.add_population_parameters_change(start, initial_size=size)
    return msprime.sim_ancestry(samples, demography=demography, ploidy=1, random_seed=1, **options)


def test_ages_change_along_the_genome_as_in_msprime():
    chances = models_of(point()[None])[0][0, : smc.NUM_AGES] + 1e-9
    ages, symmetric = smc.generator(chances)
    flux = symmetric * np.sqrt(np.outer(chances, chances))
    epoch = np.searchsorted(smc.EPOCH_STARTS, [0.1, 1.0])
    found, mean_ages = np.zeros((3, 3)), []
    options = {"sequence_length": 50, "recombination_rate": 0.5, "discrete_genome": False}
    for ts in simulate(2, num_replicates=600, model=msprime.SMCK(1), **options):
        times = [tree.time(tree.root) for tree in ts.trees()]
        kinds = np.searchsorted(smc.EPOCH_STARTS[epoch], times)
        np.add.at(found, (kinds[:-1], kinds[1:]), 1 / (50 * 600))
        mean_ages.append(ts.diversity(mode="branch") / 2)
    kind = np.searchsorted(epoch, smc.STATE_EPOCHS, side="right")
    for a, b in itertools.permutations(range(3), 2):
        assert flux[np.ix_(kind == a, kind == b)].sum() == pytest.approx(found[a, b], rel=0.1, abs=3e-4)
    assert chances @ ages == pytest.approx(np.mean(mean_ages), rel=0.05)


def test_the_forward_pass_equals_matrix_exponentials():
    model = models_of(point()[None])[0][0]
    model[smc.HOTSPOTS], model[smc.GAPS] = 0, 0
    rng = np.random.default_rng(1)
    action = np.r_[[events.DIFFERENCE] * 20, events.CHANGE + 1, [events.DIFFERENCE] * 20, events.END]
    rate, distances = (np.arange(len(action)) > 20).astype(int), rng.exponential(size=len(action))
    given = events.Events(np.arange(len(action)), rate, action, 0 * rate, distances, np.array([0.5, 3.0]))
    chances = model[: smc.NUM_AGES] + smc.LEAST_CHANCE
    chances /= chances.sum()
    ages, symmetric = smc.generator(chances)
    jumps, state = symmetric * np.sqrt(chances / chances[:, None]), chances
    emission = np.diag(ages + model[smc.ERROR])
    for kind, distance, ratio in zip(action, distances, given.rates[rate], strict=True):
        state = state @ expm((ratio * jumps - emission) * distance)
        if kind == events.DIFFERENCE:
            state = state @ emission @ expm(ratio * jumps * events.DEAD_DISTANCE)
    found = smc.log_likelihoods(model, given, smc.groups_of(given, 1)).sum()
    assert found == pytest.approx(np.log(state.sum()), abs=1e-4)


def test_the_expected_spectrum_is_msprimes():
    lengths = sum(
        ts.allele_frequency_spectrum(mode="branch", polarised=True) for ts in simulate(8, num_replicates=4000)
    )[1:-1]
    spectrum = FoldedSpectrum(8, *[np.empty(0)] * 3, spectrum_weights(8))
    shares = np.exp(spectrum.expected(SIZES[None], np.zeros(1))[0][0])
    np.testing.assert_allclose(shares, lengths / lengths.sum(), rtol=0.1)


def test_the_jacobians_match_finite_differences():
    spectrum = FoldedSpectrum(8, *[np.empty(0)] * 3, spectrum_weights(8))
    start = point() + np.random.default_rng(1).normal(0, 0.3, len(point()))
    for function, at in (
        (models_of, start),
        (lambda x: spectrum.expected(np.exp(x[:, :-1]), x[:, -1]), np.append(start[:NUM_EPOCHS], 0.01)),
    ):
        values, jacobians = function(at + 1e-7 * np.eye(len(at) + 1, len(at)))
        np.testing.assert_allclose((values[:-1] - values[-1]).T / 1e-7, jacobians[-1], atol=1e-4)
