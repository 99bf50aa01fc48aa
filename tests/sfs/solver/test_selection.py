import moments
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsneural
from tests.sfs.models import (
    CONSTANT,
    EVENTS,
    ROOTS,
    assert_jacobian_matches_differences,
    error,
    example_model,
    graph_of,
    options,
    poisson_sample,
)
from tests.sfs.solver.references import equilibrium_by_quadrature, forward_spectrum
from tsneural import InputError, Model, Solver, expected_sfs
from tsneural.demography.random import Ranges, random_graph
from tsneural.sfs.solver import strength

EXAMPLE = example_model().graph()


@pytest.mark.parametrize("n", [2, 30])
@pytest.mark.parametrize(
    ("gamma", "h"),
    [(-1e-3, 0.5), (-5, 0.1), (-1000, 0), (-300, 1), (-2e4, 0.5), (50, 0), (10, 1.3), (-100, -0.3)],
)
def test_equilibria_match_quadrature(n, gamma, h):
    spectrum = expected_sfs(CONSTANT, {"A": n}, gamma=gamma, h=h)
    assert error(spectrum, equilibrium_by_quadrature(n, gamma, h)) < 1e-5


@pytest.mark.parametrize(("gamma", "h"), [(-400, 0.1), (20, 0.9)])
def test_a_long_epoch_reaches_the_equilibrium_of_its_own_size(gamma, h):
    graph = graph_of("demes: [{name: A, epochs: [{start_size: 100, end_time: 30000}, {start_size: 500}]}]")
    spectrum = expected_sfs(graph, {"A": 12}, gamma=gamma, h=h)
    assert error(spectrum, 5 * equilibrium_by_quadrature(12, 5 * gamma, h)) < 1e-5


@pytest.mark.parametrize(
    "selection",
    [{"gamma": -3, "h": 0.2}, {"gamma": {"B": 2}}, {"s": {"_default": -2e-4, "A": 1e-4}, "h": {"B": 0.9}}],
)
def test_conventions_are_those_of_moments(selection):
    theirs = moments.Demes.SFS(EXAMPLE, samples={"B": 30, "A": 30}, theta=1, **selection).project([5, 4])
    assert error(expected_sfs(EXAMPLE, {"B": 5, "A": 4}, **selection), theirs) < 3e-3


def test_no_selection_is_the_neutral_solve():
    samples = {"A": 6, "B": 6}
    assert error(expected_sfs(EXAMPLE, samples, gamma=0, h=0.1), expected_sfs(EXAMPLE, samples)) < 1e-14


@pytest.mark.parametrize(
    ("text", "samples"), [(EVENTS, {"A": 2, "C_sampled_3000_0": 2}), (ROOTS, {"A": 3, "C": 2})]
)
def test_weak_selection_tends_to_the_neutral_spectrum(text, samples):
    assert (
        error(expected_sfs(graph_of(text), samples, gamma=1e-6), expected_sfs(graph_of(text), samples)) < 1e-4
    )


def test_several_roots_are_the_limit_of_an_old_split():
    demes = "{name: A, %s epochs: [{start_size: 300}]}, {name: B, %s epochs: [{start_size: 600}]}"
    rest = "]\nmigrations: [{source: A, dest: B, rate: 1e-3}, {source: B, dest: A, rate: 3e-4}]"
    roots = graph_of("demes: [" + demes % ("", "") + rest)
    root = "{name: X, epochs: [{start_size: 300, end_time: 1e5}]}, "
    split = graph_of("demes: [" + root + demes % (("ancestors: [X],",) * 2) + rest)
    spectra = [expected_sfs(g, {"A": 5, "B": 4}, gamma={"A": 1, "B": -1}, h=0.3) for g in (roots, split)]
    assert error(*spectra) < 1e-4


