import dataclasses
import functools
import inspect
import pickle

import dadi
import moments
import numpy as np
import pytest
from dadi import Integration, Numerics, PhiManip

from tests.sfs.host_models import neutral_models, traced
from tests.sfs.models import TRUTH, error, example_model, graph_of, poisson_sample
from tsneural import InputError, expected_sfs, swap_in
from tsneural.sfs.spectra import rms_error
from tsneural.sfs.swap.teachers import FunctionTeacher

NS = (8, 6)
BEST = np.array([0.7, 2.0, 0.4, 1.5])
BOUNDS = {"lower": [0.05, 0.05, 0, 0], "upper": [10, 10, 3, 10]}
START = BEST * [1.4, 0.8, 0.7, 1.3]
GRID = [20, 30, 40]


@pytest.fixture(scope="module", params=[moments, dadi], ids=["moments", "dadi"])
def split_mig(request):
    return swap_in(request.param.Demographics2D.split_mig, ns=NS, **BOUNDS)


def equilibrium(n):
    return moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(n))


def test_both_hosts_give_the_spectrum_of_the_same_graph(split_mig):
    graph = graph_of(
        "demes: [{name: X, epochs: [{start_size: 100, end_time: 80}]},"
        " {name: A, ancestors: [X], epochs: [{start_size: 70}]},"
        " {name: B, ancestors: [X], epochs: [{start_size: 200}]}]\n"
        "migrations: [{demes: [A, B], rate: 0.0075}]"
    )
    assert split_mig.engine == "solver"
    assert error(split_mig(BEST, NS), expected_sfs(graph, {"A": 8, "B": 6})) < 1e-9
    assert error(split_mig([0.7, 2, 1e-9, 1.5], NS), split_mig([0.7, 2, 0, 0], NS)) < 1e-6


@pytest.mark.parametrize("host", [moments, dadi])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_every_neutral_model_of_the_hosts_gives_its_own_spectrum(host, count):
    models = list(neutral_models(host, count))
    assert models
    ns = (3 if host is dadi else 10,) * count
    for model, names in models:
        teacher = FunctionTeacher(model, (), {}, [10, 13, 16], is_solver=True)
        params = np.linspace(0.6, 0.2, len(names))
        ours, theirs = teacher.traced(params, ns), teacher.original(params, ns)
        assert type(ours) is host.Spectrum
        is_late_pulse = "admix_late" in model.__name__  # where a coarse grid errs most
        assert error(ours, theirs) < (0.1 if is_late_pulse else 0.05), model.__name__


@pytest.mark.parametrize(
    "name",
    [
        "optimize_log",
        "optimize_log_fmin",
        "optimize_powell",
        "optimize_lbfgsb",
        "optimize_log_lbfgsb",
        "optimize",
    ],
)
@pytest.mark.parametrize("host", [moments, dadi])
def test_the_hosts_optimisers_find_the_optimum(split_mig, host, name, request):
    if host is dadi and "lbfgsb" in name:
        cause = "dadi 2.5.0 passes SciPy's L-BFGS-B an iprint, which it no longer takes"
        refusal = pytest.RaisesExc(TypeError, match="iprint")
        request.applymarker(pytest.mark.xfail(raises=refusal, strict=True, reason=cause))
    optimiser = getattr(host.Inference, name, None) or host.Inference.optimize_log_powell
    data = host.Spectrum(2000 * split_mig(BEST, NS).data)
    grid = (GRID,) if host is dadi else ()
    found = optimiser(
        START, data, split_mig, *grid, lower_bound=[0.05] * 4, upper_bound=BOUNDS["upper"], maxiter=2000
    )
    assert np.ravel(found) == pytest.approx(BEST, rel=0.05)


