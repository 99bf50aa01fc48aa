"""Statistical phasing and errors, and weights from before the networks knew of them."""

import dataclasses
import logging

import numpy as np
import pytest

from tests.benchmarks import arg_flaws
from tests.benchmarks.arg_scenarios import Scenario, infer, infer_people, score, simulate
from tsneural import Mainspring, infer_size_history
from tsneural.arg.infer import OLD_WEIGHTS
from tsneural.arg.record import Record
from tsneural.arg.training.phasing import rephase
from tsneural.nn import save_weights


def test_the_phase_of_singletons_changes_no_tree_and_is_kept(short_case):
    tossed = arg_flaws.toss_singletons(short_case, np.random.default_rng(1))
    ours, theirs = infer_people(tossed), infer_people(short_case)
    assert ours.tables.edges == theirs.tables.edges
    np.testing.assert_allclose(ours.nodes_time, theirs.nodes_time, rtol=1e-6)
    decoded = [variant.states() == variant.states()[0] for variant in ours.variants()]
    np.testing.assert_array_equal(decoded, tossed.genotypes == tossed.genotypes[:, :1])
    assert infer_people(tossed, singletons_phased=True).tables.edges != ours.tables.edges


def test_bare_haplotypes_are_paired_if_their_singletons_are_tossed(case, inferred):
    assert Record.of(infer(arg_flaws.toss_singletons(case, np.random.default_rng(1)))).paired == 1
    assert inferred[1].record.paired == 0


def test_flaws_are_seen_and_do_not_pass_for_growth():
    rng = np.random.default_rng(1)
    clean = simulate(Scenario(1e4, 10, 4e6), seed=76)
    spoilt = arg_flaws.add_false_heterozygotes(arg_flaws.add_switches(clean, rng, 0.02), rng)
    fits = [
        infer_people(each, return_fit=True, random_seed=1)[1]
        for each in (clean, arg_flaws.toss_singletons(spoilt, rng))
    ]
    assert fits[1].record.signs[1] > fits[0].record.signs[1] + 0.1
    for fit in fits:
        low, median, high = fit.size_history.quantiles(times=[150, 1000])
        assert np.all((low < 1e4) & (high > 1e4)) and np.abs(np.log(median / 1e4)).max() < np.log(2)


def test_the_imitation_of_phasing_mends_switches(case):
    calls = case.genotypes[case.genotypes.sum(axis=1) > 1]
    exchanged = rephase(calls, 10, 0.3, np.random.default_rng(1))
    differs = calls[:, ::2] != calls[:, 1::2]
    switches = sum(np.count_nonzero(np.diff(exchanged[differs[:, k], k])) for k in range(10))
    assert 0.005 < switches / differs.sum() < 0.2 and not exchanged[~differs].any()


def test_weights_of_the_first_release_still_run(short_case, tmp_path, caplog):
    weights = Mainspring.load().weights()
    added = ("pairs.decoder.partners.", "pairs.decoder.relatives.")
    arrays = {name: array for name, array in weights.arrays.items() if not name.startswith(added)}
    for name, cut in {"pairs.encoder.site_input.weight": 1, "sizes.body.0.weight": 6}.items():
        arrays[name] = arrays[name][:, :-cut]
    save_weights(path := tmp_path / "old", dataclasses.replace(weights, arrays=arrays, info={"settings": {}}))
    with caplog.at_level(logging.WARNING):
        ts = infer_people(short_case, model=path)
    assert caplog.messages == [OLD_WEIGHTS] and Record.of(ts).paired == 0
    assert score(short_case.truth, ts, 50)["error"] < 1
    assert infer_size_history(ts, random_seed=1).quantiles(0.5, times=[2e4]) == pytest.approx(1e4, rel=1)
