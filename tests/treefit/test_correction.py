import itertools
import json

import demes
import msprime
import numpy as np
import pytest
import tskit

from tests.treefit.test_fit import MODEL, QUICK, TRUTH, constant, edited, shrink, simulate
from tsneural import Calibration, Model, fit_coalescent, infer_arg
from tsneural.cli import main
from tsneural.demography.sources import as_model, free_options
from tsneural.treefit.anchor import fit_spectrum
from tsneural.treefit.calibration import method_of
from tsneural.treefit.error_matrix import measure_errors
from tsneural.treefit.pair_fit import PairFit
from tsneural.treefit.samples import read_sampling
from tsneural.treefit.tree_data import read_tree_data
from tsneural.treefit.trials import Outcome, Trial, run_trial

RATES = {"mutation_rate": 2e-8, "recombination_rate": 2e-8}
SERIAL = {**QUICK, "num_threads": 1}


def epochs(*sizes_and_ends):
    rows = [{"start_size": size, "end_time": end} for size, end in sizes_and_ends]
    return demes.Graph.fromdict({"time_units": "generations", "demes": [{"name": "A", "epochs": rows}]})


def retimed(ts, change):
    def edit(tables):
        tables.nodes.time = change(tables.nodes.time)
        tables.mutations.time = np.full(ts.num_mutations, tskit.UNKNOWN_TIME)

    return edited(ts, edit)


def pair_fit(graph, ts, ploidy=2):
    names = [deme.name for deme in graph.demes]
    return PairFit(
        as_model(graph), read_tree_data([ts], [read_sampling(ts, names)], None, num_threads=1), ploidy
    )