def test_dadis_opt_and_wrappers(split_mig):
    plain = split_mig(BEST, NS)
    for extrapolate in (Numerics.make_extrap_func, Numerics.make_extrap_log_func):
        wrapped = extrapolate(Numerics.make_anc_state_misid_func(split_mig))
        assert (
            error(
                wrapped([*BEST, 0.1], NS, GRID),
                moments.Misc.flip_ancestral_misid(moments.Spectrum(plain.data), 0.1),
            )
            < 1e-9
        )
    assert error(moments.Inference.add_misid_param(split_mig)([*BEST, 0], NS), plain) < 1e-12
    data, function = dadi.Spectrum(2000 * plain.data), Numerics.make_extrap_log_func(split_mig)
    fixed = [None, None, None, 1.5]
    found, _ = dadi.Inference.opt(
        START, data, function, GRID, lower_bound=[0.05] * 4, upper_bound=BOUNDS["upper"], fixed_params=fixed
    )
    assert found == pytest.approx(BEST, rel=0.02)


def test_dadis_wrappers_take_a_moments_function_with_further_arguments():
    swapped = swap_in(moments.Demographics1D.two_epoch, ns=[6], lower=[0.1, 0], upper=[5, 2])
    wrapped = Numerics.make_extrap_func(Numerics.make_anc_state_misid_func(swapped))
    assert error(wrapped([2, 0.3, 0], [6], GRID, pop_ids=["A"]), swapped([2, 0.3], [6])) < 1e-9


def test_wrapped_functions_trace_too():
    wrapped = Numerics.make_extrap_log_func(Numerics.make_anc_state_misid_func(dadi.Demographics1D.two_epoch))
    for function, grid in (
        (wrapped, ([80, 90, 100],)),
        (moments.Inference.add_misid_param(moments.Demographics1D.two_epoch), ()),
    ):
        swapped = swap_in(function, ns=[8], lower=[0.1, 0, 0], upper=[5, 2, 0.2])
        assert swapped.engine == "solver"
        assert (
            error(
                pickle.loads(pickle.dumps(swapped))([2, 0.3, 0.1], [8], *grid),
                function([2, 0.3, 0.1], [8], *grid),
            )
            < 3e-3
        )


def test_godambe_functions_give_the_hosts_own_answers(split_mig):
    def original(params, ns):  # moments is accurate only for larger samples
        return moments.Demographics2D.split_mig(params, (36, 36)).project(ns)

    data = poisson_sample(5000 * original(BEST, NS), 1)
    bootstraps = [poisson_sample(data, seed) for seed in range(30)]
    expected = moments.Godambe.GIM_uncert(original, bootstraps, BEST, data)
    assert moments.Godambe.GIM_uncert(split_mig, bootstraps, BEST, data) == pytest.approx(expected, rel=0.05)
    assert dadi.Godambe.GIM_uncert(split_mig, GRID, bootstraps, BEST, data) == pytest.approx(
        expected, rel=0.05
    )
    nested = [0.7, 2, 0.4, 0]
    adjustment = moments.Godambe.LRT_adjust(split_mig, bootstraps, nested, data, [3], check_hessian=False)
    assert dadi.Godambe.LRT_adjust(split_mig, GRID, bootstraps, nested, data, [3]) == pytest.approx(
        adjustment, rel=0.05
    )


def test_it_is_immutable_picklable_and_hashed_by_content(split_mig):
    clone = pickle.loads(pickle.dumps(split_mig))
    assert clone == split_mig
    assert (
        hash(clone)
        == hash(split_mig)
        != hash(swap_in(moments.Demographics1D.growth, ns=[4], lower=[0.1, 0.1], upper=[2, 2]))
    )
    assert clone.__name__ == "split_mig"
    with pytest.raises(dataclasses.FrozenInstanceError):
        split_mig.reason = ""
    first = split_mig(BEST, NS, 20)
    expected = first.copy()
    first *= 0
    first.mask[1, 1] = True
    assert split_mig(BEST, NS, pts=30).tolist() == expected.tolist()


