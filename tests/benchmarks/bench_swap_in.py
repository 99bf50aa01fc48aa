"""`swap_in`, beside the functions that it replaces."""

import functools
import time

import dadi
import moments
import numpy as np
from dadi.DFE import Cache1D, Cache2D, DemogSelModels

from tests.benchmarks import sfs_models as models
from tests.benchmarks.harness import Row, duration, real_data, seconds, speed_row
from tests.sfs.host_models import chain_in_dadi, chain_in_moments, neutral_models
from tests.sfs.models import error, poisson_sample
from tsneural import read_sfs, swap_in
from tsneural.sfs.swap.teachers import FunctionTeacher

GRID = [40, 50, 60]


def yri_ceu_in_dadi(params, ns, pts):
    first_size, bottleneck, last_size, rate, before, after = params
    xx = dadi.Numerics.default_grid(pts)
    phi = dadi.Integration.one_pop(dadi.PhiManip.phi_1D(xx), xx, before, first_size)
    phi = dadi.PhiManip.phi_1D_to_2D(xx, phi)
    phi = dadi.Integration.two_pops(
        phi, xx, after, first_size, lambda t: bottleneck * (last_size / bottleneck) ** (t / after), rate, rate
    )
    return dadi.Spectrum.from_phi(phi, ns, (xx, xx))


def with_selection(params, ns):
    first, second, time, rate, gamma = params
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0] + ns[1], gamma=gamma))
    spectrum = moments.Manips.split_1D_to_2D(spectrum, ns[0], ns[1])
    sizes = lambda t: [first, 0.3 * (second / 0.3) ** (t / time)]  # noqa: E731
    spectrum.integrate(sizes, time, m=[[0, rate], [rate, 0]], gamma=[gamma, gamma], dt_fac=0.05)
    return spectrum


def built_in_models(host):
    ratios = []
    for count, ns, grid in ((2, (20, 20), GRID), (3, (10, 10, 10), [15, 20, 25])):
        for function, names in neutral_models(host, count):
            if any(name.startswith("m") for name in names):
                params = np.linspace(0.6, 0.2, len(names))
                original = functools.partial(
                    FunctionTeacher(function, (), {}, grid, is_solver=False), params, ns
                )
                traced = functools.partial(
                    FunctionTeacher(function, (), {}, grid, is_solver=True), params, ns
                )
                ratios.append(seconds(original, budget=0, warm=False) / seconds(traced, budget=0.02))
    for name, summary in (("median", np.median), ("least", min)):
        work = f"the {len(ratios)} models of {host.__name__} with migration: {name} gain"
        yield Row(work, "", "", f"{summary(ratios):,.0f}x", "100x")


def checks_of_many_demes():
    for host, function in (("moments", chain_in_moments), ("dadi", chain_in_dadi)):
        for count in (4, 5):
            call = functools.partial(swap_in, function, ns=(10,) * count, lower=[0.1] * 3, upper=[3] * 3)
            work = f"`swap_in` itself, with its check: {count} demes of 10 with migration in {host}"
            yield Row(work, duration(seconds(call, budget=0, warm=False)), target="a few seconds")


def caches():
    yield from cache_rows(
        "`Cache1D`, n = 50, 50 values of gamma to -2,000",
        lambda function: Cache1D((2, 0.2), [50], function, [600, 800, 1000], (1e-4, 2000), 50, cpus=1),
        DemogSelModels.two_epoch_sel,
        [50],
        "300x",
    )
    yield from cache_rows(
        "`Cache2D`, 20 x 20, 6 x 6 values of gamma to -100",
        lambda function: Cache2D(
            (2, 0.5, 0.05, 1), [20, 20], function, [100, 120, 140], (0.01, 100), 6, cpus=1
        ),
        DemogSelModels.split_mig_sel,
        [20, 20],
    )


def cache_rows(name, build, function, ns, target=""):
    swapped = swap_in(function, ns=ns)
    before = time.process_time()
    theirs = build(function)
    peer = time.process_time() - before
    yield speed_row(f"dadi's {name}", seconds(functools.partial(build, swapped)), peer, target)
    yield Row(
        "the call of `swap_in` itself, with its check",
        duration(seconds(functools.partial(swap_in, function, ns=ns))),
    )
    spectra = (cache.spectra.reshape(-1, np.prod(np.add(ns, 1))) for cache in (theirs, build(swapped)))
    gaps = list(map(error, *spectra, strict=True))
    yield Row("dadi's difference from it: median", "", f"{np.median(gaps):.1e}")
    yield Row("dadi's difference from it: worst", "", f"{max(gaps):.1e}")


