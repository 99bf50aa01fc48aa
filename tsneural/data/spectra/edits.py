"""What still holds of a spectrum's origin, after a user has edited the spectrum."""

import itertools
from dataclasses import replace

import numpy as np

from tsneural.data.spectra.observed import Observed, fold, project, rarer_than, select_axes
from tsneural.errors import InputError

MAX_ARRANGEMENTS = 120


def restored(current: Observed, origin: Observed) -> Observed:
    """Return the counts and mask of ``current``, with what is known of ``origin`` and applies to them.

    The edits are found by replaying them: a choice of axes, a projection and a fold. If that gives the
    counts, the blocks come along. If not, only what describes the samples and the sequence does.
    """
    replays = [_replayed(origin, axes, current) for axes in _possible_axes(current, origin)]
    matches = [replay for replay in replays if _agrees(replay, current, scale=False)]
    like = matches or [replay for replay in replays if _agrees(replay, current, scale=True)] or replays
    times = {replay.sample_times for replay in like}
    if origin.sample_times and (len(times) != 1 or np.isnan([*(like[0].sample_times or ())]).any()):
        raise InputError(
            "this spectrum has ancient samples, and after its edits the time of each axis is unknown; "
            "keep the names of its axes, or choose them with read_sfs(pop_ids=)"
        )
    result = like[0] if like else replace(origin, min_allele_count=1)
    mask, rare = current.mask, rarer_than(current.values.shape, result.min_allele_count)
    if current.values.size != origin.values.size:
        mask = mask | rare  # moments sums over masked entries as if they were zero
    elif (rare & ~mask).any():
        result = replace(result, min_allele_count=1)
    result = replace(result, values=current.values, mask=mask, folded=current.folded, pop_ids=current.pop_ids)
    if matches:
        return result
    lost = {"genomic blocks": origin.blocks, "sequence length": origin.sequence_length}
    parts = [f"its {name} cannot be used" for name, value in lost.items() if value is not None]
    if origin.retained_fraction < 1:
        parts.append(f"its retained fraction of {origin.retained_fraction:.4f} still applies")
    line = f"the spectrum's counts were edited: {', and '.join(parts)}"
    findings = origin.findings + (line,) * bool(parts)
    return replace(
        result, blocks=None, contrasts=None, sequence_length=None, findings=findings, inspected=False
    )


def _possible_axes(current: Observed, origin: Observed) -> list[tuple[int, ...]]:
    """Return the ways in which the axes of ``current`` may be those of ``origin``."""
    names, own = current.pop_ids or (), origin.pop_ids or ()
    is_named = bool(names) and set(names) <= set(own)
    choices = [
        [
            i
            for i, whole in enumerate(origin.sample_sizes)
            if whole >= size and (not is_named or own[i] == names[axis])
        ]
        for axis, size in enumerate(current.sample_sizes)
    ]
    ways = (axes for axes in itertools.product(*choices) if len(set(axes)) == len(axes))
    return list(itertools.islice(ways, MAX_ARRANGEMENTS))


def _replayed(origin: Observed, axes: tuple[int, ...], current: Observed) -> Observed:
    replay = project(select_axes(origin, axes), current.sample_sizes)
    return fold(replay) if current.folded and not replay.folded else replay


def _agrees(replay: Observed, current: Observed, *, scale: bool) -> bool:
    used = ~current.mask
    if replay.min_allele_count > 1:
        used &= ~rarer_than(used.shape, replay.min_allele_count)
    ours, theirs = replay.values[used], current.values[used]
    if scale:
        ours, theirs = ours * theirs.sum(), theirs * ours.sum()
    return replay.folded == current.folded and np.allclose(ours, theirs, rtol=1e-8, atol=0)
