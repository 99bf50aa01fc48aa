"""Following the lineages back through a demography's stages, stopping at given times, and the gradient.

The chances p of the states of the structured coalescent follow Kolmogorov's forward equation,
dp/dt = p Q(t), within a stage, and p <- p J at the events between stages.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsneural.jit import jit
from tsneural.phasetype.demographic.lineages import ENDED, FIRST_LIVE, INTEGRAL, Stage
from tsneural.phasetype.demographic.spans import (
    Precision,
    add_exposure_adjoints,
    count_steps,
    exposures,
    rate,
)
from tsneural.phasetype.numerics.propagator import advance, advance_adjoints

# The readings at each knot. Mass is what has ended since the knot before, and area its integral over
# that interval. Survival and density are logarithms.
MASS, AREA, SURVIVAL, DENSITY = range(4)


class PackedStages(NamedTuple):
    """Stages packed into flat arrays. Each ``*_bounds`` gives where every stage's part begins."""

    times: np.ndarray
    sizes: np.ndarray
    edge_bounds: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    coefficients: np.ndarray
    edge_channels: np.ndarray
    channel_bounds: np.ndarray
    channels: np.ndarray
    reach: np.ndarray
    jump_bounds: np.ndarray
    jump_sources: np.ndarray
    jump_targets: np.ndarray
    depth: float
    ploidy: float


def pack(stages: Sequence[Stage], ploidy: float) -> PackedStages:
    """Return the program that also integrates the mass that has ended, by a first edge on the clock."""

    def bounds(lengths: list[int]) -> np.ndarray:
        return np.cumsum([0, *lengths])

    def edges(field: str, first: int, dtype: type) -> np.ndarray:
        return np.concatenate([np.append(first, getattr(stage, field)) for stage in stages]).astype(dtype)

    return PackedStages(
        np.array([stage.time for stage in stages]),
        np.array([stage.size for stage in stages]),
        bounds([1 + len(stage.sources) for stage in stages]),
        edges("sources", ENDED, np.uint32),
        edges("targets", INTEGRAL, np.uint32),
        edges("coefficients", 1, float),
        edges("edge_channels", 0, np.uint32),
        bounds([len(stage.channels) for stage in stages]),
        np.concatenate([stage.channels for stage in stages]),
        np.concatenate([stage.reach for stage in stages]),
        bounds([len(stage.jump.sources) for stage in stages]),
        np.concatenate([stage.jump.sources for stage in stages]),
        np.concatenate([stage.jump.targets for stage in stages]),
        float(stages[-1].counts[-1].sum()),
        float(ploidy),
    )


