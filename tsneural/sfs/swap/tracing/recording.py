"""The history that a model function has described so far, in terms that both hosts share."""

import functools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tsneural.demography import Birth, Epoch, Flow, Pulse, Sample, Slice
from tsneural.demography.slices import keep_ancestral
from tsneural.errors import InputError
from tsneural.sfs.solver import Program
from tsneural.sfs.swap.tracing.curves import Curve, Span, glanced_span, spans
from tsneural.sfs.swap.tracing.runs import Unsolvable, Untraceable, current_run

_ZERO, _ROOT_SIZE = 0, 1  # places in every recording's numbers
_NEUTRAL_ROOT = Epoch(None, _ZERO, _ROOT_SIZE, _ROOT_SIZE)
_SELECTED_ROOT = _NEUTRAL_ROOT._replace(selection=2, dominance=3)


def is_acting(strength: Any) -> bool:
    """Return whether a host's coefficient is anything but None or zeros."""
    if isinstance(strength, int | float | None):
        return bool(strength)
    return callable(strength) or bool(np.any(strength))


def _coefficients(selection: float, dominance: float) -> tuple[float, float]:
    if not math.isfinite(selection + dominance):
        raise ValueError("gamma and h must be finite")
    return selection, dominance


class Recording(NamedTuple):
    """``steps`` index ``numbers``, so that calls with the same steps share one program.

    Each span is scaled to a mutation rate of 1 and has its own clock, which runs down to zero.
    ``axes`` holds the deme on each axis of the host's spectrum.
    """

    steps: tuple[Slice | Birth | Pulse, ...]
    numbers: tuple[float, ...]
    axes: tuple[int, ...]
    root: Epoch

    @classmethod
    def equilibrium(cls, theta_times_size: float, gamma_times_size: float = 0, h: float = 0.5) -> Recording:
        if not 0 < theta_times_size < math.inf:
            raise Untraceable("starts without variation")
        numbers = (0.0, theta_times_size / 4)
        if not gamma_times_size:
            return cls((), numbers, (0,), _NEUTRAL_ROOT)
        selection = 2 * gamma_times_size / theta_times_size
        return cls((), (*numbers, *_coefficients(selection, h)), (0,), _SELECTED_ROOT)

    def scaled(self, factor: float) -> Recording:
        """Multiply the mutation rate of an equilibrium."""
        _, size, selection, h = (*self.numbers, 0.0, 0.5)[:4]
        return self.equilibrium(4 * size * factor, 2 * size * selection, h)

    def integrated(
        self,
        start: float,
        end: float,
        values: Sequence[float] | Curve,
        theta: Any,
        frozen: Sequence[bool],
        is_selected: bool,
    ) -> Recording:
        """Add an integration of the host's, in its units.

        ``values`` are the sizes, then each deme's gamma and each deme's h if ``is_selected``, and last the
        matrix of migration rates (into rows) if there is one.
        """
        count = len(self.axes)
        if not start <= end < math.inf:
            raise ValueError("time must run forward")
        if start == end or all(frozen):
            return self
        if not isinstance(theta, Real) or not 0 < float(theta) < math.inf:
            raise Untraceable("has a mutation rate that is zero, or varies in time or between demes")
        if callable(values):
            glanced = current_run().glances and glanced_span(values, count, start, end)
            pieces = iter([glanced]) if glanced else spans(values, count, start, end)
        else:
            pieces = iter(
                [Span(end - start, values[:count], values[:count], [False] * count, values[count:])]
            )
        for span in pieces:
            self = self._with_span(span, float(theta), frozen, is_selected)
        return self

    def _with_span(self, span: Span, theta: float, frozen: Sequence[bool], is_selected: bool) -> Recording:
        clock, count = len(self.numbers), len(self.axes)
        numbers = [*self.numbers, span.duration * theta / 2]
        demes, epochs, flows = [], [], []
        for axis, deme in enumerate(self.axes):
            first, last = span.start_sizes[axis], span.end_sizes[axis]
            if not (0 < first < math.inf and 0 < last < math.inf):
                raise ValueError("sizes must be positive and finite")
            if not frozen[axis]:
                place = len(numbers)
                numbers += [first * theta / 4] if first == last else [first * theta / 4, last * theta / 4]
                demes.append(deme)
                epoch = Epoch(clock, _ZERO, place, len(numbers) - 1, span.linear[axis])
                if is_selected and span.rates[axis]:
                    epoch = epoch._replace(selection=len(numbers), dominance=len(numbers) + 1)
                    numbers += _coefficients(2 * span.rates[axis] / theta, span.rates[count + axis])
                epochs.append(epoch)
        for entry, rate in enumerate(span.rates[2 * count :] if is_selected else span.rates):
            if rate and entry % (count + 1):
                dest, source = divmod(entry, count)
                if not rate > 0:
                    raise ValueError("migration rates must not be negative")
                if frozen[dest] or frozen[source]:
                    raise Untraceable("has migration to or from a frozen deme")
                flows.append(Flow(self.axes[dest], self.axes[source], len(numbers)))
                numbers.append(2 * rate / theta)
        step = Slice(clock, _ZERO, tuple(demes), tuple(epochs), tuple(flows), ())
        return Recording((*self.steps, step), tuple(numbers), self.axes, self.root)

    def branched(self, sources: Sequence[int], proportions: Sequence[float] = (1.0,)) -> Recording:
        """Add a last axis, for a new deme mixed from the demes on the ``sources`` axes."""
        deme = len(self.steps) + 1
        return self._mixed(Birth, deme, sources, proportions)._replace(axes=(*self.axes, deme))

    def pulsed(self, dest: int, sources: Sequence[int], proportions: Sequence[float]) -> Recording:
        return self._mixed(Pulse, self.axes[dest], sources, proportions) if any(proportions) else self

    def _mixed(
        self, kind: type[Birth | Pulse], deme: int, sources: Sequence[int], proportions: Sequence[float]
    ) -> Recording:
        if not (min(proportions) >= -1e-12 and sum(proportions) <= 1 + 1e-12):
            raise ValueError("proportions must lie between 0 and 1")
        shares = {
            self.axes[axis]: share for axis, share in zip(sources, proportions, strict=True) if share > 0
        }
        places = tuple(range(len(self.numbers), len(self.numbers) + len(shares)))
        step = kind(deme, tuple(shares), places)
        return Recording((*self.steps, step), (*self.numbers, *shares.values()), self.axes, self.root)

    def with_axes(self, axes: Sequence[int]) -> Recording:
        """Choose and order the axes."""
        return self._replace(axes=tuple(self.axes[axis] for axis in axes))

    def solve(
        self,
        sample_sizes: Sequence[int],
        totals: tuple[float, float] | None = None,
        inbreeding: Sequence[float] = (),
    ) -> np.ndarray:
        """Return the spectrum. Its corners are guesses, unless its sum and summed frequency are given."""
        if not all(0 <= coefficient <= 1 for coefficient in inbreeding):
            raise ValueError("inbreeding coefficients must lie between 0 and 1")
        places = tuple(len(self.numbers) + axis if f else None for axis, f in enumerate(inbreeding))
        run = current_run()
        run.num_solves += 1
        cut = Cut(self.root, self.steps, self.axes, places, tuple(map(int, sample_sizes)))
        program, most_demes = _program(cut, 0)
        run.most_demes = max(run.most_demes, most_demes)
        numbers = np.array((*self.numbers, *inbreeding), dtype=float)
        counts = run.solve(cut, numbers) if run.solve else _solve(program, numbers[None], None)
        counts = counts.reshape(program.shape)
        if totals is None:
            run.guessed_corners = True
            if run.spoils_corners:
                counts.flat[0], counts.flat[-1] = counts.sum(), 2 * counts.sum()
            return counts
        counts.flat[0] = counts.flat[-1] = 0
        frequencies = np.linspace(0, 1, len(counts))
        counts.flat[-1] = max(totals[1] - frequencies @ counts.reshape(len(counts), -1).sum(axis=1), 0)
        counts.flat[0] = max(totals[0] - counts.sum(), 0)
        return counts

    def summed_frequency(self) -> float:
        """Return the derived frequency on the first axis, summed over the root's sites and all since.

        Without selection, drift leaves it alone: dx_a/dt = mutation + sum_b m_ab (x_b - x_a).
        """
        from scipy.linalg import expm

        numbers = self.numbers
        sums = {0: 4 * numbers[_ROOT_SIZE]}
        for step in self.steps:
            if isinstance(step, Slice):
                rates = np.zeros((len(step.demes) + 1,) * 2)
                rates[:-1, -1] = 1
                for dest, source, rate in step.flows:
                    row = step.demes.index(dest)
                    rates[row, [row, step.demes.index(source)]] += -numbers[rate], numbers[rate]
                after = expm(rates * numbers[step.start or 0]) @ [*map(sums.get, step.demes), 1]
                sums.update(zip(step.demes, after.tolist(), strict=False))
            else:
                kept = sums.get(step.dest, 0.0)
                shares = zip(step.sources, step.proportions, strict=True)
                sums[step.dest] = kept + sum(
                    numbers[share] * (sums[source] - kept) for source, share in shares
                )
        return sums[self.axes[0]]


