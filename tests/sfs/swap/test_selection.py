"""Selection, dominance and inbreeding, traced in both hosts."""

import inspect
import re

import dadi
import moments
import numpy as np
import pytest
from dadi import Integration, Numerics, PhiManip
from dadi.DFE import Cache1D, Cache2D, DemogSelModels, PDFs
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from tests.sfs.host_models import traced
from tests.sfs.models import error, graph_of
from tsneural import InputError, expected_sfs, load_swap_in, swap_in
from tsneural.sfs.swap import api
from tsneural.sfs.swap.teachers import FunctionTeacher

QUICK = {"num_lessons": 400, "num_steps": 300, "num_threads": 1, "progress": False}


@pytest.fixture
def no_host(monkeypatch):
    """Call the result to forbid any further run of a host."""
    return lambda: monkeypatch.setattr(FunctionTeacher, "original", lambda *_: pytest.fail("the host ran"))


def wrights_spectrum(n, gamma, h):
    """The equilibrium at theta = 1, by quadrature."""
    x = np.linspace(0, 1, 20_001)
    potential = 4 * gamma * h * x + 2 * gamma * (1 - 2 * h) * x**2
    tail = integrate.cumulative_simpson(np.exp(-potential)[::-1], dx=x[1], initial=0)[::-1]
    counts = np.arange(1, n)[:, None]
    sampling = stats.binom.pmf(counts - 1, n - 2, x) * n * (n - 1) / (counts * (n - counts))
    return np.pad(integrate.simpson(sampling * np.exp(potential) * tail / tail[0], x=x), 1)


@given(st.floats(0.2, 3), st.floats(-30, 10), st.floats(-0.2, 1.2))
def test_each_host_keeps_its_own_meaning_of_an_equilibrium(size, gamma, h):
    def in_moments(params, ns):
        return moments.Spectrum(3 * moments.LinearSystem_1D.steady_state_1D(ns[0], *params, theta=2))

    def in_dadi(params, ns, pts):
        xx = Numerics.default_grid(pts)
        return dadi.Spectrum.from_phi(PhiManip.phi_1D(xx, params[0], 6, *params[1:]), ns, (xx,))

    for model, strength in ((in_moments, size * gamma), (in_dadi, gamma)):
        truth = 6 * size * wrights_spectrum(10, strength, h)
        assert error(traced(model, [size, gamma, h], (10,)), truth) < 1e-4


@pytest.mark.parametrize(
    ("gamma", "h"),
    [
        (-8, 0.2),
        ([4], [1.1]),
        (lambda t: -60 + 150 * t, None),
        (lambda t: [-10 if t < 0.15 else 3], 0.3),
        (-6, lambda t: 0.1 + 2 * t),
    ],
    ids=["constant", "lists", "weakening", "reversing", "changing dominance"],
)
def test_one_deme_agrees_with_a_large_sample_of_moments(gamma, h):
    def model(params, ns):
        spectrum = moments.Spectrum(2 * moments.LinearSystem_1D.steady_state_1D(200, N=1.5, gamma=-2, h=0.3))
        spectrum.integrate(lambda t: [np.exp(3 * t)], 0.3, gamma=gamma, h=h, theta=3, dt_fac=0.002)
        return spectrum.project(ns)

    assert error(traced(model, [], (10,)), model([], (10,))) < 1e-3


def by_deme_in_moments(params, ns):
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(60, gamma=-3, h=0.2)).split(0, 30, 30)
    gamma, rates = lambda t: np.array([-5 + 0 * t, 2 - 20 * t]), [[0, 1], [0.3, 0]]
    spectrum.integrate([2, 0.7], 0.2, m=rates, gamma=gamma, h=[0.1, 0.8], dt_fac=0.02)
    spectrum.integrate([1, 1], 0.05, gamma=[-9, -4], frozen=[True, False])
    spectrum.integrate([1, 1], 0.05, gamma=[0, 3])
    return spectrum.project(ns)


