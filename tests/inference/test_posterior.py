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


def test_a_models_posterior_gives_units(posterior):
    assert posterior.units == posterior.as_dict()["units"] == {"N0": "individuals", "N1": "individuals"}
    assert posterior.summary().splitlines()[1].endswith("individuals")


def test_exports_hold_the_same_numbers(posterior):
    pytest.importorskip("arviz")
    values = posterior.to_arviz().posterior["N1"]
    assert values.dims == ("chain", "draw") and (values.values[0] == posterior.draws[:, 1]).all()
    record = json.loads(json.dumps(posterior.as_dict(), allow_nan=False))
    assert record["hpd95"]["N0"] == posterior.hpd()[0].tolist()


def test_draws_that_linkage_takes_past_a_constraint_are_counted(posterior):
    """N0 - N1 is 50 with an SD of 28, which linkage widens to 85: about a quarter then falls below 0."""
    centre, unit = np.array([1000, 950]), np.eye(2) / 400
    likelihood = Likelihood(
        lambda x: (-((x - centre) ** 2).sum(axis=1) / 800, (centre - x) / 400),
        linkage=lambda _: (unit, unit + np.array([[4, -4], [-4, 4]]) / 400),
        temper=False,
    )
    linked = svgd(likelihood, centre, model=posterior.model, random_seed=1)
    assert linked.check.num_dropped / len(linked.draws) == pytest.approx(0.25, abs=0.04)
    assert f"{linked.check.num_dropped:,} of 4,096" in linked.summary()
    assert (linked.draws[:, 0] > linked.draws[:, 1]).all() and not posterior.check.num_dropped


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


def drawn(ax):
    return [np.asarray(line.get_ydata(), float) for line in ax.lines]


def test_the_trace_plots_draw_the_particles_paths(posterior):
    paths = posterior.history[:, :, 1]
    truth, *particles, mean = drawn(posterior.plot_trace(true_theta={"N1": 950}).axes[1])
    assert truth == pytest.approx([950, 950])
    assert np.transpose(particles) == pytest.approx(paths) and mean == pytest.approx(paths.mean(axis=1))
    assert drawn(posterior.plot_ci(prob=0.8).axes[1])[1] == pytest.approx(posterior.hpd(0.8)[1])

    # Particles that start one SD away, twice too spread, and halve their distance at each step.
    final = posterior.draws[:512]
    gaps = 0.5 ** np.arange(12)[:, None, None] * (posterior.sd + final - posterior.mean)
    known = dataclasses.replace(posterior, history=final + gaps)
    offset, spread = (drawn(ax)[1] for ax in known.plot_convergence().axes)
    assert offset == pytest.approx(0.5 ** np.arange(12), abs=0.15)
    assert spread == pytest.approx(1 + 0.5 ** np.arange(12), rel=0.1)
    speed, acceleration = (drawn(ax)[1] for ax in known.plot_trace_accel().axes)
    assert speed == pytest.approx(2**0.5 * 0.5 ** np.arange(1, 12), rel=0.1)
    assert acceleration == pytest.approx(speed[1:])
    plt.close("all")


def test_the_other_plots_draw_the_posterior(posterior, tmp_path):
    *bars, interval = posterior.plot_posterior().axes[1].patches
    assert [bar.get_height() for bar in bars] == np.histogram(posterior.draws[:, 1], 40)[0].tolist()
    assert [interval.get_x(), interval.get_x() + interval.get_width()] == pytest.approx(posterior.hpd()[1])
    cloud, particles, truth = posterior.plot_pairwise(true_theta=[1000, 950]).axes[1].lines
    assert cloud.get_xydata() == pytest.approx(posterior.draws[:1500])
    assert particles.get_xydata() == pytest.approx(posterior.particles)
    assert truth.get_xydata()[0] == pytest.approx([1000, 950])
    data, model = drawn(dataclasses.replace(posterior, series=series(2000)).plot_predictive().axes[1])
    assert data == pytest.approx(stats.expon.cdf(GRID, scale=2000))
    assert model == pytest.approx(stats.expon.cdf(GRID, scale=1000), abs=0.005)
    posterior.animate(max_frames=3).save(tmp_path / "svgd.gif", writer="pillow", dpi=30)
    with Image.open(tmp_path / "svgd.gif") as image:
        assert image.n_frames == 3
    plt.close("all")
