"""What is promised for small samples, held to those that are threaded."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import msprime
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.benchmarks import arg_flaws
from tests.benchmarks.arg_scenarios import Scenario, infer, infer_people, simulate
from tests.benchmarks.large_scores import age_coverage, age_error, pair_coverage, score
from tsneural import InputError, Mainspring, infer_arg
from tsneural.arg import cohorts, segments
from tsneural.arg import fit as fit_module
from tsneural.arg.threading import graph, panel, paths
from tsneural.nn import save_weights


@pytest.fixture(scope="module", autouse=True)
def small_scaffolds():
    """They take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(panel, "SCAFFOLD_SIZES", ((100, 1000), (24, 40)))
        yield


@pytest.fixture(scope="module")
def cohort():
    return simulate(Scenario(1e4, 300, 6e5), seed=73)


@pytest.fixture(scope="module")
def threaded(cohort):
    return infer_people(cohort, return_fit=True, random_seed=1)


@pytest.fixture(scope="module")
def few():
    return simulate(Scenario(1e4, 70, 1.5e5), seed=74)


def decoded(ts, **options):
    return ts.genotype_matrix(alleles=("0", "1"), **options)


def pair_times(ts, samples, position=7e4):
    return [ts.at(position).tmrca(a, b) for a, b in zip(samples[1:], samples, strict=False)]


def test_the_trees_are_close_to_the_truth(cohort, threaded):
    ts, fit = threaded
    scores = score(cohort.truth, ts, 30)
    assert scores["error"] < 0.48 and abs(scores["bias"]) < 0.2 and scores["f1"] > 0.5
    assert scores["edges"] < 1.5 and scores["mutations"] < 1.02
    assert 0.87 < pair_coverage(cohort.truth, fit, 30) < 0.99
    np.testing.assert_array_equal(decoded(ts), cohort.genotypes)
    assert all(tree.num_roots == 1 for tree in ts.trees() if tree.num_edges)
    assert fit.predicted_spectrum.sum() == pytest.approx(ts.num_sites, rel=0.1)
    assert fit.predicted_spectrum[1:10].sum() == pytest.approx(fit.observed_spectrum[1:10].sum(), rel=0.2)
    assert len(fit.breakpoint_positions) == len(fit.breakpoint_probabilities)
    assert json.loads(ts.provenance(-1).record)["parameters"]["command"] == "infer_arg"


@pytest.mark.parametrize(("counts", "limit"), [((1, 1), 2.2), ((2, 10), 0.8), ((11, 600), 0.5)])
def test_the_ages_of_mutations_are_close_and_covered(cohort, threaded, counts, limit):
    assert age_error(cohort, threaded[0], counts) < limit
    assert 0.87 < age_coverage(cohort, threaded[1], counts) < 0.995


def test_the_size_history_reaches_recent_times(threaded):
    low, middle, high = threaded[1].size_history.quantiles([0.025, 0.5, 0.975], times=[20, 200, 2000, 20_000])
    assert np.all((low < 1e4) & (high > 1e4))
    np.testing.assert_allclose(np.log(middle), np.log(1e4), atol=0.6)


def test_pair_times_are_of_the_samples_asked_for(threaded, monkeypatch):
    (ts, fit), chosen = threaded, [599, 3, 250, 3]
    expected = [[fit.node_times.mean[ts.at(3e5).mrca(a, b)] for a in chosen] for b in chosen]
    np.testing.assert_array_equal(fit.pair_times(3e5, chosen).mean, expected)
    with pytest.raises(InputError, match="sample nodes"):
        fit.pair_times(3e5, [600])
    monkeypatch.setattr(fit_module, "MAX_PAIRED_SAMPLES", 100)
    with pytest.raises(InputError, match="samples="):
        fit.pair_times(3e5)


