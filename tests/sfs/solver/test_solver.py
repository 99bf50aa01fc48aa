import moments
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sfs.models import (
    CONSTANT,
    EVENTS,
    ROOTS,
    assert_jacobian_matches_differences,
    assert_matches_msprime,
    error,
    example_model,
    graph_of,
    options,
)
from tsneural import InputError, Model, Solver, expected_sfs
from tsneural.demography.random import Ranges, random_graph
from tsneural.sfs.solver import program

SUCCESSION = """
defaults: {epoch: {start_size: 400}}
demes:
- {name: A, epochs: [{end_time: 500}]}
- {name: B, ancestors: [A], start_time: 1500, epochs: [{end_time: 500}]}
- {name: C, ancestors: [A, B], proportions: [0.7, 0.3], start_time: 500}
- {name: D, ancestors: [C], start_time: 300}
pulses: [{sources: [C], dest: D, time: 100, proportions: [1]}]
migrations: [{source: D, dest: C, rate: 2e-3, end_time: 100}]
"""


@pytest.mark.parametrize("n", [2, 20, 2000])
def test_equilibrium_is_theta_over_i(n):
    spectrum = expected_sfs(CONSTANT, {"A": n}, theta=3)
    assert isinstance(spectrum, moments.Spectrum)
    assert spectrum.mask.nonzero()[0].tolist() == [0, n]
    assert spectrum.compressed() == pytest.approx(3 / np.arange(1, n), rel=1e-6)
    assert expected_sfs(CONSTANT, {"A": n}, uL=0.5).compressed() == pytest.approx(
        1000 / np.arange(1, n), rel=1e-6
    )


@pytest.mark.parametrize(("start", "end"), [(100, 20_000), (20_000, 100)])
def test_linear_change_has_the_pair_time_of_its_closed_form(start, end):
    graph = graph_of(
        f"demes: [{{name: A, epochs: [{{start_size: 700, end_time: 9000}}, "
        f"{{start_size: {start}, end_size: {end}, size_function: linear}}]}}]"
    )
    slope = (start - end) / 9000
    survival = (start / end) ** (-1 / (2 * slope))
    mean_time = (survival * start - end) / (slope - 0.5) + survival * 1400
    assert Solver(graph, {"A": 2}).spectrum()[1] == pytest.approx(2 * mean_time, rel=1e-5)


def test_islands_have_the_pair_times_of_their_closed_form():
    graph = graph_of(
        "defaults: {epoch: {start_size: 300}}\ndemes: [{name: A}, {name: B}, {name: C}]\n"
        "migrations: [{demes: [A, B, C], rate: 1e-3}]"
    )
    assert Solver(graph, {"A": 2}).spectrum()[1] == pytest.approx(2 * 2 * 300 * 3)
    assert Solver(graph, {"A": 1, "C": 1}).spectrum()[0, 1] == pytest.approx(2 * 300 * 3 + 1 / 2e-3)


def test_large_blocks_of_the_equilibrium_are_solved_as_small_ones(monkeypatch):
    samples = {"A": 5, "B": 4, "C": 5}
    direct = expected_sfs(graph_of(ROOTS), samples)
    monkeypatch.setattr("tsneural.sfs.solver.equilibrium.MAX_FACTORISED", 0)
    assert error(expected_sfs(graph_of(ROOTS), samples), direct) < 1e-7


@pytest.mark.parametrize(
    ("text", "samples"),
    [
        (EVENTS, [("A", 2, None), ("B", 2, None), ("C", 2, None)]),
        (EVENTS, [("C", 3, None), ("A", 2, 12000)]),
        (ROOTS, [("C", 2, None), ("A", 2, None), ("A", 1, 400)]),
        (SUCCESSION, [("D", 3, None), ("C", 2, None)]),
    ],
)
def test_spectra_match_msprime(text, samples):
    assert_matches_msprime(graph_of(text), samples, replicates=4000)


def test_moments_converges_on_the_solver_as_its_samples_grow():
    graph = example_model().graph({"m": 3e-4})
    ours = expected_sfs(graph, {"B": 6, "A": 8})
    errors = [
        error(moments.Demes.SFS(graph, samples={"B": n, "A": n}, theta=1, dt_fac=0.005).project([6, 8]), ours)
        for n in (8, 32)
    ]
    assert errors[1] < min(errors[0] / 20, 1e-3)


