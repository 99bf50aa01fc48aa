import dataclasses

import msprime
import numpy as np
import pytest

from tsneural import Calibration, infer_arg
from tsneural.data import read_variants
from tsneural.treefit.calibration import method_of
from tsneural.treefit.flaws import NO_FLAWS, FlawLevels

RATES = {"mutation_rate": 3e-8, "recombination_rate": 2e-8}


def simulate(samples):
    options = {"population_size": 1e4, "sequence_length": 1e6, "recombination_rate": 2e-8}
    return msprime.sim_mutations(msprime.sim_ancestry(samples, **options, random_seed=1), 3e-8, random_seed=1)


@pytest.fixture(scope="module")
def variants():
    """Two males come first, as on an X chromosome."""
    return read_variants(simulate([msprime.SampleSet(2, ploidy=1), msprime.SampleSet(9)]))


def switch_rate(true, given):
    shared = np.isin(true.sum(axis=1), range(2, true.shape[1] - 1))
    wrong = [(true != given)[shared & (true[:, i] != true[:, i + 1]), i] for i in range(2, true.shape[1], 2)]
    return np.mean([np.diff(each).mean() for each in wrong])


@pytest.mark.parametrize(("level", "is_rephased", "rate"), [(0, False, 0), (1, False, 0.02), (0, True, 0.05)])
def test_phase_errors_come_at_their_rate_and_keep_the_genotypes(variants, level, is_rephased, rate):
    flaws = FlawLevels(np.zeros(2), np.array([0, level]), is_rephased)
    true, given = variants.genotypes, flaws.phased(variants, np.random.default_rng(1)).genotypes
    assert switch_rate(true, given) == pytest.approx(rate, rel=0.5)
    assert (given[:, :2] == true[:, :2]).all()
    assert (given[:, 2::2] + given[:, 3::2] == true[:, 2::2] + true[:, 3::2]).all()


@pytest.mark.parametrize("is_tossed", [False, True])
def test_simulations_are_phased_as_the_users_calls_were(is_tossed):
    rng, truth = np.random.default_rng(1), simulate(5)
    variants = read_variants(truth)
    calls = variants.genotypes.copy()
    moved = is_tossed & (calls.sum(axis=1) == 1) & (rng.random(len(calls)) < 0.5)
    calls[moved] = calls[moved][:, np.arange(10) ^ 1]
    ts = infer_arg(dataclasses.replace(variants, genotypes=calls), **RATES, num_threads=1)
    method = method_of(Calibration.of_mainspring(ts)).flawed_like([ts])
    assert ("statistical phasing" in method.describe_flaws()[0]) == is_tossed
    simulated = method.pipeline(10**6, 0).infer(truth, rng)
    assert FlawLevels.first_guess([simulated]).is_rephased == is_tossed


def test_levels_approach_those_that_give_the_users_signs():
    def signs(levels):
        return np.array([0.1, 0.3]) + np.array([[0.7, 0.1], [0.1, 0.6]]) @ levels

    true = np.array([-0.5, 1.5])
    flaws = FlawLevels(signs(true), signs(true))
    for _ in range(2):
        flaws = flaws.after(signs(flaws.levels))
    assert flaws.levels == pytest.approx(true, abs=0.15)
    assert NO_FLAWS.after(np.ones(2)).switch_rate == 0
