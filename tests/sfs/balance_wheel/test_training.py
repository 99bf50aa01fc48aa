from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tsneural import InputError
from tsneural.cli import main
from tsneural.sfs.balance_wheel import BalanceWheel, examples, training
from tsneural.sfs.balance_wheel.predictor import Mixture
from tsneural.sfs.spectra import rms_error

EFFORT = 0.0002


def test_an_interrupted_command_resumes_to_the_weights_of_an_unbroken_run(tmp_path, monkeypatch, capsys):
    with ThreadPoolExecutor(1) as executor:
        unbroken = training.train_balance_wheel(effort=EFFORT, random_seed=5, executor=executor)

    def interrupt(task):
        raise KeyboardInterrupt

    output = tmp_path / "wheel.safetensors"
    command = ["train", "balance-wheel", str(output), "--effort", str(EFFORT), "-s", "5", "-t", "1"]
    with monkeypatch.context() as patch:
        patch.setattr(examples, "one_deme_examples", interrupt)
        assert main(command) == 130
    assert not output.exists()
    monkeypatch.setattr(examples, "graph_examples", interrupt)  # finished work is not done again
    assert main(command) == 0
    assert BalanceWheel.load(output).weights().checksum == unbroken.weights().checksum
    assert "two demes" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == [output]
    untrained = BalanceWheel(random_seed=5)
    for (name, before), after in zip(untrained.named_parameters(), unbroken.parameters(), strict=True):
        assert not torch.equal(before, after), name


def test_the_loss_ends_near_a_power_of_the_reported_error():
    mixture = Mixture(torch.ones(1, 1), torch.ones(1, 1, 1), torch.ones(1, 1, 1))
    truth = np.array([[0, 0.21, 0.2, 0.18, 0]])
    reported = rms_error(np.full(3, 0.2), truth[0, 1:-1])
    assert training.spectrum_loss(mixture, torch.tensor(truth), 1).item() == pytest.approx(
        reported**1.2, rel=0.02
    )


@pytest.mark.parametrize("effort", [0, -1, float("nan"), 1000])
def test_senseless_efforts_are_refused(effort):
    with pytest.raises(InputError, match="effort"):
        training.train_balance_wheel(effort=effort)
