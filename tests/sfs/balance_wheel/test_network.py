import itertools

import demes
import numpy as np
import pytest
import torch
from scipy.interpolate import CubicHermiteSpline

import tsneural
from tests.sfs.models import error, example_model, graph_of, options, poisson_sample
from tsneural import InputError
from tsneural.demography import Timeline
from tsneural.optional import import_moments
from tsneural.sfs.balance_wheel import BalanceWheel, neural_log_likelihoods, neural_spectrum, shipped_wheel
from tsneural.sfs.balance_wheel.evaluation import CASES, random_errors
from tsneural.sfs.balance_wheel.network import SHIPPED_WEIGHTS
from tsneural.sfs.balance_wheel.size_paths import log_spline
from tsneural.sfs.solver import Solver
from tsneural.sfs.spectra import new_spectrum

ADMIXED = """
demes:
- {name: A, epochs: [{start_size: 8000, end_time: 5000}, {start_size: 15000}]}
- {name: B, ancestors: [A], start_time: 3000, epochs: [{start_size: 2000, end_size: 20000}]}
- name: C
  ancestors: [A, B]
  proportions: [0.3, 0.7]
  start_time: 500
  epochs: [{start_size: 3000, end_size: 9000, size_function: linear}]
migrations: [{demes: [A, B], rate: 5e-5}]
pulses: [{sources: [B], dest: A, proportions: [0.1], time: 1000}]
"""
ADMIXED_OPTIONS = options(
    N="demes.A.epochs.0.start_size",
    T_growth="demes.A.epochs.0.end_time",
    N_B="demes.B.epochs.0.start_size",
    T_B="demes.B.start_time",
    m="migrations.0.rate",
    f="pulses.0.proportions.0",
)
SAMPLES = {"A": 12, "B": 9}


def one_deme(*epochs):
    return demes.Graph.fromdict(
        {"time_units": "generations", "demes": [{"name": "A", "epochs": list(epochs)}]}
    )


def neural_error(graph, samples, **keywords):
    solver = Solver(graph, samples, **keywords)
    return error(neural_spectrum(solver.timeline), solver.spectrum())


@pytest.fixture(scope="module")
def admixed():
    return tsneural.Model(graph_of(ADMIXED), ADMIXED_OPTIONS)


def test_constant_size_gives_theta_over_i():
    spectrum = neural_spectrum(Timeline(one_deme({"start_size": 250}), {"A": 200}))
    assert spectrum.dtype == np.float64 and (spectrum > 0).all()
    assert error(spectrum, 1000 / np.maximum(np.arange(201), 1)) < 0.002


def test_agrees_with_moments():
    graph = example_model().graph()
    truth = import_moments().Spectrum.from_demes(graph, samples={"A": 30, "B": 30}, theta=4 * 6000)
    truth = truth.project([12, 9])
    assert error(neural_spectrum(Timeline(graph, SAMPLES)), truth) < 0.005


@pytest.mark.parametrize("case", CASES)
def test_the_recorded_error_holds_on_other_graphs(case):
    errors = random_errors(shipped_wheel(), np.random.default_rng(11), *CASES[case], num_structures=6)
    assert np.median(errors) < 2 * shipped_wheel().info["error"][case]["median"]


@pytest.mark.parametrize(
    ("samples", "tolerance"),
    [
        ({"A": 10, "B": 8, "C": 6}, 0.02),
        ({"C": 24, "A": 1}, 0.01),
        ({"B": 60, "A": 60}, 0.01),
        ({"C": 24}, 0.005),
    ],
)
def test_any_choice_of_demes_can_be_sampled(samples, tolerance):
    assert neural_error(graph_of(ADMIXED), samples) < tolerance


def test_samples_may_all_be_ancient():
    assert neural_error(graph_of(ADMIXED), SAMPLES, sample_times={"A": 700, "B": 700}) < 0.005


def test_the_order_of_axes_does_not_matter():
    samples = {"A": 3, "B": 4, "C": 5}
    first = neural_spectrum(Timeline(graph_of(ADMIXED), samples))
    for order in itertools.permutations(range(3)):
        reordered = dict([*samples.items()][i] for i in order)
        assert error(neural_spectrum(Timeline(graph_of(ADMIXED), reordered)), first.transpose(order)) < 1e-4