def by_deme_in_dadi(params, ns, pts):
    xx = Numerics.default_grid(pts)
    phi = PhiManip.phi_1D_to_2D(xx, PhiManip.phi_1D(xx, gamma=-3, h=0.2))
    selection = {"gamma1": -5, "gamma2": lambda t: 2 - 20 * t, "h1": 0.1, "h2": 0.8}
    phi = Integration.two_pops(phi, xx, 0.2, 2, 0.7, m12=1, m21=0.3, **selection)
    phi = Integration.two_pops(phi, xx, 0.05, gamma1=-9, gamma2=-4, frozen1=True)
    phi = Integration.two_pops(phi, xx, 0.05, gamma2=3)
    return dadi.Spectrum.from_phi(phi, ns, (xx, xx))


def test_selection_by_deme_agrees_with_both_hosts():
    ours = traced(by_deme_in_moments, [], (4, 3))
    assert error(ours, traced(by_deme_in_dadi, [], (4, 3))) < 1e-9
    assert error(ours, by_deme_in_moments([], (4, 3))) < 3e-3
    assert error(ours, Numerics.make_extrap_func(by_deme_in_dadi)([], (4, 3), [60, 80, 100])) < 3e-3


def test_every_model_of_dadis_with_selection_gives_its_own_spectrum():
    models = [model for model in vars(DemogSelModels).values() if inspect.isfunction(model)]
    assert len(models) > 15
    for model in dict.fromkeys(models):
        names = model.__param_names__
        params = np.linspace(0.6, 0.2, len(names)) * [-3 if "gamma" in name else 1 for name in names]
        teacher = FunctionTeacher(model, (), {}, [20, 25, 30], is_solver=True)
        ns = (3, 3) if re.search("split|IM|2d", model.__name__) else (4,)
        assert error(teacher.traced(params, ns), teacher.original(params, ns)) < 0.03, model.__name__


@pytest.mark.parametrize("host", [moments, dadi])
def test_selection_in_a_graph_is_traced(host):
    graph = graph_of("""
demes:
- {name: A, epochs: [{start_size: 100, end_time: 60}, {start_size: 200}]}
- {name: B, ancestors: [A], start_time: 30, epochs: [{start_size: 50, end_size: 150}]}
""")

    def model(params, ns, pts):
        if host is dadi:
            return dadi.Demes.SFS(graph, ["B", "A"], ns, pts, gamma=params[0], h=0.3)
        return moments.Demes.SFS(graph, ["B", "A"], ns, gamma={"_default": params[0]}, h=0.3, theta=1)

    swapped = swap_in(model, ns=(5, 4), lower=[-50], upper=[0])
    assert swapped.engine == "solver"
    assert error(swapped([-7], (5, 4)), expected_sfs(graph, {"B": 5, "A": 4}, gamma=-7, h=0.3)) < 1e-4


def test_dadis_one_deme_cache_runs_on_the_solver(no_host):
    def cache(function):
        return Cache1D((2, 0.05), [10], function, [150, 200, 250], (0.01, 100), 9, [5], cpus=1)

    swapped = swap_in(DemogSelModels.two_epoch_sel, ns=[10])
    theirs = cache(DemogSelModels.two_epoch_sel)
    no_host()
    ours = cache(swapped)
    assert max(map(error, ours.spectra, theirs.spectra, strict=True)) < 3e-3
    assert error(*(c.integrate([0.2, 30], None, PDFs.gamma, 1000) for c in (ours, theirs))) < 1e-3


def test_dadis_two_deme_cache_solves_each_spectrum_once(no_host, monkeypatch):
    def cache(function):
        return Cache2D((2, 0.5, 0.1, 1), [4, 4], function, [40, 50, 60], (0.1, 10), 2, cpus=1)

    swapped = swap_in(DemogSelModels.split_mig_sel, ns=[4, 4])
    theirs, solves, solve = cache(DemogSelModels.split_mig_sel), [], FunctionTeacher.traced
    no_host()
    monkeypatch.setattr(FunctionTeacher, "traced", lambda *args: solves.append(1) or solve(*args))
    assert max(map(error, *(c.spectra.reshape(4, -1) for c in (cache(swapped), theirs)), strict=True)) < 5e-3
    assert len(solves) == 4