class _Part(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    coefficients: np.ndarray
    edge_channels: np.ndarray
    channels: np.ndarray
    reach: np.ndarray
    weights: np.ndarray
    leaves: np.ndarray


@jit(error_model="numpy")
def _part(program: PackedStages, stage: int) -> _Part:
    """Return one stage's arrays, with room for the weights of a step."""
    first, last = program.edge_bounds[stage], program.edge_bounds[stage + 1]
    low, high = program.channel_bounds[stage], program.channel_bounds[stage + 1]
    return _Part(
        program.sources[first:last],
        program.targets[first:last],
        program.coefficients[first:last],
        program.edge_channels[first:last],
        program.channels[low:high],
        program.reach[low:high],
        np.empty(last - first),
        np.empty(program.sizes[stage]),
    )


@jit(error_model="numpy")
def _load_step(part: _Part, exposure: np.ndarray) -> None:
    part.leaves.fill(0)
    for edge in range(len(part.weights)):
        part.weights[edge] = part.coefficients[edge] * max(exposure[part.edge_channels[edge]], 0.0)
        part.leaves[part.sources[edge]] += part.weights[edge]
    part.leaves[ENDED] = 0  # the integral takes nothing from it


class _Span(NamedTuple):
    """What the gradient needs of a span. It ends at ``knot`` or, if that is -1, with its stage."""

    stage: int
    knot: int
    start: float
    end: float
    exposures: np.ndarray
    vectors: np.ndarray  # before each step, and after the last
    scale: float
    mass: float


@jit(error_model="numpy")
def _forward(
    program: PackedStages,
    numbers: np.ndarray,
    entries: np.ndarray,
    knots: np.ndarray,
    precision: Precision,
    readings: np.ndarray,
    records: bool,
) -> list[_Span]:
    """Fill in the readings at each knot. The vector is rescaled at each, so it never underflows."""
    tape = [_Span(-1, -1, 0.0, 0.0, np.zeros((0, 0)), np.ones((1, 1)), 1.0, 1.0)]
    vector, log_scale, knot = np.ones(1), 0.0, 0
    while knot < len(knots) and knots[knot] < numbers[program.times[0]]:
        readings[knot, DENSITY] = -np.inf
        knot += 1
    for stage in range(len(program.times)):
        part, entered = _part(program, stage), np.zeros(program.sizes[stage])
        for i in range(FIRST_LIVE if stage else 0):
            entered[i] = vector[i]
        for i in range(program.jump_bounds[stage], program.jump_bounds[stage + 1]):
            entered[program.jump_targets[i]] += vector[program.jump_sources[i]] * entries[i]
        vector, now = entered, numbers[program.times[stage]]
        begun, ends = now, numbers[program.times[stage + 1]] if stage + 1 < len(program.times) else np.inf
        while knot < len(knots):
            end = min(knots[knot], ends)
            # Early in a stage, the few paths that reach a distant state jump faster than the rates suggest.
            hurried = program.depth * (end - now) / max(end - begun, 1e-300)
            steps = count_steps(
                part.channels, part.reach, numbers, now, end, program.ploidy, hurried, precision
            )
            acting = exposures(part.channels, numbers, now, end, program.ploidy, steps)
            vectors = np.empty((len(acting) + 1 if records else 1, len(vector)))
            for row in range(len(acting) + 1):
                for i in range(len(vector) if records else 0):
                    vectors[row, i] = vector[i]
                if row < len(acting):
                    _load_step(part, acting[row])
                    vector = advance(vector, part.sources, part.targets, part.weights, part.leaves)
            scale, mass, reached = math.exp(log_scale), 1.0, knot if end < ends else -1
            if reached >= 0:
                mass = _read(part, numbers, end, program.ploidy, vector, log_scale, readings[knot])
                log_scale, knot = log_scale + math.log(mass), knot + 1
            if records:
                tape.append(_Span(stage, reached, now, end, acting, vectors, scale, mass))
            now = end
            if reached < 0:
                break
    return tape


@jit(error_model="numpy")
def _read(
    part: _Part,
    numbers: np.ndarray,
    time: float,
    ploidy: float,
    vector: np.ndarray,
    log_scale: float,
    reading: np.ndarray,
) -> float:
    """Take a knot's readings, then empty the two tallies and rescale the vector. Return its former mass."""
    mass, flux = 0.0, 0.0
    for i in range(FIRST_LIVE, len(vector)):
        mass += vector[i]
    for edge in range(1, len(part.targets)):
        if part.targets[edge] == ENDED:
            channel = part.channels[part.edge_channels[edge]]
            flux += (
                vector[part.sources[edge]] * part.coefficients[edge] * rate(channel, numbers, time, ploidy)
            )
    reading[MASS], reading[AREA] = vector[ENDED] * math.exp(log_scale), vector[INTEGRAL] * math.exp(log_scale)
    reading[SURVIVAL], reading[DENSITY] = np.log(mass) + log_scale, np.log(flux) + log_scale
    mass = max(mass, 1e-300)
    for i in range(len(vector)):
        vector[i] = vector[i] / mass if i >= FIRST_LIVE else 0
    return mass


@jit(error_model="numpy")
def sweep(
    program: PackedStages, numbers: np.ndarray, entries: np.ndarray, knots: np.ndarray, precision: Precision
) -> np.ndarray:
    """Return the readings at ascending ``knots``, for each row of numbers and of the jumps' entries."""
    readings, records = np.zeros((len(numbers), len(knots), 4)), len(numbers) < 0  # a bool, not a literal
    for row in range(len(numbers)):
        _forward(program, numbers[row], entries[row], knots, precision, readings[row], records)
    return readings


@jit(error_model="numpy")
def sweep_adjoints(
    program: PackedStages,
    numbers: np.ndarray,
    entries: np.ndarray,
    knots: np.ndarray,
    precision: Precision,
    adjoints: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Map adjoints of each knot's mass and area to adjoints of the numbers and of the entries."""
    by_number, by_entry = np.zeros(numbers.shape), np.zeros(entries.shape)
    readings, records = np.zeros((len(knots), 4)), len(numbers) > 0
    for row in range(len(numbers)):
        tape = _forward(program, numbers[row], entries[row], knots, precision, readings, records)
        _backward(program, numbers[row], entries[row], tape, adjoints[row], by_number[row], by_entry[row])
    return by_number, by_entry


@jit(error_model="numpy")
def _backward(
    program: PackedStages,
    numbers: np.ndarray,
    entries: np.ndarray,
    tape: list[_Span],
    adjoints: np.ndarray,
    by_number: np.ndarray,
    by_entry: np.ndarray,
) -> None:
    by_vector, part = np.zeros(tape[-1].vectors.shape[1]), _part(program, max(tape[-1].stage, 0))
    for position in range(len(tape) - 1, 0, -1):
        span, earlier = tape[position], tape[position - 1]
        if span.knot >= 0:
            for i in range(len(by_vector)):
                by_vector[i] = (
                    by_vector[i] / span.mass if i >= FIRST_LIVE else adjoints[span.knot, i] * span.scale
                )
        by_exposure = np.zeros(span.exposures.shape)
        for row in range(len(by_exposure) - 1, -1, -1):
            _load_step(part, span.exposures[row])
            by_vector, by_weight, by_leaving = advance_adjoints(
                span.vectors[row], by_vector, part.sources, part.targets, part.weights, part.leaves
            )
            by_leaving[ENDED] = 0
            for edge in range(len(by_weight)):
                adjoint = by_weight[edge] + by_leaving[part.sources[edge]]
                by_exposure[row, part.edge_channels[edge]] += adjoint * part.coefficients[edge]
        by_start, by_end = add_exposure_adjoints(
            part.channels, numbers, span.start, span.end, program.ploidy, by_exposure, by_number
        )
        if span.knot < 0:
            by_number[program.times[span.stage + 1]] += by_end
        if earlier.stage < span.stage:
            by_number[program.times[span.stage]] += by_start
            before = earlier.vectors[-1]
            by_before = np.zeros(len(before))
            for i in range(FIRST_LIVE if span.stage else 0):
                by_before[i] = by_vector[i]
            for i in range(program.jump_bounds[span.stage], program.jump_bounds[span.stage + 1]):
                by_entry[i] = before[program.jump_sources[i]] * by_vector[program.jump_targets[i]]
                by_before[program.jump_sources[i]] += entries[i] * by_vector[program.jump_targets[i]]
            by_vector, part = by_before, _part(program, max(earlier.stage, 0))
