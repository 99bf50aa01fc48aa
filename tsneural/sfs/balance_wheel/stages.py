"""The adapter from a timeline's slices to the tensors that the encoders read, in the root's units."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tsneural.demography import Birth, Pulse, Sample, Slice, size_at
from tsneural.demography.sizes import size_between


class ScaledSlice(NamedTuple):
    """One finite slice of a batch of histories. The batch is the last axis of every tensor.

    Sizes are N / N0, the duration is generations / 2 N0, and ``migration[a, b]`` is 2 N0 m into ``a``
    from ``b``. ``descent[c, a]`` is the share that deme ``c`` of the next stage, or axis ``c`` of the
    spectrum after the last stage, takes from deme ``a``; mere splits have a batch of 1.
    """

    duration: Tensor
    start_size: Tensor
    end_size: Tensor
    linear: Tensor
    migration: Tensor
    descent: Tensor

    def size(self, age: Tensor) -> Tensor:
        """Return sizes [age, deme, batch] at ages [age, batch] that run from 0 (the end) to 1 (the start)."""
        return size_between(self.end_size, self.start_size, age[:, None], self.linear)

    def total_drift(self) -> Tensor:
        return self.drift(self.duration.new_tensor([[0.0], [1.0]]))[0]

    def drift(self, age: Tensor) -> Tensor:
        """Return the integral of dt / size between each two neighbouring ages."""
        sizes = self.size(age)
        half_growth = (sizes[1:] / sizes[:-1]).log() / 2
        square = half_growth**2
        far = half_growth.abs() > 0.1
        safe = torch.where(far, half_growth, 1.0)
        stretch = torch.where(far, safe.sinh() / safe, 1 + square / 6 + square**2 / 120)
        mean = torch.where(self.linear, 1 / stretch, stretch) / (sizes[1:] * sizes[:-1]).sqrt()
        return self.duration * age.diff(dim=0)[:, None] * mean


class Histories(NamedTuple):
    """A batch of histories that share their slices. ``descent`` leads from the root to the first stage."""

    root_size: Tensor
    descent: Tensor
    stages: tuple[ScaledSlice, ...]


def to_histories(slices: Sequence[Slice], numbers: Tensor) -> Histories:
    """Adapt slices with one root and one time of sampling, given rows of numbers. Gradients flow through."""
    numbers = numbers.T
    root_size = numbers[slices[0].epochs[0].start_size]
    following = [piece.demes for piece in slices[1:]] + [()]
    descents = [_descent(piece, demes, numbers) for piece, demes in zip(slices, following, strict=True)]
    stages = [
        _stage(piece, descent, numbers, root_size)
        for piece, descent in zip(slices[1:], descents[1:], strict=True)
    ]
    return Histories(root_size, descents[0], tuple(stages))


def _stage(piece: Slice, descent: Tensor, numbers: Tensor, root_size: Tensor) -> ScaledSlice:
    assert piece.start is not None
    start, end = numbers[piece.start], numbers[piece.end]
    migration = numbers.new_zeros(len(piece.demes), len(piece.demes), numbers.shape[1])
    for dest, source, rate in piece.flows:
        migration[piece.demes.index(dest), piece.demes.index(source)] = numbers[rate]
    return ScaledSlice(
        duration=(start - end) / (2 * root_size),
        start_size=torch.stack([size_at(epoch, start, numbers) for epoch in piece.epochs]) / root_size,
        end_size=torch.stack([size_at(epoch, end, numbers) for epoch in piece.epochs]) / root_size,
        linear=torch.tensor([[epoch.linear] for epoch in piece.epochs], device=numbers.device),
        migration=2 * root_size * migration,
        descent=descent,
    )


def _descent(piece: Slice, following: Sequence[int], numbers: Tensor) -> Tensor:
    """Compose the births, pulses and samples at the end of a slice."""
    units = torch.eye(len(piece.demes), dtype=numbers.dtype, device=numbers.device)
    ancestry = dict(zip(piece.demes, units[:, :, None], strict=True))
    sampled = {}
    for event in piece.events:
        if isinstance(event, Sample):
            sampled[event.axis] = ancestry[event.deme]
            continue
        shares = dict(zip(event.sources, event.proportions, strict=True))
        kept = ancestry[event.dest] if isinstance(event, Pulse) else ancestry[event.sources[0]]
        if isinstance(event, Birth):
            del shares[event.sources[0]]
        ancestry[event.dest] = sum((numbers[i] * (ancestry[s] - kept) for s, i in shares.items()), kept)
    rows = [ancestry[deme] for deme in following] or [sampled[axis] for axis in sorted(sampled)]
    return torch.stack(torch.broadcast_tensors(*rows))
