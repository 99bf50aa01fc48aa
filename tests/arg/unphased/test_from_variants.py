import msprime
import numpy as np
import pytest

from tests.benchmarks.history_scenarios import FLAWS, RATES, Contig, simulate_genome, spoil, write_vcf
from tsneural import InputError, infer_size_history
from tsneural.arg.unphased import events, infer, stretches

CONSTANT = msprime.Demography.isolated_model([1e4])
TIMES = np.geomspace(300, 60_000, 10)


def history_of(source, **options):
    return infer_size_history(
        source, **RATES | {"num_draws": 60, "random_seed": 1, "num_threads": 1} | options
    )


def assert_constant(history, size=1e4, tolerance=0.2):
    low, median, high = history.quantiles([0.02, 0.5, 0.98], times=TIMES)
    assert np.mean((low < size) & (size < high)) >= 0.8
    assert np.log(median[4:] / size).mean() == pytest.approx(0, abs=tolerance)


@pytest.fixture(scope="module")
def contigs():
    return simulate_genome(CONSTANT, 6, 3, seed=1, length=2e6)


@pytest.fixture(scope="module")
def vcf(contigs, tmp_path_factory):
    return write_vcf(tmp_path_factory.mktemp("genome") / "calls.vcf", contigs)


@pytest.fixture(scope="module")
def clean(vcf):
    return history_of(vcf)


def test_one_diploid_shows_a_bottleneck(tmp_path):
    demography = msprime.Demography.isolated_model([20_000])
    demography.add_population_parameters_change(2000, initial_size=3000)
    demography.add_population_parameters_change(8000, initial_size=20_000)
    history = history_of(write_vcf(tmp_path / "one.vcf", simulate_genome(demography, 1, 10, seed=2)))
    low, median, high = history.quantiles(times=[4000, 40_000])
    np.testing.assert_allclose(np.log(median), np.log([3000, 20_000]), atol=0.35)
    assert np.all(high / low < 2.5)


def test_a_constant_size_is_found(clean):
    assert_constant(clean)
    assert clean.ploidy == 2


@pytest.mark.parametrize("seed", range(2))
def test_no_phase_or_choice_of_reference_changes_the_draws(contigs, clean, tmp_path, seed):
    rng = np.random.default_rng(seed)
    others = [
        each._replace(calls=rng.permuted(each.calls, axis=2) ^ rng.integers(2, size=(len(each.calls), 1, 1)))
        for each in contigs
    ]
    history = history_of(write_vcf(tmp_path / "phased.vcf", others, separator="|"), num_threads=1 + seed)
    np.testing.assert_allclose(history.draws, clean.draws, rtol=1e-6)


def test_flaws_leave_the_truth_in_the_band(tmp_path):
    contigs = simulate_genome(CONSTANT, 4, 3, seed=3, hotspots=True)
    contigs, rates = spoil(contigs, FLAWS, np.random.default_rng(3))
    assert_constant(history_of(write_vcf(tmp_path / "flawed.vcf", contigs), **rates))


def test_clusters_of_calls_count_once(contigs, clean, tmp_path):
    clustered = []
    for calls, positions, length in contigs:
        rows = np.concatenate([np.arange(len(calls)), *[np.arange(0, len(calls), 5)] * 2])
        places, first = np.unique(positions[rows] + np.arange(len(rows)) % 9, return_index=True)
        clustered.append(Contig(calls[rows[first]], places, length))
    history = history_of(write_vcf(tmp_path / "clustered.vcf", clustered))
    assert history.times[0] > 1.25 * clean.times[0]
    assert np.log(history.quantiles(0.5, times=TIMES) / clean.quantiles(0.5, times=TIMES)) == pytest.approx(
        0, abs=0.25
    )


def test_masks_and_missing_calls_do_not_lower_the_size(contigs, clean, tmp_path):
    rng = np.random.default_rng(1)
    lacking = [
        each._replace(
            calls=np.where(rng.random((len(each.calls), 6, 1)) < [[0.3], *[[0.1]] * 5], -1, each.calls)
        )
        for each in contigs
    ]
    rows = (f"{k}\t{start}\t{start + 2000}\n" for k in (1, 2, 3) for start in range(0, 2_000_000, 5000))
    (tmp_path / "mask.bed").write_text("".join(rows))
    history = history_of(write_vcf(tmp_path / "lacking.vcf", lacking), mask=tmp_path / "mask.bed")
    assert history.times[0] == pytest.approx(clean.times[0], rel=0.06)
    assert_constant(history)


