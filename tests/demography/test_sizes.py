import numpy as np
import pytest
import torch

from tests.sfs.models import graph_of
from tsneural.demography.sizes import log_size_partials, size_between


@pytest.mark.parametrize("function", ["linear", "exponential"])
def test_sizes_are_those_of_demes_and_partials_those_of_torch(function):
    epochs = (
        f"[{{start_size: 9, end_time: 100}}, {{start_size: 50, end_size: 700, size_function: {function}}}]"
    )
    size = graph_of(f"demes: [{{name: A, epochs: {epochs}}}]")["A"].size_at(70)
    linear, point = function == "linear", torch.tensor([50, 700, 0.3], dtype=float, requires_grad=True)
    assert size_between(50, 700, 0.3, linear) == pytest.approx(size)
    size_between(*point, torch.tensor(linear)).log().backward()
    assert log_size_partials(50, 700, 0.3, linear, size, np.log(14)) == pytest.approx(point.grad.tolist())