def test_five_demes_sum_to_their_margins():
    ranges = Ranges(
        size=(0.3, 3), duration=(0.02, 0.2), migration=(0.1, 2), pulse_chance=1, admixture_chance=0.5
    )
    graph = random_graph(np.random.default_rng(1), num_demes=5, num_slices=5, ranges=ranges)
    whole = Solver(graph, {"d3": 1, "d0": 2, "d4": 2, "d1": 1, "d2": 1}).spectrum()
    assert error(whole.sum(axis=(0, 3, 4)), Solver(graph, {"d0": 2, "d4": 2}).spectrum()) < 1e-6


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_random_spectra_are_positive_accurate_and_consistent_under_projection(seed, num_demes):
    ranges = Ranges(linear_chance=0.3, pulse_chance=0.5, admixture_chance=0.5)
    graph = random_graph(np.random.default_rng(seed), num_demes=num_demes, num_slices=3, ranges=ranges)
    large, small = ({f"d{i}": n - i for i in range(num_demes)} for n in (8, 4))
    spectrum = expected_sfs(graph, large)
    assert np.isfinite(spectrum.data).all()
    assert (spectrum.data > 0).all()
    exact = Solver(graph, small, refinement=2).spectrum() / 4e4
    assert error(spectrum.project(list(small.values())), exact) < 5e-3


def test_fast_exchange_behaves_as_one_deme_of_the_joint_size():
    graph = example_model().graph(
        {"N_A": 1000, "N_B_start": 1000, "N_B_end": 1000, "T_split": 50_000, "m": 0.1}
    )
    assert Solver(graph, {"A": 5}).spectrum()[1:-1] == pytest.approx(8000 / np.arange(1, 5), rel=0.02)


@pytest.mark.parametrize(
    ("text", "places", "samples"),
    [
        (
            EVENTS.replace("end_size: 400", "end_size: 400, size_function: linear"),
            options(
                a="demes.X.epochs.0.start_size",
                b="demes.X.epochs.0.end_time",
                c="demes.A.epochs.0.end_size",
                d="demes.A.epochs.0.end_time",
                e="demes.C.start_time",
                f="demes.C.proportions.1",
                g="demes.C.epochs.0.start_size",
                h="migrations.0.rate",
                i="migrations.0.end_time",
                j="pulses.0.time pulses.1.time",
                k="pulses.0.proportions.0",
                l="pulses.0.proportions.1",
                m="demes.B.epochs.0.end_time",
            ),
            {"A": 2, "B": 1, "C": 2},
        ),
        (
            ROOTS,
            options(a="demes.B.epochs.0.start_size", b="migrations.0.rate", c="demes.B.epochs.0.end_time"),
            {"A": 3, "C": 2},
        ),
        (
            SUCCESSION,
            options(a="demes.B.start_time", b="demes.B.epochs.0.start_size", c="demes.C.proportions.0"),
            {"C": 5},
        ),
    ],
)
def test_jacobians_match_central_differences(tmp_path, monkeypatch, text, places, samples):
    (tmp_path / "model.yaml").write_text(text if "time_units" in text else "time_units: generations" + text)
    model = Model(tmp_path / "model.yaml", places)
    jacobian = assert_jacobian_matches_differences(model, samples)
    monkeypatch.setattr(program, "WORKING_BYTES", 0)  # one tangent at a time
    assert Solver(model, samples).jacobian()[1] == pytest.approx(jacobian, rel=1e-9, abs=1e-9)


def test_an_ancient_axis_carries_its_time_in_its_name():
    spectrum = expected_sfs(graph_of(EVENTS), {"A": 2, "C": 2}, sample_times={"A": 2500.5})
    assert spectrum.pop_ids == ["A_sampled_2500_5", "C"]
    assert error(expected_sfs(graph_of(EVENTS), dict.fromkeys(spectrum.pop_ids, 2)), spectrum) == 0


def islands(count, migration="rate: 1e-3"):
    names = [f"d{i}" for i in range(count)]
    listed = ", ".join(f"{{name: {name}, epochs: [{{start_size: 100}}]}}" for name in names)
    return graph_of(f"demes: [{listed}]\nmigrations: [{{demes: {names}, {migration}}}]")


@pytest.mark.parametrize(
    ("graph", "samples", "message"),
    [
        (islands(2, "rate: 1e-3, start_time: 500"), {"d0": 2}, "can never meet"),
        (islands(2, "rate: 0"), {"d0": 1, "d1": 1}, "can never meet"),
        (islands(12), {"d0": 10, "d1": 10}, "too large for memory"),
        (islands(3), {"d0": 500, "d1": 500, "d2": 500}, "too large"),
        (CONSTANT, {"A": 10**9}, "too large"),
        (graph_of("demes: [{name: A, epochs: [{start_size: 5, cloning_rate: 0.1}]}]"), {"A": 2}, "cloning"),
        (example_model().graph({"T_split": 1e9, "m": 0.5}), {"A": 2}, "this extreme"),
        (CONSTANT, {"B": 2}, "no deme called B"),
        (CONSTANT, {"A": 1}, "at least two genomes"),
        (CONSTANT, {"A": 2.5}, "whole number"),
        (graph_of(EVENTS), {"C_sampled_20000_0": 2}, "lives from 15000 to 0"),
    ],
)
def test_refusals_name_their_cause(graph, samples, message):
    with pytest.raises(InputError, match=message):
        expected_sfs(graph, samples)


def test_a_root_that_no_lineage_reaches_is_ignored():
    assert expected_sfs(islands(2, "rate: 0"), {"d1": 3}).compressed() == pytest.approx([1, 0.5])
