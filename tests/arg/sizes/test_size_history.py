import msprime
import numpy as np
import pytest

from tests.benchmarks.arg_scenarios import Scenario, infer, simulate
from tsneural import InputError
from tsneural.arg import infer_size_history
from tsneural.arg.sizes.summary import LOG_TIME_GRID, Inference, summarise, tally_nodes


def test_a_bottleneck_is_found():
    demography = msprime.Demography.isolated_model([20_000])
    demography.add_population_parameters_change(2000, initial_size=3000)
    demography.add_population_parameters_change(8000, initial_size=20_000)
    ts = infer(simulate(Scenario(demography, 8, 5e6), seed=81))
    low, median, high = infer_size_history(ts, random_seed=1).quantiles(times=[700, 4000, 30_000])
    np.testing.assert_allclose(np.log(median), np.log([20_000, 3000, 20_000]), atol=0.5)
    assert np.all(high / low < 5)


def test_a_saved_file_gives_the_fits_history(inferred, tmp_path):
    ts, fit = inferred
    ts.dump(tmp_path / "saved.trees")
    again = infer_size_history(tmp_path / "saved.trees", random_seed=fit.size_history.random_seed)
    np.testing.assert_array_equal(again.draws, fit.size_history.draws)


def test_less_data_gives_wider_bands_around_the_same_size(inferred):
    ts, fit = inferred
    part = ts.keep_intervals([[0, 2e5]]).simplify(range(10))
    times = np.geomspace(2000, 40_000, 8)
    wide, narrow = (
        np.log(h.quantiles(times=times)) for h in (infer_size_history(part, random_seed=1), fit.size_history)
    )
    assert np.mean(wide[2] - wide[0]) > 1.2 * np.mean(narrow[2] - narrow[0])
    for band in (wide, narrow):
        assert band[1].mean() == pytest.approx(np.log(1e4), abs=0.4)


def test_the_graph_and_the_plot_show_the_median(inferred):
    history = inferred[1].size_history
    deme = history.to_demes().demes[0]
    np.testing.assert_allclose([deme.size_at(time) for time in history.times], history.quantiles(0.5))
    assert history.to_demes(draw=3).demes[0].size_at(0) == pytest.approx(history.draws[3, 0])
    np.testing.assert_allclose(history.plot().lines[0].get_ydata(), history.quantiles(0.5))


def test_the_histogram_is_weighted_by_span_and_pairs(case):
    masked = np.array([[2e5, 7e5]])
    truth = case.truth.delete_sites(np.flatnonzero(np.abs(case.truth.sites_position - 4.5e5) < 2.5e5))
    inference = Inference(masked, 1.25e-8, 1.25e-8, 1.0, 0.0, 20, [0.0] * 4)
    summary, unit = summarise(tally_nodes(truth, np.log(truth.nodes_time + 1e-9), truth.samples(), inference))
    pair_time = truth.diversity(windows=[0, 2e5, 7e5, 1e6], mode="branch") @ [0.4, 0, 0.6] / 2
    assert unit * summary.statistics[: len(LOG_TIME_GRID)] @ np.exp(LOG_TIME_GRID) == pytest.approx(
        pair_time, rel=0.02
    )
    assert unit == pytest.approx(pair_time, rel=0.15)


def test_what_cannot_give_a_history_is_refused(case, inferred):
    ts, fit = inferred
    with pytest.raises(InputError, match="not written by Mainspring"):
        infer_size_history(case.truth)
    with pytest.raises(InputError, match="longer region"):
        infer_size_history(ts.keep_intervals([[0, 5000]]))
    with pytest.raises(InputError, match="generations ago"):
        fit.size_history.quantiles(times=[0])
    tables = ts.dump_tables()
    tables.metadata = {"tsneural": {"format_version": 99}}
    with pytest.raises(InputError, match="newer"):
        infer_size_history(tables.tree_sequence())
