"""Finding every state that a callback can reach."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tsneural.errors import InputError

MAX_STATES = 250_000
EDGES_PER_STATE = 100  # on average, at the limit of states
MAX_STATE_BYTES = 2**31


class StateSpace(NamedTuple):
    """States in the order found, the chance of starting in each, and edges in the order of their sources."""

    states: np.ndarray
    start: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    coefficients: np.ndarray


@dataclasses.dataclass(frozen=True)
class Started:
    """A callback with its initial states."""

    function: Callable[..., Any]
    ipv: Any
    vectorized: bool = False

    def __call__(self, state: np.ndarray, **keywords: Any) -> Any:
        return self.function(state, **keywords)


def with_ipv(ipv: Any, *, vectorized: bool = False) -> Callable[[Callable[..., Any]], Started]:
    """Give a callback its initial probability vector.

    Args:
        ipv: the initial state, or a list of ``[state, probability]`` pairs.
        vectorized: whether the callback takes many states as rows, in the integer type of ``ipv``, and
            returns three arrays with a row for each edge: its source's row, next state and coefficients.

    Returns:
        A decorator, whose result ``Graph`` takes.

    Example:
        >>> @with_ipv([4])
        ... def lineages(n):
        ...     return [[n - 1, [n[0] * (n[0] - 1) / 2]]] if n[0] > 1 else []
    """
    return functools.partial(Started, ipv=ipv, vectorized=vectorized)


def explore(callback: Started, keywords: dict[str, Any], max_states: int) -> StateSpace:
    """Return all that can be reached from the callback's initial states."""
    initial, chances = _initial_states(callback.ipv)
    search = _search_by_frontier if callback.vectorized else _search_by_state
    function = functools.partial(callback.function, **keywords)
    states, sources, targets, coefficients = search(function, initial, max_states)
    if not np.isfinite(coefficients).all():
        state = states[sources[np.isfinite(coefficients).all(axis=1).argmin()]]
        raise InputError(f"the callback gave a coefficient that is not finite for state {state.tolist()}")
    if (loops := sources == targets).any():  # a jump to the same state changes nothing
        sources, targets, coefficients = sources[~loops], targets[~loops], coefficients[~loops]
    if not len(sources):
        raise InputError("the callback gave no transitions from the initial state; check it and the ipv")
    start = np.zeros(len(states))
    start[: len(chances)] = chances
    states.flags.writeable = False
    return StateSpace(states, start, sources, targets, coefficients)


