"""Balance Wheel, the general network.

Errors are against the solver, at the largest sample sizes that the network takes.
"""

import itertools
import warnings

import numpy as np
import torch

import tsneural
from tests.benchmarks.harness import Row, duration, real_data, seconds, speed_row
from tests.sfs.models import example_model, graph_of, options
from tsneural.demography import Timeline
from tsneural.optional import import_moments
from tsneural.sfs.balance_wheel import domain, neural_spectrum, shipped_wheel
from tsneural.sfs.balance_wheel.evaluation import CASES, random_errors
from tsneural.sfs.solver import Solver
from tsneural.sfs.spectra import rms_error

TARGETS = dict(zip(CASES, [("0.2%", "1%"), ("0.2%", "1%"), ("0.5%", "2%"), ("2%", "5%")], strict=True))
BATCH = 2048
THREE_DEMES = """
demes:
- {name: A, epochs: [{start_size: 7000, end_time: 9000}, {start_size: 12000}]}
- name: B
  ancestors: [A]
  start_time: 5000
  epochs: [{start_size: 2000, end_time: 900}, {start_size: 1000, end_size: 30000}]
- {name: C, ancestors: [B], start_time: 900, epochs: [{start_size: 500, end_size: 50000}]}
migrations: [{demes: [A, B], rate: 1e-4}, {demes: [B, C], rate: 1e-4}, {demes: [A, C], rate: 2e-5}]
"""
THREE_DEME_OPTIONS = options(
    N_root="demes.A.epochs.0.start_size",
    N_A="demes.A.epochs.1.start_size",
    N_B="demes.B.epochs.0.start_size",
    N_C="demes.C.epochs.0.start_size",
    T_B="demes.B.start_time",
    T_C="demes.C.start_time demes.B.epochs.0.end_time",
    m_AB="migrations.0.rate",
    m_BC="migrations.1.rate",
)


def error_rows(work, errors, targets=("", "")):
    for name, level, target in zip(("median", "95th percentile"), (0.5, 0.95), targets, strict=True):
        yield Row(f"{work}: {name}", f"{np.quantile(errors, level):.2%}", target=target)


def inner(array, num_axes):
    return array.reshape(*array.shape[: array.ndim - num_axes], -1)[..., 1:-1]


def nearby(model, count, factor):
    draws = model.values * factor ** np.random.default_rng(1).uniform(-1, 1, (4 * count, len(model.values)))
    return draws[model.allows(draws)][:count]


def random_rows():
    rng = np.random.default_rng(2027)
    for name, case in CASES.items():
        errors = random_errors(shipped_wheel(), rng, *case, num_structures=100)
        yield from error_rows(f"error on {len(errors)} random graphs, {name}", errors, TARGETS[name])


def published_errors(graph, num_axes):
    """Errors for the first few choices of modern demes; None for a choice that is refused."""
    modern = [deme.name for deme in graph.demes if deme.end_time == 0]
    for names in itertools.islice(itertools.combinations(modern, num_axes), 3):
        try:
            timeline = Timeline(graph, dict.fromkeys(names, 2))
        except tsneural.InputError:
            continue  # the solver does not take it either
        if not shipped_wheel().covers(timeline):
            yield None
            continue
        size = domain.MAX_SAMPLE_SIZES[domain.demes_at_once(timeline.slices(timeline.numbers()))]
        solver = Solver(graph, dict.fromkeys(names, size))
        yield rms_error(inner(neural_spectrum(solver.timeline), num_axes), inner(solver.spectrum(), num_axes))


def published_rows():
    import stdpopsim

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graphs = [model.model.to_demes() for model in stdpopsim.all_demographic_models()]
    for num_axes in (1, 2, 3):
        results = [result for graph in graphs for result in published_errors(graph, num_axes)]
        errors = [result for result in results if result is not None]
        work = f"error on stdpopsim's {len(graphs)} models, {num_axes} sampled"
        yield from error_rows(work, errors)
        yield Row(f"{work}: worst", f"{max(errors):.2%}")
        yield Row(f"of those {len(results)} samplings, in the domain", str(len(errors)))


def gradient_rows(name, model, samples):
    """Compare gradients in the log parameters, with data from one nearby point scored at others."""
    solver, (truth, *points) = Solver(model, samples), nearby(model, 41, 2)
    counts = solver.spectrum(truth)
    values = torch.tensor(np.array(points), requires_grad=True)
    data = import_moments().Spectrum(counts)
    shipped_wheel().log_likelihood(solver.timeline, values, data, uL=1).sum().backward()
    errors = []
    for point, neural in zip(points, values.grad.numpy(), strict=True):
        spectrum, jacobian = solver.jacobian(point)
        exact = inner(jacobian, len(samples)) @ inner(counts / spectrum - 1, len(samples))
        errors.append(np.linalg.norm((neural - exact) * point) / np.linalg.norm(exact * point))
    return error_rows(f"error of the likelihood's gradient, {name}", errors)


def speed_rows(name, model, samples, target=""):
    solver, values, graph = Solver(model, samples), nearby(model, BATCH, 1.5), model.graph()
    batched = seconds(lambda: neural_spectrum(solver.timeline, values), budget=1) / len(values)
    peer = seconds(lambda: import_moments().Spectrum.from_demes(graph, samples=samples), budget=1)
    exact = seconds(solver.spectrum, budget=0.2)
    yield speed_row(
        f"{name}, a spectrum in a batch of {len(values):,}, against moments", batched, peer, target
    )
    yield speed_row(f"{name}, the same against the solver", batched, exact)
    single = seconds(lambda: neural_spectrum(solver.timeline), budget=0.2)
    yield Row(f"{name}, one call alone, against the solver", duration(single), duration(exact))


def model_rows():
    if folder := real_data("sfs", "yri_ceu"):
        name, model = "YRI-CEU 20 x 20", tsneural.Model(folder / "model.yaml", folder / "options.yaml")
    else:
        name, model = "the example model 20 x 20", example_model()
    samples = {deme.name: 20 for deme in model.graph().demes}
    yield from gradient_rows(name, model, samples)
    yield from speed_rows(name, model, samples, "1,000x")
    name, model = "three demes 20 x 20 x 20", tsneural.Model(graph_of(THREE_DEMES), THREE_DEME_OPTIONS)
    yield from gradient_rows(name, model, dict.fromkeys("ABC", 20))
    yield from speed_rows(name, model, dict.fromkeys("ABC", 20))


def rows():
    yield from random_rows()
    yield from published_rows()
    yield from model_rows()
