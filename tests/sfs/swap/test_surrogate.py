import pickle
from pathlib import Path

import moments
import numpy as np
import pytest

from tests.sfs.models import TRUTH, error, example_model, poisson_sample
from tsneural import InputError, load_swap_in, swap_in

NS = (6, 6)
BEST = np.array([0.7, 2.0, 0.4, 1.5])
BOUNDS = {"lower": [0.05, 0.05, 0.01, 0], "upper": [10, 10, 3, 10]}
QUICK = {"num_lessons": 1500, "num_steps": 400, "num_threads": 1, "progress": False}
SPLIT_MIG = moments.Demographics2D.split_mig


@pytest.fixture(scope="module")
def teacher():
    return swap_in(SPLIT_MIG, ns=NS, **BOUNDS)


@pytest.fixture(scope="module")
def data(teacher):
    spectrum = teacher(BEST, NS)
    return poisson_sample(1e6 * spectrum / spectrum.sum(), 1).fold()


@pytest.fixture(scope="module")
def network(data):
    return swap_in(SPLIT_MIG, ns=NS, **BOUNDS, engine="neural", data=data, **QUICK)


def optimum(function, data, start, **bounds):
    return moments.Inference.optimize_log_fmin(start, data, function, maxiter=3000, **bounds)


def test_the_network_leaves_the_optimum_and_its_errors_in_place(network, teacher, data):
    found, best = (optimum(function, data, BEST * [1.5, 0.7, 1.4, 0.6]) for function in (network, teacher))
    assert network.engine == "neural"
    assert 0 < error(network(found, NS), teacher(found, NS)) < 1e-4  # so the network did answer
    assert network.error["near_optimum"]["median"] < 1e-3 < network.error["across_bounds"]["95%"]
    scores = [moments.Inference.ll_multinom(teacher(params, NS), data) for params in (found, best)]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)
    errors = [moments.Godambe.FIM_uncert(function, best, data) for function in (network, teacher)]
    assert errors[0] == pytest.approx(errors[1], rel=0.03)


def test_the_teacher_answers_outside_the_bounds_and_at_other_sizes(network, teacher):
    assert error(network([11, 1, 1, 1], NS), teacher([11, 1, 1, 1], NS)) == 0
    assert error(network(BEST, (4, 5)), teacher(BEST, (4, 5))) == 0


def test_the_handover_to_the_teacher_is_continuous(network, teacher):
    path = BEST * np.exp(np.outer(np.linspace(0, 1.5, 3000), [1, 1, 1, -1]))
    gaps = np.array([error(network(params, NS), teacher(params, NS)) for params in path])
    assert (gaps == 0).any()
    assert np.abs(np.diff(gaps)).max() < 0.1 * gaps.max()


def test_it_saves_loads_and_pickles(network, tmp_path):
    path = tmp_path / "network.safetensors"
    network.save(path)
    for clone in (load_swap_in(path, SPLIT_MIG), pickle.loads(pickle.dumps(network))):
        assert clone == network
        assert clone(BEST, NS).tolist() == network(BEST, NS).tolist()
    with pytest.raises(InputError, match="exists"):
        network.save(path)
    for other in (moments.Demographics2D.IM, moments.Demographics2D.bottlegrowth_split):
        with pytest.raises(InputError, match="another model"):
            load_swap_in(path, other)


def test_a_network_of_version_1_still_answers():
    model = moments.Demographics1D.two_epoch
    stored = load_swap_in(Path(__file__).parents[2] / "stored/version_1/network.safetensors", model)
    middle = (stored._surrogate.box.lower + stored._surrogate.box.upper) / 2
    exact = swap_in(model, ns=[8], lower=[0.1, 0], upper=[10, 3])(middle, [8])
    assert stored.engine == "neural"
    assert 0 < error(stored(middle, [8]), exact) < 1e-4


def test_the_networks_gradient_is_that_of_its_spectra(network):
    surrogate = network._surrogate
    weights = np.random.default_rng(1).normal(size=47)

    def total(values):
        return surrogate.log_spectra(surrogate.outputs(surrogate.offsets(values))) @ weights

    differences = (total(BEST + 1e-3 * np.eye(4)) - total(BEST - 1e-3 * np.eye(4))) / 2e-3
    assert surrogate.gradient(BEST[None], weights[None])[0] == pytest.approx(differences, rel=1e-2)


def test_without_data_a_network_runs_only_if_it_meets_its_tolerance():
    model, values = example_model(), np.array(list(TRUTH.values()))
    arguments = {"ns": NS, "lower": 0.8 * values, "upper": 1.25 * values, "engine": "neural", **QUICK}
    exact, good = swap_in(model, ns=NS)(values, NS), swap_in(model, **arguments)
    assert good.engine == "neural"
    assert 0 < error(good(values, NS), exact) < 2 * good.error["across_bounds"]["95%"] < 2e-3
    with pytest.warns(UserWarning, match="missed its tolerance"):
        poor = swap_in(model, **arguments | {"num_steps": 5})
    assert poor.engine == "solver"
    assert error(poor(values, NS), exact) == 0


def balancing(params, ns):
    if params[0] > 2.5 and params[1] < -3:
        raise ValueError("not allowed")
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0], gamma=params[1]))
    spectrum.integrate([params[0]], 0.2, gamma=params[1], overdominance=1, dt_fac=0.2)
    return spectrum


def test_a_function_that_cannot_be_traced_teaches_its_own_network():
    data = 3e5 * balancing([2, -2], [12])
    with pytest.warns(UserWarning, match="balancing has moments' overdominance"):
        swapped = swap_in(
            balancing, ns=[12], lower=[0.2, -6], upper=[5, 2], data=data, **QUICK | {"num_lessons": 400}
        )
    assert swapped.engine == "neural"
    found = moments.Inference.optimize_powell(
        [1, -1], data, swapped, lower_bound=[0.2, -3], upper_bound=[5, 2]
    )
    assert found == pytest.approx([2, -2], rel=5e-3)
    with pytest.raises(ValueError, match="not allowed"):
        swapped([4, -5], [12])


def two_faced(params, ns):
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0]))
    spectrum.integrate([params[0] if type(spectrum).__name__ == "Spectrum" else 20], 0.5)
    return spectrum


def computes_midway(params, ns):
    spectrum = moments.Demographics1D.two_epoch([params[0], 0.1], ns) + 0
    spectrum.integrate([2], 0.1)
    return spectrum


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (two_faced, "differs from its trace"),
        (computes_midway, "after computing with its spectrum"),
        (lambda params, ns: moments.Spectrum(np.arange(ns[0] + 1) * params[0]), "builds no history"),
    ],
)
def test_the_user_is_told_why_the_solver_cannot_run(function, cause):
    with pytest.raises(InputError, match=cause):
        swap_in(function, ns=[6], lower=[0.1], upper=[None])


def test_worker_processes_teach_the_same_network():
    arguments = {"ns": [5], "lower": [0.5, 0.1], "upper": [2, 0.5], "engine": "neural", "tolerance": 1}
    quick = QUICK | {"num_lessons": 200, "num_steps": 10}
    serial, parallel = (
        swap_in(moments.Demographics1D.growth, **arguments, **quick | {"num_threads": n}) for n in (1, 2)
    )
    assert serial == parallel
