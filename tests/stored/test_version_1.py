"""Files that commit e1e3ffa wrote. The figures here are what that commit read from them."""

import json
from pathlib import Path

import moments
import numpy as np
import pytest
import tskit

import tsneural
from tests.sfs.models import example_model
from tsneural.arg.record import Record
from tsneural.data import load_observed
from tsneural.nn import load_weights

FOLDER = Path(__file__).with_name("version_1")


def stored_json(name):
    return json.loads((FOLDER / name).read_text(encoding="utf-8"))


def assert_has_the_fields_of(new, old):
    assert type(new) is type(old) or {type(new), type(old)} <= {int, float}
    if isinstance(old, dict):
        for key in old:
            assert_has_the_fields_of(new[key], old[key])


@pytest.fixture(scope="module")
def fit():
    return tsneural.fit(example_model(), FOLDER / "blocks.fs", uL=0.0625, random_seed=1)


def test_weights():
    weights = load_weights(FOLDER / "weights.safetensors", kind="example")
    assert weights.arrays["matrix"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert weights.info == {"settings": {"width": 3}}


def test_a_saved_network():
    host = moments.Demographics1D.two_epoch
    function = tsneural.load_swap_in(FOLDER / "network.safetensors", host)
    assert function.engine == "neural"
    assert function([2, 0.1], (8,)).data[1:4] == pytest.approx([1.1700198111, 0.5130018260, 0.3345036950])


def test_a_spectrum_with_blocks():
    data = load_observed(FOLDER / "blocks.fs")
    assert data.spectrum.S() == pytest.approx(5432.93333) and data.pop_ids == ("A", "B")
    assert data.retained_fraction == pytest.approx(0.779254426)
    assert data.skipped == {"not variable": 346, "more than two alleles": 4, "too few calls": 1471}
    assert len(data.blocks) == 20 and data.contrasts is not None
    np.testing.assert_allclose(data.blocks.sum(axis=0), data.values)


def test_fit_json_keeps_its_fields_and_their_meaning(fit):
    old, new = stored_json("fit.json"), json.loads(fit.to_json())
    assert_has_the_fields_of(new, old)
    assert new["log_likelihood"] == pytest.approx(old["log_likelihood"], abs=0.01)
    assert new["values"] == pytest.approx(old["values"], rel=0.03)
    # The other parameters' errors may be wider, where the profile contradicts the quadratic.
    assert new["standard_errors"]["m"] == pytest.approx(old["standard_errors"]["m"], rel=0.03)


def test_posterior_json_keeps_its_fields(fit):
    new = json.loads(json.dumps(fit.posterior(random_seed=1, num_draws=512).as_dict()))
    assert_has_the_fields_of(new, stored_json("posterior.json"))


def test_the_record_of_a_tree_sequence():
    ts = tskit.load(FOLDER / "mainspring.trees")
    record = Record.of(ts)
    assert (record.contig, record.num_imputed, record.masked.tolist()) == ("1", 76, [[100_000, 110_000]])
    assert record.mutation_rate == pytest.approx(1.25e-8) and record.algorithm_version == 1
    history = tsneural.infer_size_history(ts, random_seed=1)
    assert history.quantiles(0.5, times=[10_000, 30_000]) == pytest.approx([10_000] * 2, rel=0.2)  # the truth
