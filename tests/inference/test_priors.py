import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tsneural import InputError
from tsneural.inference import ExpRegularization, ExpStepSize, GaussPrior, HalfCauchyPrior, LogGaussPrior
from tsneural.inference.priors import wide_prior

PAIRS = [
    (GaussPrior(3, 2), stats.norm(3, 2)),
    (LogGaussPrior(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (HalfCauchyPrior(4), stats.halfcauchy(scale=4)),
    (wide_prior(1, 0.1, 10), stats.loguniform(0.1, 10)),
    (wide_prior(1, 0, 10), stats.uniform(0, 10)),
]


@pytest.mark.parametrize(("prior", "reference"), PAIRS)
def test_density_derivative_and_quantiles_match_scipy(prior, reference):
    x = np.array([0.2, 1.5, 9.0])
    assert prior.log_density(x) == pytest.approx(reference.logpdf(x))
    assert prior(x) == pytest.approx(reference.logpdf(x).sum())
    derivative = (reference.logpdf(x + 1e-6) - reference.logpdf(x - 1e-6)) / 2e-6
    assert prior.derivative(x) == pytest.approx(derivative, rel=1e-6, abs=1e-8)
    assert prior.quantile(0.3) == pytest.approx(reference.ppf(0.3))


@settings(derandomize=True)
@given(st.floats(1e-6, 1e6), st.floats(1.1, 1e3), st.floats(0.05, 0.999))
def test_an_interval_holds_its_probability(low, ratio, prob):
    high = low * ratio
    for prior in GaussPrior(ci=[low, high], prob=prob), LogGaussPrior(ci=[low, high], prob=prob):
        assert [prior.quantile((1 - prob) / 2), prior.quantile((1 + prob) / 2)] == pytest.approx([low, high])
    assert HalfCauchyPrior(ci=high, prob=prob).quantile(prob) == pytest.approx(high)


@pytest.mark.parametrize(
    "make",
    [
        lambda: GaussPrior(),
        lambda: GaussPrior(1, 2, ci=[0, 1]),
        lambda: GaussPrior(1, 0),
        lambda: GaussPrior(ci=[2, 1]),
        lambda: GaussPrior(ci=[0, 1], prob=95),
        lambda: LogGaussPrior(ci=[0, 1]),
        lambda: HalfCauchyPrior(ci=[0, 1]),
        lambda: HalfCauchyPrior(1, ci=2),
        lambda: ExpStepSize(-1, 0.1),
        lambda: ExpRegularization(1, 0, tau=0),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(InputError):
        make()


def test_schedules_decay_from_first_to_last():
    schedule = ExpStepSize(first_step=0.5, last_step=0.1, tau=10)
    assert [schedule(0), schedule(10), schedule(10_000)] == pytest.approx([0.5, 0.1 + 0.4 / np.e, 0.1])


def test_plots_draw_the_density_and_the_schedule():
    import matplotlib.pyplot as plt

    for prior, _ in PAIRS[:3]:
        ax = prior.plot()
        x, y = ax.lines[0].get_data()
        assert np.trapezoid(y, np.log(x) if ax.get_xscale() == "log" else x) == pytest.approx(0.99, abs=1e-3)
    x, y = ExpRegularization(2, 0, tau=5).plot(20).lines[0].get_data()
    assert y == pytest.approx(2 * np.exp(-x / 5))
    plt.close("all")
