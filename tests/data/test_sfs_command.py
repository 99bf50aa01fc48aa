import numpy as np
import pytest

from tsneural import expected_sfs
from tsneural.cli import main
from tsneural.data import build_sfs, load_observed

GRAPH = "time_units: generations\ndemes:\n- name: A\n  epochs:\n  - start_size: 100\n"


def test_vcf_to_spectrum(vcf, table, write, tmp_path, capsys):
    samples = write("demes.tsv", "".join(f"{sample}\t{deme}\n" for sample, deme in table.items()))
    command = ["sfs", str(vcf), str(tmp_path / "x.fs"), "--samples", str(samples), "--projection", "B=4,A=6"]
    assert main(command) == 0
    assert "A 6 x B 4 genomes, folded" in capsys.readouterr().out
    assert np.array_equal(
        load_observed(tmp_path / "x.fs").blocks, build_sfs(vcf, table, projection=[6, 4]).blocks
    )
    assert main(command) == 1
    assert "--force" in capsys.readouterr().err
    assert main([*command, "--force"]) == 0


def test_expected_spectrum(write, tmp_path):
    output = tmp_path / "x.fs"
    assert (
        main(["sfs", str(write("g.yaml", GRAPH)), str(output), "--sample-sizes", "A=6", "--uL", "0.5"]) == 0
    )
    assert np.allclose(load_observed(output).values[1:-1], 200 / np.arange(1, 6))
    ancient = ["--sample-sizes", "A=6", "--sample-times", "A=50", "--force"]
    assert main(["sfs", str(tmp_path / "g.yaml"), str(output), *ancient]) == 0
    assert load_observed(output).pop_ids == ("A_sampled_50_0",)


@pytest.mark.parametrize("selection", [["--gamma", "-4"], ["--s", "-2e-2"], ["--gamma", "_default=1,A=-4"]])
def test_expected_spectrum_with_selection(write, tmp_path, selection):
    graph, output = write("g.yaml", GRAPH), tmp_path / "x.fs"
    options = ["--sample-sizes", "A=6", "--dominance", "0.2", "--inbreeding", "A=0.3", *selection]
    assert main(["sfs", str(graph), str(output), *options]) == 0
    expected = expected_sfs(graph, {"A": 6}, gamma=-4, h=0.2, inbreeding=0.3)
    assert np.allclose(load_observed(output).values, expected.filled(0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--sample-sizes A=20"),
        (["--region", "1"], "does not apply"),
        (["--sample-sizes", "A=6", "--gamma", "1,2"], "name the demes"),
    ],
)
def test_bad_options_write_nothing(write, tmp_path, capsys, options, message):
    assert main(["sfs", str(write("g.yaml", GRAPH)), str(tmp_path / "x.fs"), *options]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "x.fs").exists()


def test_a_forgotten_output_does_not_replace_the_last_input(vcf, write):
    last = write("last.vcf", vcf.read_text())
    assert main(["sfs", str(vcf), str(last), "--force"]) == 1
    assert last.read_text() == vcf.read_text()