def test_errors_cost_mutations_and_little_accuracy(cohort, threaded):
    noisy = simulate(cohort.scenario._replace(wrong_calls=3e-4, wrong_ancestors=0.02), seed=73)
    ts = infer_people(noisy)
    np.testing.assert_array_equal(decoded(ts), noisy.genotypes)
    clean, found = (score(cohort.truth, trees, 30) for trees in (threaded[0], ts))
    assert found["error"] < 1.3 * clean["error"] and found["f1"] > clean["f1"] - 0.09
    assert found["edges"] < 1.15 * clean["edges"] and found["mutations"] > 1.05


def test_missing_calls_are_filled_in_and_long_gaps_left_out(cohort, threaded):
    calls = cohort.genotypes.copy()
    lost = (np.random.default_rng(1).random(calls.shape) < 0.02) & (calls.sum(axis=1, keepdims=True) > 5)
    calls[lost] = calls[500:900, 10:12] = calls[:, 20:22] = -1
    varies = (calls == 1).any(axis=1) & (calls == 0).any(axis=1)
    ts = infer_people(cohort._replace(genotypes=calls))
    found, calls, truth = decoded(ts), calls[varies], cohort.genotypes[varies]
    np.testing.assert_array_equal(found[calls >= 0], calls[calls >= 0])
    assert np.all(found[:, 20:22] == -1) and np.all(found[550:850, 10:12] == -1)
    assert np.mean((found == truth)[(calls < 0) & (found >= 0)]) > 0.99
    assert ts.num_edges < 1.2 * threaded[0].num_edges


def test_neither_the_order_nor_the_phase_of_singletons_matters(few):
    rng = np.random.default_rng(2)
    order = (2 * rng.permutation(70)[:, None] + [1, 0]).ravel()
    tossed = arg_flaws.toss_singletons(few, rng)
    ts, other = infer_people(few), infer_people(tossed._replace(genotypes=tossed.genotypes[:, order]))
    np.testing.assert_array_equal(decoded(other), tossed.genotypes[:, order])
    np.testing.assert_array_equal(ts.nodes_time, other.nodes_time)
    told_apart = np.flatnonzero(np.ptp(arg_flaws.by_person(few)[few.genotypes.sum(1) > 1], axis=2).any(0))
    assert pair_times(ts, 2 * told_apart) == pair_times(other, np.argsort(order)[2 * told_apart])


def test_workers_blocks_and_resuming_change_nothing(few, tmp_path, monkeypatch):
    tables = infer(few, record_provenance=False).tables
    monkeypatch.setattr(graph, "SITES_AT_ONCE", 100)
    options = {"checkpoint": tmp_path, "record_provenance": False}
    with ThreadPoolExecutor(2) as executor:
        infer(few, executor=executor, **options).tables.assert_equals(tables)
    monkeypatch.setattr(paths, "find_paths", None)
    monkeypatch.setattr(segments, "decode", None)
    infer(few, **options).tables.assert_equals(tables)


@given(st.integers(10, 10**7), st.integers(101, 50_000))
def test_stretches_cover_the_sites_once_and_keep_to_the_limits(num_sites, n):
    first, start, stop, end = np.array(cohorts.split(num_sites, n)).T
    assert [*start, num_sites] == [0, *stop] and np.all((first <= start) & (start < stop) & (stop <= end))
    assert max(end - first) <= min(cohorts.MAX_STRETCH_SITES, cohorts.MAX_STRETCH_CALLS / n)