def test_the_hosts_are_never_patched():
    seen = []

    class Spy:
        def look(self):
            seen.append(type(inspect.unwrap(vars(moments)["Spectrum"])))

    def model(params, ns, spy=Spy()):  # noqa: B008
        spy.look()
        return moments.Demographics1D.two_epoch(params, ns)

    before = [
        dict(vars(owner)) for owner in (moments, moments.Spectrum, moments.Manips, Integration, PhiManip)
    ]
    swap_in(model, ns=[5], lower=[0.1, 0], upper=[3, 1])([1, 0.5], [5])
    assert before == [
        dict(vars(owner)) for owner in (moments, moments.Spectrum, moments.Manips, Integration, PhiManip)
    ]
    assert set(seen) == {type}


def test_an_object_traces_through_its_methods():
    class Growth:
        duration = 0.3

        def __call__(self, params, ns):
            return self.solve(params[0], ns)

        def solve(self, size, ns):
            return moments.Demographics1D.growth([size, self.duration], ns)

    assert error(swap_in(Growth(), ns=[6], lower=[0.1], upper=[None])([3], [6]), Growth()([3], [6])) < 1e-3


def test_the_hosts_own_error_is_not_taken_for_a_mismatch():
    late_pulse = dadi.Demographics2D.vic_no_mig_admix_late
    assert swap_in(late_pulse, ns=(20, 20), lower=[0.01] * 3, upper=[None, 0.9, 0.9]).engine == "solver"
    fast = {"lower": [5, 5, 1, 10], "upper": [None, 100, 3, 20]}
    assert swap_in(moments.Demographics2D.split_mig, ns=(10, 10), **fast).engine == "solver"


def test_branches_on_parameters_come_out_right():
    model, ns = dadi.Demographics2D.bottlegrowth_split_mig, (4, 4)
    swapped = swap_in(model, ns=ns, lower=[0.1] * 5, upper=[3] * 5)
    for params in ([0.4, 2, 1, 0.3, 0.1], [0.4, 2, 1, 0.1, 0.3]):
        assert error(swapped(params, ns), Numerics.make_extrap_func(model)(params, ns, [60, 70, 80])) < 5e-3


@pytest.mark.parametrize(
    "size",
    [
        lambda t: 1 + 5 * np.exp(-(((t - 0.2) / 0.04) ** 2)),
        lambda t: 0.1 if 0.11 < t < 0.17 else 2.0,
        lambda t: 0.2 + 6 * t,
        lambda t: np.max([0.3, 2 - 8 * np.min(t)]),
    ],
    ids=["hump", "steps", "linear", "not vectorised"],
)
def test_any_size_function_comes_out_right(size):
    def model(params, ns):
        spectrum = equilibrium(ns[0])
        spectrum.integrate(lambda t: [size(t)], params[0], dt_fac=3e-4)
        return spectrum

    assert error(traced(model, [0.4], (10,)), model([0.4], (10,))) < 1e-3


def moments_events(params, ns):
    import moments as host

    theta = params[0]
    spectrum = host.Spectrum(theta * host.LinearSystem_1D.steady_state_1D(44), pop_ids=["X"])
    spectrum = spectrum.split(0, 24, 20, new_ids=["A", "B"])
    spectrum.integrate([0.5, 2], 0.2, m=lambda t: [[0, 10 * t], [0.5, 0]], theta=theta, dt_fac=0.01)
    spectrum = spectrum.pulse_migrate(0, 1, 8, 0.2).project([8, 10]).admix(0, 1, 3, 0.3, new_id="C")
    spectrum.integrate([1, 1, 0.4], 0.1, frozen=[False, True, False], theta=2 * theta)
    return 0.5 * spectrum.branch(1, 2, new_id="D").marginalize([1]).swap_axes(0, 2).project(ns).fold()