def test_the_names_and_order_of_demes_and_the_units_do_not_matter():
    def spectrum(first, second, scale):
        builder = demes.Builder()
        builder.add_deme("root", epochs=[{"start_size": 1000 * scale, "end_time": 500 * scale}])
        for name, size in (first, second):
            builder.add_deme(name, ancestors=["root"], epochs=[{"start_size": size * scale}])
        builder.add_migration(demes=[first[0], second[0]], rate=1e-3 / scale)
        samples = {name: 20 for name, _ in sorted((first, second), key=lambda deme: deme[1])}
        return neural_spectrum(Timeline(builder.resolve(), samples)) / scale

    assert error(spectrum(("a", 300), ("b", 2000), 1), spectrum(("x", 2000), ("y", 300), 50)) < 5e-4


@pytest.mark.parametrize("pieces", [2, 40])
def test_cutting_an_epoch_does_not_matter(pieces):
    root = {"start_size": 1000, "end_time": 400}
    cut = [{"start_size": 90, "end_time": time} for time in np.linspace(400, 0, pieces + 1)[1:].tolist()]
    whole, parts = (
        neural_spectrum(Timeline(one_deme(root, *epochs), {"A": 50}))
        for epochs in ([{"start_size": 90}], cut)
    )
    assert error(parts, whole) < 0.002


def test_a_batch_mixes_event_orders_and_equals_single_calls(admixed):
    timeline = Timeline(admixed, SAMPLES)
    values = np.tile(admixed.values, (2, 2, 1))
    values[..., 1] = [[5000, 2000], [700, 6000]]
    values[1, 1, 4:] = 0  # no migration and no pulse
    spectra = neural_spectrum(timeline, values)
    assert spectra.shape == (2, 2, 13, 10)
    for at in np.ndindex(2, 2):
        assert error(spectra[at], neural_spectrum(timeline, values[at])) < 1e-4
        assert error(spectra[at], Solver(admixed, SAMPLES).spectrum(values[at])) < 0.01
    assert neural_spectrum(timeline, np.empty((0, 6))).shape == (0, 13, 10)


def test_rows_keep_their_own_scale_across_pieces():
    model = tsneural.Model(one_deme({"start_size": 100}), options(N="demes.A.epochs.0.start_size"))
    sizes = np.linspace(10, 1000, 2500)
    assert neural_spectrum(Timeline(model, {"A": 2}), sizes[:, None])[:, 1] == pytest.approx(
        4 * sizes, rel=1e-3
    )


@pytest.mark.parametrize("samples", [SAMPLES, {"A": 4, "B": 4, "C": 4}])
def test_gradients_agree_with_the_solvers(admixed, samples):
    solver = Solver(admixed, samples)
    spectrum, jacobian = solver.jacobian()
    data = new_spectrum(solver.spectrum(admixed.values * [1.3, 0.8, 0.6, 1.2, 2, 0.5]), list(samples))
    values = torch.tensor(admixed.values, requires_grad=True)
    shipped_wheel().log_likelihood(solver.timeline, values, data, uL=1).backward()
    exact = jacobian.reshape(6, -1)[:, 1:-1] @ (data.data / spectrum - 1).ravel()[1:-1]
    assert np.linalg.norm((values.grad.numpy() - exact) * admixed.values) < 0.03 * np.linalg.norm(
        exact * admixed.values
    )


@pytest.mark.parametrize("folded", [False, True])
def test_the_likelihood_is_that_of_moments(folded):
    inference, timeline = import_moments().Inference, Timeline(example_model(), {"A": 6, "B": 4})
    expected = new_spectrum(0.2 * neural_spectrum(timeline), ["A", "B"])
    data = poisson_sample(expected, 1)
    data.mask[1, 0] = True
    data = data.fold() if folded else data
    poisson, multinomial = (shipped_wheel().log_likelihood(timeline, None, data, uL=uL) for uL in (0.2, None))
    assert poisson.item() == pytest.approx(inference.ll(expected, data), abs=1e-6)
    assert multinomial.item() == pytest.approx(inference.ll_multinom(expected, data), abs=1e-6)


