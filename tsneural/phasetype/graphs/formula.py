"""Edge rates written as text, such as ``"c0 * t0 + select(c1 > 0, t1, 0)"``. The text is never run."""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from tsneural.errors import InputError

MAX_CHARACTERS = 10_000
MAX_DEPTH = 40
MAX_INDEX = 255

_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[A-Za-z_]\w*|\*\*|[<>=!]=|\S", re.ASCII)
_VARIABLE = re.compile(r"([tc])(\d{1,9})", re.ASCII)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def _logistic(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


# Each smooth operation: its value, and its derivatives by its arguments, given them and the value.
_SMOOTH: dict[str, tuple[Callable, Callable]] = {
    "+": (np.add, lambda a, b, value: (1, 1)),
    "-": (np.subtract, lambda a, b, value: (1, -1)),
    "*": (np.multiply, lambda a, b, value: (b, a)),
    "/": (np.divide, lambda a, b, value: (1 / b, -value / b)),
    "negate": (np.negative, lambda a, value: (-1,)),
    "pow": (np.power, lambda a, b, value: (_times(b, a ** (b - 1)), _times(value, np.log(a)))),
    "exp": (np.exp, lambda a, value: (value,)),
    "log": (np.log, lambda a, value: (1 / a,)),
    "sqrt": (np.sqrt, lambda a, value: (0.5 / value,)),
    "logistic": (_logistic, lambda a, value: (value * _logistic(-a),)),
}
_CONDITIONS: dict[str, Callable] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "delta": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
_ARITY = {
    **dict.fromkeys(("exp", "log", "sqrt", "logistic", "not"), 1),
    **dict.fromkeys(("pow", "delta", "and", "or"), 2),
    "select": 3,
}


class _Node(NamedTuple):
    """``kind`` is "number", "t", "c", an operation, or "chain": operands joined by ``operators``."""

    kind: str
    arguments: tuple[_Node, ...] = ()
    value: float = 0
    operators: tuple[str, ...] = ()
    varies: bool = False  # with the parameters


class Formula:
    """A rate as a function of the parameters ``t0, t1, ...`` and an edge's coefficients ``c0, c1, ...``."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"a weight formula must be text, like 'c0 * t0', not {text!r:.80}")
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the weight formula is over the limit of {MAX_CHARACTERS:,} characters")
        parser = _FormulaParser(text)
        self.text, self._root = text, parser.parse()
        self.num_parameters, self.num_coefficients = parser.counts["t"], parser.counts["c"]
        self.is_linear = _degree(self._root) == 1  # in the coefficients

    def rates(
        self, points: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Return a rate for each point and row of coefficients, and their vector-Jacobian product."""
        with np.errstate(all="ignore"):
            value, backward = _evaluate(self._root, points, coefficients)

        def pull_back(adjoints: np.ndarray) -> np.ndarray:
            gradients = np.zeros_like(points)
            with np.errstate(all="ignore"):
                backward(adjoints, gradients)
            return gradients

        return np.broadcast_to(value, (len(points), len(coefficients))), pull_back


class _FormulaParser:
    def __init__(self, text: str) -> None:
        self._tokens = [(match[0], match.start()) for match in _TOKEN.finditer(text)] + [("", len(text))]
        self._position = self._depth = 0
        self.counts = {"t": 0, "c": 0}

    def parse(self) -> _Node:
        node = self._comparison()
        if self._next:
            self._fail("write ** for a power" if self._next == "^" else "expected an operator")
        return node

    @property
    def _next(self) -> str:
        return self._tokens[self._position][0]

    def _take(self) -> str:
        self._position += 1
        return self._tokens[self._position - 1][0]

    def _expect(self, token: str, problem: str = "") -> None:
        if self._next != token:
            self._fail(problem or f"expected '{token}'")
        self._take()

    def _fail(self, problem: str) -> NoReturn:
        token, offset = self._tokens[self._position]
        place = f"at {token!r:.40}, character {offset + 1}" if token else "at its end"
        raise InputError(f"cannot read the weight formula {place}: {problem}")

    def _comparison(self) -> _Node:
        node = self._sum()
        if self._next in _COMPARISONS:
            node = _operation(self._take(), node, self._sum())
        if self._next in _COMPARISONS:
            self._fail("comparisons cannot be chained; join them with and(a, b)")
        return node

    def _sum(self) -> _Node:
        return self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._signed))

    def _chain(self, allowed: tuple[str, ...], operand: Callable[[], _Node]) -> _Node:
        """A flat list, so that a long sum is not a deep tree."""
        operands, operators = [operand()], []
        while self._next in allowed:
            operators.append(self._take())
            operands.append(operand())
        return (
            _operation("chain", *operands)._replace(operators=tuple(operators)) if operators else operands[0]
        )

    def _signed(self) -> _Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._fail(f"it is nested deeper than the limit of {MAX_DEPTH}")
        if self._next == "-":
            self._take()
            node = _operation("negate", self._signed())
        else:
            node = self._atom()
            if self._next == "**":
                self._take()
                node = _operation("pow", node, self._signed())
        self._depth -= 1
        return node

    def _atom(self) -> _Node:
        if self._next == "(":
            self._take()
            node = self._comparison()
            self._expect(")")
            return node
        if self._next in _ARITY:
            return self._call(self._take())
        if variable := _VARIABLE.fullmatch(self._next):
            kind, index = variable[1], int(variable[2])
            if index > MAX_INDEX:
                self._fail(f"parameters and coefficients are numbered up to {MAX_INDEX}")
            self._take()
            self.counts[kind] = max(self.counts[kind], index + 1)
            return _Node(kind, value=index, varies=kind == "t")
        if re.match(r"\.?[0-9]", self._next):
            return _Node("number", value=float(self._take()))
        self._fail(f"expected a number, t0, t1, ..., c0, c1, ..., or one of {', '.join(_ARITY)}")

    def _call(self, name: str) -> _Node:
        problem = f"{name} takes {_ARITY[name]} argument{'s' * (_ARITY[name] > 1)}, in brackets"
        arguments = []
        for separator in "(,,"[: _ARITY[name]]:
            self._expect(separator, problem)
            arguments.append(self._comparison())
        self._expect(")", problem)
        return _operation(name, *arguments)


