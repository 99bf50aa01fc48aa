"""What tables, files and figures say of units, and of the data."""

import dataclasses
import itertools
import json

import demes
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.patches import PathPatch

from tests.benchmarks.sfs_models import ADMIXTURE, all_free
from tests.sfs.fitting.problems import SAMPLES, two_way_split
from tests.sfs.models import graph_of, options
from tsneural import Model, expected_sfs, fit, plot_fit
from tsneural.data import Observed

GRAPH = graph_of("""
time_units: years
generation_time: 25
demes:
- {name: A, epochs: [{start_size: 5000}]}
- {name: B, ancestors: [A], start_time: 50000, epochs: [{start_size: 1500}]}
migrations: [{demes: [A, B], rate: 2e-4}]
""")
PLACES = {"N": "demes.B.epochs.0.start_size", "T": "demes.B.start_time", "m": "migrations.0.rate"}
MODEL, DATA = Model(GRAPH, options(**PLACES)), expected_sfs(GRAPH, SAMPLES, uL=10)
RELATIVE = {"N": 0.3, "T": 0.2, "m": 2.0}  # as dadi and moments scale them


def column(table, position):
    return {line.split()[0]: float(line.split()[position]) for line in table.splitlines()[1:4]}


def test_with_uL_units_are_the_graphs():
    result = fit(MODEL, DATA, uL=10, fit_ancestral_misid=True, num_starts=1)
    assert result.units == {"N": "individuals", "T": "years", "m": "per generation", "p_misid": "proportion"}
    assert all(map(str.__contains__, result.summary().splitlines()[1:5], result.units.values(), strict=True))
    record = json.loads(result.to_json())
    assert (record["units"], record["relative"]) == (result.units, None)
    assert "elative" not in result.summary() + result.to_yaml() + demes.dumps(result.graph)


def test_without_uL_every_table_file_and_figure_is_relative(tmp_path):
    result = fit(MODEL, DATA, num_starts=1)
    assert result.values == pytest.approx({"N": 1500, "T": 50_000, "m": 2e-4}, rel=1e-3)
    assert column(result.summary(), 1) == pytest.approx(RELATIVE, rel=1e-3)
    assert "years" not in result.summary() and "individuals" not in result.summary()
    record = json.loads(result.to_json())
    assert record["values"] == result.values and record["units"]["T"] == "years (relative)"
    assert record["relative"]["values"] == pytest.approx(RELATIVE, rel=1e-3)
    assert record["relative"]["intervals"]["m"] == pytest.approx(1e4 * np.array(result.intervals["m"]))
    assert "placeholder" in result.graph.metadata["tsneural"]["relative"]

    axes = plot_fit(result).subfigs[0].axes[0]
    assert axes.get_ylabel() == "time ago (2 N_ref generations)"
    tubes = [patch for patch in axes.patches if isinstance(patch, PathPatch)]
    split = min(tube.get_path().vertices[:, 1].max() for tube in tubes)
    assert float(axes.yaxis.get_major_formatter()(split, 0)) == pytest.approx(0.2, rel=1e-3)
    assert axes.child_axes[0].get_xlim() == pytest.approx((0, 1))

    (tmp_path / "best.yaml").write_text(result.to_yaml())
    again = Model(tmp_path / "best.yaml", options(**PLACES))
    remarks = [fit(again, DATA, uL=uL, num_starts=1).to_yaml().count("# Relative") for uL in (None, 10)]
    assert remarks == [1, 0]

    posterior = result.posterior(random_seed=1, num_threads=1, num_draws=512)
    assert posterior.mean == pytest.approx(list(result.values.values()), rel=0.02)
    assert column(posterior.summary(), 3) == pytest.approx(RELATIVE, rel=0.02)
    assert posterior.as_dict()["relative"]["mean"] == pytest.approx(RELATIVE, rel=0.02)
    panel = posterior.plot_posterior(true_theta=result.values).axes[1]
    assert "N_ref" in panel.get_xlabel() and panel.lines[0].get_xdata()[0] == pytest.approx(0.2, rel=1e-3)
    plt.close("all")


def test_a_free_root_is_relative_to_what_is_held_fixed():
    model = Model(GRAPH, options(root="demes.A.epochs.0.start_size", **PLACES))
    result = fit(model, DATA, fixed={"T": 50_000}, num_starts=1)
    assert column(result.summary(), 1)["root"] == pytest.approx(5000, rel=1e-3)
    assert "individuals (relative)" in result.summary() and "holds fixed" in result.summary()


@pytest.mark.parametrize(
    "graph", [two_way_split(9e5, 1e-6, 1e-6, (1e4, 3e5, 2e5)), two_way_split(0.5, 1e-3, 1e-3, (10, 1, 2))]
)
def test_tick_labels_do_not_overlap(graph):
    model = all_free(graph)
    values = dict(zip(model.names, model.values, strict=True))
    figure = plot_fit(fit(model, expected_sfs(graph, SAMPLES, uL=1), uL=1, fixed=values))
    figure.draw_without_rendering()
    for axes in (*figure.axes, *figure.subfigs[0].axes[0].child_axes):
        for axis in (axes.xaxis, axes.yaxis):
            boxes = [label.get_window_extent() for label in axis.get_ticklabels() if label.get_text()]
            assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_masked_entries_are_left_out_of_the_plot_and_findings_are_shown():
    model = all_free(ADMIXTURE)
    spectrum = expected_sfs(ADMIXTURE, {"A": 4, "B": 4, "C": 4}, uL=1)
    mask = spectrum.mask | (np.indices(spectrum.shape).sum(axis=0) < 3)
    data = Observed(np.where(mask, 1e5, spectrum.data), mask, pop_ids=("A", "B", "C"))
    data = dataclasses.replace(data, findings=("masked counts under 3",))
    result = fit(model, data, uL=1, fixed=dict(zip(model.names, model.values, strict=True)))
    residuals = [axes.images[0].get_array() for axes in plot_fit(result).axes if axes.images][2::3]
    assert len(residuals) == 3 and np.nanmax(np.abs(residuals)) < 0.1
    assert "data: masked counts under 3" in result.summary()
    assert "masked counts under 3" in json.loads(result.to_json())["data"]["findings"]
