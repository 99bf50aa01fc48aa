import csv
import dataclasses
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import demes
import moments
import msprime
import numpy as np
import pytest

import tsneural
from tsneural.sfs.choice import contest

FEW = ["isolation", "symmetric_migration", "secondary_contact", "ancient_migration"]
SERIAL = {"random_seed": 1, "num_threads": 1}


@pytest.fixture(scope="module")
def contact(drawn):
    return drawn("secondary_contact", {"A": 6, "B": 6}, T_split=2e4, T_contact=2e3, m_A_B=1e-4)


@pytest.fixture(scope="module")
def ranking(contact):
    return tsneural.compare(FEW, contact, uL=0.2, **SERIAL)


def test_the_true_model_ranks_first_with_its_values(ranking):
    assert [row.verdict for row in ranking] == ["best", "rejected", "rejected", "rejected"]
    assert ranking.rows[0].name == "secondary_contact"
    assert ranking.shared == ["gene flow", "isolation before the migration between A and B"]
    for name, truth in {"N_ancestral": 1e4, "T_split": 2e4, "T_contact": 2e3, "m_A_B": 1e-4}.items():
        assert abs(ranking.best.values[name] - truth) < 3 * ranking.best.standard_errors[name]


def test_rows_agree_with_moments_and_with_their_fits(ranking, contact):
    for row in ranking:
        fit = ranking[row.name]
        assert row.aic == pytest.approx(fit.aic, abs=0.1)
        assert row.aic == pytest.approx(2 * row.num_parameters - 2 * row.log_likelihood)
        assert row.log_likelihood == pytest.approx(
            moments.Inference.ll(fit.spectrum, contact.spectrum), abs=0.05
        )
    assert sum(row.weight for row in ranking) == pytest.approx(1)


def test_no_model_fits_worse_than_one_nested_in_it(ranking):
    scores = {row.name: row.log_likelihood for row in ranking}
    assert scores["isolation"] < scores["symmetric_migration"] < scores["ancient_migration"] + 0.5


def test_unlinked_sites_and_a_misfit_are_said_plainly(ranking, contact):
    assert "every site counts as independent" in str(ranking)
    assert "even the best model" not in str(ranking)
    assert "even the best model" in str(tsneural.compare(["isolation"], contact, **SERIAL))


def test_linkage_keeps_migration_from_being_invented():
    demography = msprime.Demography.isolated_model([1e4] * 3)
    demography.add_population_split(4000, derived=[0, 1], ancestral=2)
    invented = np.zeros(2)
    for seed in range(1, 5):
        ts = msprime.sim_ancestry(
            {0: 3, 1: 3},
            demography=demography,
            sequence_length=1e6,
            recombination_rate=1e-8,
            random_seed=seed,
        )
        data = tsneural.build_sfs(msprime.sim_mutations(ts, rate=2e-7, model="binary", random_seed=seed))
        for i, each in enumerate([data, dataclasses.replace(data, blocks=None, contrasts=None)]):
            invented[i] += tsneural.compare(FEW[:2], each, num_starts=1, **SERIAL).rows[0].name != "isolation"
    assert invented[0] == 0
    assert invented[1] > 0


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_function_a_model_and_a_name_for_one_history_tie(contact):
    named = tsneural.named_models(contact, uL=0.2)["symmetric_migration"]
    all_free = tsneural.Model(
        named.graph(), contest.outlines_for(contact, 0.2)["symmetric_migration"].options()
    )
    models = {
        "function": (moments.Demographics2D.split_mig, {"upper": [10, 10, 5, 10]}),
        "=all free": all_free,
        "name": "symmetric_migration",
        "held": (all_free, {"fixed": {"m_A_B": 0, "N_ancestral": 1e4}}),
    }
    result = tsneural.compare(models, contact, num_starts=2, **SERIAL)
    assert [row.num_parameters for row in result] == [4, 4, 4, 3]  # without uL the scale is no parameter
    assert [row.delta for row in result][:3] == pytest.approx([0, 0, 0], abs=0.3)
    table = list(csv.DictReader(io.StringIO(result.to_tsv()), delimiter="\t"))
    assert {row["name"] for row in table} == {"function", "'=all free", "name", "held"}
    assert len(tsneural.plot_ranking(result).axes) >= 2


def test_three_demes_show_their_order_of_splitting(drawn):
    data = drawn("B_first", dict.fromkeys("ABC", 3))
    result = tsneural.compare(
        ["A_first", "B_first", "C_first", "A_admixed", "A_first_pulse_to_C"], data, num_starts=1, **SERIAL
    )
    assert result.shared == ["B splits first"]


def test_the_written_files_give_the_same_fit(ranking, contact, tmp_path):
    (tmp_path / "model.yaml").write_text(ranking.best.to_yaml())
    (tmp_path / "options.yaml").write_text(ranking.options_yaml())
    model = tsneural.Model(tmp_path / "model.yaml", tmp_path / "options.yaml")
    again = tsneural.fit(model, contact, num_starts=1, **SERIAL)
    assert again.values == pytest.approx(ranking.best.values, rel=1e-2)
    demes.load(tmp_path / "model.yaml").assert_close(ranking.best.graph)
    ranking.to_tsv(tmp_path / "ranking.tsv")
    with pytest.raises(tsneural.InputError, match="exists"):
        ranking.to_tsv(tmp_path / "ranking.tsv")


class Shipping(ThreadPoolExecutor):
    """Sends copies of its tasks, as a cluster does."""

    def submit(self, *task):
        return super().submit(*pickle.loads(pickle.dumps(task)))


def test_workers_and_checkpoints_leave_the_result_alone(ranking, contact, tmp_path, monkeypatch):
    with Shipping(2) as executor:
        shipped = tsneural.compare(
            FEW, contact, uL=0.2, random_seed=1, executor=executor, checkpoint=tmp_path
        )
    monkeypatch.setattr(contest, "run_tryout", lambda *_: pytest.fail("a finished tryout was run again"))
    resumed = tsneural.compare(FEW, contact, uL=0.2, checkpoint=tmp_path, **SERIAL)
    assert shipped.to_tsv() == resumed.to_tsv() == ranking.to_tsv()


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "list or a dict"),
        (["isolaton"], {}, "there are isolation, "),
        (["isolation", "standard"], {}, "two models are called isolation"),
        ([3], {}, "each model must be"),
        ([(moments.Demographics2D.split_mig, {"uper": [1]})], {}, "not uper"),
        (["isolation"], {"uL": 1e9}, "implies a population"),
        (["isolation"], {"num_starts": 0}, "num_starts"),
    ],
)
def test_bad_input_is_named(contact, models, options, message):
    with pytest.raises(tsneural.InputError, match=message):
        tsneural.compare(models, contact, **options)


def test_axes_get_names_that_demes_allows(contact):
    for given_names, expected in [(None, ["A", "B"]), (("1st site", "b-2"), ["_1st_site", "b_2"])]:
        model = tsneural.named_models(dataclasses.replace(contact, pop_ids=given_names))["isolation"]
        assert [deme.name for deme in model.graph().demes][1:] == expected
    with pytest.raises(tsneural.InputError, match="1 to 3 demes"):
        tsneural.named_models(moments.Spectrum(np.ones((3,) * 4)))
