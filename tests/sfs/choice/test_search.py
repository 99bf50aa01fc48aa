import dataclasses
import itertools
import json

import demes
import numpy as np
import pytest

import tsneural
from tsneural.data import Observed
from tsneural.sfs.choice import contest, free_form
from tsneural.sfs.choice.named import standard_outlines
from tsneural.sfs.choice.outline import Burst, Era

SERIAL = {"random_seed": 1, "num_threads": 1}


def exact(outline, samples, uL):
    return tsneural.expected_sfs(outline.tidied().graph(), samples, uL=uL)


@pytest.fixture(autouse=True)
def few_stairways(monkeypatch):
    monkeypatch.setattr(free_form, "NUM_STAIRWAYS", 40)
    monkeypatch.setattr(free_form, "NUM_KEPT", 8)


def test_a_history_that_no_named_model_has_is_found():
    outline = standard_outlines("AB", 1e4, relative=True)["isolation"]
    outline = outline.with_eras(outline.branch("B"), (Era("N0", "N1"),), N0=1e3, N1=3e4)
    outline = outline.edited({"T": 1500, "f": 0.2}, bursts=(Burst("B", "A", "T", "f"),))
    ranking = tsneural.search(exact(outline, {"A": 6, "B": 6}, 2), max_parameters=6, **SERIAL)
    assert ranking.finished
    assert (
        ranking.rows[0].log_likelihood
        > max(row.log_likelihood for row in ranking if "model_" not in row.name) + 20
    )
    assert {"gene flow from B to A", "an expansion of B"} <= set(ranking.shared)
    assert "gene flow from A to B" not in ranking.shared
    assert json.loads(ranking.to_json())["models"][0]["verdict"] == "best"


def test_one_deme_gets_a_band_that_holds_the_truth(drawn):
    data = drawn("two_epochs", {"A": 20}, uL=1, N_A_2=3e4, T_A_2=8000)
    ranking = tsneural.search(data, uL=1, max_parameters=4, **SERIAL)
    assert ranking.shared == ["an expansion of A"]
    low, middle, high = ranking.history.quantiles([0.01, 0.5, 0.99], times=[2000, 30_000])
    assert (low < [3e4, 1e4]).all() and (high > [3e4, 1e4]).all()
    assert middle == pytest.approx([3e4, 1e4], rel=0.25)
    assert ranking.history.to_demes().metadata == {}


def test_a_history_without_uL_says_that_it_is_relative(drawn):
    history = tsneural.search(drawn("constant", {"A": 8}), max_parameters=1, **SERIAL).history
    table = np.genfromtxt(history.to_tsv().splitlines()[2:], names=True)
    assert np.interp(0.3, table["time_in_2N_ref_generations"], table["q50"]) == pytest.approx(1, rel=0.3)
    assert "relative" in demes.dumps(history.to_demes())
    assert "N_ref" in history.plot().get_xlabel()
    with pytest.raises(tsneural.InputError, match="give uL"):
        history.plot(generation_time=25)


def test_a_search_that_the_clock_ended_repeats_by_its_steps(drawn, monkeypatch, tmp_path):
    data = drawn("symmetric_migration", {"A": 3, "B": 3})
    clock = itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(contest, "monotonic", lambda: next(clock))
        timed = tsneural.search(data, time_budget=6, max_parameters=4, **SERIAL)
    assert not timed.finished
    assert f"max_steps={timed.num_steps} " in str(timed)
    options = {"max_parameters": 4, "random_seed": 1, "num_threads": 2, "checkpoint": tmp_path}
    assert tsneural.search(data, max_steps=timed.num_steps, **options).to_json() == timed.to_json()
    resumed = tsneural.search(data, **options)
    assert resumed.finished
    assert resumed.to_json() == tsneural.search(data, max_parameters=4, **SERIAL).to_json()


def test_wrong_ancestral_states_are_pointed_out(drawn):
    data = drawn("constant", {"A": 12}, uL=1)
    data = dataclasses.replace(data, values=0.95 * data.values + 0.05 * data.values[::-1])
    assert "ancestral states are wrong" in str(tsneural.search(data, max_parameters=2, **SERIAL))
    best = tsneural.search(data, max_parameters=3, fit_ancestral_misid=True, **SERIAL).best
    assert best.values["p_misid"] == pytest.approx(0.05, abs=0.01)
    assert len(best.graph["A"].epochs) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_parameters": 2}, "simplest model has 3"),
        ({"max_parameters": 51}, "at most 50"),
        ({"time_budget": -1}, "time_budget"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_options_are_named(drawn, options, message):
    with pytest.raises(tsneural.InputError, match=message):
        tsneural.search(drawn("isolation", {"A": 3, "B": 3}), **options)


@pytest.mark.parametrize(
    ("counts", "message"), [(np.ones((64,) * 3), "projection"), (np.zeros((4, 4)), "no ")]
)
def test_a_vast_or_empty_spectrum_is_refused(counts, message):
    with pytest.raises(tsneural.InputError, match=message):
        tsneural.search(Observed(counts, np.zeros(counts.shape, bool), inspected=True))