def whole_runs(data):
    start = models.YRI_CEU_BEST * 2 ** np.random.default_rng(1).uniform(-1, 1, 6)
    bounds = {"lower_bound": [0.01] * 6, "upper_bound": models.YRI_CEU_BOUNDS["upper"]}
    judge = swap_in(models.yri_ceu, ns=(20, 20), **models.YRI_CEU_BOUNDS)

    def with_moments(function):
        return moments.Inference.optimize_log(start, data, function, **bounds)

    def with_dadi(function):
        return dadi.Inference.opt(
            start, dadi.Spectrum(data), dadi.Numerics.make_extrap_func(function), GRID, **bounds
        )[0]

    for name, run, function, target in (
        ("moments' `optimize_log`", with_moments, models.yri_ceu, "100x"),
        ("`dadi.Inference.opt`", with_dadi, yri_ceu_in_dadi, "50x"),
    ):
        times, scores = [], []
        for candidate in (swap_in(function, ns=(20, 20), **models.YRI_CEU_BOUNDS), function):
            before = time.process_time()
            found = run(candidate)
            times.append(time.process_time() - before)
            scores.append(f"{moments.Inference.ll_multinom(judge(found, (20, 20)), data):.3f}")
        yield speed_row(f"{name} on YRI-CEU", *times, target)
        yield Row("its fit, rescored by the solver", *scores)
        cost = seconds(functools.partial(swap_in, function, ns=(20, 20), **models.YRI_CEU_BOUNDS), warm=False)
        yield Row("the call of `swap_in` itself, with its check", duration(cost))


def network(name, function, ns, truth, bounds, targets):
    """Trains on two cores, for a million simulated sites, and lets dadi's optimiser loose on the network."""
    teacher = FunctionTeacher(function, (), {}, None, is_solver=True)
    spectrum = teacher(truth, ns)
    data = poisson_sample(1e6 * spectrum / spectrum.sum(), 1)
    before = time.perf_counter()
    swapped = swap_in(function, ns=ns, **bounds, engine="neural", data=data, num_threads=2, progress=False)
    yield Row(
        f"network for {name}: building on two cores, wall time",
        duration(time.perf_counter() - before),
        "",
        "",
        targets[0],
    )
    start = truth * 2 ** np.random.default_rng(1).uniform(-0.5, 0.5, len(truth))
    limits = {"lower_bound": bounds["lower"], "upper_bound": bounds["upper"]}
    found = dadi.Inference.opt(start, dadi.Spectrum(data), swapped, GRID, **limits, ftol_abs=1e-7)[0]
    best = swapped._surrogate.box.values(
        swapped._surrogate.weights.arrays["centre"]
    )  # found on the teacher alone
    yield speed_row(
        "a call near the optimum",
        seconds(lambda: swapped(found, ns)),
        seconds(lambda: function(found, ns), warm=False),
        targets[1],
    )
    lost = np.subtract(
        *(moments.Inference.ll_multinom(teacher(params, ns), data) for params in (best, found))
    )
    bootstraps = [poisson_sample(data, seed) for seed in range(30)]
    exact = lambda params, ns: teacher(np.array(params), tuple(ns))  # noqa: E731
    errors = [moments.Godambe.GIM_uncert(f, bootstraps, found, data) for f in (swapped, exact)]
    gap = np.abs(errors[0] / errors[1] - 1).max()
    yield Row("log-likelihood lost at its optimum", f"{lost:.3f}", target="0.1")
    yield Row("worst relative change in a Godambe error", f"{gap:.1%}", target="5%")


def rows():
    yield from built_in_models(moments)
    yield from built_in_models(dadi)
    yield from checks_of_many_demes()
    yield from caches()
    if real_data():
        yield from whole_runs(read_sfs(real_data("sfs", "yri_ceu", "YRI_CEU.labelled.fs")))
    yield from network(
        "YRI-CEU", models.yri_ceu, (20, 20), models.YRI_CEU_BEST, models.YRI_CEU_BOUNDS, ("60 s", "1,000x")
    )
    truth = np.array([1.68, 0.211, 0.287, 0.338, 0.129, 3.74, 0.07, 7.29, 0.058, 3.65, 0.44, 0.28, 1.4])
    bounds = {"lower": truth / 8, "upper": truth * 5}
    yield from network(
        "three demes of 20",
        moments.Demographics3D.out_of_Africa,
        (20, 20, 20),
        truth,
        bounds,
        ("300 s", "3,000x"),
    )
    bounds = {"lower": [0.2, 0.2, 0.02, 0, -8], "upper": [8, 8, 1, 5, 0]}
    yield from network(
        "two demes of 16 with selection",
        with_selection,
        (16, 16),
        np.array([1.5, 2, 0.25, 1, -2]),
        bounds,
        ("", "300x"),
    )
