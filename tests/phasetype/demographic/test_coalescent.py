import demes
import msprime
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import tsneural
from tsneural import InputError
from tsneural.demography.random import Ranges, random_graph
from tsneural.phasetype import from_demes

EVERYTHING = """
time_units: years
generation_time: 2
demes:
- {name: old, epochs: [{start_size: 1000, end_time: 1200}]}
- {name: A, ancestors: [old], epochs: [{start_size: 100, end_size: 5000}]}
- name: B
  ancestors: [old]
  epochs: [{start_size: 800, end_time: 400}, {start_size: 50, end_size: 300, size_function: SHAPE}]
- {name: C, ancestors: [A, B], proportions: [0.3, 0.7], start_time: 200, epochs: [{start_size: 200}]}
migrations:
- {source: A, dest: B, rate: 1e-3}
- {source: B, dest: A, rate: 3e-3, start_time: 900, end_time: 40}
pulses:
- {sources: [A, C], dest: B, proportions: [0.1, 0.2], time: 100}
"""
SAMPLES, SAMPLE_TIMES = {"A": 2, "B": 2, "C": 2}, {"B": 60}


def everything(shape="linear"):
    return demes.loads(EVERYTHING.replace("SHAPE", shape))


def one_deme(*epochs):
    builder = demes.Builder()
    builder.add_deme("A", epochs=list(epochs))
    return builder.resolve()


def test_a_pair_has_the_exponential_density_from_zero_to_the_far_tail():
    coalescent = from_demes(msprime.Demography.isolated_model([100]), {"pop_0": 2})
    times = np.array([0, 1e-9, 300, 1e6, 1e8])
    assert coalescent.log_pdf(times) == pytest.approx(-times / 200 - np.log(200), rel=1e-12)
    assert coalescent.cdf(times) == pytest.approx(-np.expm1(-times / 200), rel=1e-10, abs=0)
    assert coalescent.moments(3) == pytest.approx([200, 2 * 200**2, 6 * 200**3])
    assert from_demes(one_deme({"start_size": 100}), {"A": 2}, ploidy=1).expectation() == pytest.approx(100)


@pytest.mark.parametrize("shape", ["exponential", "linear"])
def test_growth_matches_the_integrated_rate(shape):
    growing = {"start_size": 20, "end_size": 2000, "size_function": shape}
    graph, times = one_deme({"start_size": 500, "end_time": 1000}, growing), np.array([1e-3, 400, 999, 3000])
    sizes = np.array([graph["A"].size_at(time) for time in times])
    hazards = [
        integrate.quad(lambda t: 0.5 / graph["A"].size_at(t), 0, time, points=[min(time, 1000)])[0]
        for time in times
    ]
    assert from_demes(graph, {"A": 2}).log_pdf(times) == pytest.approx(-np.log(2 * sizes) - hazards, abs=1e-7)


@pytest.mark.parametrize("rate", [1e-7, 1e-3, 0.9])
def test_islands_match_slatkins_means_however_stiff(rate):
    demography = msprime.Demography.island_model([1e4] * 3, rate / 2)
    assert from_demes(demography, {"pop_0": 2}).expectation() == pytest.approx(6e4)
    apart = from_demes(demography, {"pop_0": 1, "pop_1": 1})
    assert apart.expectation() == pytest.approx(6e4 + 1 / rate)
    times = np.append(0, np.geomspace(1e-6, 30, 3000)) * apart.expectation()
    assert integrate.simpson(1 - apart.cdf(times), x=times) == pytest.approx(apart.expectation(), rel=1e-6)


def test_times_match_msprime():
    graph = everything("exponential")
    sets = [msprime.SampleSet(2, deme, SAMPLE_TIMES.get(deme, 0) / 2, ploidy=1) for deme in SAMPLES]
    replicates = msprime.sim_ancestry(
        sets, demography=msprime.Demography.from_demes(graph), num_replicates=4000, random_seed=1
    )
    times, lengths = np.array([(ts.max_root_time, ts.first().total_branch_length) for ts in replicates]).T
    coalescent = from_demes(graph, SAMPLES, sample_times=SAMPLE_TIMES)
    assert stats.kstest(times, coalescent.cdf).pvalue > 0.01
    assert stats.kstest(coalescent.sample(4000, random_seed=1), times).pvalue > 0.01
    assert coalescent.expectation() == pytest.approx(times.mean(), abs=3 * stats.sem(times))
    assert coalescent.variance() == pytest.approx(times.var(), rel=0.15)
    assert coalescent.total_branch_length() == pytest.approx(lengths.mean(), abs=3 * stats.sem(lengths))


