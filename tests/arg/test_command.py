import demes
import numpy as np
import pytest
import tskit

from tests.benchmarks.arg_scenarios import Scenario, infer, simulate
from tsneural.arg import mutation_ages
from tsneural.cli import main


@pytest.fixture
def command(short_case, tmp_path):
    vcf = short_case.write_vcf(tmp_path / "input.vcf")
    return ["arg", str(vcf), str(tmp_path / "out" / "a.trees"), "-m", "1.25e-8", "-r", "1.25e-8", "-t", "1"]


def test_it_writes_the_trees_and_the_history(command, short_case, tmp_path, capsys):
    extras = [f"--size-history={tmp_path}/out/ne.{suffix}" for suffix in ("yaml", "csv", "png")]
    assert main(command + extras) == 0
    assert "INFO/AA" in capsys.readouterr().out
    ts = tskit.load(command[2])
    np.testing.assert_array_equal(ts.genotype_matrix(alleles=("C", "T")), short_case.genotypes)
    assert ts.sequence_length == 2e5
    assert [person.metadata["name"] for person in ts.individuals()] == [f"person{i}" for i in range(6)]
    assert ts.diversity(mode="branch") == pytest.approx(infer(short_case).diversity(mode="branch"), rel=0.03)
    time, *quantiles = np.loadtxt(tmp_path / "out/ne.csv", delimiter=",", skiprows=1)[10]
    assert demes.load(tmp_path / "out/ne.yaml").demes[0].size_at(time) == pytest.approx(
        quantiles[2], rel=1e-4
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "a.trees",
        "ne.csv",
        "ne.png",
        "ne.yaml",
    ]


def test_it_writes_the_ages_of_a_large_sample(tmp_path):
    case = simulate(Scenario(1e4, 60, 4e4), seed=76)
    files = case.write_vcf(tmp_path / "in.vcf"), tmp_path / "out.trees", "--ages", tmp_path / "ages.csv"
    assert main(["arg", *map(str, files), "-m", "1.25e-8", "-r", "1.25e-8", "-t", "1"]) == 0
    rows, ages = np.loadtxt(tmp_path / "ages.csv", str, delimiter=",", skiprows=1), mutation_ages(files[1])
    np.testing.assert_array_equal(np.unique(rows[:, 1].astype(float)), case.positions)
    np.testing.assert_allclose(rows[:, 4:].astype(float).T, [ages.mean, *ages.interval()], rtol=1e-4)
    assert np.mean(rows[:, 2:4] == ["C", "T"]) > 0.9


def test_it_takes_a_region_samples_a_mask_and_a_map(command, tmp_path):
    (tmp_path / "mask.bed").write_text("chr1\t60000\t110000\n")
    (tmp_path / "map.txt").write_text("pos chr cM\n1 1 0\n100000 1 0.2\n200000 1 0.4\n")
    options = f"--region 1:20001-180000 --samples person4,person1,person2 --mask {tmp_path}/mask.bed"
    assert main([*command, *options.split(), "-r", str(tmp_path / "map.txt")]) == 0
    ts = tskit.load(command[2])
    assert {person.metadata["name"] for person in ts.individuals()} == {"person1", "person2", "person4"}
    assert ts.metadata["tsneural"]["recombination_rate"] == pytest.approx(2e-8, rel=1e-3)
    assert [ts.at(x).num_edges > 0 for x in (1e4, 4e4, 1.5e5, 1.9e5)] == [False, True, True, False]
    assert not np.any(np.abs(ts.sites_position - 85_000) < 25_000)


def test_it_refuses_in_one_line_and_overwrites_nothing(command, tmp_path, capsys):
    vcf = tmp_path / "input.vcf"
    text = vcf.read_text()
    assert main([*command[:2], command[1], *command[3:], "--force"]) == 1 and vcf.read_text() == text
    assert main([*command, "--size-history", str(tmp_path / "ne.doc")]) == 1
    vcf.write_text(text.replace("|", "/"))
    assert main(command) == 1
    errors = capsys.readouterr().err.splitlines()
    assert len(errors) == 3 and "not phased" in errors[2]
    assert list(tmp_path.iterdir()) == [vcf]
