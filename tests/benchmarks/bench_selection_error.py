"""The error of the solver with selection, beside that of moments."""

import moments
import numpy as np

from tests.benchmarks import sfs_models as models
from tests.benchmarks.bench_solver import error_rows
from tests.benchmarks.harness import Row
from tests.sfs.models import CONSTANT, error
from tests.sfs.solver.references import equilibrium_by_quadrature
from tsneural import InputError, Solver, expected_sfs
from tsneural.demography.random import Ranges, log_uniform, random_graph


def draw_gamma(rng, lowest):
    return log_uniform(rng, (0.1, 50)) if rng.random() < 0.25 else -log_uniform(rng, (0.1, -lowest))


def against_quadrature():
    rng, ours, theirs = np.random.default_rng(2027), [], []
    for _ in range(300):
        gamma, h = draw_gamma(rng, -1000), rng.uniform()
        exact = equilibrium_by_quadrature(20, gamma, h)
        ours.append(error(expected_sfs(CONSTANT, {"A": 20}, gamma=gamma, h=h), exact))
        theirs.append(error(moments.LinearSystem_1D.steady_state_1D(20, gamma=gamma, h=h), exact))
    yield from error_rows("against quadrature at 300 equilibria, n = 20 (moments)", ours, theirs)


def against_refined_solves():
    rng, errors, refused = np.random.default_rng(2028), [], 0
    for i in range(300):
        num_demes, num_slices, lowest = [(1, 3, -1000), (2, 1, -200)][i % 2]
        graph = random_graph(rng, num_demes=num_demes, num_slices=num_slices, ranges=Ranges())
        arguments = graph, models.present(graph, 20)
        selection = {"gamma": draw_gamma(rng, lowest), "h": rng.uniform()}
        try:
            ours = Solver(*arguments, **selection).spectrum()
        except InputError:
            refused += 1
            continue
        errors.append(error(ours, Solver(*arguments, **selection, refinement=2).spectrum()))
    yield from error_rows("against a refined solve on 300 random models of one and two demes", errors)
    yield Row("of those, refused as too strong", str(refused))


def against_larger_moments():
    for graph, n, gamma, h in ((models.THREE_EPOCHS, 30, -6, 0.15), (models.TWO_DEMES, 12, -5, 0.3)):
        samples, selection = models.present(graph, n), {"theta": 1, "gamma": gamma, "h": h}
        large = moments.Demes.SFS(graph, samples=models.present(graph, 6 * n), **selection)
        large = large.project([*samples.values()])
        yield Row(
            f"error against moments at six times the sample, {' x '.join([str(n)] * len(samples))}, "
            f"gamma {gamma}, h {h} (moments at the sample itself)",
            f"{error(expected_sfs(graph, samples, **selection), large):.0e}",
            f"{error(moments.Demes.SFS(graph, samples=samples, **selection), large):.0e}",
            target="3e-03",
        )


def rows():
    yield from against_quadrature()
    yield from against_refined_solves()
    yield from against_larger_moments()
