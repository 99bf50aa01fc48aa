import json
import shlex
from pathlib import Path

import pytest

from tsneural.cli import main

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
DATA = [str(EXAMPLES / "contact.vcf.gz"), "found", "--samples", str(EXAMPLES / "contact.tsv"), "--uL", "0.25"]
QUICK = ["-s", "1", "-t", "1", "--projection", "6", "--max-parameters", "6"]


def test_a_vcf_gives_a_ranked_model_that_can_be_fitted_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["search", *DATA, *QUICK]) == 0
    shown = capsys.readouterr().out
    record, best = (json.loads(Path("found", name).read_text()) for name in ("search.json", "fit.json"))
    assert "gene flow" in record["shared"]
    assert record["inflation"] > 3
    assert best["values"]["N_ancestral"] == pytest.approx(5000, rel=0.5)
    assert Path("found/ranking.png").read_bytes().startswith(b"\x89PNG")

    assert main([*shlex.split(shown.splitlines()[-1].partition(": ")[2])[1:], "--num-starts", "1"]) == 0
    again = json.loads(Path("refit/fit.json").read_text())
    assert again["aic"] == pytest.approx(best["aic"], abs=1)

    assert main(["search", *DATA, *QUICK]) == 1
    assert "--force" in capsys.readouterr().err
    assert main(["search", *DATA, *QUICK, "--force", "--max-steps", "1"]) == 0
    assert not json.loads(Path("found/search.json").read_text())["finished"]


def test_a_model_of_the_users_is_not_overwritten(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("found").mkdir()
    Path("found/model.yaml").write_text(mine := (EXAMPLES / "model.yaml").read_text())
    assert main(["search", *DATA]) == 1
    assert "model.yaml exists" in capsys.readouterr().err
    assert Path("found/model.yaml").read_text() == mine