def test_data_are_matched_to_axes_by_name():
    timeline = Timeline(example_model(), {"A": 4, "B": 4})
    data = poisson_sample(new_spectrum(neural_spectrum(timeline), ["A", "B"]), 1)
    swapped = new_spectrum(data.data.T.copy(), ["B", "A"])
    assert shipped_wheel().log_likelihood(timeline, None, swapped) == shipped_wheel().log_likelihood(
        timeline, None, data
    )
    with pytest.raises(InputError, match="shape"):
        shipped_wheel().log_likelihood(timeline, None, data.project([3, 3]))


def test_screening_marks_rows_instead_of_raising(admixed):
    timeline = Timeline(admixed, SAMPLES)
    data = poisson_sample(new_spectrum(neural_spectrum(timeline), ["A", "B"]), 1)
    values = np.tile(admixed.values, (5, 1))
    values[1, 2], values[2, 3], values[3, 0], values[4, 2] = 1, 100, np.nan, 4000
    scores = neural_log_likelihoods(timeline, values, data)
    assert np.isnan(scores).tolist() == [False, True, True, True, False]
    assert scores[0] > scores[4]
    assert np.isnan(neural_log_likelihoods(timeline, values[1:4], data)).all()
    with pytest.raises(InputError, match="no valid graph"):
        neural_spectrum(timeline, values[2])


@pytest.mark.parametrize(
    ("change", "samples", "cause"),
    [
        (("2000, end", "20, end"), SAMPLES, "0.0025 times the root's"),
        (("20000}", "2e6}"), SAMPLES, "250 times the root's"),
        (("5e-5", "5e-3"), SAMPLES, "migration rate is 2 N0 m = 80"),
        (("end_time: 5000", "end_time: 90000"), SAMPLES, "slice lasts 5.44"),
        (("", ""), {"A": 61, "B": 2}, "limit of 60"),
        (("", ""), {"A": 2, "C": 25}, "limit of 24"),
        (("", ""), {"A": 4, "B_sampled_100_0": 4}, "at one time"),
        (
            ("ancestors: [A], start_time: 3000, epochs: [{", "epochs: [{start_size: 9, end_time: 3000}, {"),
            SAMPLES,
            "roots",
        ),
        (
            (
                "migrations",
                "- {name: D, ancestors: [A], start_time: 9, epochs: [{start_size: 900}]}\nmigrations",
            ),
            dict.fromkeys("ABCD", 2),
            "4 demes at once",
        ),
        (
            (
                "pulses: [",
                "pulses: ["
                + "".join(
                    f"{{sources: [A], dest: B, proportions: [0.1], time: {t}}}, "
                    for t in range(2900, 2100, -100)
                ),
            ),
            SAMPLES,
            "11 time slices",
        ),
    ],
)
def test_refuses_outside_the_domain_and_names_the_solver(change, samples, cause):
    timeline = Timeline(graph_of(ADMIXED.replace(*change)), samples)
    assert not shipped_wheel().covers(timeline)
    with pytest.raises(InputError, match=f"{cause}.*solver"):
        neural_spectrum(timeline)


def test_wrong_arguments_are_named(admixed):
    with pytest.raises(InputError, match="6 parameters"):
        neural_spectrum(Timeline(admixed, SAMPLES), [1, 2])
    with pytest.raises(InputError, match="no parameters"):
        neural_spectrum(Timeline(admixed.graph(), SAMPLES), [1, 2])
    with pytest.raises(InputError, match="Timeline"):
        shipped_wheel()(admixed)