def test_the_spectrum_matches_the_solver():
    coalescent = from_demes(everything(), SAMPLES, sample_times=SAMPLE_TIMES)
    solved = tsneural.expected_sfs(everything(), SAMPLES, sample_times=SAMPLE_TIMES)
    assert coalescent.expected_sfs().compressed() == pytest.approx(solved.compressed(), rel=1e-3)
    assert coalescent.branch_lengths().sum() == pytest.approx(coalescent.total_branch_length())


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_random_spectra_match_the_solver(seed):
    graph = random_graph(np.random.default_rng(seed), num_demes=2, num_slices=3, ranges=Ranges())
    ours = from_demes(graph, {"d1": 3, "d0": 4}).expected_sfs(uL=1)
    solved = tsneural.expected_sfs(graph, {"d1": 3, "d0": 4}, uL=1)
    assert ours.compressed() == pytest.approx(solved.compressed(), rel=5e-3, abs=1e-6 * solved.sum())


@pytest.mark.parametrize("changes", [{}, {"T3": 450}, {"N_old": 0.01, "m_A_B": 0.5}])
def test_gradients_by_sizes_rates_proportions_and_times_match_differences(changes):
    """The changes give another order of events, and stiff rates."""
    coalescent = from_demes(everything(), {"A": 1, "B": 2, "C": 1}, sample_times=SAMPLE_TIMES)
    likelihood = coalescent.likelihood(coalescent.sample(2000, random_seed=1))
    coalescent.update_weights(changes)
    theta = coalescent.theta
    shifts = 1e-6 * np.diag(theta)
    above, below = (likelihood.value(theta + sign * shifts) for sign in (1, -1))
    assert likelihood(theta)[1] * theta == pytest.approx((above - below) / 2e-6, rel=1e-3, abs=2e-3)


def test_two_events_at_one_time_have_the_gradient_of_one_side():
    coalescent = from_demes(everything(), SAMPLES)
    likelihood = coalescent.likelihood(coalescent.sample(2000, random_seed=1))
    tied, apart = (likelihood(coalescent.model.as_vector({"T3": time}))[1] for time in (400, 400.0001))
    assert tied == pytest.approx(apart, rel=1e-4)


def test_the_gradient_of_the_distribution_function_matches_a_closed_form():
    coalescent = from_demes(one_deme({"start_size": 500, "end_time": 300}, {"start_size": 100}), {"A": 2})
    assert coalescent.model.names == ["N_A_0", "N_A_1", "T1"]
    gradients = np.array([-700 / 500**2, -300 / 100**2, 1 / 100 - 1 / 500]) / 2
    assert coalescent.cdf_gradient(1000) == pytest.approx(np.exp(-2.2) * gradients)


def test_an_event_time_is_recovered_from_a_poor_first_guess():
    def split(time, size):
        demography = msprime.Demography.isolated_model([size] * 3)
        demography.add_population_split(time, derived=["pop_0", "pop_1"], ancestral="pop_2")
        return from_demes(demography, {"pop_0": 1, "pop_1": 1})

    times = 700 + np.random.default_rng(1).exponential(2000, 2000)
    posterior = split(9000, 50).svgd(times, fixed={"N_pop_0": 1, "N_pop_1": 1}, random_seed=1)
    estimates = dict(zip(posterior.names, posterior.hpd(0.999), strict=True))
    assert posterior.converged
    assert 680 < estimates["T1"][0] < 700 < estimates["T1"][1] < 720
    assert 850 < estimates["N_pop_2"][0] < 1000 < estimates["N_pop_2"][1] < 1150
    assert posterior.predictive_check()[0].gap < 0.03


def test_binning_costs_almost_no_precision():
    times = np.random.default_rng(1).exponential(200, 10_000)
    posterior = from_demes(one_deme({"start_size": 30}), {"A": 2}).svgd(
        times, regularization=1, random_seed=1
    )
    assert posterior.sd == pytest.approx([times.mean() / 200], rel=0.02)
    assert posterior.mean == pytest.approx([times.mean() / 2], abs=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_demes(everything(), {"D": 2}), "no deme called D"),
        (lambda: from_demes(everything(), {"A": 400, "B": 400}), "over the limit"),
        (lambda: from_demes(everything(), {"A": 20, "B": 20}).expected_sfs(), "tsneural.expected_sfs"),
        (
            lambda: from_demes(msprime.Demography.isolated_model([1, 1]), {"pop_0": 1, "pop_1": 1}),
            "never meet",
        ),
        (lambda: from_demes(everything(), SAMPLES).update_weights({"N_A": -1}), "must be positive"),
        (lambda: from_demes(everything(), SAMPLES).svgd([0, 0]), "all the times are 0"),
        (lambda: from_demes(everything(), SAMPLES).pdf(1e30), "too large"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
