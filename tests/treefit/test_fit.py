import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import demes
import msprime
import numpy as np
import pytest

from tsneural import Calibration, InputError, Model, fit_coalescent, infer_arg
from tsneural.cli import main
from tsneural.phasetype import from_demes
from tsneural.treefit.trials import _simulable

MODEL = """
time_units: generations
demes:
- {name: old, epochs: [{start_size: 1000, end_time: 500}]}  # the root
- {name: A, ancestors: [old], epochs: [{start_size: 1500}]}
- {name: B, ancestors: [old], epochs: [{start_size: 500}]}
"""
OPTIONS = """
parameters:
- {name: N_old, values: [demes: {old: {epochs: {0: start_size}}}]}
- {name: N_A, values: [demes: {A: {epochs: {0: start_size}}}], lower_bound: 10, upper_bound: 1e6}
- {name: N_B, values: [demes: {B: {epochs: {0: start_size}}}]}
- {name: T, values: [demes: {old: {epochs: {0: end_time}}}]}
"""
TRUTH = np.array([1000, 1500, 500, 500])
QUICK = {"random_seed": 1, "n_particles": 16, "num_draws": 512}


def simulate(samples, length=1e7, seed=1, graph=None, **options):
    demography = msprime.Demography.from_demes(graph or demes.loads(MODEL))
    return msprime.sim_ancestry(
        samples,
        demography=demography,
        sequence_length=length,
        recombination_rate=2e-8,
        random_seed=seed,
        **options,
    )


def constant(size=1000):
    return demes.loads(f"{{time_units: generations, demes: [{{name: A, epochs: [start_size: {size}]}}]}}")


@pytest.fixture(scope="module")
def ts():
    return simulate({"A": 4, "B": 4})


@pytest.fixture
def files(tmp_path):
    """A model whose first guess is far from the truth."""
    (tmp_path / "model.yaml").write_text(
        MODEL.replace("end_time: 500", "end_time: 4000").replace("1500", "90")
    )
    (tmp_path / "options.yaml").write_text(OPTIONS)
    return str(tmp_path / "model.yaml"), str(tmp_path / "options.yaml")


def assert_near(posterior, truth, precision):
    assert posterior.converged
    assert (np.abs(posterior.mean - truth) < 3 * posterior.sd).all()
    assert (posterior.sd < precision * np.array(truth)).all()


def edited(ts, change):
    tables = ts.dump_tables()
    change(tables)
    return tables.tree_sequence()


def without_populations(tables):
    tables.nodes.population = np.full_like(tables.nodes.population, -1)


def dated_by_tsdate(tables):
    tables.provenances.add_row(json.dumps({"software": {"name": "tsdate"}, "parameters": {}}))


def shrink(ts):
    """A stand-in for inference: times are drawn towards a typical one, and are too old."""
    tables = ts.dump_tables()
    tables.nodes.time = 2500 * (tables.nodes.time / 1500) ** 0.7
    tables.mutations.clear()
    return tables.tree_sequence()


def test_two_demes_are_recovered_and_predict_the_data(ts, files):
    posterior = fit_coalescent(Model(*files), ts, random_seed=1)
    assert_near(posterior, TRUTH, 0.25)
    assert [check.gap < 0.06 for check in posterior.predictive_check()] == [True] * 3


def test_intervals_cover_under_linkage_and_are_not_much_too_wide():
    fits = [
        fit_coalescent(constant(), simulate({"A": 3}, 4e6, seed, constant()), **QUICK)
        for seed in range(1, 61)
    ]
    low, high = np.array([fit.hpd()[0] for fit in fits]).T
    means, sds = np.array([(fit.mean[0], fit.sd[0]) for fit in fits]).T
    assert np.mean((low < 1000) & (high > 1000)) >= 0.88
    assert 0.8 < np.median(sds) / means.std() < 1.5
    assert means.mean() == pytest.approx(1000, rel=0.03)