def test_strong_selection_is_not_taken_for_a_mismatch(no_host):
    def model(params, ns):
        return moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0], gamma=-200 * params[0]))

    swapped = swap_in(model, ns=[10], lower=[0.5], upper=[1.5])
    no_host()
    assert error(swapped([1], [10]), wrights_spectrum(10, -200, 0.5)) < 1e-4


def test_what_the_solver_refuses_goes_to_dadi_on_the_callers_grids(caplog):
    original, grids = Numerics.make_extrap_func(DemogSelModels.split_mig_sel), [11, 13, 15]
    swapped = swap_in(DemogSelModels.split_mig_sel, ns=[4, 4])
    params = [1, 1, 1e-5, 1, -1e6, -1e6]
    for pts in (grids, 30):
        theirs = original(params, [4, 4], pts).compressed().clip(min=0)
        assert swapped(params, [4, 4], pts).compressed() == pytest.approx(theirs, abs=1e-9 * theirs.sum())
    assert "too strong" in caplog.text


def inbred(params, ns, pts, ploidy=2):
    xx = Numerics.default_grid(pts)
    phi = Integration.two_pops(PhiManip.phi_1D_to_2D(xx, PhiManip.phi_1D(xx)), xx, 0.2, 2, 0.5, gamma1=-2)
    return dadi.Spectrum.from_phi_inbreeding(phi, ns, (xx, xx), params, (2, ploidy))


def test_inbreeding_agrees_with_dadi():
    swapped = swap_in(inbred, ns=(6, 4), lower=[0, 0], upper=[1, 1])
    assert swapped.engine == "solver"
    for params in ([0.6, 0.1], [0.01, 1], [0, 0]):
        theirs = Numerics.make_extrap_func(inbred)(params, (6, 4), [50, 60, 70])
        assert error(swapped(params, (6, 4)), theirs) < 5e-3
    assert error(swapped([0.3, 0], (6, 4)), swapped([0.3, 1e-7], (6, 4))) < 1e-5


def test_inbred_polyploids_are_left_to_dadi():
    with pytest.raises(InputError, match="ploidy other than 2"):
        swap_in(inbred, ns=(4, 4), lower=[0, 0], func_kwargs={"ploidy": 4})


def selected(params, ns):
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0], gamma=params[1]))
    spectrum.integrate([params[0]], 0.2, gamma=params[1], dt_fac=0.2)
    return spectrum


def test_a_network_with_selection_learns_from_the_solver(monkeypatch, no_host):
    bounds = {"ns": [12], "lower": [0.2, -10], "upper": [5, 2]}
    data = 3e5 * swap_in(selected, **bounds)([2, -3], [12])
    check = api.obstacle
    monkeypatch.setattr(api, "obstacle", lambda *args: check(*args) or no_host())
    swapped = swap_in(selected, **bounds, engine="neural", data=data, **QUICK)
    assert swapped.engine == "neural"
    found = moments.Inference.optimize_powell(
        [1, -1], data, swapped, lower_bound=[0.2, -10], upper_bound=[5, 2]
    )
    assert found == pytest.approx([2, -3], rel=0.01)


def test_a_stored_network_that_learnt_selection_from_its_host_keeps_that_teacher(monkeypatch, tmp_path):
    quick = QUICK | {"num_lessons": 200, "num_steps": 100, "tolerance": 1}
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="has selection"):
        patch.setattr(api, "obstacle", lambda *_: "has selection")
        trained = swap_in(selected, ns=[6], lower=[1, -3], upper=[2, -1], **quick)
    trained.save(tmp_path / "network.safetensors")
    loaded = load_swap_in(tmp_path / "network.safetensors", selected)
    assert loaded.engine == "neural"
    assert error(loaded([1.5, -2], [6]), trained([1.5, -2], [6])) < 1e-12
    assert error(loaded([3, -1], [6]), selected([3, -1], [6])) < 1e-12
