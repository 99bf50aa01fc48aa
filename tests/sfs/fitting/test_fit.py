import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import moments
import msprime
import numpy as np
import pytest
from scipy import stats

from tests.sfs.fitting.problems import SAMPLES, linked, two_way_split
from tests.sfs.models import EXAMPLES, TRUTH, example_model, graph_of, options, poisson_sample
from tsneural import InputError, Model, expected_sfs, fit, likelihood_ratio_test, plot_fit, swap_in
from tsneural.data import build_sfs
from tsneural.sfs.fitting import search

MODEL = example_model()


def exact(uL=1.0, **values):
    return expected_sfs(MODEL.graph(TRUTH | values), SAMPLES, uL=uL)


def bounded(name, **bounds):
    places = options(N_A="demes.A.epochs.0.start_size", T_split="demes.B.start_time", m="migrations.0.rate")
    next(entry for entry in places["parameters"] if entry["name"] == name).update(bounds)
    return Model(MODEL.graph({"N_B_start": 1500, "N_B_end": 15000}), places)


def test_exact_data_give_back_the_truth_whatever_the_order_of_axes():
    result = fit(MODEL, exact().swap_axes(0, 1), uL=1, random_seed=1)
    assert result.converged
    assert result.values == pytest.approx(TRUTH, rel=2e-3)
    assert result.graph["B"].start_time == result.values["T_split"]
    assert result.notes == result.at_bounds == result.unidentifiable == []
    assert result.numerical_error < 0.01
    assert result.theta == pytest.approx(4e4, rel=1e-3)


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("uL", [None, 1.1])
def test_likelihoods_equal_moments(folded, uL):
    data = poisson_sample(exact(), 1)
    data.mask[1, 0] = data.mask[2, 3] = True
    data = data.fold() if folded else data
    result = fit(MODEL, data, uL=uL, fixed=TRUTH)
    theirs = moments.Inference.ll(exact(uL), data) if uL else moments.Inference.ll_multinom(exact(), data)
    assert result.log_likelihood == pytest.approx(theirs, abs=0.02)
    assert result.log_likelihood == pytest.approx(moments.Inference.ll(result.spectrum, data), abs=1e-8)


def test_misidentification_is_recovered():
    data = moments.Misc.flip_ancestral_misid(exact(), 0.04)
    data.pop_ids = list(SAMPLES)
    result = fit(MODEL, data, uL=1, fit_ancestral_misid=True, num_starts=2, random_seed=1)
    assert result.values == pytest.approx(TRUTH | {"p_misid": 0.04}, rel=3e-3)
    with pytest.raises(InputError, match="folded"):
        fit(MODEL, data.fold(), fit_ancestral_misid=True)


def test_events_change_order_while_fitting():
    text = (
        "demes: [{name: A, epochs: [{start_size: 1000, end_time: %d}, {start_size: 4000}]},"
        " {name: B, ancestors: [A], start_time: %d, epochs: [{start_size: 900}]}]"
    )
    places = options(T_size="demes.A.epochs.0.end_time", T_split="demes.B.start_time")
    data = expected_sfs(graph_of(text % (300, 800)), SAMPLES, uL=10)
    for start in ((900, 200), (500, 500)):
        result = fit(Model(graph_of(text % start), places), data, uL=10, num_starts=1)
        assert result.values == pytest.approx({"T_size": 300, "T_split": 800}, rel=1e-3)
    places["constraints"] = [{"params": ["T_size", "T_split"], "constraint": "greater_than"}]
    held = fit(Model(graph_of(text % (900, 200)), places), data, uL=10, random_seed=1)
    assert 0 < held.values["T_size"] - held.values["T_split"] < 1
    assert "T_size must be greater than T_split" in held.summary()
    assert fit(held.model, data, uL=10, fixed={"T_split": 2000}, num_starts=1).values["T_size"] > 2000


def test_standard_errors_equal_those_of_moments():
    data = poisson_sample(exact(), 2)
    bootstraps = [poisson_sample(data, seed) for seed in range(60)]
    plain, adjusted = (
        fit(MODEL, data, fixed={"N_A": 1e4}, bootstraps=b, num_starts=1) for b in (None, bootstraps)
    )
    function = swap_in(MODEL, SAMPLES)
    arguments = {
        "func_ex": lambda p, ns: function([1e4, *p], ns),
        "p0": list(plain.values.values())[1:],
        "data": data,
    }
    for result, theirs in (
        (plain, moments.Godambe.FIM_uncert(**arguments)),
        (adjusted, moments.Godambe.GIM_uncert(all_boot=bootstraps, **arguments)),
    ):
        assert list(result.standard_errors.values()) == pytest.approx([0, *theirs[:-1]], rel=0.02)
    assert (plain.error_method, adjusted.error_method) == (
        "assuming unlinked sites",
        "Godambe, from 60 bootstraps",
    )


