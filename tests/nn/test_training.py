import copy

import numpy as np
import pytest
import torch

from tsneural import InputError
from tsneural.nn import Weights, training
from tsneural.nn.batches import drawn_ahead
from tsneural.nn.devices import resolve_device, seeded_torch, torch_threads
from tsneural.nn.muon import StackedMuon


def fit_sine(*, stop_at=None, scale=1.0, seen=None, **options):
    with seeded_torch(1):
        widths = torch.nn.Linear(1, 16), torch.nn.Linear(16, 16), torch.nn.Linear(16, 1)
    network = torch.nn.Sequential(widths[0], torch.nn.Tanh(), widths[1], torch.nn.Tanh(), widths[2])

    def loss(step):
        if step.index == stop_at:
            raise KeyboardInterrupt
        if seen is not None:
            seen.append(step.index)
        x = torch.randn(64, 1) + step.rng.normal(0, 0.1)
        return scale * (network(x) - x.sin()).square().mean()

    losses = training.train(network, loss, **{"num_steps": 20, "random_seed": 3} | options)
    return Weights.from_module("sine", network, {}).checksum, losses


def test_it_learns_and_leaves_the_generator_alone():
    before = torch.get_rng_state()
    _, losses = fit_sine(num_steps=200, learning_rate=0.02)
    assert losses[-10:].mean() < 0.01 < losses[0]
    assert torch.equal(torch.get_rng_state(), before)


def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        fit_sine(stop_at=12, checkpoint=tmp_path)
    seen = []
    resumed, whole = fit_sine(checkpoint=tmp_path, seen=seen), fit_sine()
    assert seen == list(range(12, 20))
    assert resumed[0] == whole[0]
    np.testing.assert_array_equal(resumed[1], whole[1])


def test_a_checkpoint_of_another_job_or_a_damaged_one_is_not_used(tmp_path):
    fit_sine(checkpoint=tmp_path, identity="first")
    seen = []
    fit_sine(checkpoint=tmp_path, identity="second", seen=seen)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-5])
    fit_sine(checkpoint=tmp_path, identity="first", seen=seen)
    assert seen == 2 * list(range(20))


def test_batches_depend_on_neither_the_workers_nor_the_first_step():
    def draw(rng, done):
        return {"noise": rng.normal(size=3), "done": np.array([done])}

    before, cpu = torch.get_rng_state(), torch.device("cpu")
    whole = list(drawn_ahead(draw, range(8), 1, cpu, 0))
    torch.testing.assert_close(list(drawn_ahead(draw, range(3, 8), 1, cpu, 2)), whole[3:], rtol=0, atol=0)
    assert whole[4]["done"] == 0.5 and len({batch["noise"][0].item() for batch in whole}) == 8
    assert torch.equal(torch.get_rng_state(), before)


def test_stacked_muon_takes_torchs_steps():
    with seeded_torch(1):
        theirs = [torch.zeros(shape, requires_grad=True) for shape in ((16, 40), (48, 12), (20, 20))]
        ours = copy.deepcopy(theirs)
        pairs = (StackedMuon, ours), (torch.optim.Muon, theirs)
        optimisers = [muon(matrices, 0.1, 0.5, adjust_lr_fn="match_rms_adamw") for muon, matrices in pairs]
        for used in (3, 2, 3):  # one step leaves a matrix out
            for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
                a.grad = b.grad = torch.randn_like(a) if index < used else None
            for optimiser in optimisers:
                optimiser.step()
    for a, b in zip(ours, theirs, strict=True):
        assert (a - b).norm() < 0.03 * b.norm()  # bfloat16 rounds differently


def test_divergence_is_reported():
    with pytest.raises(InputError, match="diverged"):
        fit_sine(scale=float("nan"), num_steps=30)


@pytest.mark.parametrize("name", ["abacus", "cuda:99", "meta"])
def test_an_absent_device_is_refused(name):
    with pytest.raises(InputError, match="use 'cpu'"):
        resolve_device(name)


def test_the_thread_count_is_put_back():
    before = torch.get_num_threads()
    with torch_threads(before + 1):
        assert torch.get_num_threads() == before + 1
    assert torch.get_num_threads() == before
