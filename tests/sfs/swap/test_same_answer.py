"""Whatever runs, a swapped function answers as its original does."""

import types

import dadi
import moments
import numpy as np
import pytest
from dadi import Integration, Numerics, PhiManip
from hypothesis import given
from hypothesis import strategies as st

from tests.sfs.host_models import chain_in_dadi, chain_in_moments, traced
from tests.sfs.models import error, graph_of
from tsneural import InputError, expected_sfs, swap_in
from tsneural.sfs.swap.teachers import FunctionTeacher

TWO_EPOCH = {"ns": [10], "lower": [0.1, 0.01], "upper": [10, 1]}
QUICK = {"num_lessons": 200, "num_steps": 30, "tolerance": 1, "num_threads": 1, "progress": False}
GRIDS = [60, 70, 80]


def same(ours, theirs, rel=1e-9):
    """Masks and corners count too."""
    assert ours.mask.tolist() == theirs.mask.tolist()
    assert ours.compressed() == pytest.approx(theirs.compressed(), rel=rel)


def uneven_sexes(params, ns, pts):
    """No ratio but 1 can be traced."""
    xx = Numerics.default_grid(pts)
    phi = Integration.one_pop(PhiManip.phi_1D(xx), xx, 0.05, 2, beta=max(params[0], 1))
    return dadi.Spectrum.from_phi(phi, ns, (xx,))


@pytest.mark.parametrize("wrap", [lambda f: f, Numerics.make_extrap_log_func], ids=["plain", "wrapped"])
def test_the_host_runs_on_the_callers_grids(wrap):
    original = wrap(uneven_sexes)
    swapped = swap_in(original, ns=[10], lower=[0.1], upper=[5])
    whole = Numerics.make_extrap_func(original) if original is uneven_sexes else original
    assert swapped.engine == "solver"
    for grids in ([12, 14, 16], GRIDS):
        same(swapped([3], [10], grids), whole([3], [10], grids))
        same(swapped([3], [10], pts=grids[0]), original([3], [10], pts=grids[0]))
        same(*(Numerics.make_extrap_func(f)([3], [10], grids) for f in (swapped, original)))


def test_a_network_gives_way_to_finer_grids_than_its_own(caplog):
    with pytest.warns(UserWarning, match="breeding ratio"):
        swapped = swap_in(uneven_sexes, ns=[10], lower=[2], upper=[5], pts=[14, 16, 18], **QUICK)
    ours, theirs = map(Numerics.make_extrap_func, (swapped, uneven_sexes))
    assert 1e-7 < error(ours([3], [10], [14, 16, 18]), theirs([3], [10], [14, 16, 18])) < 0.02
    assert "finer" not in caplog.text
    for params, grids in (([3], [18, 60, 80]), ([6], [11, 12, 13])):
        same(ours(params, [10], grids), theirs(params, [10], grids))
        same(swapped(params, [10], grids), theirs(params, [10], grids))
    assert "finer" in caplog.text
    hidden = Numerics.make_extrap_func(lambda *args: swapped(*args))  # shows one grid at a time
    assert error(hidden([3], [10], [18, 60, 80]), swapped([3], [10])) < 2e-4


def scaled(params, ns, theta=1):
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0], theta=theta))
    spectrum.integrate([params[0]], params[1], theta=theta)
    return spectrum


def test_an_integer_argument_stays_the_functions_own():
    swapped = swap_in(scaled, **TWO_EPOCH)
    same(swapped([2, 0.1], [10], 1000), scaled([2, 0.1], [10], 1000), 1e-3)
    misidentified = [
        Numerics.make_anc_state_misid_func(f)([2, 0.1, 0.1], [10], 50) for f in (swapped, scaled)
    ]
    same(*misidentified, 1e-3)
    extrapolated = Numerics.make_extrap_func(swapped)
    same(extrapolated([2, 0.1], [10], GRIDS), scaled([2, 0.1], [10]), 1e-3)
    same(extrapolated([2, 0.1], [10], 7, GRIDS), scaled([2, 0.1], [10], 7), 1e-3)


def test_arguments_may_follow_pts():
    def model(params, ns, pts, scale=1):
        return scale * dadi.Demographics1D.two_epoch(params, ns, pts)

    swapped = swap_in(model, **TWO_EPOCH)
    same(swapped([2, 0.1], [10], 300, 50), model([2, 0.1], [10], 300, 50), 5e-3)


def test_a_function_of_moments_may_take_pts_and_ignore_it():
    swapped = swap_in(lambda params, ns, pts=None: scaled(params, ns), **TWO_EPOCH)
    assert swapped.engine == "solver"
    same(swapped([2, 0.1], [10], GRIDS), scaled([2, 0.1], [10]), 1e-3)


@pytest.mark.parametrize("engine", ["solver", "neural"])
def test_dadi_exports_the_last_calls_model(engine):
    original = Numerics.make_extrap_func(dadi.Demographics1D.two_epoch)
    original([3, 0.2], [10], GRIDS)
    swapped = swap_in(original, **TWO_EPOCH, engine=engine, **QUICK)
    assert dadi.Demes.output(Nref=1000).demes[0].end_time == pytest.approx(400)
    swapped([2, 0.3], [10], GRIDS)
    swapped([5, 0.05], [10], GRIDS)
    for _ in range(2):
        root, last = dadi.Demes.output(Nref=1000).demes
        assert (root.end_time, last.epochs[0].start_size) == pytest.approx((100, 5000))


