import dataclasses
import json

import demes
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from scipy import stats

from tsneural import InputError, Model
from tsneural.inference import Likelihood, Series, svgd

GRID = np.linspace(0, 4000, 9)


def series(mean):
    def predict(points):
        return stats.expon.cdf(GRID, scale=points[:, :1])

    return lambda: [Series("time", GRID, stats.expon.cdf(GRID, scale=mean), predict)]


@pytest.fixture(scope="module")
def posterior():
    builder = demes.Builder()
    builder.add_deme("A", epochs=[{"start_size": 900, "end_time": 50}, {"start_size": 800}])
    parameters = [
        {"name": f"N{i}", "values": [{"demes": {"A": {"epochs": {i: "start_size"}}}}]} for i in (0, 1)
    ]
    constraint = {"params": ["N0", "N1"], "constraint": "greater_than"}
    model = Model(builder.resolve(), {"parameters": parameters, "constraints": [constraint]})
    centre = np.array([1000, 950])
    likelihood = Likelihood(
        lambda x: (-((x - centre) ** 2).sum(axis=1) / 800, (centre - x) / 400), series=series(1000)
    )
    return svgd(likelihood, model.values, model=model, random_seed=1)


def test_demes_graphs_follow_the_draws_and_the_constraints(posterior):
    assert posterior.to_demes()["A"].epochs[0].start_size == posterior.median[0]
    sizes = np.array([[e.start_size for e in graph["A"].epochs] for graph in posterior.to_demes(20)])
    assert (sizes == posterior.draws[:20]).all()
    assert (posterior.draws[:, 0] > posterior.draws[:, 1]).all()
    with pytest.raises(InputError, match="not of a Model"):
        dataclasses.replace(posterior, model=None).to_demes()


def test_exports_hold_the_same_numbers(posterior):
    pytest.importorskip("arviz")
    values = posterior.to_arviz().posterior["N1"]
    assert values.dims == ("chain", "draw") and (values.values[0] == posterior.draws[:, 1]).all()
    record = json.loads(json.dumps(posterior.as_dict(), allow_nan=False))
    assert record["hpd95"]["N0"] == posterior.hpd()[0].tolist()


def test_the_predictive_gap_opens_when_the_data_disagree(posterior):
    (good,) = posterior.predictive_check()
    (bad,) = dataclasses.replace(posterior, series=series(2000)).predictive_check()
    assert good.gap < 0.005 and bad.gap == pytest.approx(0.25, abs=0.01)
    assert good.density == pytest.approx(good.observed_density, rel=0.02)
    with pytest.raises(InputError, match="no data to predict"):
        dataclasses.replace(posterior, series=None).predictive_check()


def test_the_trace_analysis_finds_drift_collapse_and_strays(posterior):
    def advice(history):
        return " ".join(dataclasses.replace(posterior, history=history).analyze_trace().advice)

    still = np.repeat(posterior.draws[None, :64], 20, axis=0)
    assert advice(still) == ""
    assert "still moving" in advice(still + 2 * np.arange(20)[:, None, None])
    assert "too close" in advice(posterior.mean + 0.3 * (still - posterior.mean))
    still[:, 0] += 500
    assert "strayed" in advice(still)


def test_plots_show_the_particles_and_the_truth(posterior, tmp_path):
    trace = posterior.plot_trace(true_theta={"N1": 950})
    assert trace.axes[1].lines[0].get_ydata() == [950, 950]
    assert (trace.axes[0].lines[0].get_ydata() == posterior.history[:, 0, 0]).all()
    panels = {"posterior": 2, "pairwise": 3, "convergence": 2, "trace_accel": 2, "ci": 2, "predictive": 3}
    for name, count in panels.items():
        assert len(getattr(posterior, f"plot_{name}")().axes) == count
    posterior.animate(max_frames=3).save(tmp_path / "svgd.gif", writer="pillow", dpi=30)
    with Image.open(tmp_path / "svgd.gif") as image:
        assert image.n_frames == 3
    plt.close("all")