class Cut(NamedTuple):
    """A finished recording without its numbers: all that a program depends on."""

    root: Epoch
    steps: tuple[Slice | Birth | Pulse, ...]
    axes: tuple[int, ...]
    inbreeding: tuple[int | None, ...]
    sample_sizes: tuple[int, ...]

    def solve(self, rows: np.ndarray, anchor: np.ndarray | None = None, level: int = 0) -> np.ndarray:
        """Return the flat spectrum and its tangents, as ``Program.solve`` does at this refinement."""
        return _solve(_program(self, level)[0], rows, anchor)

    @property
    def slices(self) -> list[Slice]:
        return [step for step in self.steps if isinstance(step, Slice)]

    @property
    def epochs(self) -> list[Epoch]:
        return [self.root, *(epoch for piece in self.slices for epoch in piece.epochs)]

    @property
    def size_places(self) -> list[int]:
        return list({place for epoch in self.epochs for place in (epoch.start_size, epoch.end_size)})

    @property
    def rate_places(self) -> list[int]:
        return [flow.rate for piece in self.slices for flow in piece.flows]


def _solve(program: Program, rows: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
    try:
        return program.solve(rows, anchor)
    except InputError as error:
        raise Unsolvable(f"has values that the solver refuses ({error})") from None


@functools.lru_cache(maxsize=256)
def _program(cut: Cut, refinement: int) -> tuple[Program, int]:
    """Return the program, and the most demes that live at once."""
    root, steps, axes, inbreeding, sample_sizes = cut
    if len(sample_sizes) != len(axes) or min(sample_sizes) < 1 or sum(sample_sizes) < 2:
        raise ValueError("each deme needs a sample")
    slices = [Slice(None, _ZERO, (0,), (root,), (), ())]
    samples = (Sample(axis, deme, inbreeding[axis] if inbreeding else None) for axis, deme in enumerate(axes))
    for step in (*steps, *samples):
        if isinstance(step, Slice):
            slices.append(step)
        else:
            slices[-1] = slices[-1]._replace(events=(*slices[-1].events, step))
    most_demes = max(len(axes), *(len(piece.demes) for piece in slices))
    return Program(keep_ancestral(slices), sample_sizes, refinement), most_demes
