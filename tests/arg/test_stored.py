"""Trees of another version of the method are inferred again."""

import logging

import demes
import numpy as np
import pytest
import torch
import tskit

from tests.benchmarks.arg_scenarios import infer
from tsneural import Mainspring, fit_coalescent, infer_arg, infer_size_history
from tsneural.arg import record as record_module
from tsneural.arg.record import Record
from tsneural.arg.stored import INFERRED_AGAIN, up_to_date


@pytest.fixture(scope="module")
def other_weights():
    """A method whose dates are all too old by a factor of e."""
    model = Mainspring.load()
    with torch.no_grad():
        model.dating.head[-1].bias[0] += 1
    return model


def test_the_method_is_the_arrays_and_the_algorithm(inferred, monkeypatch, caplog):
    ts, relabelled = inferred[0], Mainspring.load()
    relabelled.info = {"settings": {"comment": "the same arrays"}}
    assert up_to_date(ts, relabelled) is ts and not caplog.records
    monkeypatch.setattr(record_module, "ALGORITHM_VERSION", record_module.ALGORITHM_VERSION + 1)
    assert not Record.of(ts).is_by(relabelled.weights())


def test_they_keep_their_maps_and_masks(short_case, other_weights, caplog):
    options = {
        "mutation_rate": tskit.RateMap(position=[0, 5e4, 2e5], rate=[3e-8, 1e-8]),
        "recombination_rate": tskit.RateMap(position=[0, 1.2e5, 2e5], rate=[2e-9, 4e-8]),
        "mask": [[60_000, 70_000]],
    }
    direct = infer_arg(short_case.truth, **options)
    with caplog.at_level(logging.WARNING):
        again = up_to_date(infer_arg(short_case.truth, model=other_weights, **options), None)
    assert caplog.messages.count(INFERRED_AGAIN) == 1
    for field in ("mutation_rate", "recombination_rate", "time_unit", "masked"):
        np.testing.assert_allclose(*(getattr(Record.of(ts), field) for ts in (again, direct)), rtol=1e-9)
    times = (ts.diversity(windows=[0, 5e4, 2e5], mode="branch") for ts in (again, direct))
    np.testing.assert_allclose(*times, rtol=0.05)
    assert Record.of(again).is_by(Mainspring.load().weights())


def test_stretches_that_were_cut_out_are_no_evidence(case, inferred, other_weights):
    kept = [[1e5, 4e5], [4.05e5, 8e5]]
    again = up_to_date(infer(case, model=other_weights).keep_intervals(kept), None)
    expected = inferred[0].keep_intervals(kept).diversity(mode="branch")
    assert again.diversity(mode="branch") == pytest.approx(expected, rel=0.05)


def test_sizes_and_fits_do_not_depend_on_which_version_made_the_trees(case, inferred, other_weights):
    old = infer(case, model=other_weights)
    assert old.node(-1).metadata["mn"] > 2 * inferred[0].node(-1).metadata["mn"]
    sizes = [infer_size_history(ts, random_seed=1).quantiles(0.5) for ts in (old, inferred[0])]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.05)
    graph = demes.loads("{time_units: generations, demes: [{name: A, epochs: [start_size: 5000]}]}")
    posterior = fit_coalescent(graph, old.simplify(range(6)), random_seed=1, num_threads=1)
    assert posterior.median == pytest.approx([10_000], rel=0.25) and INFERRED_AGAIN in posterior.notes


def test_the_provenances_weights_file_is_used_while_it_is_there(short_case, other_weights, tmp_path, caplog):
    other_weights.save(path := tmp_path / "tuned.safetensors")
    ts = infer(short_case, model=path)
    infer_size_history(ts)
    assert not caplog.messages
    path.unlink()
    infer_size_history(ts)
    assert caplog.messages == [INFERRED_AGAIN]