def test_blocks_give_intervals_tests_and_aic_that_allow_for_linkage():
    model, spectrum = bounded("m"), exact()
    scores, statistics, penalties = [], [], []
    for seed in range(100):
        data = linked(seed, spectrum)
        full, simple = (
            fit(model, data, uL=1, fixed=fixed, num_starts=1) for fixed in ({}, {"m": TRUTH["m"]})
        )
        scores += [(value - TRUTH[name]) / full.standard_errors[name] for name, value in full.values.items()]
        statistics.append(likelihood_ratio_test(full, simple).statistic)
        penalties.append(full.aic + 2 * full.log_likelihood)
    assert np.std(scores) == pytest.approx(1, abs=0.15)
    assert np.mean(statistics) == pytest.approx(1, abs=0.35)
    assert np.mean(penalties) == pytest.approx(2 * 3 * 5, rel=0.1)


def test_refitted_bootstraps_spread_as_the_standard_errors_say():
    result = fit(bounded("m"), linked(1, exact()), uL=1, num_starts=1, random_seed=1)
    estimates = result.bootstrap(num_threads=1)
    assert {name: draws.std() for name, draws in estimates.items()} == pytest.approx(
        result.standard_errors, rel=0.2
    )
    assert result.bootstrap(5, num_threads=2)["m"].tolist() == estimates["m"][:5].tolist()
    with pytest.raises(InputError, match="no blocks"):
        fit(MODEL, exact(), fixed=TRUTH).bootstrap()


def test_a_migrant_among_the_samples_widens_the_error_of_migration():
    """Its ancestry is alike in every block, so the blocks alone see nothing."""
    ts = msprime.sim_ancestry(
        {"A": 7, "B": 6},
        demography=msprime.Demography.from_demes(MODEL.graph(TRUTH)),
        sequence_length=4e6,
        recombination_rate=1e-8,
        random_seed=1,
    )
    ts = msprime.sim_mutations(ts, rate=5e-8, random_seed=1)
    data = build_sfs(ts, {f"tsk_{i}": "A" if i < 6 else "B" for i in range(13)})
    full, blind = (
        fit(bounded("m"), each, uL=0.2, num_starts=1, random_seed=1)
        for each in (data, dataclasses.replace(data, contrasts=None))
    )
    assert full.values == pytest.approx(blind.values)
    distances = [np.log(f.values["m"] / TRUTH["m"]) / f.uncertainty.relative_errors[2] for f in (full, blind)]
    assert distances[0] < 2.5 < 5 < distances[1]
    assert "tell individuals apart" in blind.summary()
    assert "tell individuals apart" not in full.summary()
    spread = np.log(full.bootstrap(60, num_threads=1)["m"]).std()
    assert spread == pytest.approx(full.uncertainty.relative_errors[2], rel=0.4)


def test_ratio_test_at_a_bound_and_as_the_hosts_scale_it():
    data = poisson_sample(exact(m=3e-6), 3)
    bootstraps = [poisson_sample(data, seed) for seed in range(40)]
    full = fit(bounded("m"), data, uL=1, bootstraps=bootstraps, num_starts=1)
    without = graph_of(
        "demes: [{name: A, epochs: [{start_size: 6000}]},"
        " {name: B, ancestors: [A], start_time: 1500, epochs: [{start_size: 1500, end_size: 15000}]}]"
    )
    simple = fit(
        Model(without, options(N_A="demes.A.epochs.0.start_size", T_split="demes.B.start_time")),
        data,
        uL=1,
        random_seed=1,
    )
    test = likelihood_ratio_test(full, simple)
    assert test.p_value == pytest.approx(moments.Godambe.sum_chi2_ppf(test.statistic, (0.5, 0.5)), abs=1e-12)
    function = swap_in(full.model, SAMPLES)
    scale = moments.Godambe.LRT_adjust(
        lambda p, ns: 4 * p[0] * function([p[0], p[1], p[2] * 1e-6], ns),
        bootstraps,
        [*simple.values.values(), 0],
        data,
        [2],
        multinom=False,
        check_hessian=False,
    )
    assert test.host_statistic == pytest.approx(
        2 * scale * (full.log_likelihood - simple.log_likelihood), rel=0.03
    )
    with pytest.raises(InputError, match="not nested"):
        likelihood_ratio_test(full, simple, nested={"m": 1e-3})
    with pytest.raises(InputError, match="full model first"):
        likelihood_ratio_test(simple, full)
    with pytest.raises(InputError, match="same data"):
        likelihood_ratio_test(full, fit(simple.model, exact(), uL=1, num_starts=1))