@pytest.mark.parametrize("selfing", [0, 0.6])
def test_spectra_match_a_forward_simulation(selfing):
    graph = graph_of(f"""
defaults: {{epoch: {{selfing_rate: {selfing}}}}}
demes:
- {{name: A, epochs: [{{start_size: 150}}]}}
- {{name: B, ancestors: [A], start_time: 120, epochs: [{{start_size: 250}}]}}
migrations: [{{source: B, dest: A, rate: 0.004}}, {{source: A, dest: B, rate: 0.002}}]
""")
    simulated = forward_spectrum(
        np.random.default_rng(1),
        sizes=[150, 250],
        migration=[0.004, 0.002],
        s=[-0.01, 0.004],
        h=[0.1, 0.8],
        selfing=selfing,
        samples=[4, 4],
        split=120,
        influx=6,
        generations=900,
    )
    samples, s = {"A": 4, "B": 4}, {"A": -0.01, "B": 0.004}
    assert error(expected_sfs(graph, samples, uL=1, s=s, h={"A": 0.1, "B": 0.8}), simulated) < 0.04
    assert error(expected_sfs(graph, samples, uL=1), simulated) > 0.15


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 3))
def test_random_models_agree_with_a_refined_solve_of_a_smaller_sample(seed, num_demes):
    rng = np.random.default_rng(seed)
    ranges = Ranges(size=(0.03, 3), linear_chance=0.3, pulse_chance=0.5, admixture_chance=0.5)
    graph = random_graph(rng, num_demes=num_demes, num_slices=3, ranges=ranges)
    reach = [1000, 30, 2][num_demes - 1]
    selection = {
        "gamma": {deme.name: reach * rng.uniform(-1, 0.2) for deme in graph.demes},
        "h": {deme.name: rng.uniform() for deme in graph.demes},
    }
    large, small = ({f"d{i}": n - i for i in range(num_demes)} for n in (6, 4))
    refined = Solver(graph, small, refinement=1, **selection).spectrum()
    assert error(expected_sfs(graph, large, uL=1, **selection).project([*small.values()]), refined) < 1e-3


def test_the_check_raises_a_degree_that_is_too_low(monkeypatch):
    monkeypatch.setattr(strength, "DEGREE_PER_ROOT_STRENGTH", 2.0)
    spectrum = expected_sfs(CONSTANT, {"A": 10}, gamma=-500)
    assert error(spectrum, equilibrium_by_quadrature(10, -500, 0.5)) < 1e-4
    monkeypatch.setattr(strength, "DEGREE_PER_ROOT_STRENGTH", 0.2)
    with pytest.raises(InputError, match="do not converge"):
        expected_sfs(CONSTANT, {"A": 10}, gamma=-500)


SELECTED = """
metadata: {tsneural: {%s: {_default: %s, B: %s}, h: 0.2, inbreeding: {A: 0.3}}}
demes:
- {name: X, epochs: [{start_size: 1000, end_time: 900, selfing_rate: 0.2}]}
- {name: A, ancestors: [X], epochs: [{start_size: 500, end_size: 2000}]}
- {name: B, ancestors: [X], epochs: [{start_size: 1500, selfing_rate: 0.5}]}
migrations: [{source: A, dest: B, rate: 5e-4}]
pulses: [{sources: [B], dest: A, time: 300, proportions: [0.2]}]
"""


@pytest.mark.parametrize(("field", "unit"), [("gamma", 1), ("s", 5e-4)])
def test_jacobians_match_central_differences(field, unit):
    places = options(
        a="demes.X.epochs.0.start_size",
        b="demes.X.epochs.0.end_time",
        c="demes.A.epochs.0.end_size",
        d="demes.B.epochs.0.start_size",
        e="migrations.0.rate",
        f="pulses.0.proportions.0",
        g=f"demes._default.-{field}",
        h=f"demes.B.{field}",
        i="demes._default.h",
        j="demes.A.inbreeding",
    )
    model = Model(graph_of(SELECTED % (field, -4 * unit, 2 * unit)), places)
    assert_jacobian_matches_differences(model, {"B": 4, "A": 6})


