"""The public interface explains itself."""

import ast
import collections
import inspect
import re
from pathlib import Path

import pytest

import tsneural
from tsneural.arg.training import train_mainspring
from tsneural.sfs.balance_wheel.training import train_balance_wheel

PUBLIC = [
    *(getattr(tsneural, name) for name in tsneural.__all__ if name != "__version__"),
    *(getattr(tsneural.phasetype, name) for name in tsneural.phasetype.__all__),
    *(tsneural.data.read_variants, tsneural.data.read_rate_map, tsneural.demography.Timeline),
    *(tsneural.arg.SizeHistory, tsneural.arg.ArgFit, train_mainspring, train_balance_wheel),
]


def unexplained(function, pattern):
    names = inspect.signature(function).parameters
    text = inspect.getdoc(function) or ""
    return [
        name for name in names.keys() - {"self"} if not re.search(pattern.format(name), text, re.MULTILINE)
    ]


@pytest.mark.parametrize("function", list(filter(inspect.isfunction, PUBLIC)), ids=lambda each: each.__name__)
def test_a_function_explains_its_arguments_and_result_with_an_example(function):
    assert unexplained(function, r"^    \**(\w+, )*{}(, \w+)*: ") == []
    assert "Example:" in function.__doc__
    assert "Returns:" in function.__doc__ or function.__annotations__["return"] is None


@pytest.mark.parametrize("cls", list(filter(inspect.isclass, PUBLIC)), ids=lambda each: each.__name__)
def test_methods_explain_their_arguments(cls):
    members = {name: getattr(cls, name) for name in vars(cls) if name[0] != "_" and name != "forward"}
    missing = {name: unexplained(each, r"\b{}\b") for name, each in members.items() if callable(each)}
    assert {name: names for name, names in missing.items() if names} == {}


def test_no_two_classes_share_a_name():
    files = Path(tsneural.__file__).parent.rglob("*.py")
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    counts = collections.Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
