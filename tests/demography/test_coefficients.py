import demes
import pytest

from tests.sfs.models import error, graph_of, options
from tsneural import InputError, Model, Solver, expected_sfs
from tsneural.demography import Timeline
from tsneural.phasetype import from_demes

DEMES = """\
time_units: generations
demes:
  - {name: A, epochs: [{start_size: 1000}]}  # the root
  - {name: B, ancestors: [A], start_time: 500, epochs: [{start_size: 300}]}
"""
SAMPLES = {"A": 4, "B": 2}


def with_metadata(text):
    return DEMES + f"metadata:\n  tsneural: {{{text}}}\n"


@pytest.mark.parametrize(
    ("metadata", "places", "expected"),
    [
        ("s: -1.0e-3", options(a="demes._default.-s"), {"s": -0.002}),
        ("gamma: 3", options(a="demes.B.gamma"), {"gamma": {"_default": 3, "B": 0.002}}),
        ("gamma: -3", options(a="demes.A.h demes.B.h"), {"gamma": -3, "h": {"A": 0.002, "B": 0.002}}),
        ("inbreeding: {A: 0.2}", options(a="demes.A.inbreeding"), {"inbreeding": {"A": 0.002}}),
    ],
)
def test_fitted_files_carry_their_coefficients(tmp_path, metadata, places, expected):
    (tmp_path / "model.yaml").write_text(with_metadata(metadata))
    model = Model(tmp_path / "model.yaml", places)
    text = model.to_yaml([0.002])
    assert "# the root" in text
    assert demes.loads(text).metadata == model.graph([0.002]).metadata == {"tsneural": expected}
    (tmp_path / "best.yaml").write_text(text)
    assert Model(tmp_path / "best.yaml", places).values.tolist() == [0.002]
    by_keywords = expected_sfs(graph_of(DEMES), SAMPLES, uL=1, **expected)
    assert error(expected_sfs(tmp_path / "best.yaml", SAMPLES, uL=1), by_keywords) < 1e-12
    assert error(Solver(model, SAMPLES).spectrum([0.002]), by_keywords) < 1e-12


def test_keywords_replace_the_graphs_own_but_not_a_free_coefficient():
    graph = graph_of(with_metadata("gamma: -3, h: 0.1"))
    replaced = expected_sfs(graph_of(DEMES), SAMPLES, s=1e-3, h=0.1)
    assert error(expected_sfs(graph, SAMPLES, s=1e-3), replaced) < 1e-12
    with pytest.raises(InputError, match="options free gamma"):
        Solver(Model(graph, options(a="demes.A.-gamma")), SAMPLES, s=1e-3)


def test_an_inbreeding_coefficient_stays_below_one():
    model = Model(graph_of(with_metadata("inbreeding: 0.5")), options(F="demes.A.inbreeding"))
    with pytest.raises(InputError, match="must not exceed 1"):
        model.graph([1.1])


@pytest.mark.parametrize(
    ("metadata", "places", "message"),
    [
        ("gamma: -3", options(a="demes.A.gamma"), "free '-gamma'"),
        ("gamma: 3", options(a="demes.A.-gamma"), "free 'gamma'"),
        ("gamma: 3", options(a="demes.A.s"), "selection as gamma"),
        ("", options(a="demes.A.inbreeding"), "metadata: {tsneural: {inbreeding: {A: 0.1}}}"),
        ("gama: 3", options(a="demes.A.h"), "did you mean 'gamma'"),
        ("gamma: 3", options(a="demes.C.gamma"), "unknown deme"),
        ("gamma: 3", options(a="demes.A.gamma", b="demes.A.gamma"), "both set demes.A.gamma"),
        ("gamma: 3, s: 0.1", options(a="demes.A.h"), "not both"),
    ],
)
def test_bad_coefficients_name_their_fault(metadata, places, message):
    with pytest.raises(InputError, match=message):
        Model(graph_of(with_metadata(metadata)), places)


@pytest.mark.parametrize(
    "text",
    [
        with_metadata("gamma: {B: -1}"),
        with_metadata("inbreeding: 0.1"),
        DEMES.replace("start_size: 300", "start_size: 300, selfing_rate: 0.1"),
    ],
)
def test_engines_that_are_neutral_and_outbred_refuse_the_rest(text):
    graph = graph_of(text)
    timeline = Solver(graph, SAMPLES).timeline
    for attempt in (
        lambda: Timeline(graph, SAMPLES),
        lambda: timeline.slices(timeline.numbers()),
        lambda: from_demes(graph, samples=SAMPLES),
        lambda: expected_sfs(graph, SAMPLES, engine="neural"),
    ):
        with pytest.raises(InputError, match="selection, selfing or inbreeding"):
            attempt()