def _operation(kind: str, *arguments: _Node) -> _Node:
    conditions = arguments if kind in _CONDITIONS else arguments[:1] if kind == "select" else ()
    if any(condition.varies for condition in conditions):
        raise InputError(
            f"the condition in '{kind}' depends on a parameter, so the rate would jump and have no gradient; "
            "use only coefficients in conditions, or a smooth switch such as logistic"
        )
    return _Node(kind, arguments, varies=any(argument.varies for argument in arguments))


def _degree(node: _Node) -> float:
    """Return 0 for a node free of coefficients, 1 for one that is linear in them, and else another number."""
    degrees = [_degree(argument) for argument in node.arguments]
    if not any(degrees):
        return float(node.kind == "c")
    if node.kind == "negate" or (node.operators[:1] in (("+",), ("-",)) and len(set(degrees)) == 1):
        return degrees[0]
    if node.operators[:1] in (("*",), ("/",)):
        divides = any(d and operator == "/" for d, operator in zip(degrees[1:], node.operators, strict=True))
        return np.inf if divides else sum(degrees)
    return np.inf


_Backward = Callable[[np.ndarray, np.ndarray], None]  # adds a node's adjoints to the parameters' gradients


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A product in which zero wins over infinity, as in the derivative of sqrt(c0 * t0) where c0 is 0."""
    return np.where((a == 0) | (b == 0), 0, a * b)


def _evaluate(node: _Node, points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, _Backward]:
    if node.kind == "select":
        return _select(node, points, rows)
    if node.kind == "t":

        def accumulate(adjoints: np.ndarray, gradients: np.ndarray) -> None:
            gradients[:, int(node.value)] += adjoints.sum(axis=1)

        return points[:, int(node.value), None], accumulate
    if not node.arguments:
        return rows[:, int(node.value)] if node.kind == "c" else np.array(node.value), _constant
    values, backwards = zip(*(_evaluate(argument, points, rows) for argument in node.arguments), strict=True)
    if node.kind in _CONDITIONS:
        undefined = np.isnan(np.broadcast_arrays(*values)).any(axis=0)
        return np.where(undefined, np.nan, _CONDITIONS[node.kind](*values)), _constant
    if node.kind != "chain":
        value = _SMOOTH[node.kind][0](*values)

        def backward(adjoints: np.ndarray, gradients: np.ndarray) -> None:
            for partial, pass_on in zip(_SMOOTH[node.kind][1](*values, value), backwards, strict=True):
                pass_on(_times(adjoints, partial), gradients)

        return value, backward
    totals = [values[0]]
    for operator, operand in zip(node.operators, values[1:], strict=True):
        totals.append(_SMOOTH[operator][0](totals[-1], operand))

    def unwind(adjoints: np.ndarray, gradients: np.ndarray) -> None:
        for i in range(len(node.operators), 0, -1):
            left, right = _SMOOTH[node.operators[i - 1]][1](totals[i - 1], values[i], totals[i])
            backwards[i](_times(adjoints, right), gradients)
            adjoints = _times(adjoints, left)
        backwards[0](adjoints, gradients)

    return totals[-1], unwind


def _constant(adjoints: np.ndarray, gradients: np.ndarray) -> None:
    return None


def _select(node: _Node, points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, _Backward]:
    """Each branch sees only its own edges, so the other cannot spoil a value or a gradient."""
    condition = np.broadcast_to(_evaluate(node.arguments[0], points, rows)[0], (len(points), len(rows)))[0]
    value, branches = np.full((len(points), len(rows)), np.nan), []
    for branch, chosen in zip(node.arguments[1:], (np.abs(condition) > 0, condition == 0), strict=True):
        value[:, chosen], pass_on = _evaluate(branch, points, rows[chosen])
        branches.append((chosen, pass_on))

    def backward(adjoints: np.ndarray, gradients: np.ndarray) -> None:
        for chosen, pass_on in branches:
            pass_on(adjoints[:, chosen], gradients)

    return value, backward
