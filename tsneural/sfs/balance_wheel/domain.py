"""What the network was trained on. Beyond it a network fails silently, so everything else is refused."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tsneural.demography import Sample, Slice
from tsneural.demography.random import Ranges
from tsneural.errors import InputError
from tsneural.sfs.balance_wheel.stages import Histories

MAX_SLICES = 10
MAX_SAMPLE_SIZES = {1: 200, 2: 60, 3: 24}  # by the most demes that live at once
SIZES = Ranges().size
MAX_DURATION = Ranges().duration[1]
MAX_MIGRATION = Ranges().migration[1]
# One deme's encoders see only the path of its size, however that is cut.
MAX_ONE_DEME_SLICES = 200
MAX_ONE_DEME_DURATION = MAX_SLICES * MAX_DURATION
ROUNDING = 1 + 1e-6

DESCRIPTION = {
    "max_sample_sizes": MAX_SAMPLE_SIZES,
    "max_slices": MAX_SLICES,
    "sizes": SIZES,
    "max_duration": MAX_DURATION,
    "max_migration": MAX_MIGRATION,
}

Breach = tuple[str, Tensor, Tensor]  # a message with a place for the value, the values, and which are outside


def refusal(cause: str) -> InputError:
    return InputError(f"outside the neural network's domain: {cause}; use the solver (engine='solver')")


def demes_at_once(slices: Sequence[Slice]) -> int:
    return max(len(piece.demes) for piece in slices)


def check_structure(slices: Sequence[Slice], sample_sizes: Sequence[int]) -> None:
    num_demes = demes_at_once(slices)
    if num_demes > max(MAX_SAMPLE_SIZES):
        raise refusal(f"{num_demes} demes at once hold ancestors of the samples, over the limit of 3")
    if len(slices[0].demes) > 1:
        raise refusal("the model has several roots")
    sampled = {event.deme for event in slices[-1].events if isinstance(event, Sample)}
    if len(sampled) < len(sample_sizes):
        raise refusal("the samples are not of different demes at one time")
    limit = MAX_ONE_DEME_SLICES if num_demes == 1 else MAX_SLICES
    if len(slices) - 1 > limit:
        raise refusal(f"the model has {len(slices) - 1} time slices, over the limit of {limit}")
    check_sample_size(max(sample_sizes), num_demes)


def check_sample_size(sample_size: int, num_demes: int) -> None:
    if sample_size > MAX_SAMPLE_SIZES[num_demes]:
        raise refusal(
            f"a sample of {sample_size} genomes is over the limit of {MAX_SAMPLE_SIZES[num_demes]} "
            f"for {num_demes} deme{'s' * (num_demes > 1)} at once"
        )


def rows_inside(histories: Histories) -> Tensor:
    inside = torch.ones_like(histories.root_size, dtype=torch.bool)
    for _, _, outside in breaches(histories):
        inside &= ~outside.reshape(-1, len(inside)).any(0)
    return inside


def refuse_any(found: Iterator[Breach]) -> None:
    for message, values, outside in found:
        if outside.any():
            raise refusal(message.format(values[outside][0].item()))


def breaches(histories: Histories) -> Iterator[Breach]:
    stages = histories.stages
    if not stages:
        return
    sizes = torch.cat([size for stage in stages for size in (stage.start_size, stage.end_size)])
    durations = torch.stack([stage.duration for stage in stages])
    yield from path_breaches(sizes, durations.sum(0))
    if any(len(stage.end_size) > 1 for stage in stages):
        yield _above("a time slice lasts {:.3g} times 2 N0 generations", durations, MAX_DURATION)
        rates = torch.cat([stage.migration.flatten(0, 1) for stage in stages])
        yield _above("a migration rate is 2 N0 m = {:.3g}", rates, MAX_MIGRATION)


def path_breaches(sizes: Tensor, duration: Tensor) -> Iterator[Breach]:
    inside = (sizes >= SIZES[0] / ROUNDING) & (sizes <= SIZES[1] * ROUNDING)
    yield f"a size is {{:.3g}} times the root's, not within {SIZES[0]:g} to {SIZES[1]:g}", sizes, ~inside
    yield _above("the history lasts {:.3g} times 2 N0 generations", duration, MAX_ONE_DEME_DURATION)


def _above(message: str, values: Tensor, limit: float) -> Breach:
    return f"{message}, over the limit of {limit:g}", values, ~(values <= limit * ROUNDING)