def test_a_contig_in_stretches_is_as_accurate_and_resumes(cohort, threaded, tmp_path, monkeypatch):
    monkeypatch.setattr(cohorts, "MAX_STRETCH_CALLS", 600 * 1200)
    assert len(cohorts.split(*cohort.genotypes.shape)) == 3
    ts, fit = infer_people(cohort, checkpoint=tmp_path, return_fit=True)
    np.testing.assert_array_equal(decoded(ts), cohort.genotypes)
    assert all(tree.num_roots == 1 for tree in ts.trees() if tree.num_edges)
    whole, cut = (score(cohort.truth, trees, 30) for trees in (threaded[0], ts))
    assert cut["error"] < 1.15 * whole["error"] and cut["f1"] > whole["f1"] - 0.1  # these stretches are tiny
    assert 0.87 < age_coverage(cohort, fit) < 0.995
    assert np.all(np.diff(fit.breakpoint_positions) > 0)
    assert len(fit.breakpoint_positions) == len(fit.breakpoint_probabilities)
    monkeypatch.setattr(cohorts, "arrange", None)
    infer_people(cohort, checkpoint=tmp_path).tables.assert_equals(ts.tables, ignore_provenance=True)


def test_masks_maps_populations_and_unknown_ancestors():
    demography = msprime.Demography.island_model([5e3, 5e3], 1e-4)
    genetic = msprime.RateMap(position=[0, 1e5, 1.05e5, 4e5], rate=[5e-9, 2e-7, 5e-9])
    mutation = msprime.RateMap(position=[0, 2e5, 4e5], rate=[4e-8, 1e-8])
    truth = msprime.sim_ancestry(
        {0: 50, 1: 30}, demography=demography, recombination_rate=genetic, random_seed=3
    )
    truth = msprime.sim_mutations(truth, mutation, model="binary", random_seed=3)
    rates = {"mutation_rate": mutation, "recombination_rate": genetic}
    ts = infer_arg(truth, **rates, mask=[[3e5, 3.4e5]], ancestral="unknown")
    np.testing.assert_array_equal(ts.nodes_population[:160], truth.nodes_population[:160])
    assert ts.at(3.2e5).num_edges == 0
    windows = [0, 2e5, 3e5, 4e5]
    found, real = (trees.diversity(windows=windows, mode="branch")[:2] for trees in (ts, truth))
    np.testing.assert_allclose(found, real, rtol=0.35)
    assert np.mean(ts.sites_ancestral_state == "0") > 0.85


def test_a_region_too_short_for_a_cohort_is_refused(few):
    with pytest.raises(InputError, match=r"4,200 haplotypes need at least 630; give a longer region"):
        infer(few._replace(genotypes=np.tile(few.genotypes[:300], 30), positions=few.positions[:300]))


def test_weights_from_before_threading_take_the_shipped_networks(tmp_path):
    weights = Mainspring.load().weights()
    arrays = {name: array for name, array in weights.arrays.items() if not name.startswith("threading.")}
    save_weights(tmp_path / "old", dataclasses.replace(weights, arrays=arrays))
    old = Mainspring.load(tmp_path / "old")
    torch.testing.assert_close(old.state_dict(), Mainspring.load().state_dict(), rtol=0, atol=0)


@settings(max_examples=12)
@example(244, 13, 0, 0, 1e-8)  # clones
@given(
    st.integers(101, 260),
    st.integers(0, 10**6),
    st.sampled_from([0, 0.01, 0.5, 1]),
    st.sampled_from([0, 0.3, 0.97]),
    st.sampled_from([0, 1e-8]),
)
def test_any_large_matrix_gives_trees_that_decode_to_it(n, seed, frequency, missing, recombination_rate):
    rng = np.random.default_rng(seed)
    calls = (rng.random((rng.integers(10, 140), n)) < frequency).astype(np.int8)
    calls[rng.random(calls.shape) < missing] = -1
    calls[:, :2] = [0, 1]
    data = calls if n % 2 else calls.reshape(len(calls), -1, 2), 100 * np.arange(1, len(calls) + 1)
    rates = {"mutation_rate": 1e-8, "recombination_rate": recombination_rate}
    ts = infer_arg(data, **rates, ancestral="ref", check_density=False, inbred=False, min_allele_count=1)
    np.testing.assert_array_equal(decoded(ts)[calls >= 0], calls[calls >= 0])
    assert np.isfinite(ts.tables.mutations.metadata_vector("vr", dtype=float)).all()
