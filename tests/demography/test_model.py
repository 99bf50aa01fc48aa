import copy
import pickle

import demes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sfs.models import EXAMPLES, example_model, graph_of, options
from tsneural import InputError, Model, Solver

TEXT = """\
# A comment that must survive
time_units: years
generation_time: 25
defaults:
  epoch: {start_size: 2000}
demes:
  - name: X
    epochs:
      - {end_time: 90000, start_size: 5000}  # the root
      - {end_time: 50000}
  - name: A
    ancestors: [X]
  - name: B
    ancestors: [X]
    epochs: [{start_size: 700, end_size: 3000}]
  - name: C
    ancestors: [A, B]
    proportions: [0.3, 0.7]
    start_time: 8000
migrations:
  - {source: A, dest: C, rate: 2.0e-4, end_time: 1000}
  - {demes: [A, B], rate: 1.0e-4}
pulses:
  - {sources: [A], dest: B, time: 3000, proportions: [0.1]}
  - {sources: [B], dest: A, time: 20000, proportions: [0.2]}
"""
OPTIONS = options(
    N="demes.X.epochs.1.start_size demes.C.epochs.0.start_size",
    N_A="demes.A.epochs.0.end_size",
    T="demes.X.epochs.1.end_time",
    T_C="demes.C.start_time",
    share="demes.C.proportions.0",
    m="migrations.1.rate",
    stop="migrations.0.end_time",
    T_pulse="pulses.0.time",
    f="pulses.1.proportions.0",
)
SAMPLES = {"A": 2, "B": 2, "C": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.yaml"
    path.write_text(TEXT)
    return Model(path, OPTIONS)


def test_places_count_as_written_and_omitted_fields_follow(model):
    assert model.values.tolist() == [2000, 2000, 50000, 8000, 0.3, 1e-4, 1000, 3000, 0.2]
    graph = model.graph({"N": 900, "N_A": 40, "T": 60000, "share": 0.6, "m": 3e-4, "T_pulse": 30000})
    assert graph["X"].epochs[1].end_size == graph["C"].epochs[0].end_size == 900
    assert (graph["A"].epochs[0].start_size, graph["A"].epochs[0].end_size) == (2000, 40)
    assert graph["A"].start_time == graph["B"].start_time == 60000
    assert graph["C"].proportions == pytest.approx([0.6, 0.4])
    assert [m.rate for m in graph.migrations] == [2e-4, 3e-4, 3e-4]
    assert [(p.dest, p.time) for p in graph.pulses] == [("B", 30000), ("A", 20000)]


@given(st.integers(0, 10_000))
def test_slices_and_validity_agree_with_the_rebuilt_graph(model, seed):
    values = model.values * np.exp(np.random.default_rng(seed).normal(0, 0.7, len(model.values)))
    document = model._document_with(
        {
            p: v
            for parameter, v in zip(model._parameters, values, strict=True)
            for p in parameter.places[:2]
            if "proportions" not in p
        }
    )
    document["demes"][3]["proportions"] = [values[4], 1 - values[4]]
    document["pulses"][1]["proportions"] = [values[8]]
    try:
        graph = demes.Graph.fromdict(document)
    except ValueError:
        assert not model.allows(values)
        return
    assert model.allows(values)
    assert Solver(model, SAMPLES).spectrum(values) == pytest.approx(
        Solver(graph, SAMPLES).spectrum(), rel=1e-9
    )


def test_fitted_yaml_keeps_the_layout_and_takes_the_same_options(tmp_path):
    path = tmp_path / "model.yaml"
    path.write_text(TEXT)
    fitted = options(N="demes.X.epochs.0.start_size", m="migrations.1.rate", f="demes.C.proportions.0")
    text = Model(path, fitted).to_yaml([1234.5, 0.003, 0.5])
    changed = [new for old, new in zip(TEXT.splitlines(), text.splitlines(), strict=True) if old != new]
    assert len(changed) == 3
    assert "# the root" in changed[0]
    path.write_text(text)
    assert Model(path, fitted).values.tolist() == [1234.5, 0.003, 0.5]


def test_an_alias_does_not_carry_a_fitted_value_to_other_places(tmp_path):
    path = tmp_path / "model.yaml"
    path.write_text(
        "time_units: generations\ndemes:\n- {name: A, epochs: &e [{start_size: 100}]}\n"
        "- {name: B, ancestors: [A], start_time: 5, epochs: *e}\n"
    )
    graph = demes.loads(Model(path, options(N="demes.B.epochs.0.start_size")).to_yaml([7]))
    assert [deme.epochs[0].start_size for deme in graph.demes] == [100, 7]


def test_a_graph_object_counts_migrations_as_its_file_did():
    graph = graph_of(TEXT)
    fitted = Model(graph, options(m="migrations.1.rate")).graph([5e-4])
    assert [m.rate for m in fitted.migrations] == [2e-4, 5e-4, 5e-4]
    each = Model(example_model().graph(), options(a="migrations.0.rate", b="migrations.1.rate"))
    assert [m.rate for m in each.graph([1e-4, 2e-4]).migrations] == [1e-4, 2e-4]


def test_models_pickle(model):
    assert pickle.loads(pickle.dumps(model)).graph().isclose(model.graph())


def altered(change):
    changed = copy.deepcopy(OPTIONS)
    change(changed)
    return changed


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (altered(lambda o: o["parameters"][0].update(uper_bound=1)), "did you mean 'upper_bound'"),
        (altered(lambda o: o.update(constraint=[])), "did you mean 'constraints'"),
        (altered(lambda o: o["parameters"][0].update(upper_bound=10)), "above its upper_bound"),
        (altered(lambda o: o["parameters"][0].update(lower_bound="many")), "must be a number"),
        (altered(lambda o: o["parameters"][1].update(name="N")), "two parameters are called N"),
        (
            altered(lambda o: o.update(constraints=[{"params": ["T", "T_C"], "constraint": "less_than"}])),
            "T_C must be greater than T",
        ),
        (
            altered(lambda o: o.update(constraints=[{"params": ["T", "Z"], "constraint": "less_than"}])),
            "unknown parameter",
        ),
        (options(a="migrations.0.rate", b="migrations.0.rate"), "both set migrations.0.rate"),
        (options(a="migrations.0.rate migrations.1.rate"), "start at different values"),
        (options(a="migrations.2.rate"), "which the model lacks"),
        (options(a="demes.C.proportions.1"), "takes the remainder"),
        (options(a="demes.X.start_time"), "infinite time is fixed"),
        (options(a="demes.Z.start_time"), "unknown deme"),
        (options(a="demes.X.epochs.0.end_size"), "must keep a constant size"),
        (options(a="demes.A.epochs.0.end_time"), "starts at 0"),
        ({"parameters": []}, "must list 1 to"),
    ],
)
def test_bad_options_name_their_fault(tmp_path, bad, message):
    (tmp_path / "model.yaml").write_text(TEXT)
    with pytest.raises(InputError, match=message):
        Model(tmp_path / "model.yaml", bad)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"T_C": 60000}, "must start while its ancestor"),
        ({"N": 0}, "N must be positive"),
        ({"Q": 1}, "no parameter"),
        ([1], "expected a finite value"),
    ],
)
def test_bad_values_name_their_fault(model, values, message):
    with pytest.raises(InputError, match=message):
        model.graph(values)


