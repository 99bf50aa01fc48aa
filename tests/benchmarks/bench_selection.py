"""The solver with selection, beside moments and dadi."""

import dadi
import dadi.DFE
import moments
import numpy as np

from tests.benchmarks import sfs_models as models
from tests.benchmarks.bench_solver import error_rows
from tests.benchmarks.harness import Row, duration, seconds, speed_row
from tests.sfs.models import CONSTANT, error, graph_of
from tests.sfs.solver.references import equilibrium_by_quadrature
from tsneural import InputError, Solver, expected_sfs
from tsneural.demography.random import Ranges, log_uniform, random_graph

GROWTH = graph_of("demes: [{name: A, epochs: [{start_size: 1e4, end_time: 4000}, {start_size: 2e4}]}]")
GAMMAS = -np.geomspace(2000, 1e-4, 50)  # those of dadi's cache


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


def two_demes_in_dadi(gamma, ns, pts):
    """The model of ``TWO_DEMES``."""
    grid = dadi.Numerics.default_grid(pts)
    phi = dadi.PhiManip.phi_1D_to_2D(grid, dadi.PhiManip.phi_1D(grid, gamma=gamma))
    sizes = (lambda t: 0.6 * (2 / 0.6) ** (t / 0.4)), (lambda t: 0.3 * 10 ** (t / 0.4))
    phi = dadi.Integration.two_pops(phi, grid, 0.4, *sizes, m12=1, m21=2.5, gamma1=gamma, gamma2=gamma)
    return dadi.Spectrum.from_phi(phi, ns, (grid, grid))


def speeds():
    graph, samples = models.TWO_DEMES, {"A": 20, "B": 20}
    peer = seconds(lambda: moments.Demes.SFS(graph, samples=samples, theta=1, gamma=-5), warm=False)
    solver = Solver(models.all_free(graph), samples, gamma=-5)
    values = (solver.timeline.model.values * (1 + 1e-9 * i) for i in range(10**9))  # each is checked anew
    work = "20 x 20 with migration, gamma -5"
    yield speed_row(
        f"{work}, from parameters (moments)", seconds(lambda: solver.spectrum(next(values))), peer, "100x"
    )
    ours = seconds(lambda: expected_sfs(graph, samples, gamma=-5))
    yield speed_row(f"{work}, `expected_sfs` from a graph (moments)", ours, peer, "100x")

    def cache():
        model, grids = dadi.DFE.DemogSelModels.two_epoch_sel, [600, 800, 1000]
        dadi.DFE.Cache1D([2, 0.2], [50], model, grids, gamma_bounds=(1e-4, 2000), gamma_pts=50, cpus=1)

    ours = seconds(lambda: [expected_sfs(GROWTH, {"A": 50}, gamma=gamma) for gamma in GAMMAS])
    work = "one deme, n = 50, 50 values of gamma to -2,000 (dadi's cache, grids of 600 to 1,000)"
    yield speed_row(work, ours, seconds(cache, warm=False, budget=0), "300x")

    extrapolated, found = dadi.Numerics.make_extrap_func(two_demes_in_dadi), []
    peer = seconds(lambda: found.append(extrapolated(-100, (20, 20), [100, 120, 140])), warm=False, budget=0)
    ours = seconds(lambda: expected_sfs(graph, samples, gamma=-100))
    yield speed_row("20 x 20, gamma -100 (dadi, grids of 100 to 140)", ours, peer, "100x")
    refined = Solver(graph, samples, gamma=-100, refinement=2).spectrum()
    errors = (
        error(4e4 * spectrum, refined) for spectrum in (expected_sfs(graph, samples, gamma=-100), found[0])
    )
    yield Row("error of those two against a refined solve", *(f"{value:.0e}" for value in errors))
    yield Row(
        "one deme, n = 50, gamma -20,000",
        duration(seconds(lambda: expected_sfs(GROWTH, {"A": 50}, gamma=-2e4))),
    )
    yield Row("20 x 20, gamma -2,000", duration(seconds(lambda: expected_sfs(graph, samples, gamma=-2000))))


def rows():
    yield from against_quadrature()
    yield from against_refined_solves()
    yield from against_larger_moments()
    yield from speeds()