def test_jacobians_of_several_roots_match_central_differences():
    text = "metadata: {tsneural: {gamma: -2}}\ndefaults: {epoch: {start_size: 500}}\n"
    graph = graph_of(text + "demes: [{name: A}, {name: B}]\nmigrations: [{demes: [A, B], rate: 1e-3}]")
    places = options(a="demes.A.epochs.0.start_size", b="migrations.0.rate", c="demes.B.-gamma")
    assert_jacobian_matches_differences(Model(graph, places), {"A": 3, "B": 2})


@pytest.mark.parametrize("gamma", [0, -7])
def test_keywords_have_derivatives_too(gamma):
    def spectrum(shift=0, in_b=0, h=0.3, inbreeding=0.1):
        selection = {"_default": gamma + shift, "B": gamma + shift + in_b}
        return Solver(EXAMPLE, {"A": 4, "B": 4}, gamma=selection, h=h, inbreeding=inbreeding)

    values, rows = spectrum().jacobian(coefficients=["gamma", "gamma.B", "h", "inbreeding"])
    pairs = [
        (spectrum(shift=1e-3), spectrum(shift=-1e-3)),
        (spectrum(in_b=1e-3), spectrum(in_b=-1e-3)),
        (spectrum(h=0.301), spectrum(h=0.299)),
        (spectrum(inbreeding=0.101), spectrum(inbreeding=0.099)),
    ]
    for row, (up, down) in zip(rows, pairs, strict=True):
        difference = (up.spectrum() - down.spectrum()) / 2e-3
        assert row == pytest.approx(difference, rel=1e-4, abs=1e-5 * values.max())
    with pytest.raises(InputError, match="no coefficient 's'"):
        spectrum().jacobian(coefficients=["s"])


def test_fit_estimates_selection_dominance_and_inbreeding():
    text = "metadata: {tsneural: {gamma: %s, h: %s, inbreeding: %s}}\n"
    text += "demes: [{name: A, epochs: [{start_size: 1000, end_time: 400}, {start_size: 3000}]}]"
    data = poisson_sample(expected_sfs(graph_of(text % (-6, 0.2, 0.3)), {"A": 20}, uL=500), seed=1)
    places = options(strength="demes._default.-gamma", h="demes._default.h", F="demes.A.inbreeding")
    fit = tsneural.fit(
        Model(graph_of(text % (-2, 0.5, 0.1)), places), data, uL=500, num_starts=2, random_seed=1
    )
    assert fit.converged
    for name, truth in {"strength": 6, "h": 0.2, "F": 0.3}.items():
        assert abs(fit.values[name] - truth) < 4 * fit.standard_errors[name] < 0.2 * truth
    assert error(expected_sfs(fit.graph, {"A": 20}, uL=500), data) < 0.01


@pytest.mark.parametrize(
    ("graph", "keywords", "message"),
    [
        (CONSTANT, {"gamma": -1, "s": -1e-3}, "gamma or s, not both"),
        (CONSTANT, {"gamma": {"B": -1}}, "gamma names B"),
        (CONSTANT, {"gamma": np.nan}, "finite number"),
        (CONSTANT, {"s": [-1e-3]}, "finite number, or a dict"),
        (CONSTANT, {"gamma": -1, "h": "0.2"}, "h must be"),
        (CONSTANT, {"gamma": -1e12}, "too strong"),
        (CONSTANT, {"gamma": 1e300}, "too strong"),
        (CONSTANT, {"gamma": -300, "h": -0.3}, "polymorphic almost for ever"),
        (CONSTANT, {"gamma": 500, "h": 2}, "polymorphic almost for ever"),
        (EXAMPLE, {"gamma": -1e7}, "too strong"),
        (CONSTANT, {"gamma": -1, "engine": "neural"}, "only the spectrum's solver"),
    ],
)
def test_refusals_name_their_cause(graph, keywords, message):
    with pytest.raises(InputError, match=message):
        expected_sfs(graph, {"A": 4}, **keywords)