def test_files_saved_on_windows_read_the_same(tmp_path):
    for name in ("model.yaml", "options.yaml"):
        (tmp_path / name).write_text((EXAMPLES / name).read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Model(tmp_path / "model.yaml", tmp_path / "options.yaml").identity() == example_model().identity()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("demes: [", "not valid YAML"),
        ("parameters: []", "not a demes model"),
        ("demes: [{epochs: [{start_size: '1,500'}]}]", "start_size is the text '1,500'"),
        ("time_units: Generations\ndemes: []", "time_units is 'Generations'"),
        ("", "must hold a YAML mapping"),
        ("demes: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("demes: &a [*a]", "nested too deeply"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "over the limit",
        ),
    ],
)
def test_bad_model_files_name_their_fault(tmp_path, text, message):
    (tmp_path / "model.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        Model(tmp_path / "model.yaml", OPTIONS)


@given(st.sampled_from(["model.yaml", "options.yaml"]), st.integers(0, 10**6))
def test_damaged_files_give_a_model_or_an_input_error(tmp_path_factory, name, seed):
    rng = np.random.default_rng(seed)
    words = (EXAMPLES / name).read_text().split(" ")
    junk = ["[", "}", "null", "-1", ".nan", "1e999", "true", "{0: 0}", "[[]]", "\t", "A", "\n", "0", "*x", ""]
    words[rng.integers(len(words))] = str(rng.choice(junk)) + str(rng.choice(["", ",", "\n", ":"]))
    paths = {other: EXAMPLES / other for other in ("model.yaml", "options.yaml")}
    paths[name] = tmp_path_factory.mktemp("fuzz") / name
    paths[name].write_text(" ".join(words))
    try:
        model = Model(*paths.values())
    except InputError:
        return
    assert model.allows(model.values)