def test_a_ratio_test_ties_parameters():
    def model(**rates):
        return Model(two_way_split(2e3, 1e-4, 1e-4), options(T="demes.R.epochs.0.end_time", **rates))

    free = model(m0="migrations.0.rate", m1="migrations.1.rate")
    tied, renamed = (model(**{name: "migrations.0.rate migrations.1.rate"}) for name in ("m0", "m"))
    statistics = []
    for seed in range(50):
        data = linked(seed, expected_sfs(free.graph(), SAMPLES, uL=1))
        full, simple = (fit(each, data, uL=1, num_starts=1, num_threads=1) for each in (free, tied))
        test = likelihood_ratio_test(full, simple, nested={"m1": "m0"})
        statistics.append(test.statistic)
    assert np.mean(statistics) == pytest.approx(1, abs=0.4)
    assert (test.degrees_of_freedom, test.inflation) == (1, pytest.approx(5, rel=0.5))
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1))
    assert likelihood_ratio_test(full, simple, nested={"m0": "m1"}) == test
    other = likelihood_ratio_test(full, fit(renamed, data, uL=1, num_starts=1), nested={"m0": "m", "m1": "m"})
    assert (other.degrees_of_freedom, other.p_value) == (1, pytest.approx(test.p_value))
    data = expected_sfs(free.graph({"m1": 3e-4}), SAMPLES, uL=1)
    full, simple = (fit(each, data, uL=1, num_starts=1, num_threads=1) for each in (free, tied))
    assert likelihood_ratio_test(full, simple, nested={"m1": "m0"}).p_value < 1e-6
    for nested, message in [({"m1": "m9"}, "name of a parameter"), ({"m0": "T"}, "needs one parameter")]:
        with pytest.raises(InputError, match=message):
            likelihood_ratio_test(full, simple, nested=nested)


def test_parameters_on_bounds_are_named():
    for side, bound in [("lower", 4321.1), ("upper", 1777.7), ("upper", 2000)]:
        places = options(N_A="demes.A.epochs.0.start_size", T_split="demes.B.start_time")
        places["parameters"][1][f"{side}_bound"] = bound
        start = MODEL.graph(TRUTH | {"T_split": 5000 if side == "lower" else 1000})
        result = fit(Model(start, places), exact(), uL=1, random_seed=1)
        assert (result.at_bounds, result.values["T_split"]) == (["T_split"], bound)
    assert json.loads(result.to_json())["standard_errors"]["T_split"] is None
    isolated = exact(m=0)
    isolated[1:-1, 1:-1] *= 0.8
    result = fit(bounded("m"), isolated, uL=1, fixed={"T_split": 3000}, random_seed=1)
    assert result.at_bounds == ["m"]
    assert result.values["m"] == result.intervals["m"][0] == 0 < result.intervals["m"][1] < 1e-5
    assert 0 < result.graph.migrations[0].rate < 1e-8


def test_a_parameter_that_starts_with_no_effect_is_revived():
    model = Model(MODEL.graph(TRUTH | {"m": 1e-15}), options(m="migrations.0.rate"))
    assert fit(model, exact(), uL=1, num_starts=1).values["m"] == pytest.approx(1e-4, rel=1e-3)


def test_unidentifiable_parameters_are_named():
    assert fit(MODEL, exact(), random_seed=1).unidentifiable == MODEL.names  # nothing sets the scale
    graph = graph_of("demes: [{name: A, epochs: [{start_size: 900, end_time: 90000}, {start_size: 1000}]}]")
    model = Model(graph, options(old="demes.A.epochs.0.start_size", new="demes.A.epochs.1.start_size"))
    result = fit(model, expected_sfs(graph, {"A": 10}, uL=5), uL=5, random_seed=1)
    assert result.unidentifiable == ["old"]
    assert result.standard_errors["new"] < 10
    assert "cannot identify old" in result.summary()


def test_the_other_diagnostics_fire(monkeypatch):
    data = poisson_sample(exact(), 4)
    stopped = fit(MODEL, data, uL=1, max_iterations=1, num_starts=3, screen=None, random_seed=1)
    assert not stopped.converged
    assert "still climbing" in stopped.summary()
    assert "only one start" in stopped.summary()
    assert "all but rules out" in fit(MODEL, data, uL=1, fixed=TRUTH | {"m": 0, "T_split": 1e6}).summary()
    assert "themselves rough" in fit(MODEL, linked(1, exact(), count=5), uL=1, num_starts=1).summary()
    strangers = [poisson_sample(exact(m=2e-4), seed) for seed in range(40)]
    assert "not centred" in fit(MODEL, data, uL=1, bootstraps=strangers, num_starts=1).summary()
    monkeypatch.setattr(search, "HARMLESS_ERROR", 0)
    assert "finest resolution" in fit(MODEL, data, uL=1, num_starts=1).summary()


