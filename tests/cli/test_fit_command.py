import demes
import moments
import numpy as np
import pytest

import tsneural
from tests.sfs.models import EXAMPLES, example_model
from tsneural.cli import main
from tsneural.sfs.fitting import search

INPUTS = [str(EXAMPLES / name) for name in ("model.yaml", "options.yaml", "two_demes.fs")]


def run_fit(folder, *options):
    return main(["fit", *INPUTS, str(folder), "--uL", "0.5", "-s", "3", *options])


def test_it_writes_the_result_of_the_python_call(tmp_path, capsys):
    assert run_fit(tmp_path / "new" / "out", "--fixed", "N_B_end=15000") == 0
    expected = tsneural.fit(example_model(), INPUTS[2], uL=0.5, fixed={"N_B_end": 15000}, random_seed=3)
    out = tmp_path / "new" / "out"
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == [
        "best.yaml",
        "expected.fs",
        "fit.json",
        "fit.png",
        "residuals.tsv",
    ]
    assert (out / "fit.json").read_text() == expected.to_json()
    assert demes.load(out / "best.yaml").isclose(expected.graph)
    assert (out / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert expected.summary() in capsys.readouterr().out
    assert moments.Spectrum.from_file(out / "expected.fs").filled(0) == pytest.approx(expected.expected)
    table = np.genfromtxt(out / "residuals.tsv", names=True)
    entries = table["count_A"].astype(int), table["count_B"].astype(int)
    assert len(table) == expected.spectrum.count()
    assert table["observed"] == pytest.approx(expected.data.values[entries])
    assert table["expected"] == pytest.approx(expected.expected[entries], rel=1e-6)
    assert table["residual"] == pytest.approx(expected.goodness_of_fit().residuals[entries], rel=1e-3)
    assert run_fit(out, "--force") == 0


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_on_a_terminal(tmp_path, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    assert run_fit(tmp_path / "out") == 0
    assert ("starts 1 to 8" in capsys.readouterr().err) == is_terminal


def test_it_overwrites_nothing_unasked(tmp_path, capsys):
    (tmp_path / "best.yaml").write_text(mine := (EXAMPLES / "model.yaml").read_text())
    assert run_fit(tmp_path) == 1
    assert "--force" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [mine]


@pytest.mark.parametrize(
    "options", [["--fixed", "Q=1"], ["--fixed", "N_A=0"], ["--pop-ids", "A,Z"], ["--bootstraps", "none"]]
)
def test_a_users_error_is_one_line_and_leaves_nothing(tmp_path, capsys, options):
    assert main(["fit", *INPUTS, str(tmp_path / "out"), *options]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_fit_resumes(tmp_path, monkeypatch):
    started, run_start = [], search._run_start

    def interrupted_once(objective, settings, index):
        started.append(index)
        if len(started) == 6:
            raise KeyboardInterrupt
        return run_start(objective, settings, index)

    monkeypatch.setattr(search, "_run_start", interrupted_once)
    command = ["fit", *INPUTS, str(tmp_path / "out"), "--uL", "0.5", "-t", "1"]
    assert (main(command), main(command)) == (130, 0)
    assert started == [0, 1, 2, 3, 4, 5, 5, 6, 7]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