def test_moments_draws_the_calls_model():
    original = moments.Demographics2D.split_mig
    swapped = swap_in(original, ns=(5, 5), lower=[0.1] * 4, upper=[5] * 4)
    ours, theirs = (moments.ModelPlot.generate_model(f, [2, 3, 0.1, 1], (5, 5)) for f in (swapped, original))
    assert len(ours.tp_list) == 2
    assert np.array_equal(ours.tp_list[1].popsizes, theirs.tp_list[1].popsizes)


def risky(spectrum, size):
    spectrum.integrate([size], 0.1, overdominance=5 * (size > 9))


def catches_exceptions(params, ns):
    spectrum = moments.Demographics1D.snm(ns)
    try:
        risky(spectrum, params[0])
    except Exception:
        spectrum *= 1e-6
    return spectrum


def catches_all(params, ns):
    spectrum = moments.Demographics1D.snm(ns)
    try:
        risky(spectrum, params[0])
    except:  # noqa: E722
        spectrum = moments.Demographics1D.snm(ns)
    return spectrum


def returns_finally(params, ns):
    spectrum, results = moments.Demographics1D.snm(ns), []
    try:
        risky(spectrum, params[0])
    finally:
        results.append(spectrum.fold())
    return results[0]


def catches_arithmetic(params, ns, pts=40):
    xx = Numerics.default_grid(pts)
    phi = PhiManip.phi_1D(xx)
    try:
        phi = 2 * phi if params[0] > 9 else phi
    except TypeError:
        phi = PhiManip.phi_1D(xx, nu=5)
    return dadi.Spectrum.from_phi(phi, ns, (xx,))


@pytest.mark.parametrize("model", [catches_exceptions, catches_all, returns_finally, catches_arithmetic])
def test_a_models_own_handlers_hide_no_untraced_branch(model):
    swapped = swap_in(model, ns=[10], lower=[0.1], upper=[10])
    grid = (40,) if model is catches_arithmetic else ()
    assert swapped.engine == "solver"
    same(swapped([9.5], [10], *grid), model([9.5], [10], *grid))


DURATION = 0.1


@pytest.mark.parametrize("engine", ["solver", "neural"])
def test_variables_are_read_as_they_are_at_the_call(engine, monkeypatch):
    theta, table, array, config = 1, {"size": [1]}, np.ones(1), types.SimpleNamespace(size=1)

    def model(params, ns):
        return scaled([params[0] * table["size"][0] * array[0] * config.size, DURATION], ns, theta)

    swapped = swap_in(model, ns=[10], lower=[0.5], upper=[3], engine=engine, **QUICK)
    before = swapped([2], [10])

    def check_and_undo():
        nonlocal theta
        same(swapped([2], [10]), model([2], [10]), 1e-3)
        assert error(swapped([2], [10]), before) > 0.02
        monkeypatch.undo()
        theta = table["size"][0] = array[0] = config.size = 1
        same(swapped([2], [10]), before)

    theta = 3
    check_and_undo()
    table["size"][0] = 3
    check_and_undo()
    array[0] = 3
    check_and_undo()
    config.size = 3
    check_and_undo()
    monkeypatch.setitem(globals(), "DURATION", 0.4)
    check_and_undo()


def test_arithmetic_in_place_reaches_every_name_of_a_spectrum():
    def rescale(spectrum, factor):
        spectrum *= factor
        spectrum += 1

    def model(params, ns):
        spectrum = scaled(params, ns)
        if params[0] > 5:
            rescale(spectrum, 3)
        return spectrum

    same(swap_in(model, **TWO_EPOCH)([6, 0.1], [10]), model([6, 0.1], [10]), 1e-3)


def with_corners(params, ns):
    size, time, rate, share = params
    spectrum = moments.Spectrum(2 * moments.LinearSystem_1D.steady_state_1D(44), mask_corners=False)
    spectrum.integrate([size], time, theta=2, dt_fac=0.005)
    spectrum = spectrum.split(0, 22, 22)
    spectrum.integrate([1, size], 0.2, m=[[0, rate], [0.1, 0]], dt_fac=0.05)
    spectrum = spectrum.admix(0, 1, 4, share).marginalize([0])
    spectrum.integrate([1, 2], 0.1, frozen=[True, False])
    return spectrum.swap_axes(0, 1).project(ns)


@pytest.mark.parametrize("seed", range(3))
def test_unmasked_corners_count_lost_and_fixed_sites_as_in_moments(seed):
    params = np.random.default_rng(seed).uniform([0.3, 0.1, 0, 0], [3, 2, 3, 1])
    ours = traced(with_corners, params, (3, 3))
    theirs = with_corners(params, (3, 3))
    same(ours, theirs, 0.03)
    assert ours.data[[0, -1], [0, -1]] == pytest.approx(theirs.data[[0, -1], [0, -1]], rel=5e-3)