def test_one_odd_haplotype_widens_the_interval():
    """It is old in every block alike, so the blocks alone see nothing."""
    plain = simulate({"A": 4}, 2e7, graph=constant())
    sets = [msprime.SampleSet(7, "A", ploidy=1), msprime.SampleSet(1, "B", ploidy=1)]
    odd = simulate(sets, 2e7, graph=demes.loads(MODEL.replace("end_time: 500", "end_time: 5000")))
    widths = [fit_coalescent(constant(), edited(each, without_populations), **QUICK) for each in (plain, odd)]
    assert widths[1].sd / widths[1].mean > 3 * widths[0].sd / widths[0].mean


def test_unlinked_loci_give_the_error_of_a_mean_of_exponentials():
    loci = list(msprime.sim_ancestry(2, ploidy=1, population_size=300, num_replicates=400, random_seed=1))
    posterior, mean = fit_coalescent(None, loci, **QUICK), np.mean([ts.max_root_time for ts in loci])
    assert posterior.mean == pytest.approx([mean], rel=0.03)
    assert posterior.sd == pytest.approx([mean / 20], rel=0.2)


def test_ancient_samples_years_and_a_lone_genome():
    graph = demes.loads(
        MODEL.replace("generations", "years\ngeneration_time: 3").replace("time: 500", "time: 1500")
    )
    sets = [
        msprime.SampleSet(3, "A"),
        msprime.SampleSet(1, "A", 100.1, ploidy=1),
        msprime.SampleSet(2, "B", 200),
    ]
    posterior = fit_coalescent(graph, simulate(sets, graph=graph), **QUICK)
    assert_near(posterior, [1000, 1500, 500, 1500], 0.3)


def test_the_recorded_demography_is_offered(ts):
    assert from_demes(ts, {"A": 1, "B": 1}).expectation() == pytest.approx(2500)
    posterior = fit_coalescent(None, ts, **QUICK)
    assert_near(posterior, TRUTH, 0.25)
    assert "msprime recorded" in posterior.summary()


def test_provenance_cannot_name_other_classes(ts):
    record = json.loads(ts.provenance(0).record)
    record["parameters"]["demography"]["events"][0]["__class__"] = "collections.Counter"
    with pytest.raises(InputError, match=r"nothing like collections\.Counter"):
        fit_coalescent(None, edited(ts, lambda tables: tables.provenances.add_row(json.dumps(record))))


