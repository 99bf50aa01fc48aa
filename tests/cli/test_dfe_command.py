import json
import runpy
import shutil

import demes
import pytest

from tests.sfs.models import EXAMPLES
from tsneural.cli import main

SELECTED = ["--samples", "exome_demes.tsv", "--sites", "missense", "--uL", "0.231", "-s", "1", "-t", "1"]
NEUTRAL = ["--options", "growth_options.yaml", "--neutral-sites", "synonymous"]


@pytest.fixture(scope="module")
def exome(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("dfe") / "examples")
    runpy.run_path(str(folder / "simulate_exome.py"))
    return folder


def run_dfe(out, *options):
    return main(["dfe", "growth.yaml", "exome.vcf", str(out), *SELECTED, *options])


def test_one_command_goes_from_a_vcf_to_the_true_dfe(exome, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(exome)
    assert run_dfe(tmp_path, *NEUTRAL, "--neutral-uL", "0.1") == 0
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"demography.yaml", "dfe.json", "dfe.png", "residuals.tsv"}
    stored = json.loads((tmp_path / "dfe.json").read_text())
    for name, true in {"shape": 0.2, "scale": 0.02}.items():
        low, high = stored["intervals"][name]
        assert true / 3 < low < true < high < 3 * true
    assert "Godambe" in stored["error_method"] and "demography" in stored["error_method"]
    assert demes.load(tmp_path / "demography.yaml")["A"].epochs[1].end_size == pytest.approx(25e3, rel=0.1)
    assert (tmp_path / "dfe.png").read_bytes().startswith(b"\x89PNG")
    assert "share with 2Ns 1 to 10" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--neutral-uL", "0.1"], "give --options"),
        (NEUTRAL, "--neutral-uL"),
        ([*NEUTRAL, "--neutral-uL", "0.1", "--neutral-sites", "missense"], "are the same"),
        (["--dominance", "2"], "between 0 and 1"),
    ],
)
def test_a_users_error_is_one_line_and_leaves_nothing(exome, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(exome)
    assert run_dfe(tmp_path / "out", *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and list(tmp_path.iterdir()) == []
