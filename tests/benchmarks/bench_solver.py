"""The solver, beside moments."""

import sys

import moments
import numpy as np

from tests.benchmarks import sfs_models as models
from tests.benchmarks.harness import Row, duration, process_cost, seconds, speed_row
from tests.sfs.models import error
from tsneural import Solver, expected_sfs
from tsneural.demography.random import Ranges, random_graph
from tsneural.phasetype import from_demes

FIVE_DEMES = """
from tests.benchmarks import sfs_models as models
from tsneural import Solver
graph = models.ladder(5)
Solver(models.all_free(graph), models.present(graph, 10)).jacobian()
"""


def three_epochs_in_moments(n):
    return moments.Demographics1D.three_epoch([0.2, 3, 0.2, 0.1], [n])


def speeds():
    for graph, n, target, from_graph in (
        (models.THREE_EPOCHS, 20, "30x", None),
        (models.THREE_EPOCHS, 200, "30x", None),
        (models.TWO_DEMES, 20, "300x", "50x"),
        (models.TWO_DEMES, 80, "800x", None),
        (models.OUT_OF_AFRICA, 20, "150x", "50x"),
        (models.ladder(4), 10, "150x", None),
    ):
        samples, model = models.present(graph, n), models.all_free(graph)
        solver, shape = Solver(model, samples), " x ".join([str(n)] * len(samples))
        if len(samples) == 1:  # here reading the graph would be much of moments' time
            peer = seconds(lambda n=n: three_epochs_in_moments(n))
        else:
            peer = seconds(lambda g=graph, s=samples: moments.Demes.SFS(g, samples=s, theta=1), warm=False)
        yield speed_row(
            f"spectrum from parameters, {shape}",
            seconds(lambda s=solver, m=model: s.spectrum(m.values)),
            peer,
            target,
        )
        if from_graph:
            ours = seconds(lambda g=graph, s=samples: expected_sfs(g, s))
            yield speed_row(f"`expected_sfs` from a graph, {shape}", ours, peer, from_graph)
            yield Row(
                f"Jacobian in {len(model.names)} parameters, {shape}", duration(seconds(solver.jacobian))
            )
    large = Solver(models.TWO_DEMES, {"A": 800, "B": 800})
    yield Row("spectrum from parameters, 800 x 800", duration(seconds(large.spectrum)))


def error_rows(work, ours, theirs=()):
    for name, summary, target in (("median", np.median, "1e-05"), ("worst", np.max, "5e-03")):
        peer = f"{summary(np.nan_to_num(theirs, nan=np.inf)):.0e}" if len(theirs) else ""
        yield Row(f"{name} error {work}", f"{summary(ours):.0e}", peer, "", target)


def accuracy():
    rng, samples, ours, theirs = np.random.default_rng(2027), {"d0": 20, "d1": 20}, [], []
    for i in range(500):
        graph = random_graph(rng, num_demes=2, num_slices=1, ranges=Ranges(growth_chance=1))
        refined = Solver(graph, samples, refinement=4).spectrum()
        ours.append(error(Solver(graph, samples).spectrum(), refined))
        if i < 50:
            theirs.append(error(moments.Demes.SFS(graph, samples=samples, u=1.0), refined))
    yield from error_rows("on 500 random 20 x 20 models (moments: 50)", ours, theirs)


def accuracy_at_extremes():
    ranges = Ranges(size=(1e-4, 1e3), duration=(1e-4, 3), migration=(0.1, 2000), pulse_chance=0.3)
    rng, errors = np.random.default_rng(2028), []
    for i in range(200):
        counts = [(3, 2), (2, 1, 1)][i % 2]
        graph = random_graph(rng, num_demes=len(counts), num_slices=2, ranges=ranges)
        exact = from_demes(graph, samples={f"d{i}": n for i, n in enumerate(counts)}).expected_sfs(theta=1)
        errors.append(error(expected_sfs(graph, models.present(graph, 4)).project(counts), exact))
    yield from error_rows("against the exact coalescent on 200 models with 2Nm up to 2,000", errors)


def rows():
    yield from speeds()
    yield from accuracy()
    yield from accuracy_at_extremes()
    wall, peak = process_cost(sys.executable, "-c", FIVE_DEMES)
    count = len(models.all_free(models.ladder(5)).names)
    work = f"five demes of 10, Jacobian in {count} parameters, as a process"
    yield Row(f"{work}: time", duration(wall))
    yield Row(f"{work}: memory", f"{peak / 1e9:.2f} GB", target="2 GB")