def test_any_function_of_time_can_give_the_size():
    def size(time):
        return 5000 * np.exp(2 * np.sin(time / 300)) if time < 2000 else 5000

    edges = np.linspace(2000, 0, 801).tolist()
    epochs = [
        {"start_size": size(a - 1e-9), "end_size": size(b), "end_time": b}
        for a, b in itertools.pairwise(edges)
    ]
    truth = Solver(one_deme({"start_size": 5000, "end_time": 2000}, *epochs), {"A": 40}).spectrum()
    spectrum = shipped_wheel().spectrum_of_sizes(np.vectorize(size, [float]), start_time=2000, sample_size=40)
    assert error(spectrum.numpy(), truth) < 0.003
    with pytest.raises(InputError, match="vectorize"):
        shipped_wheel().spectrum_of_sizes(size, start_time=2000, sample_size=40)
    with pytest.raises(InputError, match=r"times the root's.*solver"):
        shipped_wheel().spectrum_of_sizes(lambda time: 1 + time, start_time=2000, sample_size=40)


def test_the_spline_passes_its_knots_and_never_overshoots():
    times, sizes = (torch.tensor(x, dtype=torch.float64) for x in ([10, 20, 500, 900], [1, 4, 64, 2]))
    ages = torch.linspace(10, 900, 300, dtype=torch.float64)
    slope = 2 / (10 / np.log(4) + 480 / np.log(16))
    expected = CubicHermiteSpline(times, sizes.log(), [0, slope, 0, 0])(ages)
    assert log_spline(times, sizes)(ages).log().numpy() == pytest.approx(expected)
    assert log_spline(times, sizes)(torch.tensor([0.0, 1e4], dtype=torch.float64)).tolist() == pytest.approx(
        [1, 2]
    )
    with pytest.raises(InputError, match="rise"):
        log_spline(times.flip(0), sizes)


def test_knots_are_batched_and_have_gradients():
    times = np.array([0.0, 300, 4000])
    sizes = torch.tensor([[9000.0, 800, 5000], [5000, 5000, 5000]], dtype=torch.float64, requires_grad=True)
    spectra = shipped_wheel().spectrum_of_knots(times, sizes, sample_size=10)
    assert spectra[1, 1:-1].tolist() == pytest.approx(20_000 / np.arange(1, 10), rel=2e-3)
    spectra[0, 1].backward()
    up, down = (
        shipped_wheel().spectrum_of_knots(times, [9000, 800 + step, 5000], sample_size=10)[1]
        for step in (8, -8)
    )
    assert sizes.grad[0, 1].item() == pytest.approx((up - down).item() / 16, rel=0.01)


def test_as_a_layer_it_is_unmoved_by_the_users_modes():
    timeline = Timeline(example_model(), SAMPLES)
    state = torch.get_rng_state()
    layer = BalanceWheel.load().train()
    assert torch.equal(state, torch.get_rng_state())
    with torch.autocast("cpu", torch.bfloat16):
        assert error(layer(timeline).numpy(), neural_spectrum(timeline)) < 1e-5


def test_the_shipped_weights_describe_themselves(tmp_path):
    assert SHIPPED_WEIGHTS.stat().st_size < 10e6
    assert shipped_wheel().info["settings"]["effort"] == 4
    assert shipped_wheel().info["domain"]["max_slices"] == 10
    shipped_wheel().save(tmp_path / "copy.safetensors")
    assert (
        BalanceWheel.load(tmp_path / "copy.safetensors").weights().checksum
        == shipped_wheel().weights().checksum
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_spectra(admixed):
    timeline = Timeline(admixed, {"A": 4, "B": 4, "C": 4})
    on_gpu = neural_spectrum(timeline, wheel=BalanceWheel.load(device="cuda"))
    assert error(on_gpu, neural_spectrum(timeline)) < 1e-4


def test_every_corner_of_the_domain_gives_positive_spectra_and_finite_gradients():
    sizes, timeline = [60, 600_000], Timeline(example_model(), {"A": 60, "B": 60})
    corners = itertools.product([6000.0], sizes, sizes, [1e-3, 36_000], [0, 20 / 12_000])
    values = torch.tensor(list(corners), dtype=torch.float64, requires_grad=True)
    spectra = shipped_wheel()(timeline, values)
    spectra.log().sum().backward()
    assert (spectra > 0).all() and values.grad.isfinite().all()
    solver = Solver(example_model(), {"A": 60, "B": 60})
    errors = [
        error(*pair)
        for pair in zip(spectra.detach().numpy(), map(solver.spectrum, values.tolist()), strict=True)
    ]
    assert max(errors) < 0.1, errors