@pytest.mark.parametrize("ploidy", [1, 2])
def test_the_anchor_reads_the_sites_and_not_the_times(ploidy):
    graph = demes.loads(MODEL)
    ts = simulate({"A": 8 // ploidy, "B": 8 // ploidy}, 4e7, ploidy=ploidy, model=msprime.SMCK(1))
    ts = retimed(msprime.sim_mutations(ts, 4e-8, random_seed=1), lambda times: 2 * times)
    assert fit_spectrum(pair_fit(graph, ts, ploidy), [ts], 4e-8, {}) == pytest.approx(TRUTH, rel=0.25)


def test_an_anchor_stays_sane_where_the_spectrum_is_blind():
    """Two genomes give one number, which cannot fix three parameters."""
    graph = epochs((2000, 1000), (500, 0))
    ts = msprime.sim_mutations(simulate({"A": 1}, 5e7, 2, graph), 2e-8, random_seed=1)
    assert fit_spectrum(pair_fit(graph, ts), [ts], 2e-8, {}) == pytest.approx([2000, 500, 1000], rel=0.3)


def test_a_method_without_a_scale_of_its_own_is_followed_to_other_scales():
    def infer(ts):
        mean = ts.diversity(mode="branch") / 2
        return retimed(ts, lambda times: np.sqrt(mean * times))

    pairs = pair_fit(constant(), infer(simulate({"A": 4}, 4e7, graph=constant(1200), model=msprime.SMCK(1))))
    pipeline = method_of(Calibration(infer, 1e-12, 2e-8)).pipeline(0, 0)
    outcome = Outcome.of(run_trial(Trial(pipeline, constant(), pairs.data.groups, [1], 2, 4 * 10**7, 4, 1)))
    tables = [table[0] for table in outcome]
    fixed, free = (
        pairs.fit([measure_errors(*pairs.knots, *tables, each)]).estimate() for each in (False, True)
    )
    assert free == pytest.approx([1200], rel=0.06) and fixed > 1350


def test_a_bias_that_does_not_repeat_fails_the_check():
    ts, calls = simulate({"A": 3}, graph=constant()), itertools.count()
    drifting = Calibration(lambda ts: retimed(ts, lambda t: t * 1.5 ** (next(calls) // 2)), 1e-9, 2e-8)
    posterior = fit_coalescent(constant(), ts, calibration=drifting, **SERIAL)
    assert not posterior.converged and "does not hold" in posterior.failures[0]
    assert "N_A" in posterior.failures[0] and "Passed" not in posterior.summary()


def test_a_model_that_cannot_give_the_trees_fails_the_check():
    """One pair here is alike over most of the genome by chance, which must not fail the right model."""
    graph = epochs((3000, 600), (500, 0))
    ts, method = shrink(simulate({"A": 3}, graph=graph)), Calibration(shrink, 1e-9, 2e-8)
    wrong, right = (fit_coalescent(each, ts, calibration=method, **SERIAL) for each in (constant(), graph))
    assert not wrong.converged and "unlike yours" in wrong.summary().replace("\n", " ")
    assert right.converged and "Passed a test" in right.summary()


def test_simulations_have_the_users_map_and_mask():
    rates = msprime.RateMap(position=[0, 1e6, 3e6], rate=[1e-9, 2e-8])
    truth = msprime.sim_ancestry(2, population_size=1e4, recombination_rate=rates, random_seed=1)
    truth = msprime.sim_mutations(truth, 2e-8, random_seed=1)
    mask = [[500_000, 501_000], [1_500_000, 2_500_000]]  # trees bridge the first
    ts = infer_arg(truth, **RATES | {"recombination_rate": rates}, mask=mask)
    method = method_of(Calibration.of_mainspring(ts))
    _, mutation, recombination, _ = method.pipeline(1_000_000, 0)
    assert mutation.total_mass == pytest.approx(2e-8 * 999_000)
    assert recombination.mean_rate == pytest.approx(1e-9)
    assert method.pipeline(1_000_000, 0.75).recombination_rate.mean_rate == pytest.approx(1.05e-8, rel=1e-3)


def test_estimates_on_bounds_are_named():
    graph = demes.loads(MODEL)
    options, ts = free_options(graph), simulate({"A": 4, "B": 4})
    assert "bound" not in fit_coalescent(Model(graph, options), ts, **QUICK).summary()
    graph = demes.loads(MODEL.replace("1500", "400").replace("size: 1000", "size: 300"))
    options["parameters"][1]["upper_bound"] = 600
    options["constraints"] = [{"params": ["N_B", "N_old"], "constraint": "greater_than"}]
    notes = fit_coalescent(Model(graph, options), ts, **QUICK).notes
    assert notes[0].startswith("N_A sits on its upper bound, 600")
    assert notes[1].startswith("N_old and N_B sit on the bound")


def test_a_size_that_falls_to_nothing_fails_the_check():
    ts = simulate({"A": 3}, 5e6, graph=epochs((2, 1500), (1000, 0)))
    posterior = fit_coalescent(epochs((500, 1000), (1000, 0)), ts, fixed={"N_A_1": 1000}, **QUICK)
    assert posterior.failures[0].startswith("N_A_0 falls to nothing")


def test_the_command_gives_no_best_graph_for_a_failed_fit(tmp_path, capsys):
    graph = epochs((30_000, 4000), (2000, 0))
    truth = msprime.sim_mutations(simulate({"A": 3}, 3e6, graph=graph), 2e-8, random_seed=1)
    infer_arg(truth, **RATES, num_threads=1).dump(tmp_path / "in.trees")
    demes.dump(constant(10_000), tmp_path / "model.yaml")
    out = tmp_path / "out"
    command = ["svgd", *map(str, (tmp_path / "model.yaml", tmp_path / "in.trees", out)), "-s", "1", "-t", "1"]

    def graphs():
        return [path.name for path in out.glob("*.yaml")]

    assert main([*command, "--no-calibration"]) == 0 and graphs() == ["best.yaml"]
    assert main([*command, "--force"]) == 1 and graphs() == ["rejected.yaml"]
    assert "failed its check" in capsys.readouterr().err.splitlines()[-1]
    assert not json.loads((out / "posterior.json").read_text())["converged"]
    assert main([*command, "--no-calibration", "--force"]) == 0 and graphs() == ["best.yaml"]