def _initial_states(ipv: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        states, chances = ([ipv], [1.0]) if np.isscalar(ipv[0]) else zip(*ipv, strict=True)
        rows, probabilities = _whole(np.array(states)), np.array(chances, dtype=float)
        usable = rows.ndim == 2 and rows.size and (probabilities >= 0).all()
    except TypeError, ValueError, LookupError:
        usable = False
    if not usable or abs(probabilities.sum() - 1) > 1e-9 or len(np.unique(rows, axis=0)) < len(rows):
        raise InputError(
            "the ipv must be a list of whole numbers, or [state, probability] pairs of different states "
            f"whose probabilities sum to 1, not {ipv!r:.80}"
        )
    return rows, probabilities / probabilities.sum()


def _whole(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind not in "bf" or (array != np.rint(array)).any() or (np.abs(array) > 2**53).any():
        raise ValueError("a state must hold whole numbers")
    return array.astype(np.int64)


def _check_size(num_states: int, num_edges: int, state_bytes: int, max_states: int) -> None:
    if num_states > max_states or num_edges > EDGES_PER_STATE * max_states:
        raise InputError(
            f"the state space is over the limit of {max_states:,} states or {EDGES_PER_STATE * max_states:,} "
            "edges; check that the callback stops, use fewer samples, or raise max_states"
        )
    if num_states * state_bytes > MAX_STATE_BYTES:
        raise InputError(f"the states need over {MAX_STATE_BYTES >> 30} GB; use a shorter state vector")


def _search_by_state(
    function: Callable[..., Any], initial: np.ndarray, max_states: int
) -> tuple[np.ndarray, ...]:
    length = initial.shape[1]
    keys = [state.tobytes() for state in initial.astype(np.int64)]
    index = {key: i for i, key in enumerate(keys)}
    degrees, targets, rows = [], [], []
    for key in keys:  # grows as states are found
        transitions = function(np.frombuffer(key, np.int64).copy())
        edges = (
            list(transitions)
            if hasattr(transitions, "__iter__")
            else [transitions] * (transitions is not None)
        )
        try:
            for state, coefficients in edges:
                if type(state) is not np.ndarray or state.dtype != np.int64:
                    state = _whole(np.asarray(state)).astype(np.int64)
                found = state.tobytes()
                target = index.setdefault(found, len(keys))
                if target == len(keys):
                    if state.shape != (length,):
                        raise ValueError(f"a state must have {length} entries")
                    keys.append(found)
                targets.append(target)
                rows.append(coefficients)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"for state {np.frombuffer(key, np.int64).tolist()} the callback must return "
                f"[next_state, coefficients] pairs ({error})"
            ) from None
        degrees.append(len(edges))
        _check_size(len(keys), len(targets), len(key), max_states)
    states = np.frombuffer(b"".join(keys), np.int64).reshape(-1, length)
    return states, np.repeat(np.arange(len(keys)), degrees), np.array(targets, int), _as_table(rows)


def _as_table(rows: Any) -> np.ndarray:
    try:
        table = np.asarray(rows, dtype=float)
    except TypeError, ValueError:
        table = np.empty((1, 0))
    if table.ndim not in (1, 2) or table.shape[1:] == (0,):
        raise InputError("every edge needs the same number of coefficients, all numbers; pad with zeros")
    return table if table.ndim == 2 else table[:, None]


def _search_by_frontier(
    function: Callable[..., Any], initial: np.ndarray, max_states: int
) -> tuple[np.ndarray, ...]:
    index = _StateIndex(initial)
    frontier, first, num_edges = initial, 0, 0
    edges: list[tuple[np.ndarray, ...]] = []
    while len(frontier):
        rows, next_states, coefficients = _frontier_edges(function(frontier.copy()), frontier)
        num_edges += len(rows)
        targets, found = index.add(next_states)
        _check_size(index.count, num_edges, initial[0].nbytes, max_states)
        if len(rows):
            edges.append((first + rows, targets, coefficients))
        first, frontier = first + len(frontier), found
    if len({coefficients.shape[1] for *_, coefficients in edges}) != 1:
        raise InputError("the callback must give some edges, all with the same number of coefficients")
    sources, targets, coefficients = map(np.concatenate, zip(*edges, strict=True))
    if (sources[1:] < sources[:-1]).any():
        order = sources.argsort(kind="stable")
        sources, targets, coefficients = sources[order], targets[order], coefficients[order]
    return index.states(), sources, targets, coefficients


def _frontier_edges(result: Any, frontier: np.ndarray) -> tuple[np.ndarray, ...]:
    try:
        rows, next_states, coefficients = map(np.asarray, result)
        rows, states = _whole(rows), _whole(next_states).astype(frontier.dtype, copy=False)
        if not len(rows) == len(coefficients) or states.shape != (len(rows), frontier.shape[1]):
            raise ValueError("their shapes disagree")
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(frontier):
            raise ValueError("a source row is out of range")
        if states is not next_states and (states != next_states).any():
            raise ValueError(f"a state does not fit the ipv's type, {frontier.dtype}")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"a vectorized callback must return source rows, next states and coefficients ({error})"
        ) from None
    return rows, states, _as_table(coefficients)


class _StateIndex:
    """Numbers states by a 64-bit hash of their bytes, and checks every match."""

    def __init__(self, initial: np.ndarray) -> None:
        self._dtype, self._length = initial.dtype, initial.shape[1]
        self._words = np.empty((1024, -(-initial[0].nbytes // 8)), np.uint64)
        self._factors = np.random.default_rng(0).integers(
            2**63, size=2 * self._words.shape[1], dtype=np.uint64
        )
        self._numbers: dict[int, int] = {}
        self.count = 0
        for state in initial:  # one at a time, which keeps their order
            self.add(state[None])

    def states(self, first: int = 0) -> np.ndarray:
        return np.ascontiguousarray(self._words[first : self.count].view(self._dtype)[:, : self._length])

    def add(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of each state, and the states that are new."""
        if missing := self._words.shape[1] * 8 // self._dtype.itemsize - self._length:
            states = np.hstack([states, np.zeros((len(states), missing), self._dtype)])
        words = np.ascontiguousarray(states).view(np.uint64)
        # Hashing halves of words keeps a difference in a word's top byte from overflowing away.
        hashes, inverse = np.unique(
            np.einsum("ij,j->i", words.view(np.uint32), self._factors), return_inverse=True
        )
        known, first = self._numbers, self.count
        numbers = np.array([known.setdefault(key, len(known)) for key in hashes.tolist()], dtype=np.intp)
        self.count = len(known)
        if self.count > len(self._words):
            self._words = np.resize(self._words, (2 * self.count, self._words.shape[1]))
        examples = np.empty(len(hashes), np.intp)
        examples[inverse] = np.arange(len(words))
        self._words[first : self.count] = words[examples[numbers >= first]]
        numbers = numbers[inverse]
        if not np.array_equal(self._words.take(numbers, axis=0), words):
            raise InputError("two states share a hash, which is very rare; reorder the state's entries")
        return numbers, self.states(first)
