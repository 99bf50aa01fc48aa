import numpy as np
import pytest

from tests.sfs.models import CONSTANT, error, example_model, graph_of
from tests.sfs.solver.references import equilibrium_by_quadrature
from tsneural import InputError, Solver, expected_sfs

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