@pytest.mark.parametrize("screen", [None, "solver", "neural"])
def test_every_way_of_screening_starts_finds_the_optimum(screen):
    result = fit(MODEL, exact(), uL=1, screen=screen, num_starts=3, random_seed=1)
    assert np.ptp(result.start_log_likelihoods) < 0.1


def test_more_data_get_a_finer_solver():
    coarse, fine = (fit(MODEL, exact(uL), uL=uL, num_starts=1) for uL in (1, 1e6))
    assert coarse.objective.source.refinement == 0 < fine.objective.source.refinement


def test_a_seed_gives_one_result_on_any_executor_and_after_an_interruption(tmp_path, monkeypatch):
    data = poisson_sample(exact(), 5)
    serial = fit(MODEL, data, uL=1, random_seed=7, num_threads=1)
    with ThreadPoolExecutor(3) as executor:
        assert fit(MODEL, data, uL=1, random_seed=7, executor=executor).to_json() == serial.to_json()
    started, run_start = [], search._run_start

    def interrupted_once(objective, settings, index):
        started.append(index)
        if len(started) == 4:
            raise KeyboardInterrupt
        return run_start(objective, settings, index)

    monkeypatch.setattr(search, "_run_start", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        fit(MODEL, data, uL=1, num_threads=1, checkpoint=tmp_path)
    resumed = fit(MODEL, data, uL=1, num_threads=1, checkpoint=tmp_path)
    assert started == [0, 1, 2, 3, 3, 4, 5, 6, 7]
    assert resumed.to_json() == fit(MODEL, data, uL=1, random_seed=resumed.random_seed).to_json()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": moments.Spectrum(np.ones((3, 3)))}, "does not name its 2 axes"),
        ({"data": moments.Spectrum(np.ones(5))}, "one unnamed deme, .* A, B; .* --samples"),
        ({"data": moments.Spectrum(np.ones((3, 3)), pop_ids=["A", "Z"])}, "no deme called Z"),
        ({"data": moments.Spectrum(np.zeros((3, 3)), pop_ids=["A", "B"])}, "no variable site"),
        ({"fixed": {"M": 0}}, "cannot fix M"),
        ({"fixed": {"N_A": 0}}, "N_A must be positive"),
        ({"uL": -1}, "uL must be a positive"),
        ({"mutation_rate": 1e-8}, "all-sites VCF"),
        ({"screen": "best"}, "screen must be"),
    ],
)
def test_bad_arguments_name_their_fault(arguments, message):
    with pytest.raises(InputError, match=message):
        fit(MODEL, **{"data": exact(), **arguments})


def test_the_shipped_example_covers_its_truth():
    result = fit(MODEL, EXAMPLES / "two_demes.fs", uL=0.5, random_seed=1)
    assert result.error_method == "Godambe, from 40 blocks"
    assert all(abs(result.values[name] - TRUTH[name]) < 3 * result.standard_errors[name] for name in TRUTH)


@pytest.mark.parametrize("engine", ["solver", "neural"])
def test_the_posterior_agrees_with_godambes_errors(engine, monkeypatch):
    monkeypatch.setattr("tsneural.sfs.fitting.posterior.NUM_STEPS", 400)
    monkeypatch.setattr("tsneural.sfs.fitting.posterior.NUM_EXAMPLES", 1000)
    result = fit(MODEL, linked(1, exact(4)), uL=4, fixed={"N_B_end": 15_000}, num_starts=1)
    posterior = result.posterior(engine=engine, random_seed=1, num_threads=1)
    errors = np.array(list(result.standard_errors.values()))
    assert posterior.converged
    assert posterior.sd == pytest.approx(errors, rel=0.15, abs=1e-6)
    assert (abs(posterior.mean - list(result.values.values())) <= 0.3 * errors + 1e-6).all()


def test_the_posterior_is_the_same_on_any_number_of_threads():
    result = fit(MODEL, linked(1, exact(4)), uL=4, num_starts=1)
    one, three = (result.posterior(random_seed=1, num_threads=count).draws for count in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_the_plot_shows_data_model_and_residuals():
    data = poisson_sample(exact(), 6).fold()
    result = fit(MODEL, data, uL=1, num_starts=1)
    shown = [axes.images[0].get_array() for axes in plot_fit(result).axes if axes.images]
    assert shown[0].compressed() == pytest.approx(data.compressed())
    assert shown[1].compressed() == pytest.approx(result.spectrum.compressed())
    assert shown[2].compressed() == pytest.approx(
        ((data - result.spectrum) / np.sqrt(result.spectrum)).compressed()
    )