def test_a_sample_table_gaps_and_an_executor_change_nothing_else(ts, files):
    model, table = Model(*files), {f"tsk_{i}": "AB"[i // 4] for i in range(8)}
    ts = ts.delete_intervals([[0, 1e5], [4e6, 5e6]])
    expected = fit_coalescent(model, ts, **QUICK)
    with ThreadPoolExecutor(2) as executor:
        bare = edited(ts, without_populations)
        posterior = fit_coalescent(model, bare, demes_of_samples=table, executor=executor, **QUICK)
    assert (posterior.draws == expected.draws).all()
    assert_near(posterior, TRUTH, 0.25)


def test_a_calibration_removes_the_bias_and_resumes(ts, files, tmp_path, monkeypatch):
    model, calls = Model(*files), []

    def infer(truth):
        calls.append(truth)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return shrink(truth)

    naive = fit_coalescent(model, shrink(ts), **QUICK)
    assert naive.mean[3] - 500 > 5 * naive.sd[3]
    options = {**QUICK, "random_seed": None, "num_threads": 1, "checkpoint": tmp_path / "saved"}
    seeds = itertools.count(1)  # a repeated call that drew its seed again would get another
    monkeypatch.setattr("secrets.randbelow", lambda _: next(seeds))
    calibration = Calibration(infer, 1e-9, 2e-8, length=1)
    with pytest.raises(KeyboardInterrupt):
        fit_coalescent(model, shrink(ts), calibration=calibration, **options)
    posterior = fit_coalescent(model, shrink(ts), calibration=calibration, **options)
    assert len(calls) == 6 + 1
    assert posterior.mean == pytest.approx(fit_coalescent(model, ts, **QUICK).mean, rel=0.15)
    assert "Corrected for the bias" in posterior.summary()


def test_mainsprings_bias_is_recognised_and_corrected():
    import torch

    graph, rates = constant(10_000), {"mutation_rate": 1e-8, "recombination_rate": 2e-8}
    truth = msprime.sim_mutations(simulate({"A": 3}, 1.5e6, 2, graph), 1e-8, random_seed=2)
    ts, threads = infer_arg(truth, **rates, ancestral="unknown", num_threads=1), torch.get_num_threads()
    naive = fit_coalescent(graph, ts, calibration=False, **QUICK)
    corrected = fit_coalescent(graph, ts, num_threads=2, **QUICK)
    aim = fit_coalescent(graph, truth, **QUICK).mean
    assert corrected.median == pytest.approx(aim, rel=0.15)
    assert corrected.converged and corrected.predictive_check()[0].gap < naive.predictive_check()[0].gap
    assert "bias of Mainspring" in corrected.summary() and torch.get_num_threads() == threads


def test_linear_growth_is_simulated_in_pieces():
    epochs = "[{start_size: 100, end_time: 900}, {end_size: 3000, size_function: linear}]"
    graph = demes.loads(f"{{time_units: generations, demes: [{{name: A, epochs: {epochs}}}]}}")
    means = [
        from_demes(g, {"A": 2}).expectation()
        for g in (graph, msprime.Demography.from_demes(_simulable(graph)))
    ]
    assert means[1] == pytest.approx(means[0], rel=0.005)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ts: [], "no tree sequences"),
        (lambda ts: "missing.trees", "cannot read"),
        (lambda ts: ts.keep_intervals([[0, 1e5]]), "too few independent"),
        (lambda ts: ts.decapitate(3000), "recapitate"),
        (lambda ts: edited(ts, without_populations), "names no demes"),
        (lambda ts: edited(ts, dated_by_tsdate), "tsdate are biased"),
        (lambda ts: edited(ts, lambda tables: setattr(tables, "time_units", "uncalibrated")), "generations"),
        (lambda ts: [ts, ts.simplify(range(8))], "same demes"),
    ],
)
def test_unusable_trees_are_refused(ts, files, change, message):
    with pytest.raises(InputError, match=message):
        fit_coalescent(Model(*files), change(ts))


def test_the_command_writes_its_files_once(ts, files, tmp_path, capsys):
    edited(edited(ts, without_populations), dated_by_tsdate).dump(tmp_path / "in.trees")
    (tmp_path / "samples.csv").write_bytes(b"".join(b"tsk_%d,%c\r\n" % (i, b"AB"[i // 4]) for i in range(8)))
    (tmp_path / "options.yaml").write_text(OPTIONS.replace("N_old", "=N_old"))
    out = tmp_path / "out"
    command = [
        "svgd",
        *files,
        str(tmp_path / "in.trees"),
        str(out),
        "--samples",
        str(tmp_path / "samples.csv"),
    ]
    command += ["--no-calibration", "--fixed", "N_B=500", "-s", "1"]
    assert main(command) == 0
    assert "tsdate were taken as true" in capsys.readouterr().out
    record = json.loads((out / "posterior.json").read_text())
    assert record["converged"] and record["fixed"] == {"N_B": 500}
    assert demes.load(out / "best.yaml")["A"].start_time == pytest.approx(record["median"]["T"])
    assert "# the root" in (out / "best.yaml").read_text()
    assert np.genfromtxt(out / "draws.tsv", names=True)["T"].mean() == pytest.approx(record["mean"]["T"])
    assert (out / "draws.tsv").read_text().startswith("'=N_old\t")  # no formula in a spreadsheet
    assert not (out / "rejected.yaml").exists()
    assert main(command) == 1 and "--force" in capsys.readouterr().err
    assert main(["svgd", *files, str(tmp_path / "other")]) == 1
    assert not (tmp_path / "other").exists()
