import numpy as np
import pytest

from tests.sfs.models import CONSTANT, error, example_model, graph_of, options, poisson_sample
from tests.sfs.solver.references import equilibrium_by_quadrature
from tsneural import InputError, Model, Solver, expected_sfs, fit

SELFING = graph_of("demes: [{name: A, epochs: [{start_size: 500, selfing_rate: 0.8}]}]")


@pytest.mark.parametrize("f", [0.01, 0.6, 1])
def test_inbred_samples_match_quadrature_over_genotypes(f):
    def five_diploids(x, y):
        chances = np.ones((1, len(x)))
        genotypes = [y * y + f * x * y, 2 * (1 - f) * x * y, x * x + f * x * y]
        for _ in range(5):
            chances = sum(
                np.pad(chances * chance, ((k, 2 - k), (0, 0))) for k, chance in enumerate(genotypes)
            )
        return chances

    spectrum = expected_sfs(CONSTANT, {"A": 10}, gamma=-4, h=0.2, inbreeding=f)
    assert error(spectrum, equilibrium_by_quadrature(10, -4, 0.2, five_diploids)) < 1e-6


def test_inbred_samples_match_dadi():
    dadi = pytest.importorskip("dadi")
    grid = dadi.Numerics.default_grid(400)
    theirs = dadi.Spectrum.from_phi_inbreeding(dadi.PhiManip.phi_1D(grid), [6], [grid], [0.4], [2])
    assert error(expected_sfs(CONSTANT, {"A": 6}, inbreeding=0.4), theirs) < 2e-3


def test_each_deme_has_its_own_coefficient():
    graph = example_model().graph()
    lines = Solver(graph, {"B": 6, "A": 4}, inbreeding={"B": 1}).spectrum()
    assert error(lines[::2], Solver(graph, {"B": 3, "A": 4}).spectrum()) < 1e-5
    assert lines[1::2].max() < 1e-11 * lines.sum()


def test_selfing_shrinks_a_deme_and_its_heterozygosity():
    f = 0.8 / (2 - 0.8)
    assert Solver(SELFING, {"A": 2}).spectrum()[1] == pytest.approx(2000 * (1 - f) / (1 + f))
    one_from_each = expected_sfs(SELFING, {"A": 5}, inbreeding=0)
    assert one_from_each.compressed() == pytest.approx(1 / (1 + f) / np.arange(1, 5))


@pytest.mark.parametrize(
    ("graph", "n", "inbreeding", "message"),
    [
        (SELFING, 5, None, "even number of genomes"),
        (CONSTANT, 4000, 0.1, "up to 2,000"),
        (CONSTANT, 4, 1.2, "between 0 and 1"),
        (CONSTANT, 4, {"A": -0.1}, "between 0 and 1"),
    ],
)
def test_refusals_name_their_cause(graph, n, inbreeding, message):
    with pytest.raises(InputError, match=message):
        expected_sfs(graph, {"A": n}, inbreeding=inbreeding)


GROWING = "demes: [{name: A, epochs: [{start_size: 500, end_time: 200}, {start_size: %s}]}]"


def test_inbreeding_is_fitted_without_a_mutation_rate():
    data = expected_sfs(graph_of(GROWING % 1500), {"A": 12}, uL=20, inbreeding=0.4)
    guess = graph_of("metadata: {tsneural: {inbreeding: 0.1}}\n" + GROWING % 800)
    model = Model(guess, options(N="demes.A.epochs.1.start_size", F="demes.A.inbreeding"))
    found = fit(model, data, num_starts=1, random_seed=1)
    assert found.values == pytest.approx({"N": 1500, "F": 0.4}, rel=1e-2)


def test_lines_that_count_as_one_genome_are_not_inbred_twice():
    text = "defaults: {epoch: {selfing_rate: 1}}\n" + GROWING % 1500
    data = poisson_sample(expected_sfs(graph_of(text), {"A": 20}, uL=200), seed=1)
    places = options(N="demes.A.epochs.1.start_size")
    keywords = {"uL": 200, "num_starts": 1, "random_seed": 1}
    with pytest.raises(InputError, match="one genome each"):
        fit(Model(graph_of(text), places), data, **keywords)
    model = Model(graph_of("metadata: {tsneural: {inbreeding: 0}}\n" + text), places)
    assert fit(model, data, **keywords).values["N"] == pytest.approx(1500, rel=0.03)
