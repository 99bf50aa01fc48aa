"""The speed of the solver with selection, beside moments and dadi."""

import dadi
import dadi.DFE
import moments
import numpy as np

from tests.benchmarks import sfs_models as models
from tests.benchmarks.harness import Row, duration, seconds, speed_row
from tests.sfs.models import error, graph_of
from tsneural import Solver, expected_sfs, swap_in

GROWTH = graph_of("demes: [{name: A, epochs: [{start_size: 1e4, end_time: 4000}, {start_size: 2e4}]}]")
GAMMAS = -np.geomspace(2000, 1e-4, 50)  # those of dadi's cache


def two_demes_in_dadi(gamma, ns, pts):
    """The model of ``TWO_DEMES``."""
    grid = dadi.Numerics.default_grid(pts)
    phi = dadi.PhiManip.phi_1D_to_2D(grid, dadi.PhiManip.phi_1D(grid, gamma=gamma))
    sizes = (lambda t: 0.6 * (2 / 0.6) ** (t / 0.4)), (lambda t: 0.3 * 10 ** (t / 0.4))
    phi = dadi.Integration.two_pops(phi, grid, 0.4, *sizes, m12=1, m21=2.5, gamma1=gamma, gamma2=gamma)
    return dadi.Spectrum.from_phi(phi, ns, (grid, grid))


def rows():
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

    def cache(model=dadi.DFE.DemogSelModels.two_epoch_sel):
        grids = [600, 800, 1000]
        dadi.DFE.Cache1D([2, 0.2], [50], model, grids, gamma_bounds=(1e-4, 2000), gamma_pts=50, cpus=1)

    ours = seconds(lambda: [expected_sfs(GROWTH, {"A": 50}, gamma=gamma) for gamma in GAMMAS])
    work = "one deme, n = 50, 50 values of gamma to -2,000 (dadi's cache, grids of 600 to 1,000)"
    peer = seconds(cache, warm=False, budget=0)
    yield speed_row(work, ours, peer, "300x")
    swapped = swap_in(dadi.DFE.DemogSelModels.two_epoch_sel, ns=[50])
    yield speed_row("the same in dadi's `Cache1D`, by `swap_in`", seconds(lambda: cache(swapped)), peer)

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
