import msprime
import numpy as np
import pytest

from tsneural.data import read_variants
from tsneural.treefit.flaws import NO_FLAWS, FlawLevels

LENGTH = 1e6
RATE = msprime.RateMap(position=[0, 3e5, 4e5, LENGTH], rate=[3e-8, 0, 3e-8])


@pytest.fixture(scope="module")
def variants():
    """Two males come first, as on an X chromosome."""
    samples = [msprime.SampleSet(2, ploidy=1), msprime.SampleSet(9)]
    options = {"population_size": 1e4, "sequence_length": LENGTH, "recombination_rate": 2e-8}
    truth = msprime.sim_ancestry(samples, **options, random_seed=1)
    return read_variants(msprime.sim_mutations(truth, RATE, random_seed=1))


def spoiled(variants, switches=0.0, false=0.0, singletons_phased=False):
    flaws = FlawLevels.first_guess(np.sqrt(np.array([0, switches, false]) / 0.02))
    return flaws.spoil(variants, RATE, singletons_phased, np.random.default_rng(1))


def switch_rates(true, given):
    shared = np.isin(true.sum(axis=1), range(2, true.shape[1] - 1))
    wrong = [(true != given)[shared & (true[:, i] != true[:, i + 1]), i] for i in range(2, true.shape[1], 2)]
    return np.array([np.diff(each).mean() for each in wrong])


def test_without_flaws_only_unphased_singletons_move(variants):
    true, trusted = variants.genotypes, spoiled(variants, singletons_phased=True)
    assert (trusted.genotypes == true).all() and trusted.positions == pytest.approx(variants.positions)
    moved = (spoiled(variants).genotypes != true).any(axis=1)
    assert set(true[moved].sum(axis=1)) <= {1, 19}
    assert moved[true[:, 2:].sum(axis=1) == 1].mean() == pytest.approx(0.45, abs=0.1)


@pytest.mark.parametrize(("rate", "singletons_phased"), [(0.02, True), (0.02, False), (0.07, False)])
def test_phase_errors_come_at_about_the_rate_asked_and_keep_the_genotypes(variants, rate, singletons_phased):
    true, given = variants.genotypes, spoiled(variants, rate, singletons_phased=singletons_phased).genotypes
    assert switch_rates(true, given).mean() == pytest.approx(rate, rel=0.5)
    assert (given[:, :2] == true[:, :2]).all()
    assert (given[:, 2::2] + given[:, 3::2] == true[:, 2::2] + true[:, 3::2]).all()


def test_false_heterozygotes_are_singletons_outside_the_mask(variants):
    given = spoiled(variants, false=0.04)
    false = ~np.isin(given.positions, variants.positions)
    heterozygotes = np.mean(np.sum(variants.genotypes[:, 2::2] != variants.genotypes[:, 3::2], axis=0))
    assert false.sum() == pytest.approx(0.04 * heterozygotes * 10, rel=0.2)
    assert (given.genotypes[false].sum(axis=1) == 1).all()
    assert not ((given.positions > 3e5) & (given.positions < 4e5)).any()


def test_levels_approach_those_that_give_the_users_signs():
    def signs(levels):
        return [0.1, 0.3, 0.3] + np.array([[0.7, 0.1, 0], [0.1, 0.6, 0.1], [0, 0.1, 0.6]]) @ levels

    true = np.array([-0.5, 1.5, 0])
    flaws = FlawLevels.first_guess(signs(true))
    for _ in range(2):
        flaws = flaws.after(signs(flaws.levels))
    assert flaws.levels == pytest.approx(true, abs=0.15)
    assert NO_FLAWS.after(np.ones(3)).switch_rate == 0
