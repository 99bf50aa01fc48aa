import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsneural import InputError
from tsneural.phasetype.graphs.formula import Formula

POINT = np.array([[2.0, 3.0]])
ROWS = np.array([[5.0, 0.0]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("c0*t0 + t1", 13),
        ("10 - 4 - 3 + 12 / 3 / 2", 5),
        ("2 ** 3 ** 2", 512),
        ("-2 ** 2 + 2 ** -1 - -1", -2.5),
        ("(1 + t0) * .5e1\n", 15),
        ("exp(log(t0)) + sqrt(16) + pow(t1, 2)", 15),
        ("logistic(t0) + logistic(-1000)", 1 / (1 + math.exp(-2))),
        ("(c0 < 5) + 2*(c0 <= 5) + 4*(c0 > 5) + 8*(c0 >= 5) + 16*(c0 == 5) + 32*(c0 != 5)", 26),
        ("delta(c0, 5) + 2*and(c0, c1) + 4*or(c0, c1) + 8*not(c1)", 13),
        ("select(c0 + 1 > 2 * 3, t0, t1)", 3),
        ("+".join(["t0"] * 2000), 4000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values(text, expected):
    assert Formula(text).rates(POINT, ROWS)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select(t0 > 1, 1, 2)", "depends on a parameter"),
        ("select(t0, 1, 2)", "depends on a parameter"),
        ("delta(c0, 2 * t1)", "depends on a parameter"),
        ("not(select(c0, t0, 1))", "depends on a parameter"),
        ("t0 ^ 2", r"\*\*"),
        ("c0 t0", "character 4"),
        ("1 < c0 < 2", "chained"),
        ("pow(t0)", "2 arguments"),
        ("(t0", r"expected '\)'"),
        ("", "at its end"),
        ("__import__('os')", "expected a number"),
        ("t999", "numbered up to"),
        ("(" * 500 + "1" + ")" * 500, "nested"),
        ("-" * 5000 + "1", "nested"),
        ("1+" * 6000 + "1", "characters"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        Formula(text)


@pytest.mark.parametrize(
    ("text", "gradient"),
    [
        ("select(c1 > 0, log(t0 * c1) / c1 + sqrt(-t1), t0 * t1)", [3, 2]),
        ("sqrt(c1 * t0) + c1 ** t1 + t1", [0, 1]),
    ],
)
def test_what_is_unused_or_zero_does_not_poison_the_gradient(text, gradient):
    assert Formula(text).rates(POINT, ROWS)[1](np.ones((1, 1)))[0] == pytest.approx(gradient)


def test_only_sums_of_single_coefficients_count_as_linear():
    assert Formula("c0 * exp(t0) - c1 / t1 * 2").is_linear
    for text in (
        "c0 * t0 + t1",
        "c0 * c1 * t0",
        "t0 / c0",
        "exp(c0) * t0",
        "c0 ** 1",
        "select(c0, c1, c1)",
        "t0",
    ):
        assert not Formula(text).is_linear


ARITHMETIC = ["({}+{})", "{}*{}", "{}/{}", "sqrt({})", "logistic({}-{})"]
POSITIVE = st.recursive(
    st.sampled_from(["t0", "t1", "c0", "0.7"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [*ARITHMETIC, "log(1+{})", "select(c1,{},{})", "pow({},logistic(-{}))", "exp(logistic({}))"]
        ),
        inner,
        inner,
    ),
    max_leaves=8,
)


@given(POSITIVE)
def test_gradients_match_differences(text):
    formula, rows = Formula(text), np.array([[5.0, 0.0], [0.5, 1.0]])
    totals = formula.rates(POINT + 1e-6 * np.vstack([np.eye(2), -np.eye(2)]), rows)[0].sum(axis=1)
    gradient = formula.rates(POINT, rows)[1](np.ones((1, 2)))[0]
    assert gradient == pytest.approx((totals[:2] - totals[2:]) / 2e-6, rel=1e-5, abs=1e-6)


TOKENS = ["t0", "c1", "1e999", "0", ".", "select(", "not(", "pow(", "**", "<=", "é", "٣", "\0", *"()+-*/,= "]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join) | st.text(max_size=12))
def test_any_text_gives_rates_or_an_input_error(text):
    try:
        formula = Formula(text)
    except InputError as error:
        assert "formula" in str(error) or "condition" in str(error)
    else:
        rates, pull_back = formula.rates(np.ones((3, 256)), np.ones((2, 256)))
        assert rates.shape == (3, 2) and pull_back(np.ones((3, 2))).shape == (3, 256)
