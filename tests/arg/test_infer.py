import json
import logging
from concurrent.futures import ThreadPoolExecutor

import msprime
import numpy as np
import pytest
import torch
import tskit
from hypothesis import given
from hypothesis import strategies as st

from tests.benchmarks.arg_scenarios import Scenario, coverage, infer, local_trees, score, simulate
from tsneural import InputError, Mainspring, infer_arg
from tsneural.arg import inputs, network, segments
from tsneural.data import read_variants

RATES = {"mutation_rate": 1.25e-8, "recombination_rate": 1.25e-8}


def decoded(ts):
    return ts.genotype_matrix(alleles=("0", "1"))


def mean_pair_time(ts):
    return (
        ts.diversity(mode="branch", span_normalise=False) / 2 / sum(t.span for t in ts.trees() if t.num_edges)
    )


def test_the_trees_are_close_to_the_truth(case, inferred):
    ts, fit = inferred
    scores = score(case.truth, ts, 100)
    assert scores["error"] < 0.45 and abs(scores["bias"]) < 0.1
    assert scores["f1"] > 0.58
    assert scores["edges"] < 1.5 and scores["mutations"] < 1.02
    assert 0.9 < coverage(case.truth, fit, 50) < 0.98


def test_the_output_is_complete(case, inferred):
    ts, _ = inferred
    np.testing.assert_array_equal(decoded(ts), case.genotypes)
    np.testing.assert_array_equal(ts.sites_position, case.positions)
    assert ts.time_units == "generations"
    ts.simplify(filter_sites=False).tables.assert_equals(ts.tables, ignore_provenance=True)
    assert all(tree.num_roots == 1 for tree in ts.trees())
    assert not tskit.is_unknown_time(ts.mutations_time).any()
    for rows in (ts.nodes(), ts.mutations()):
        assert all(row.metadata["mn"] >= 0 and row.metadata["vr"] >= 0 for row in rows)
    record = json.loads(ts.provenance(-1).record)
    tskit.validate_provenance(record)
    assert record["parameters"]["weights_checksum"] == Mainspring.load().weights().arrays_checksum
    assert record["parameters"]["mutation_rate"] == pytest.approx(1.25e-8, rel=1e-9)


def test_the_fit_agrees_with_the_truth(case, inferred):
    ts, fit = inferred
    np.testing.assert_allclose(fit.predicted_spectrum[1:6], fit.observed_spectrum[1:6], rtol=0.3)
    np.testing.assert_allclose(fit.node_times.mean, [node.metadata["mn"] for node in ts.nodes()])
    times = fit.pair_times(5e5)
    assert times.mean[0, 7] == ts.node(ts.at(5e5).mrca(0, 7)).metadata["mn"]
    assert times.shape[0, 7] / times.rate[0, 7] ** 2 == pytest.approx(times.variance[0, 7])
    edges = np.concatenate([[0], fit.breakpoint_positions, [1e6]])
    points = np.random.default_rng(0).uniform(edges[:-1], edges[1:])
    broke = np.diff(np.searchsorted(case.truth.breakpoints(as_array=True), points)) > 0
    chances = fit.breakpoint_probabilities
    assert chances[broke].mean() > chances[~broke].mean() + 0.05
    assert chances.mean() == pytest.approx(broke.mean(), abs=0.1)
    with pytest.raises(InputError, match="no tree"):
        fit.pair_times(-1)


def test_permuting_haplotypes_permutes_the_trees(short_case):
    order = np.random.default_rng(1).permutation(12)
    shuffled = infer(short_case._replace(genotypes=short_case.genotypes[:, order]))
    expected = infer(short_case).simplify(order)
    for (a, _), (b, _) in zip(
        *(local_trees(ts, [3e4, 1e5, 1.6e5]) for ts in (shuffled, expected)), strict=True
    ):
        np.testing.assert_array_equal(a, b)


def test_float32_is_as_accurate(case, inferred, monkeypatch):
    monkeypatch.setattr(network, "has_fast_bfloat16", lambda device: False)
    errors = [score(case.truth, ts, 100)["error"] for ts in (inferred[0], infer(case))]
    assert errors[1] == pytest.approx(errors[0], abs=0.02)


def test_errors_cost_mutations_and_not_accuracy(case, inferred):
    noisy = simulate(case.scenario._replace(wrong_calls=2e-3, wrong_ancestors=0.03), seed=71)
    ts, fit = infer(noisy, return_fit=True)
    np.testing.assert_array_equal(decoded(ts), noisy.genotypes)
    assert ts.num_mutations > 1.01 * ts.num_sites and fit.record.num_repolarised > 5
    assert score(case.truth, ts, 100)["error"] < score(case.truth, inferred[0], 100)["error"] + 0.06


