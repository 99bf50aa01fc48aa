"""Derived quantities, and new data from a fit."""

import json
import math

import moments
import numpy as np
import pytest

from tests.sfs.fitting.problems import SAMPLES, epochs, linked, simulated, two_way_split
from tests.sfs.models import EXAMPLES, TRUTH, example_model, options, poisson_sample
from tsneural import InputError, Model, expected_sfs, fit
from tsneural.cli import main

MODEL = example_model()
QUICK = {"num_starts": 1, "num_threads": 1, "random_seed": 1}
EXACT = expected_sfs(MODEL.graph(TRUTH), SAMPLES, uL=1)
SMALL = Model(MODEL.graph(TRUTH), options(N="demes.A.epochs.0.start_size", T="demes.B.start_time"))


@pytest.fixture(scope="module")
def result():
    return fit(MODEL, linked(1, EXACT), uL=1, **QUICK)


def test_years_are_the_times_rescaled(result):
    years = result.derived(generation_time=25)["T_split in years"]
    assert years.value == pytest.approx(25 * result.values["T_split"])
    assert years.standard_error == pytest.approx(25 * result.standard_errors["T_split"], rel=1e-3)
    assert years[2:4] == pytest.approx(25 * np.array(result.intervals["T_split"]), rel=0.01)


def test_a_function_and_a_model_derive_each_others_parameters():
    data, uL = simulated(two_way_split(4000, 5e-5, 5e-5), {"A": 6, "B": 6}, 3e4, 1)
    places = {name: f"demes.{name}.epochs.0.start_size" for name in "RAB"}
    places |= {"T": "demes.R.epochs.0.end_time", "m": "migrations.0.rate"}
    model = fit(Model(two_way_split(3000, 1e-4, 1e-4), options(**places)), data, uL=uL, **QUICK)
    function = fit(moments.Demographics2D.split_mig, data, uL=uL, **QUICK)
    ours, theirs = function.derived(), model.derived({"m": lambda v: 2 * v["R"] * v["m"]})
    assert ours["T in generations"][2:4] == pytest.approx(model.intervals["T"], rel=0.02)
    assert ours["nu2 in individuals"].standard_error == pytest.approx(model.standard_errors["B"], rel=0.02)
    assert theirs["m"][2:4] == pytest.approx(function.intervals["m"], rel=0.04)
    migrants = model.derived()["migrants from A to B"]
    assert migrants.value == pytest.approx(model.values["B"] * model.values["m"])
    assert ours["migrants from A to B"][:4] == pytest.approx(migrants[:4], rel=0.02)


def test_migrants_of_a_rate_on_its_bound_have_an_upper_end():
    data = expected_sfs(MODEL.graph(TRUTH | {"m": 0}), SAMPLES, uL=1)
    held = fit(MODEL, data, uL=1, **QUICK)
    migrants = held.derived()["migrants from B to A"]
    assert migrants.low == 0
    assert migrants.high == pytest.approx(held.intervals["m"][1] * TRUTH["N_A"], rel=0.05)


def test_what_follows_an_open_parameter_is_open():
    graph = epochs([900, 1000], [90000])
    model = Model(graph, options(old="demes.A.epochs.0.start_size", new="demes.A.epochs.1.start_size"))
    vague = fit(model, expected_sfs(graph, {"A": 10}, uL=5), uL=5, **QUICK)
    found = vague.derived({"ratio": lambda v: v["new"] / v["old"], "theta": lambda v: 20 * v["new"]})
    assert found["ratio"][1:4] == (math.inf, 0, math.inf)
    assert found["theta"][2:4] == pytest.approx(20 * np.array(vague.intervals["new"]), rel=0.01)
    assert json.loads(vague.to_json(found))["derived"]["ratio"]["high"] is None


def test_bad_quantities_name_their_fault(result):
    for formulas, message in [
        ({"x": lambda v: v["T"]}, "the parameters are N_A"),
        ({"x": lambda v: "old"}, "finite number"),
        ({"x": 3}, "functions of the values"),
    ]:
        with pytest.raises(InputError, match=message):
            result.derived(formulas)
    with pytest.raises(InputError, match="no years"):
        fit(MODEL, EXACT, fixed=TRUTH).derived(generation_time=25)


def test_the_command_gives_years(tmp_path, capsys):
    inputs = [str(EXAMPLES / name) for name in ("model.yaml", "options.yaml", "two_demes.fs")]
    assert main(["fit", *inputs, str(tmp_path), "-g", "25"]) == 1
    assert main(["fit", *inputs, str(tmp_path), "-g", "25", "--uL", "0.5", "--num-starts", "1"]) == 0
    record = json.loads((tmp_path / "fit.json").read_text())
    assert record["derived"]["T_split in years"]["value"] == pytest.approx(25 * record["values"]["T_split"])
    assert "migrants from A to B" in capsys.readouterr().out


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_parametric_bootstrap_spreads_as_the_errors_say(is_linked):
    found = fit(SMALL, linked(1, EXACT) if is_linked else poisson_sample(EXACT, 1), uL=1, **QUICK)
    for name, draws in found.bootstrap(100, parametric=True, num_threads=1).items():
        assert draws.std() == pytest.approx(found.standard_errors[name], rel=0.2)
        assert draws.mean() == pytest.approx(found.values[name], abs=0.4 * found.standard_errors[name])


def test_simulated_loci_have_the_models_mean_and_wattersons_variance():
    graph, num_loci = epochs([1e4], []), 20
    model = Model(graph, options(N="demes.A.epochs.0.start_size"))
    data = expected_sfs(graph, {"A": 6}, uL=0.01).fold()
    found = fit(model, data, uL=0.01, **QUICK)
    spectra = found.simulate(150, num_loci=num_loci, num_threads=1)
    assert np.ma.mean(spectra, axis=0).compressed() == pytest.approx(data.compressed(), rel=0.08)
    theta, terms = 400 / num_loci, 1 / np.arange(1, 6)
    variance = num_loci * (theta * terms.sum() + theta**2 * terms @ terms)
    assert np.var([each.S() for each in spectra]) == pytest.approx(variance, rel=0.3)
    again = fit(model, data, uL=0.01, bootstraps=spectra, **QUICK)
    assert again.standard_errors["N"] == pytest.approx(1e4 * variance**0.5 / data.S(), rel=0.15)


def test_simulated_loci_keep_the_axes_and_ancient_samples():
    data = expected_sfs(MODEL.graph(TRUTH), {"B": 2, "A": 3}, sample_times={"B": 900}, uL=1)
    found = fit(MODEL, data, uL=1, fixed=TRUTH, random_seed=1)
    loci = {"num_loci": 200, "locus_length": 1e5, "recombination_rate": 1e-8}
    (spectrum,) = found.simulate(1, **loci, random_seed=1, num_threads=1)
    assert spectrum.pop_ids == data.pop_ids
    assert spectrum.compressed() == pytest.approx(data.compressed(), rel=0.2, abs=0.003 * data.S())
    with pytest.raises(InputError, match="give both"):
        found.simulate(1, num_loci=5, recombination_rate=1e-8)
    with pytest.raises(InputError, match="one neutral history"):
        mixed = TRUTH | {"size_class2": 0.1, "share_class2": 0.5}
        fit(MODEL, data, uL=1, locus_classes="size", fixed=mixed).simulate(1, num_loci=5)
