"""Stand-ins for the parts of moments that build a spectrum."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsneural.optional import import_moments
from tsneural.sfs.spectra import new_spectrum
from tsneural.sfs.swap.tracing.rebinding import ARRAY_METHODS, Rebinder
from tsneural.sfs.swap.tracing.recording import Recording, is_acting
from tsneural.sfs.swap.tracing.runs import Untraceable, guarded

_AFTER_SOLVING = "goes on with a history after computing with its spectrum"


@functools.cache
def _solved_kind() -> type:
    """A real ``Spectrum`` that refuses to be integrated, which moments would do slowly and unseen."""

    @guarded
    def integrate(*_: Any, **__: Any) -> None:
        raise Untraceable(_AFTER_SOLVING)

    return type("Spectrum", (import_moments().Spectrum,), {"integrate": integrate})


class Corners(NamedTuple):
    """moments keeps the sites that were lost or fixed since the start in a spectrum's two corners.

    So the sum of all entries, ``total``, grows only by mutation. It is None once a mask has cost it some,
    or selection has made the number of fixed sites unknown.
    ``unseen`` is the summed frequency of the root's sites that the first sample shows as fixed: none counts.
    """

    masked: bool
    total: float | None
    unseen: float

    def after_arithmetic(self) -> Corners:
        return self._replace(total=None) if self.masked else self


class PendingSpectrum:
    """Records what is done to a ``moments.Spectrum``, and solves once anything needs its values."""

    folded = False
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, recording: Recording, sizes: Sequence[int], corners: Corners, pop_ids: list[str] | None = None
    ) -> None:
        self._recording, self._sizes, self._corners, self.pop_ids = recording, list(sizes), corners, pop_ids
        self._solved: Any = None

    @property
    def recording(self) -> Recording:
        if self._solved is not None:
            raise Untraceable(_AFTER_SOLVING)
        return self._recording

    @property
    def sample_sizes(self) -> np.ndarray:
        return np.array(self._sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(n + 1 for n in self._sizes)

    @property
    def ndim(self) -> int:
        return len(self._sizes)

    Npop = ndim

    def solved(self, kind: type | None = None) -> Any:
        if self._solved is None:
            masked, total, unseen = self._corners
            totals = None if masked or total is None else (total, self._recording.summed_frequency() - unseen)
            counts = self._recording.solve(self._sizes, totals)
            self._solved = new_spectrum(counts, None, kind or _solved_kind())
            if not masked:
                self._solved.unmask_all()
        self._solved.pop_ids = self.pop_ids and list(self.pop_ids)
        return self._solved

    def integrate(
        self,
        Npop: Any,
        tf: float,
        dt_fac: float = 0.02,
        gamma: Any = None,
        h: Any = None,
        overdominance: Any = None,
        m: Any = None,
        theta: Any = 1.0,
        adapt_dt: bool = False,
        finite_genome: bool = False,
        theta_fd: Any = None,
        theta_bd: Any = None,
        frozen: Sequence[bool] = (False,),
    ) -> None:
        _refuse_overdominance(overdominance)
        if finite_genome:
            raise Untraceable("has reversible mutation")
        count, is_selected = len(self._sizes), is_acting(gamma)

        def values(time: Any) -> list[Any]:
            sizes = list(Npop(time) if callable(Npop) else Npop)
            matrix = m(time) if callable(m) else m
            rows = matrix.tolist() if isinstance(matrix, np.ndarray) and matrix.ndim == 2 else matrix
            rates = [] if m is None or count == 1 else [rate for row in rows for rate in row]
            if len(sizes) != count or len(rates) not in (0, count**2):
                raise ValueError("each deme needs one size, and each pair one rate")
            if not is_selected:
                return sizes + rates
            return (
                sizes + _by_deme(gamma, time, count) + _by_deme(0.5 if h is None else h, time, count) + rates
            )

        varies = callable(Npop) or callable(m) or (is_selected and (callable(gamma) or callable(h)))
        frozen = frozen if any(frozen) else [False] * count
        self._recording = self.recording.integrated(
            0.0, tf, values if varies else values(0.0), theta, frozen, is_selected
        )
        if is_selected:
            self._corners = self._corners._replace(total=None)
        elif self._corners.total is not None:
            genomes = sum(n for n, is_frozen in zip(self._sizes, frozen, strict=True) if not is_frozen)
            self._corners = self._corners._replace(total=self._corners.total + genomes * theta * tf / 2)

    def mask_corners(self) -> None:
        self._corners = self._corners._replace(masked=True)
        if self._solved is not None:
            self._solved.mask_corners()

    def unmask_all(self) -> None:
        self._corners = self._corners._replace(masked=False)
        if self._solved is not None:
            self._solved.unmask_all()

    def _rearranged(self, axes: Sequence[int], pop_ids: list[str] | None) -> PendingSpectrum:
        sizes = [self._sizes[axis] for axis in axes]
        return PendingSpectrum(self.recording.with_axes(axes), sizes, self._corners, pop_ids)

    def marginalize(self, over: Sequence[int], mask_corners: bool | None = None) -> Any:
        if self._solved is not None:
            return self.solved().marginalize(over, mask_corners)
        axes = [axis for axis in range(self.ndim) if axis not in [gone % self.ndim for gone in over]]
        result = self._rearranged(axes, self.pop_ids and [self.pop_ids[axis] for axis in axes])
        # Without mask_corners a corner of the result is a sum of unmasked entries.
        masked = self._corners.masked if mask_corners is None else bool(mask_corners)
        result._corners = self._corners.after_arithmetic()._replace(masked=masked)
        return result

    def swapaxes(self, first: int, second: int) -> Any:
        if self._solved is not None:
            return self.solved().swapaxes(first, second)
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self._rearranged(axes, self.pop_ids)

    def project(self, ns: Sequence[int]) -> Any:
        if self._solved is not None or any(new > old for new, old in zip(ns, self._sizes, strict=True)):
            return self.solved().project(ns)
        return PendingSpectrum(self._recording, ns, self._corners, self.pop_ids)

    def copy(self) -> Any:
        if self._solved is not None:
            return self.solved().copy()
        return PendingSpectrum(
            self._recording, self._sizes, self._corners, self.pop_ids and list(self.pop_ids)
        )

    __copy__ = copy

    def __deepcopy__(self, _: Any) -> Any:
        return self.copy()

    def __imul__(self, factor: Any) -> PendingSpectrum:
        if self._solved is not None or self._recording.steps or not isinstance(factor, int | float):
            self.solved().__imul__(_solved(factor))
            return self
        self._recording = self._recording.scaled(factor)  # theta times the equilibrium
        masked, total, unseen = self._corners.after_arithmetic()
        self._corners = Corners(masked, total and total * factor, unseen * factor)
        return self

    def __mul__(self, factor: Any) -> Any:
        if self._solved is None and not self._recording.steps and isinstance(factor, int | float):
            return self.copy().__imul__(factor)
        return self.solved() * _solved(factor)

    __rmul__ = __mul__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.multiply and method == "__call__" and inputs[1] is self and not options:
            return self * inputs[0]
        return getattr(ufunc, method)(*map(_solved, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.solved(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_recording", "_sizes", "_corners", "_solved", "pop_ids"):
            self.__dict__[name] = value
        else:
            setattr(self.solved(), name, value)


def _refuse_overdominance(overdominance: Any) -> None:
    if is_acting(overdominance):
        raise Untraceable("has moments' overdominance, apart from h")


def _by_deme(coefficient: Any, time: Any, count: int) -> list[Any]:
    """moments takes a number for all demes or one for each, or a function of time that gives either."""
    value = coefficient(time) if callable(coefficient) else coefficient
    is_shared = not isinstance(value, list | tuple) and np.shape(value) in ((), np.shape(time))
    if not is_shared and len(value) != count:
        raise ValueError("each deme needs one gamma and one h")
    return [value] * count if is_shared else list(value)


def _solved(value: Any) -> Any:
    return value.solved() if isinstance(value, PendingSpectrum) else value


def _delegate(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: getattr(self.solved(), name)(*map(_solved, args), **options)


for _name, _method in list(vars(PendingSpectrum).items()):
    if inspect.isfunction(_method) and _name not in ("__init__", "__getattr__", "__setattr__"):
        setattr(PendingSpectrum, _name, guarded(_method))
for _name in set(ARRAY_METHODS) - vars(PendingSpectrum).keys():
    setattr(PendingSpectrum, _name, _delegate(_name))


def as_spectrum(result: Any) -> Any:
    """Return a traced function's result as the host's own class."""
    spectrum_kind = import_moments().Spectrum
    if isinstance(result, PendingSpectrum):
        result = result.solved(spectrum_kind)
    is_guarded = type(result) is _solved_kind()
    return result.view(spectrum_kind) if is_guarded else result


def _recording_of(spectrum: Any) -> Recording:
    if not isinstance(spectrum, PendingSpectrum):
        raise Untraceable(_AFTER_SOLVING)
    return spectrum.recording


@functools.cache
def _harmonic(count: int) -> float:
    return sum(1 / i for i in range(1, count + 1))


def _steady_state(
    n: int, N: float = 1.0, gamma: Any = 0.0, h: Any = 0.5, theta: float = 1.0, overdominance: Any = 0.0
) -> PendingSpectrum:
    _refuse_overdominance(overdominance)
    corners = Corners(False, None if gamma else N * theta * _harmonic(n - 1), N * theta / n)
    return PendingSpectrum(Recording.equilibrium(N * theta, N * gamma, h), [n], corners)


def _split(host: Callable[..., Any], axis: int) -> Callable[..., PendingSpectrum]:
    names = host.__code__.co_varnames[:3]

    def split(*args: Any, **options: Any) -> PendingSpectrum:
        spectrum, kept, new = (*args, *(options[name] for name in names[len(args) :]))[:3]
        recording, sizes = _recording_of(spectrum).branched([axis]), spectrum.sample_sizes.tolist()
        if kept + new > sizes[axis]:
            raise ValueError("too few genomes to split")
        sizes[axis] = kept
        return PendingSpectrum(recording, [*sizes, new], spectrum._corners)

    return split


def _admix_into_new(
    sfs: Any, dimension1: int, dimension2: int, n_lineages: int, m1: float, new_dimension: int | None = None
) -> PendingSpectrum:
    recording = _recording_of(sfs).branched([dimension1, dimension2], [m1, 1 - m1])
    sizes = sfs.sample_sizes
    sizes[[dimension1, dimension2]] -= n_lineages
    if sizes.min() < 0:
        raise ValueError("too few genomes to admix")
    axes = np.flatnonzero(sizes).tolist()
    axes.insert(len(axes) if new_dimension is None else new_dimension % (len(axes) + 1), len(sizes))
    return PendingSpectrum(recording, [*sizes, n_lineages], sfs._corners.after_arithmetic())._rearranged(
        axes, None
    )


def _admix_inplace(
    sfs: Any, source_population_index: int, target_population_index: int, keep_1: int, m1: float
) -> PendingSpectrum:
    recording = _recording_of(sfs).pulsed(target_population_index, [source_population_index], [m1])
    sizes = sfs.sample_sizes.tolist()
    if keep_1 > sizes[source_population_index]:
        raise ValueError("too few genomes to keep")
    sizes[source_population_index] = keep_1
    return PendingSpectrum(recording, sizes, sfs._corners.after_arithmetic())


class _MomentsSpectrumClass:
    """Stands in for ``moments.Spectrum`` itself."""

    def __init__(self, rebind: Rebinder) -> None:
        self._rebind = rebind

    @guarded
    def __call__(self, data: Any, *args: Any, pop_ids: list[str] | None = None, **options: Any) -> Any:
        is_pending = isinstance(data, PendingSpectrum) and data._solved is None
        if is_pending and not args and options.keys() <= {"mask_corners"}:
            spectrum = data.copy()
            spectrum.pop_ids = pop_ids or spectrum.pop_ids
            if options.get("mask_corners", True) is True:
                spectrum.mask_corners()
            return spectrum
        return _solved_kind()(_solved(data), *args, pop_ids=pop_ids, **options)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, PendingSpectrum | import_moments().Spectrum)

    def __getattr__(self, name: str) -> Any:
        return self._rebind(getattr(import_moments().Spectrum, name))


def stand_ins(rebind: Rebinder) -> Iterator[tuple[Any, Any]]:
    moments = import_moments()
    yield moments.Spectrum, _MomentsSpectrumClass(rebind)
    yield moments.LinearSystem_1D.steady_state_1D, guarded(_steady_state)
    yield moments.Manips.admix_into_new, guarded(_admix_into_new)
    yield moments.Manips.admix_inplace, guarded(_admix_inplace)
    for name, host in vars(moments.Manips).items():
        if match := re.fullmatch(r"split_\dD_to_\dD(?:_(\d))?", name):
            yield host, guarded(_split(host, int(match[1] or 1) - 1))
    # These methods only check their arguments, call the functions above and name the axes.
    for name in ("split", "branch", "admix", "pulse_migrate", "swap_axes"):
        setattr(PendingSpectrum, name, guarded(rebind(getattr(moments.Spectrum, name))))