def test_ref_is_never_taken_for_ancestral(case):
    swapped = np.random.default_rng(2).random(len(case.positions)) < 0.5
    ts, fit = infer(
        case._replace(genotypes=case.genotypes ^ swapped[:, None]), ancestral="given", return_fit=True
    )
    assert fit.record.polarised == 0
    assert np.mean([site.ancestral_state == "1" for site in ts.sites()] == swapped) > 0.8
    assert score(case.truth, ts, 100)["error"] < 0.55


def test_missing_calls_are_filled_in(case):
    hidden = np.random.default_rng(3).random(case.genotypes.shape) < 0.05
    ts, fit = infer(case._replace(genotypes=np.where(hidden, -1, case.genotypes)), return_fit=True)
    used = np.isin(case.positions, ts.sites_position)
    right = decoded(ts) == case.genotypes[used]
    assert right[~hidden[used]].all() and right[hidden[used]].mean() > 0.93
    assert fit.record.num_imputed == hidden[used].sum()


def test_masks_gaps_and_flanks_are_no_evidence(case, inferred):
    expected = mean_pair_time(inferred[0])
    starts = np.arange(0, 1e6, 1000)
    half_masked = infer(case, mask=np.column_stack([starts, starts + 500]))
    assert mean_pair_time(half_masked) == pytest.approx(expected, rel=0.12)

    moved = case.positions + np.where(case.positions < 5e5, 2e6, 5e6)
    ts, fit = infer(case._replace(positions=moved), return_fit=True)
    assert mean_pair_time(ts) == pytest.approx(expected, rel=0.05)
    assert [ts.at(x).num_edges > 0 for x in (1e6, 2.2e6, 4e6, 5.7e6)] == [False, True, False, True]
    assert np.diff(fit.record.masked).sum() == pytest.approx(5e6, rel=0.01)
    np.testing.assert_array_equal(decoded(ts), case.genotypes)


@pytest.mark.parametrize("kind", [msprime.RateMap, tskit.RateMap])
def test_a_mutation_map_sets_the_local_clock(kind):
    rates = {"position": [0, 5e5, 1e6], "rate": [1e-8, 4e-8]}
    truth = msprime.sim_ancestry(
        5, population_size=1e4, sequence_length=1e6, recombination_rate=2e-8, random_seed=4
    )
    truth = msprime.sim_mutations(truth, msprime.RateMap(**rates), random_seed=4)
    ts = infer_arg(
        truth, mutation_rate=kind(**rates), recombination_rate=kind(position=[0, 1e6], rate=[2e-8])
    )
    found, real = (trees.diversity(windows=rates["position"], mode="branch") for trees in (ts, truth))
    np.testing.assert_allclose(found, real, rtol=0.3)


def test_sites_that_are_too_sparse_get_no_dates(case, caplog):
    common = np.abs(case.genotypes.mean(axis=1) - 0.5) < 0.41
    array = case._replace(genotypes=case.genotypes[common], positions=case.positions[common])
    with caplog.at_level(logging.WARNING):
        ts, fit = infer(array, return_fit=True)
    assert ts.time_units == tskit.TIME_UNITS_UNCALIBRATED and "rare variants are missing" in caplog.text
    with pytest.raises(InputError, match="no dates"):
        fit.size_history  # noqa: B018
    assert infer(array, check_density=False).time_units == "generations"

    long = simulate(Scenario(1e4, 10, 6e6), seed=74)
    thinned = long._replace(genotypes=long.genotypes[::10], positions=long.positions[::10])
    assert "more recombination" in infer(thinned, return_fit=True)[1].record.too_sparse


def test_short_regions_are_dated_well(case):
    errors = []
    for start in np.arange(0, 1e6, 5e4):
        ts = infer(case, region=(start, start + 5e4))
        assert ts.time_units == "generations"
        positions = np.linspace(*ts.sites_position[[0, -1]], 8)
        trees = zip(local_trees(ts, positions), local_trees(case.truth, positions), strict=True)
        errors += [found - real for (found, _), (real, _) in trees]
    assert abs(np.mean(errors)) < 0.15 and np.mean(np.square(errors)) < 0.55


