"""People, haploids, lines, gaps and demes."""

import logging

import msprime
import numpy as np
import pytest

from tests.benchmarks.arg_flaws import toss_singletons
from tests.benchmarks.arg_scenarios import Scenario, infer, infer_people, simulate
from tsneural import InputError, infer_arg
from tsneural.arg.record import Record
from tsneural.arg.sizes.summary import PAIR_TIMES, SPECTRUM, summarise, tally_trees

RATES = {"mutation_rate": 1.25e-8, "recombination_rate": 1.25e-8}


def pair_time(ts, samples=None):
    return ts.diversity(samples, mode="branch") / 2


def write_calls(case, path, spell, contig="1"):
    """A VCF in which ``spell(person, site, a, b)`` writes each call."""
    lines = case.write_vcf(path).read_text().replace("ID=1,", f"ID={contig},").splitlines()
    start = len(lines) - len(case.positions)
    for site, line in enumerate(lines[start:]):
        cells = line.split("\t")
        calls = [spell(person, site, *call.split("|")) for person, call in enumerate(cells[9:])]
        lines[start + site] = "\t".join([contig, *cells[1:9], *calls])
    path.write_text("\n".join(lines) + "\n")
    return path


def test_a_person_without_calls_moves_no_one_else(case):
    genotypes = case.genotypes.copy()
    genotypes[:, :2] = -1
    ts, fit = infer_people(case._replace(genotypes=genotypes), return_fit=True)
    without = infer_people(case._replace(genotypes=genotypes[:, 2:]))
    assert pair_time(ts, range(2, 20)) == pytest.approx(pair_time(without), rel=0.03)
    assert not np.isin([0, 1], ts.edges_child).any() and fit.record.num_imputed == 0
    times = fit.pair_times(5e5)
    assert np.isnan(times.mean[0, 5]) and np.isnan(times.interval()[1][0, 5]) and times.mean[4, 5] > 0
    (ours, unit), (theirs, other_unit) = (summarise(tally_trees(trees)) for trees in (ts, without))
    assert unit == pytest.approx(other_unit, rel=1e-6)
    np.testing.assert_allclose(ours.statistics[SPECTRUM], theirs.statistics[SPECTRUM], rtol=1e-6)
    np.testing.assert_allclose(ours.statistics[PAIR_TIMES], theirs.statistics[PAIR_TIMES], atol=0.03)


def test_a_long_gap_stays_missing_and_a_short_one_is_filled_in(case):
    genotypes = case.genotypes.copy()
    genotypes[300:900, 4:6] = genotypes[1200:1230, 4:6] = -1
    ts = infer_people(case._replace(genotypes=genotypes))
    rows = np.searchsorted(case.positions, ts.sites_position)
    expected = (rows >= 300) & (rows < 900)
    np.testing.assert_array_equal((ts.genotype_matrix() < 0)[:, 4], expected)
    assert Record.of(ts).num_imputed == np.count_nonzero(genotypes[rows[~expected]] < 0)


@pytest.mark.parametrize(
    ("males", "spell", "ploidy"),
    [
        (5, lambda site, a, b: a, 1.5),
        (5, lambda site, a, b: f"{a}|{b}" if site < 60 else a, 1.5),  # with a pseudoautosomal region
        (5, lambda site, a, b: f"{a}|{a}", 1.5),
        (10, lambda site, a, b: a, 1),
        (10, lambda site, a, b: f"{a}/{a}", 2),  # inbred lines
    ],
)
def test_haploids_and_lines_get_the_right_dates_and_ploidy(case, tmp_path, males, spell, ploidy):
    def call(person, site, a, b):
        return spell(site, a, b) if person < males else f"{a}|{b}"

    ts = infer_arg(write_calls(case, tmp_path / "calls.vcf", call, "chrX" if males < 10 else "1"), **RATES)
    assert ts.time_units == "generations" and Record.of(ts).ploidy == ploidy
    firsts = [person.nodes[0] for person in ts.individuals()]
    assert pair_time(ts, firsts) == pytest.approx(pair_time(case.truth, range(0, 20, 2)), rel=0.1)


def test_the_ploidy_of_bare_haplotypes_and_of_simulations(short_case):
    assert Record.of(infer(short_case)).ploidy == 2 and Record.of(infer(short_case, ploidy=1)).ploidy == 1
    options = {"population_size": 2e4, "sequence_length": 1e5, "random_seed": 1}
    for samples, ploidy in ((6, 1), ([msprime.SampleSet(6, ploidy=1)], 2)):
        truth = msprime.sim_mutations(
            msprime.sim_ancestry(samples, ploidy=ploidy, **options), 1e-8, random_seed=1
        )
        ts = infer_arg(truth, **RATES)
        assert Record.of(ts).ploidy == Record.of(infer_arg(ts, **RATES)).ploidy == ploidy
    with pytest.raises(InputError, match="ploidy"):
        infer(short_case, ploidy=0)


def test_a_sample_table_names_the_populations(short_case, tmp_path):
    vcf, table = short_case.write_vcf(tmp_path / "calls.vcf"), tmp_path / "demes.tsv"
    table.write_text("person4\tcoast\nperson0\thills\nperson2\tcoast\nperson1\thills\n")
    ts = infer_arg(vcf, demes_of_samples=table, **RATES)
    demes = {
        person.metadata["name"]: ts.population(person.population).metadata["name"]
        for person in ts.individuals()
    }
    assert demes == {"person0": "hills", "person1": "hills", "person2": "coast", "person4": "coast"}
    ts = infer_arg(vcf, demes_of_samples=table, samples=["person2", "person0"], **RATES)
    assert [ts.population(ts.node(node).population).metadata["name"] for node in (0, 3)] == ["coast", "hills"]
    with pytest.raises(InputError, match=r"no deme for.*person3"):
        infer_arg(vcf, demes_of_samples=table, samples=["person2", "person3"], **RATES)


def test_tallies_add_up_and_take_some_samples(inferred):
    ts, _ = inferred
    halves = [tally_trees(ts.keep_intervals([half])) for half in ([0, 4e5], [4e5, ts.sequence_length])]
    some = np.arange(4, 12)
    for ours, theirs in (
        (halves[0] + halves[1], tally_trees(ts)),
        (tally_trees(ts, some), tally_trees(ts.simplify(some))),
    ):
        (found, unit), (expected, expected_unit) = summarise(ours), summarise(theirs)
        assert unit == pytest.approx(expected_unit, rel=1e-6)
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(
    "scenario", [Scenario(1e4, 10, 3e6), Scenario(1e4, 2, 4e6), Scenario(1e5, 10, 3e5, 5e-9, 2e-8)]
)
def test_branch_statistics_are_right(scenario):
    case = simulate(scenario, 75)
    ts = infer_people(case)
    for name in ("diversity", "segregating_sites"):
        found, real = (getattr(trees, name)(mode="branch") for trees in (ts, case.truth))
        assert found == pytest.approx(real, rel=0.05)


def test_trusted_singletons_that_are_tossed_are_flagged(case, caplog):
    with caplog.at_level(logging.WARNING):
        infer_people(case, singletons_phased=True)
        assert not caplog.messages
        infer_people(toss_singletons(case, np.random.default_rng(1)), singletons_phased=True)
    assert "phased at random" in caplog.text