def test_a_map_of_each_contig_is_used(tmp_path):
    rates = msprime.RateMap(position=np.arange(11) * 5e5, rate=[1e-9, 4e-8] * 5)
    ts = msprime.sim_ancestry(3, population_size=1e4, recombination_rate=rates, random_seed=1)
    ts = msprime.sim_mutations(ts, RATES["mutation_rate"], random_seed=1)
    history = history_of(ts, recombination_rate=rates)
    assert_constant(history)
    assert float(history.notes[-1].split()[3]) == pytest.approx(1, abs=0.35)


def test_haploids_count_one_genome_and_inbred_lines_two(contigs, tmp_path):
    single = [each._replace(calls=each.calls.reshape(-1, 12, 1)) for each in contigs]
    lines = [each._replace(calls=each.calls.repeat(2, axis=2)) for each in single]
    haploid, inbred = (history_of(write_vcf(tmp_path / "calls.vcf", each)) for each in (single, lines))
    assert_constant(haploid, 2e4)
    assert (haploid.ploidy, inbred.ploidy) == (1, 2) and "homozygous" in inbred.notes[0]
    np.testing.assert_allclose(haploid.draws, 2 * inbred.draws, rtol=1e-6)


def test_a_population_is_its_samples(vcf):
    table = {"A": ["person0", "person1"], "B": ["person2", "person3"]}
    both = history_of(vcf, population=["A", "B"], demes_of_samples=table, region="chr2")
    alone = history_of(vcf, samples=table["B"], skip_contigs="1,3")
    np.testing.assert_allclose(both["B"].draws, alone.draws, rtol=1e-6)
    with pytest.raises(InputError, match="need phase"):
        both.cross_coalescence("A", "B")
    with pytest.raises(InputError, match="give a table"):
        history_of(vcf, population="A")


def test_sex_chromosomes_and_scaffolds_are_left_out(contigs, tmp_path, caplog):
    haploid = Contig(contigs[2].calls[:900, :, :1], contigs[2].positions[:900], 1e6)
    scaffold = Contig(contigs[2].calls[:9], 1 + np.arange(9), 2000)
    names = ["chrX", "chr2", "23", "scaffold"]
    both = history_of(write_vcf(tmp_path / "a.vcf", [*contigs[:2], haploid, scaffold], names=names))
    assert "Left out chrX" in caplog.text and "Left out 23" in caplog.text
    alone = history_of(write_vcf(tmp_path / "b.vcf", contigs[1:2], names=["chrX"]))
    np.testing.assert_allclose(both.draws, alone.draws, rtol=1e-6)


def test_a_genome_over_the_limits_is_thinned_evenly(vcf, clean, monkeypatch):
    monkeypatch.setattr("tsneural.data.variants.records.MAX_RECORDS_PER_CHUNK", 500)
    monkeypatch.setattr(infer, "PART_BYTES", 50_000)
    monkeypatch.setattr(stretches, "SITES_PER_STRETCH", 700)
    monkeypatch.setattr(stretches, "MAX_SITES", 6000)
    monkeypatch.setattr(events, "MAX_DIFFERENCES", 5000)
    history = history_of(vcf)
    assert 3000 < int(history.notes[0].split()[1].replace(",", "")) <= 6000
    assert_constant(history, tolerance=0.3)


def test_what_cannot_give_a_history_is_refused(contigs, vcf, tmp_path):
    def keeping(choose):
        kept = [Contig(calls[choose(calls)], places[choose(calls)], end) for calls, places, end in contigs]
        return write_vcf(tmp_path / "some.vcf", kept)

    with pytest.raises(InputError, match="frequency filter"):
        history_of(keeping(lambda calls: np.abs(calls.sum(axis=(1, 2)) - 6) < 5))
    with pytest.raises(InputError, match="more recombination"):
        history_of(vcf, recombination_rate=3e-10)
    with pytest.raises(InputError, match="as on an array"):
        history_of(keeping(lambda calls: np.arange(len(calls)) % 12 < 6 - np.abs(calls.sum(axis=(1, 2)) - 6)))
    with pytest.raises(InputError, match="longer region"):
        history_of(vcf, region="chr1:1-20000")
    with pytest.raises(InputError, match="needs mutation_rate and recombination_rate"):
        infer_size_history(vcf)
    with pytest.raises(InputError, match="more than two genomes"):
        history_of((contigs[0].calls.reshape(-1, 3, 4), contigs[0].positions))
