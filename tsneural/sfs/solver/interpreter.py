"""Runs a whole history in one compiled call.

A program is a flat list of integers: each instruction is its code, its length, then its arguments.
The state has a fixed number of axes; one that holds no deme has length 1. Matrices lie in ``pool``.
"""

import numpy as np

from tsneural.jit import jit
from tsneural.sfs.solver.basis import evaluate
from tsneural.sfs.solver.evolve import evolve, stride_of
from tsneural.sfs.solver.rates import DEME_COLUMNS, FLOW_COLUMNS, NEUTRAL, SELECTION, START_SIZE
from tsneural.sfs.solver.selection import selected_equilibrium

ROOT = 0  # length, the deme's row of a table
EVOLVE = 1  # start, end, number of demes, their table, the table of flows
TRANSFORM = 2  # axis, new length, matrix
MIX = 3  # dest axis, source axis, dest's new length, dest's nodes, source's nodes, proportions
TRUNCATE = 4  # axis, new length

# Entries that are truly near zero come out with either sign; none is left below this share of the total.
FLOOR = 1e-12
MAX_TABLE_ENTRIES = 100_000  # of the polynomials that a mix evaluates at once

_compile = jit(error_model="numpy")


@_compile
def _root(numbers: np.ndarray, length: int, size: int) -> np.ndarray:
    """One neutral deme at equilibrium. Moments 0 and 1 reach only the corners of a spectrum."""
    state = np.zeros((len(numbers), length))
    for row in range(len(numbers)):
        for j in range(2, length):
            state[row, j] = 4 * numbers[row, size] / (j * (j - 1))
    return state


@_compile
def _truncate(state: np.ndarray, shape: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Keep the first moments along one axis."""
    stride = stride_of(shape, axis)
    result = np.empty((len(state), state.shape[1] // shape[axis] * length))
    for row in range(len(state)):
        for block in range(state.shape[1] // (shape[axis] * stride)):
            for i in range(length * stride):
                result[row, block * length * stride + i] = state[row, block * shape[axis] * stride + i]
    return result


@_compile
def _transform(state: np.ndarray, shape: np.ndarray, axis: int, matrix: np.ndarray) -> np.ndarray:
    """Multiply by a matrix along one axis."""
    new, old = matrix.shape
    stride = stride_of(shape, axis)
    blocks = state.size // (old * stride)
    result = np.empty((len(state), state.shape[1] // old * new))
    if stride == 1:
        np.dot(state.reshape(blocks, old), matrix.T, result.reshape(blocks, new))
    else:
        before, after = state.reshape(blocks, old, stride), result.reshape(blocks, new, stride)
        for block in range(blocks):
            np.dot(matrix, before[block], after[block])
    return result


@_compile
def _replaced_share(numbers: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """The share to replace now, so that the first proportion is left once the others have come in."""
    share = np.zeros(len(numbers))
    if len(proportions) == 0:
        share[0] = 1
        return share
    later = np.zeros(len(numbers))
    for row in range(len(numbers)):
        for index in proportions[1:]:
            later[row] += numbers[row, index]
    if later[0] < 1:
        for row in range(len(numbers)):
            share[row] = (numbers[row, proportions[0]] + share[0] * later[row]) / (1 - later[0])
    return share


@_compile
def _mix(
    masses: np.ndarray,
    shape: np.ndarray,
    dest: int,
    source: int,
    length: int,
    dest_nodes: np.ndarray,
    source_nodes: np.ndarray,
    share: np.ndarray,
) -> np.ndarray:
    """From point masses at frequencies x and y to moments of (1 - share) x + share y on x's axis."""
    old, stride, source_stride = shape[dest], stride_of(shape, dest), stride_of(shape, source)
    result = np.empty((len(masses), masses.shape[1] // old * length))
    count, slab = len(source_nodes), masses.shape[1] // old
    distance = source_stride // (old if source < dest else 1)  # between nodes of the source, within a slab
    at_once = min(max(MAX_TABLE_ENTRIES // (length * old), 1), count)
    points, table = np.empty(at_once * old), np.empty((2, 0, 0))
    for r in range(count):
        first = r % at_once * old
        if first == 0:
            for ahead in range(at_once):
                y = source_nodes[min(r + ahead, count - 1)]
                for p in range(old):
                    points[ahead * old + p] = (1 - share[0]) * dest_nodes[p] + share[0] * y
            table = evaluate(points, length)
        for group in range(r * distance, slab, count * distance):
            for entry in range(group, group + distance):
                block, i = divmod(entry, stride)
                before, after = block * old * stride + i, block * length * stride + i
                for row in range(len(masses)):
                    for j in range(length):
                        total = 0.0
                        for p in range(old):
                            total += table[0, j, first + p] * masses[row, before + p * stride]
                        if row and share[row] != 0:
                            for p in range(old):
                                moved = share[row] * (source_nodes[r] - dest_nodes[p])
                                total += table[1, j, first + p] * moved * masses[0, before + p * stride]
                        result[row, after + j * stride] = total
    return result


@_compile
def apply_floor(counts: np.ndarray) -> bool:
    """Lift the corners and all nearly empty entries to the floor. False if there is no finite total."""
    last, total = counts.shape[1] - 1, 0.0
    for i in range(1, last):
        total += counts[0, i]
    for i in range(last + 1):
        if i == 0 or i == last or counts[0, i] < FLOOR * total:
            counts[0, i] = FLOOR * total
            for row in range(1, len(counts)):
                counts[row, i] = 0
    return 0 < FLOOR * total < np.inf


@_compile
def run(
    code: np.ndarray,
    pool: np.ndarray,
    first_shape: np.ndarray,
    state: np.ndarray,
    numbers: np.ndarray,
    anchor: np.ndarray,
    step_factor: float,
) -> tuple[np.ndarray, bool]:
    """Return the flat spectrum with its tangents, and whether the solve succeeded."""
    shape, at = first_shape.copy(), 0
    while at < len(code):
        kind, args = code[at], code[at + 2 : at + code[at + 1]]
        at += code[at + 1]
        if kind == ROOT:
            shape[0], root = args[0], args[1:]
            if root[SELECTION] == NEUTRAL:
                state = _root(numbers, shape[0], root[START_SIZE])
            else:
                state, is_sound = selected_equilibrium(numbers, shape[0], root)
                if not is_sound:
                    return state, False
        elif kind == TRUNCATE:
            state = _truncate(state, shape, args[0], args[1])
            shape[args[0]] = args[1]
        elif kind == TRANSFORM:
            axis, length = args[0], args[1]
            matrix = pool[args[2] : args[2] + length * shape[axis]].reshape(length, shape[axis])
            state = _transform(state, shape, axis, matrix)
            shape[axis] = length
        elif kind == MIX:
            dest, source, length = args[0], args[1], args[2]
            dest_nodes = pool[args[3] : args[3] + shape[dest]]
            source_nodes = pool[args[4] : args[4] + shape[source]]
            share = _replaced_share(numbers, args[5:])
            state = _mix(state, shape, dest, source, length, dest_nodes, source_nodes, share)
            shape[dest] = length
        else:
            split = 3 + args[2] * DEME_COLUMNS
            demes = args[3:split].reshape(args[2], DEME_COLUMNS)
            flows = args[split:].reshape((len(args) - split) // FLOW_COLUMNS, FLOW_COLUMNS)
            if not evolve(state, shape, numbers, anchor, step_factor, args[0], args[1], demes, flows):
                return state, False
    return state, apply_floor(state)
