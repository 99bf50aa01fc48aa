import csv

import demes
import msprime
import numpy as np
import pytest

from tests.benchmarks.history_scenarios import RATES, simulate_genome, split_demography, write_vcf
from tsneural import InputError, infer_arg, infer_size_history
from tsneural.arg.sizes.populations import count_coalescences, cross_coalescences
from tsneural.cli import main

SPLIT = 4000


def simulate(demography, length, seed):
    ts = msprime.sim_ancestry(
        {"A": 4, "B": 4},
        demography=demography,
        sequence_length=length,
        recombination_rate=1e-8,
        random_seed=seed,
    )
    return msprime.sim_mutations(ts, RATES["mutation_rate"], random_seed=seed)


@pytest.fixture(scope="module")
def trees():
    return [
        infer_arg(simulate(split_demography(SPLIT), 1.5e6, seed), **RATES, num_threads=1) for seed in (1, 2)
    ]


def test_true_trees_give_msprimes_rates():
    demography = split_demography(10_000)
    demography.set_symmetric_migration_rate(["A", "B"], 1e-4)
    truths = (simulate(demography, 2e6, seed) for seed in range(1, 21))
    counts = np.concatenate([count_coalescences(ts, [ts.samples(0), ts.samples(1)]) for ts in truths])
    cross = cross_coalescences(["A", "B"], counts, 200, np.random.default_rng(1))["A", "B"]
    within_a, between, within_b = (
        demography.debug().coalescence_rate_trajectory(cross.times, lineages, double_step_validation=False)[0]
        for lineages in ({"A": 2}, {"A": 1, "B": 1}, {"B": 2})
    )
    np.testing.assert_allclose(cross.rates[cross.times > 1000], between[cross.times > 1000], rtol=0.25)
    low, *_, high = cross.bands()
    relative = 2 * between / (within_a + within_b)
    assert np.mean((low < relative) & (relative < high)) > 0.6


def test_inferred_trees_give_each_size_and_the_split(trees):
    histories = infer_size_history(trees, population=["A", "B"], random_seed=1)
    for name, size in (("A", 10_000), ("B", 5000)):
        assert np.log(histories[name].quantiles(0.5, times=[1500]) / size) == pytest.approx(0, abs=0.5)
    cross = histories.cross_coalescence("B", "A")
    assert SPLIT / 1.5 < cross.half_time < SPLIT * 1.5
    assert cross.relative[cross.times < SPLIT / 3].max() < 0.2
    assert np.median(cross.relative[cross.times > 3 * SPLIT]) == pytest.approx(1, abs=0.25)
    np.testing.assert_allclose(
        infer_size_history(trees, population="B", random_seed=1).draws, histories["B"].draws
    )
    with pytest.raises(InputError, match="has no deme C"):
        infer_size_history(trees, population="C")


def test_more_contigs_give_narrower_bands(trees):
    widths = [
        np.diff(
            np.log(infer_size_history(ts=some, population="A", random_seed=1).quantiles([0.05, 0.95])), axis=0
        )
        for some in (trees[0], trees)
    ]
    assert widths[1][0, 8:20].mean() < widths[0][0, 8:20].mean()
    with pytest.raises(InputError, match="count twice"):
        infer_size_history([trees[0], trees[0]])


def read_table(path):
    with open(path, newline="") as stream:
        return list(csv.DictReader(stream))


def test_the_command_writes_years_and_cross_rates(trees, tmp_path, capsys):
    for index, ts in enumerate(trees):
        ts.dump(tmp_path / f"{index}.trees")
    out = tmp_path / "out"
    assert main(["history", str(tmp_path), str(out), "-g", "29", "-s", "1"]) == 0
    assert "A and B is 0.5 about" in capsys.readouterr().out
    graph, row = demes.load(out / "history.yaml"), read_table(out / "history.csv")[-10]
    assert (graph.time_units, graph.generation_time, row["population"]) == ("years", 29, "B")
    assert float(row["years"]) == pytest.approx(29 * float(row["generations"]), rel=1e-4)
    assert graph["B"].size_at(float(row["years"])) == pytest.approx(float(row["median"]), rel=1e-3)
    assert float(read_table(out / "cross_coalescence.csv")[-1]["median"]) > 0.5
    assert main(["history", str(tmp_path), str(out), "--pooled"]) == 1
    assert main(["history", str(tmp_path), str(out), "--pooled", "-f"]) == 0
    assert sorted(path.name for path in out.iterdir()) == ["history.csv", "history.png", "history.yaml"]


def test_the_command_takes_variants_and_awkward_names(tmp_path, monkeypatch):
    monkeypatch.setattr("tsneural.arg.unphased.posterior.NUM_STEPS", 4)
    contigs = simulate_genome(msprime.Demography.isolated_model([1e4]), 2, 1, seed=1, length=2e6)
    vcf = write_vcf(tmp_path / "calls.vcf", contigs)
    (tmp_path / "table.tsv").write_text("sample\tpop\nperson0\t=1 $a^$\nperson1\tÎle\n", encoding="utf-8")
    options = ["-m", "1.25e-8", "-r", "1e-8", "-t", "1", "-s", "1", "--samples", str(tmp_path / "table.tsv")]
    assert main(["history", str(vcf), str(tmp_path / "out"), *options]) == 0
    assert [deme.name for deme in demes.load(tmp_path / "out/history.yaml").demes] == ["_1__a__", "Île"]
    row = read_table(tmp_path / "out/history.csv")[15]
    assert row["population"] == "'=1 $a^$" and 5000 < float(row["median"]) < 20_000
