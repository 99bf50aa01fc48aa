"""Every network gives on a GPU what it gives on the CPU."""

import moments
import numpy as np
import pytest
import torch

import tsneural
from tests.benchmarks.arg_scenarios import Scenario, infer, simulate
from tests.sfs.models import error, example_model, poisson_sample
from tsneural.demography import Timeline
from tsneural.sfs.balance_wheel import neural_spectrum
from tsneural.sfs.balance_wheel.training import train_balance_wheel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_genealogy_and_its_size_history():
    case = simulate(Scenario(1e4, 10), seed=71)
    trees = {device: infer(case, device=device) for device in ("cpu", "cuda")}
    pair_times = [ts.diversity(mode="branch", windows=np.linspace(0, 1e6, 21)) for ts in trees.values()]
    assert pair_times[1] == pytest.approx(pair_times[0], rel=0.1)  # bfloat16 rounds differently on each
    sizes = [
        tsneural.infer_size_history(trees["cpu"], device=device, random_seed=1).quantiles(0.5, times=[2e4])
        for device in trees
    ]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.1)


@pytest.mark.parametrize("samples", [{"A": 10}, {"A": 6, "B": 6}])
def test_balance_wheel(samples):
    timeline = Timeline(example_model(), samples)
    on_gpu = neural_spectrum(timeline, wheel=tsneural.BalanceWheel.load(device="cuda"))
    assert error(on_gpu, neural_spectrum(timeline)) < 1e-4


def test_balance_wheel_that_was_trained_there_runs_on_the_cpu(tmp_path):
    train_balance_wheel(effort=0.0002, random_seed=5, device="cuda", num_threads=1).save(tmp_path / "wheel")
    timeline = Timeline(example_model(), {"A": 6, "B": 6})
    spectrum = neural_spectrum(timeline, wheel=tsneural.BalanceWheel.load(tmp_path / "wheel"))
    assert error(spectrum, neural_spectrum(timeline)) < 1


def test_a_specialised_network():
    host, ns, best = moments.Demographics2D.split_mig, (6, 6), [0.7, 2.0, 0.4, 1.5]
    bounds = {"lower": [0.05, 0.05, 0.01, 0], "upper": [10, 10, 3, 10]}
    exact = tsneural.swap_in(host, ns=ns, **bounds)(best, ns)
    data = poisson_sample(1e6 * exact / exact.sum(), 1)
    quick = {"num_lessons": 1500, "num_steps": 400, "num_threads": 1, "progress": False}
    network = tsneural.swap_in(host, ns=ns, engine="neural", data=data, device="cuda", **bounds, **quick)
    assert network.engine == "neural"
    assert 0 < error(network(best, ns), exact) < 1e-3
