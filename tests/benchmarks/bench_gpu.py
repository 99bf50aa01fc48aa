"""The networks on a GPU, beside one core of the same machine, in wall time"""

import functools
import timeit

import torch

from tests.benchmarks.arg_scenarios import Scenario, infer, simulate
from tests.benchmarks.bench_balance_wheel import nearby
from tests.benchmarks.harness import speed_row
from tests.sfs.models import example_model
from tsneural import BalanceWheel, Solver
from tsneural.sfs.balance_wheel import neural_spectrum


def wall_seconds(function):
    return min(timeit.repeat(function, number=1, repeat=3))


def rows():
    if not torch.cuda.is_available():
        return
    gpu, model = torch.cuda.get_device_name(), example_model()
    solver, values = Solver(model, {"A": 20, "B": 20}), nearby(model, 8192, 1.5)
    on_gpu, on_cpu = (
        wall_seconds(functools.partial(neural_spectrum, solver.timeline, values, wheel=wheel)) / len(values)
        for wheel in (BalanceWheel.load(device="cuda"), BalanceWheel.load())
    )
    yield speed_row(f"{gpu}: Balance Wheel, a 20 x 20 spectrum in a batch of {len(values):,}", on_gpu, on_cpu)
    exact = wall_seconds(lambda: [solver.spectrum(point) for point in values[:500]]) / 500
    yield speed_row("the same, beside the solver", on_gpu, exact)
    case = simulate(Scenario(1e4, 25, 5e6), seed=1)
    times = [wall_seconds(functools.partial(infer, case, device=d, num_threads=1)) for d in ("cuda", "cpu")]
    yield speed_row("`infer_arg`, 50 haplotypes x 5 Mb", *times)