def dadi_events(params, ns, grid):
    xx = Numerics.default_grid(grid)
    phi = PhiManip.phi_1D_to_2D(xx, PhiManip.phi_1D(xx, nu=params[0]))
    phi = Integration.two_pops(phi, xx, 0.3, nu1=0.5, nu2=lambda t: 1 + 4 * t, m12=2, initial_t=0.1)
    PhiManip.phi_2D_admix_2_into_1(phi, 0.3, xx, xx)
    phi = PhiManip.phi_2D_to_3D_admix(phi, 0.2, xx, xx, xx)
    phi = Integration.three_pops(phi, xx, 0.05, 1, 0.6, 0.3, m31=3, frozen2=True, theta0=2)
    phi = PhiManip.phi_3D_admix_1_and_3_into_2(phi, 0.1, 0.4, xx, xx, xx)
    phi = PhiManip.reorder_pops(PhiManip.remove_pop(phi, xx, 1), [2, 1])
    phi = Integration.two_pops(phi, xx, 0.05)
    return dadi.Spectrum.from_phi(phi, ns, (xx, xx), pop_ids=["C", "B"])


@pytest.mark.parametrize(("model", "ns"), [(moments_events, (2, 3, 4)), (dadi_events, (3, 4))])
def test_every_kind_of_event_matches_its_host(model, ns):
    teacher = FunctionTeacher(model, (), {}, GRID, is_solver=True)
    ours, theirs = teacher.traced(np.array([1.5]), ns), teacher.original(np.array([1.5]), ns)
    assert (ours.pop_ids, ours.folded, type(ours)) == (theirs.pop_ids, theirs.folded, type(theirs))
    assert rms_error(ours.compressed(), theirs.compressed()) < 0.015


def test_further_arguments_partials_and_models_without_parameters():
    def model(params, ns, duration, pts, scale=1):
        return scale * dadi.Demographics1D.two_epoch([params[0], duration], ns, pts)

    swapped = swap_in(functools.partial(model, scale=2), ns=[6], lower=[0.1], upper=[5], func_args=[0.3])
    expected = moments.Demographics1D.two_epoch([3, 0.1], [6])
    assert error(swapped([3], [6], 0.1, pts=GRID), 2 * expected) < 1e-3
    assert error(swapped([3], [6], 0.1, 20, scale=1), expected) < 1e-3
    assert error(swapped([3], [6], pts=GRID), 2 * moments.Demographics1D.two_epoch([3, 0.3], [6])) < 1e-3
    assert swap_in(moments.Demographics1D.snm, ns=[4])([4]).compressed() == pytest.approx([1, 1 / 2, 1 / 3])


def test_a_branch_that_cannot_be_traced_runs_in_the_host_and_says_so(caplog):
    def model(params, ns):
        spectrum = equilibrium(ns[0])
        spectrum.integrate([1], 0.3, overdominance=5 if params[0] > 4 else 0)
        return spectrum

    swapped = swap_in(model, ns=[8], lower=[0], upper=[5])
    assert error(swapped([4.5], [8]), model([4.5], [8])) == 0
    assert "overdominance" in caplog.text


def test_a_model_works_in_a_host_and_broken_rules_fit_nothing():
    model = example_model()
    swapped = swap_in(model, ns=NS)
    data = 1e4 * expected_sfs(model.graph(TRUTH), {"A": 8, "B": 6})
    fixed = [1e4, None, 15_000, None, None]
    found = moments.Inference.optimize_log(model.values, data, swapped, fixed_params=fixed)
    assert found == pytest.approx(list(TRUTH.values()), rel=0.05)
    assert moments.Inference.ll_multinom(swapped([1e4, 1, 1, 0, 0], NS), data) < -1e6


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (moments.Demographics1D.growth, {}, "give lower and upper"),
        (moments.Demographics1D.growth, {"lower": [0], "upper": [1]}, "fails at all values"),
        (moments.Demographics1D.growth, {"lower": [2, 2], "upper": [1, 3]}, "no lower bound above"),
        (moments.Demographics1D.growth, {"lower": [0, 0], "engine": "neural"}, "finite lower and upper"),
        (moments.Demographics1D.growth, {"engine": "fast"}, "engine must be"),
        (lambda params, ns: np.ones(5), {"lower": [0], "upper": [1]}, "must return a Spectrum"),
        ("model.yaml", {}, "takes a model function"),
    ],
)
def test_bad_arguments_name_their_fault(function, arguments, message):
    with pytest.raises(InputError, match=message):
        swap_in(function, ns=[4], **arguments)