def test_a_few_people_on_an_array_get_no_dates():
    panel = simulate(Scenario(1e4, 50, 3e6), seed=73)
    chosen = np.flatnonzero(np.abs(panel.genotypes.mean(axis=1) - 0.5) < 0.46)[::3]
    array = panel._replace(genotypes=panel.genotypes[chosen, :16], positions=panel.positions[chosen])
    _, fit = infer(array, return_fit=True)
    assert "as on an array" in fit.record.too_sparse and fit.observed_spectrum[1] > 0.1 * fit.ts.num_sites


def test_rates_beyond_the_training_range_are_flagged(short_case, caplog):
    infer(short_case, recombination_rate=1e-6)
    assert "was trained on up to" in caplog.text


def test_segments_leave_no_seams_and_resume(case, inferred, monkeypatch, tmp_path):
    monkeypatch.setattr(segments, "MAX_SEGMENT_SITES", 256)
    serial = infer(case, record_provenance=False, checkpoint=tmp_path)
    pieces, whole = (score(case.truth, ts, 200) for ts in (serial, inferred[0]))
    assert pieces["error"] < whole["error"] + 0.015 and pieces["edges"] < 1.04 * whole["edges"]
    np.testing.assert_array_equal(decoded(serial), case.genotypes)
    with ThreadPoolExecutor(2) as executor:
        assert infer(case, record_provenance=False, executor=executor) == serial

    saved = sorted(tmp_path.iterdir())
    assert len(saved) > 4
    saved[1].unlink()
    decode, calls = segments.decode, []
    monkeypatch.setattr(segments, "decode", lambda segment: calls.append(1) or decode(segment))
    assert infer(case, record_provenance=False, checkpoint=tmp_path) == serial and len(calls) == 1


def test_a_tree_sequence_keeps_its_samples_and_populations():
    demography = msprime.Demography.island_model([5000, 5000], 1e-4)
    samples = [msprime.SampleSet(2, 0), msprime.SampleSet(3, 1, ploidy=1), msprime.SampleSet(1, 1, time=50)]
    truth = msprime.sim_ancestry(
        samples,
        demography=demography,
        sequence_length=1e5,
        recombination_rate=1e-8,
        discrete_genome=False,
        random_seed=5,
    )
    truth = msprime.sim_mutations(truth, 1.25e-8, discrete_genome=False, random_seed=5)
    with pytest.raises(InputError, match="ancient"):
        infer_arg(truth, **RATES)
    ts = infer_arg(truth, samples=[f"tsk_{i}" for i in range(5)], **RATES)
    modern = truth.simplify(range(7))
    assert ts.nodes_population[:7].tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert [len(person.nodes) for person in ts.individuals()] == [2, 2, 1, 1, 1]
    assert ts.num_provenances == truth.num_provenances + 1
    letters = tuple("ACGT")
    varies = np.ptp(modern.genotype_matrix(), axis=1) > 0
    np.testing.assert_array_equal(
        ts.genotype_matrix(alleles=letters), modern.genotype_matrix(alleles=letters)[varies]
    )


@given(st.integers(2, 9), st.integers(0, 10**6), st.sampled_from([0, 0.3]), st.sampled_from([0, 1e-8]))
def test_any_matrix_gives_trees_that_decode_to_it(n, seed, missing, recombination_rate):
    rng = np.random.default_rng(seed)
    genotypes = rng.integers(2, size=(rng.integers(10, 90), n))
    genotypes[rng.random(genotypes.shape) < missing] = -1
    genotypes[:, :2] = rng.permuted(np.tile([0, 1], (len(genotypes), 1)), axis=1)
    positions = np.cumsum(np.ceil(rng.pareto(0.7, len(genotypes)))) * rng.choice([1, 0.37])
    ts = infer_arg((genotypes, positions), mutation_rate=1e-8, recombination_rate=recombination_rate)
    assert np.all((decoded(ts) == genotypes) | (genotypes < 0))
    assert all(ts.at(position).num_roots == 1 for position in positions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mutation_rate": 0}, "zero"),
        ({"mutation_rate": -1e-8}, "negative"),
        ({"mutation_rate": 1.25}, "per base"),
        ({"recombination_rate": 1.0}, "per base"),
        ({"region": (0, 8000)}, "longer region"),
        ({"device": "abacus"}, "cannot use"),
        ({"model": __file__}, "not a tsneural weights"),
    ],
)
def test_bad_input_is_refused(short_case, options, message):
    with pytest.raises(InputError, match=message):
        infer(short_case, **options)


def test_too_many_haplotypes_are_refused_with_the_remedy():
    with pytest.raises(InputError, match="--samples"):
        infer_arg((np.eye(20, 50_002, dtype=np.int8), np.arange(20)), **RATES)


