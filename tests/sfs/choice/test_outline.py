import contextlib

import demes
import moments
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsneural
from tsneural.sfs.choice.features import consensus, describe, features
from tsneural.sfs.choice.moves import neighbours
from tsneural.sfs.choice.named import standard_outlines

SIZE = 1000.0
TWO = standard_outlines("AB", SIZE, relative=True)


def spectrum(outline):
    graph = outline.graph()
    samples = {deme.name: 3 for deme in graph.demes if deme.end_time == 0}
    return tsneural.Solver(graph, samples).spectrum().ravel()[1:-1]


def possible(outline):
    """The neighbours that have a graph."""
    for label, neighbour in neighbours(outline):
        with contextlib.suppress(tsneural.InputError):
            neighbour.graph()
            yield label, neighbour


@pytest.mark.parametrize(
    ("name", "phases"),
    [
        ("isolation", [(0.5, 0, 0)]),
        ("asymmetric_migration", [(0.5, 1, 3)]),
        ("secondary_contact", [(0.4, 0, 0), (0.1, 2, 2)]),
        ("ancient_migration", [(0.4, 2, 2), (0.1, 0, 0)]),
    ],
)
def test_a_named_model_is_the_one_that_its_name_means_in_moments(name, phases):
    expected = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(32)).split(0, 16, 16)
    for duration, into_a, into_b in phases:
        expected.integrate([2, 0.5], duration, m=np.array([[0, into_a], [into_b, 0]]))
    values = {"N_A": 2 * SIZE, "N_B": SIZE / 2, "T_split": SIZE}
    values |= dict.fromkeys(["T_contact", "T_migration_end"], 0.2 * SIZE)
    values |= {"m_A_B": 1 / SIZE, "m_B_to_A": 0.5 / SIZE, "m_A_to_B": 1.5 / SIZE}
    ours = tsneural.expected_sfs(TWO[name].edited(values).graph(), {"A": 4, "B": 4})
    assert ours.compressed() == pytest.approx(expected.project([4, 4]).compressed(), rel=0.01)


@pytest.mark.parametrize(("names", "count"), [("A", 8), ("AB", 16), (["A", "ancestral", "A_ancestral"], 15)])
def test_the_named_models_all_differ(names, count):
    outlines = standard_outlines(names, SIZE, relative=False).values()
    assert len({outline.key for outline in outlines}) == len(set(map(describe, outlines))) == count
    assert all(len(outline.model().names) == outline.num_parameters for outline in outlines)


@settings(max_examples=12)
@given(
    st.sampled_from(["A", "AB", "ABC"]), st.booleans(), st.lists(st.integers(0, 999), min_size=2, max_size=4)
)
def test_any_walk_among_models_ends_at_one_whose_options_fit_its_graph(names, relative, picks):
    outlines = list(standard_outlines(names, SIZE, relative).values())
    outline = outlines[picks[0] % len(outlines)]
    for pick in picks[1:]:
        choices = [neighbour for _, neighbour in neighbours(outline)]
        with contextlib.suppress(tsneural.InputError):
            choices[pick % len(choices)].graph()
            outline = choices[pick % len(choices)]
    assert outline.tidied().key == outline.key
    model = outline.model()
    moved = {name: 0.999 * outline.values[name] * (1 - 1e-5 * i) for i, name in enumerate(model.names)}
    demes.loads(model.to_yaml(moved)).assert_close(outline.edited(moved).graph())


@pytest.mark.parametrize("name", ["isolation_ancestral_change", "secondary_contact"])
def test_an_added_epoch_or_pulse_starts_where_it_changes_little(name):
    before = spectrum(TWO[name])
    added = [each for label, each in possible(TWO[name]) if label[0] in ("epoch", "growth", "pulse")]
    assert len(added) > 10
    for outline in added:
        assert outline.num_parameters > TWO[name].num_parameters
        assert np.abs(spectrum(outline) - before).sum() < 0.03 * before.sum()


def test_every_addition_can_be_taken_back():
    for label, larger in possible(TWO["symmetric_migration"]):
        if label[0] in ("epoch", "growth", "pulse", "unequal", "limit"):
            assert TWO["symmetric_migration"].key in {each.key for _, each in neighbours(larger)}


def test_features_follow_the_fitted_values():
    outline = TWO["secondary_contact_size_change"].edited({"N_A_1": 1, "N_A_2": 2, "N_B_1": 2, "N_B_2": 1})
    claims = {claim[-1] for claim in features(outline)}
    assert {"an expansion of A", "a decline of B", "isolation before the migration between A and B"} <= claims
    assert not {"a decline of A", "an expansion of B", "unequal migration between A and B"} & claims


def test_a_feature_is_shared_only_if_it_was_put_to_the_test():
    near = [(0, TWO["secondary_contact"]), (3, TWO["asymmetric_secondary_contact"])]
    assert consensus(near, [], exhaustive=False).shared == []
    assert consensus(near, [TWO["isolation"]], exhaustive=False).shared == ["gene flow"]
    agreed = consensus(near, [TWO["isolation"], TWO["symmetric_migration"]], exhaustive=False)
    assert agreed == (
        ["gene flow", "isolation before the migration between A and B"],
        [],
        ["unequal migration between A and B"],
    )


def test_a_feature_that_gains_but_is_not_certain_is_undecided():
    near = [(0, TWO["symmetric_migration"]), (5, TWO["isolation"])]
    assert consensus(near, [], exhaustive=True) == ([], ["gene flow"], [])