def masks_midway(params, ns):
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0]), mask_corners=False)
    spectrum.mask_corners()
    spectrum.integrate([params[0]], params[1])
    return spectrum


def unmasks_at_the_end(params, ns):
    spectrum = scaled(params, ns)
    spectrum.unmask_all()
    return spectrum / spectrum.sum()


def fills_dadis_corners(params, ns, pts=300):
    xx = Numerics.default_grid(pts)
    phi = Integration.one_pop(PhiManip.phi_1D(xx), xx, params[1], params[0])
    spectrum = dadi.Spectrum.from_phi(phi, ns, (xx,), mask_corners=False)
    spectrum[0], spectrum.mask[-1] = 100 - spectrum[1:-1].sum(), True
    return spectrum


@pytest.mark.parametrize("model", [masks_midway, unmasks_at_the_end, fills_dadis_corners])
def test_mask_corners_is_traced(model):
    swapped = swap_in(model, **TWO_EPOCH)
    assert swapped.engine == "solver"
    same(swapped([2, 0.3], [10]), model([2, 0.3], [10]), 5e-3)


@pytest.mark.parametrize("use", [lambda fs: fs, lambda fs: dadi.Spectrum(fs / (100 + fs.sum()))])
def test_corners_that_the_solver_does_not_know_are_never_used(use):
    def model(params, ns, pts):
        xx = Numerics.default_grid(pts)
        return use(dadi.Spectrum.from_phi(PhiManip.phi_1D(xx, params[0]), ns, (xx,), mask_corners=False))

    with pytest.raises(InputError, match="two corners"):
        swap_in(model, ns=[6], lower=[0.1], upper=[None])


def admixed(size, time):
    return graph_of(f"""
demes:
- {{name: X, epochs: [{{start_size: 100, end_time: {60 + 100 * time}}}]}}
- {{name: A, ancestors: [X], epochs: [{{start_size: 80, end_size: {200 * size}}}]}}
- {{name: B, ancestors: [X], epochs: [{{start_size: 150}}]}}
- {{name: C, ancestors: [A, B], proportions: [0.3, 0.7], start_time: 20, epochs: [{{start_size: 60}}]}}
migrations: [{{source: A, dest: B, rate: 0.004}}]
pulses: [{{sources: [B], dest: A, proportions: [0.2], time: 40}}]
""")


@pytest.mark.parametrize(
    "model",
    [
        lambda p, ns: moments.Spectrum.from_demes(admixed(*p), ["C", "A"], ns),
        lambda p, ns: moments.Demes.SFS(admixed(*p), samples={"C": ns[0], "A": ns[1]}, u=1 / 400),
        lambda p, ns, pts: dadi.Spectrum.from_demes(admixed(*p), ["C", "A"], ns, pts),
        lambda p, ns, pts: dadi.Demes.SFS(admixed(*p), ["C", "A"], ns, pts),
    ],
    ids=["moments", "moments.Demes", "dadi", "dadi.Demes"],
)
def test_from_demes_is_traced(model):
    swapped = swap_in(model, ns=(4, 3), lower=[0.1, 0], upper=[5, 2])
    assert swapped.engine == "solver"
    spectrum = swapped([2, 0.5], (4, 3))
    assert spectrum.pop_ids == ["C", "A"]
    same(spectrum, expected_sfs(admixed(2, 0.5), {"C": 4, "A": 3}), 1e-3)


@given(st.floats(1, 19), st.booleans())
def test_from_demes_takes_ancient_samples(time, in_dadi):
    graph, grid = admixed(1, 0.3), {"pts": [20, 30, 40]} if in_dadi else {}

    def model(params, ns):
        return (dadi if in_dadi else moments).Spectrum.from_demes(
            graph, ["A", "B"], ns, sample_times=[0, time], **grid
        )

    ours = traced(model, [], (4, 4))
    assert error(ours, expected_sfs(graph, {"A": 4, "B": 4}, sample_times={"B": time})) < 1e-3


@pytest.mark.parametrize(("model", "count"), [(chain_in_moments, 5), (chain_in_dadi, 5)])
def test_many_demes_are_checked_on_small_samples_and_grids(model, count, monkeypatch):
    runs, original = [], FunctionTeacher.original

    def watched(self, params, ns, extras):
        runs.append(max(*ns, *extras.pts or ()))
        return original(self, params, ns, extras)

    monkeypatch.setattr(FunctionTeacher, "original", watched)
    assert swap_in(model, ns=(11,) * count, lower=[0.1] * 3, upper=[3] * 3).engine == "solver"
    assert len(runs) == 1 and max(runs) <= 10


def test_a_mismatch_is_still_found_among_many_demes():
    def two_faced(params, ns, pts):
        is_host = isinstance(PhiManip.phi_1D(Numerics.default_grid(pts)), np.ndarray)
        return chain_in_dadi(params * [1 if is_host else 0.2, 1, 1], ns, pts)

    with pytest.raises(InputError, match="differs from its trace"):
        swap_in(two_faced, ns=(12,) * 4, lower=[0.9, 0.2, 0.1], upper=[1, 0.3, None])