def test_a_large_file_is_refused_before_it_is_read(short_case, tmp_path, monkeypatch):
    vcf = short_case._replace(genotypes=np.tile(short_case.genotypes, 90)).write_vcf(tmp_path / "large.vcf")
    assert infer_arg(vcf, samples="person1,person2", **RATES).num_samples == 4
    monkeypatch.delattr(inputs, "read_variants")
    monkeypatch.setattr(inputs, "MAX_HAPLOTYPES", 1000)
    with pytest.raises(InputError, match=r"1,080 haplotypes.* at most 500 individuals"):
        infer_arg(vcf, **RATES)


def test_global_state_is_left_alone(short_case):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    _, fit = infer(short_case, model=Mainspring.load(), return_fit=True, num_threads=2)
    assert fit.size_history.draws.shape[0] == 1000
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_tszip_takes_the_output(inferred, tmp_path):
    import tszip
    import zarr

    if (tszip.__version__, zarr.__version__[0]) == ("0.3.1", "2"):
        pytest.skip("tszip 0.3.1 needs zarr 3 to compress")
    tszip.compress(inferred[0], tmp_path / "trees.tsz")
    assert tszip.decompress(tmp_path / "trees.tsz") == inferred[0]


def test_the_inspection_acts_on_a_genealogy_and_is_recorded(tmp_path):
    """Six lines in an all-sites VCF, half of whose bases have no reads."""
    truth = msprime.sim_ancestry(
        6, ploidy=1, population_size=2e5, sequence_length=20_001, recombination_rate=1e-8, random_seed=1
    )
    truth = msprime.sim_mutations(truth, rate=5e-8, model=msprime.BinaryMutationModel(), random_seed=1)
    snps = dict(zip(truth.sites_position.tolist(), truth.genotype_matrix(), strict=True))
    lines = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c d e f"]
    for position in range(1, 20_001):
        depth = 9 * ((position - 1) // 500 % 2 == 0)
        calls = snps[position] if depth and position in snps else np.zeros(6, int)
        cells = " ".join(f"{call}/{call}:{depth}" for call in calls)
        lines.append(f"7 {position} . C {'T' if calls.any() else '.'} . . . GT:DP {cells}")
    (vcf := tmp_path / "all.vcf").write_text("\n".join(lines).replace(" ", "\t") + "\n")
    rates = {"mutation_rate": 5e-8, "recombination_rate": 1e-8, "num_threads": 1}
    ts, fit = infer_arg(vcf, **rates, return_fit=True)
    unread = [(start, start + 500) for start in range(501, 20_001, 1000)]
    by_hand = infer_arg(truth, **rates, mask=[(0, 1), *unread], ancestral="unknown")
    assert ts.num_samples == 6
    assert fit.record.time_unit == pytest.approx(by_hand.metadata["tsneural"]["time_unit"], rel=1e-6)
    for finding, word in zip(
        ts.metadata["tsneural"]["findings"], ("reads", "homozygous", "10,000"), strict=True
    ):
        assert word in finding
    assert infer_arg(vcf, **rates, inbred=False, check_density=False).num_samples == 12

    position = int(ts.sites_position[5])
    (bed := tmp_path / "mask.bed").write_text(f"chr7\t{position - 1}\t{position}\nchr8\t0\t9\n")
    for source in (vcf, ts, infer_arg(ts, **rates)):
        assert set(ts.sites_position) - set(read_variants(source, mask=bed).positions) == {position}


def test_sites_lost_to_a_third_allele_do_not_make_the_trees_young():
    """In so diverse a species, a tenth of the mutations are at sites that are left out."""
    rates = {"mutation_rate": 5e-9, "recombination_rate": 2e-9}
    truth = msprime.sim_ancestry(
        8, population_size=3e6, sequence_length=2e4, recombination_rate=2e-9, random_seed=5
    )
    truth = msprime.sim_mutations(truth, 5e-9, model=msprime.HKY(4), random_seed=5)
    ts, fit = infer_arg(truth, **rates, return_fit=True, random_seed=1)
    kept = np.isin(truth.sites_position[truth.mutations_site], ts.sites_position).mean()
    assert kept < 0.93 and fit.record.biallelic_share == pytest.approx(kept, abs=0.03)
    assert ts.diversity(mode="branch") == pytest.approx(truth.diversity(mode="branch"), rel=0.08)
    assert fit.predicted_spectrum.sum() == pytest.approx(ts.num_sites, rel=0.05)
