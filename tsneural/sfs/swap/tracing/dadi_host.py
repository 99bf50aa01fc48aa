"""Stand-ins for the parts of dadi that build a spectrum."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tsneural.optional import import_extra
from tsneural.sfs.spectra import new_spectrum
from tsneural.sfs.swap.tracing.rebinding import ARRAY_METHODS, Rebinder
from tsneural.sfs.swap.tracing.recording import Recording, is_acting
from tsneural.sfs.swap.tracing.runs import Untraceable, guarded

Arguments = dict[str, Any]

_USES_PHI = "computes with the density phi itself"


class PendingDensity:
    """Stands in for dadi's ``phi``."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.ndim = len(recording.axes)

    def copy(self) -> PendingDensity:
        return PendingDensity(self.recording)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse_arithmetic()


@guarded
def _refuse_arithmetic(*_: Any, **__: Any) -> None:
    raise Untraceable(_USES_PHI)


for _name in ARRAY_METHODS:
    setattr(PendingDensity, _name, _refuse_arithmetic)


def _by_name(host: Callable[..., Any], stand_in: Callable[..., Any], *settings: Any) -> tuple[Any, Any]:
    """Pair a host function with a stand-in that gets its arguments as one dict, defaults included."""
    parameters = inspect.signature(host).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}

    def call(*args: Any, **options: Any) -> Any:
        arguments = {**defaults, **dict(zip(defaults, args, strict=False)), **options}
        if len(arguments) > len(defaults):
            raise TypeError(f"{host.__name__} got an unknown argument")
        return stand_in(arguments, *settings)

    return host, guarded(call)


def _density(arguments: Arguments) -> PendingDensity:
    density = arguments.get("phi", arguments.get("phi_1D"))
    if not isinstance(density, PendingDensity):
        raise Untraceable(_USES_PHI)
    return density


def _require_even_sexes(arguments: Arguments) -> None:
    if arguments.get("beta", 1) != 1:
        raise Untraceable("has an uneven breeding ratio")


def _equilibrium(arguments: Arguments) -> PendingDensity:
    _require_even_sexes(arguments)
    if arguments["theta"] is not None:
        raise ValueError("theta is called theta0")
    # dadi scales this density by nu, but gives it the shape of gamma at a size of 1.
    gamma, h = arguments.get("gamma", 0), arguments.get("h", 0.5)
    return PendingDensity(Recording.equilibrium(arguments["nu"] * arguments["theta0"], gamma, h))


def _integrate(
    arguments: Arguments, suffixes: list[str], value_names: dict[bool, list[str]]
) -> PendingDensity:
    density = _density(arguments)
    is_selected = any(is_acting(arguments["gamma" + suffix]) for suffix in suffixes)
    _require_even_sexes(arguments)
    if arguments.get("nomut1") or arguments.get("nomut2"):
        raise Untraceable("has a deme without mutation")
    if density.ndim != len(suffixes):
        raise ValueError("phi has another number of demes")
    given = [arguments.get(name, 0) for name in value_names[is_selected]]

    def curve(time: Any) -> list[Any]:
        return [value(time) if callable(value) else value for value in given]

    values = curve if any(map(callable, given)) else given
    frozen = [arguments["frozen" + suffix] for suffix in suffixes]
    start, end, theta = arguments["initial_t"], arguments["T"], arguments["theta0"]
    return PendingDensity(density.recording.integrated(start, end, values, theta, frozen, is_selected))


def _proportions(arguments: Arguments) -> list[float]:
    return [value for name, value in arguments.items() if name[0] == "f"]


def _new_deme(arguments: Arguments) -> PendingDensity:
    density, proportions = _density(arguments), _proportions(arguments)
    return PendingDensity(
        density.recording.branched(range(density.ndim), [*proportions, 1 - sum(proportions)])
    )


def _pulse(arguments: Arguments, dest: int) -> PendingDensity:
    density = _density(arguments)  # dadi changes it in place
    sources = [axis for axis in range(density.ndim) if axis != dest]
    density.recording = density.recording.pulsed(dest, sources, _proportions(arguments))
    return density


def _remove(arguments: Arguments) -> PendingDensity:
    density = _density(arguments)
    axes = list(range(density.ndim))
    del axes[arguments["popnum"] - 1]
    return PendingDensity(density.recording.with_axes(axes))


def _reorder(arguments: Arguments) -> PendingDensity:
    density, axes = _density(arguments), [number - 1 for number in arguments["neworder"]]
    if sorted(axes) != list(range(density.ndim)):
        raise ValueError("neworder must name each deme once")
    return PendingDensity(density.recording.with_axes(axes))


def _sample(arguments: Arguments, kind: type) -> Any:
    inbreeding = np.minimum(arguments["Fs"], 1).tolist() if is_acting(arguments.get("Fs")) else ()
    if inbreeding and not len(inbreeding) == len(arguments["ploidys"]) == len(arguments["ns"]):
        raise ValueError("each deme needs one F and one ploidy")
    if inbreeding and set(arguments["ploidys"]) != {2}:
        raise Untraceable("has inbreeding at a ploidy other than 2")
    if arguments["admix_props"] or arguments["het_ascertained"]:
        raise Untraceable("samples with admix_props or het_ascertained")
    counts = _density(arguments).recording.solve(arguments["ns"], inbreeding=inbreeding)
    spectrum = new_spectrum(counts, arguments["pop_ids"], kind)
    spectrum.extrap_x = arguments["xxs"][0][1]
    if not arguments["mask_corners"]:
        spectrum.mask[...] = False
    return spectrum


class _DadiSpectrumClass:
    """Stands in for ``dadi.Spectrum`` itself."""

    def __init__(self, kind: Any, rebind: Rebinder) -> None:
        self._kind, self._rebind = kind, rebind

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._kind(*args, **options)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._kind)

    def __getattr__(self, name: str) -> Any:
        return self._rebind(getattr(self._kind, name))


def stand_ins(rebind: Rebinder) -> list[tuple[Any, Any]]:
    dadi = import_extra("dadi", extra="dadi")
    return [(dadi.Spectrum, _DadiSpectrumClass(dadi.Spectrum, rebind)), *_functions(dadi)]


@functools.cache
def _functions(dadi: Any) -> list[tuple[Any, Any]]:
    return list(_pairs(dadi))


def _pairs(dadi: Any) -> Iterator[tuple[Any, Any]]:
    yield _by_name(dadi.Spectrum.from_phi, _sample, dadi.Spectrum)
    yield _by_name(dadi.Spectrum.from_phi_inbreeding, _sample, dadi.Spectrum)
    yield dadi.Numerics.default_grid, functools.lru_cache(dadi.Numerics.default_grid)
    yield dadi.PhiManip.check_xx, lambda xx: None
    for count, name in enumerate(("one_pop", "two_pops", "three_pops", "four_pops", "five_pops"), 1):
        suffixes = [str(number) for number in range(1, count + 1)] if count > 1 else [""]
        sizes, gammas, hs = ([start + suffix for suffix in suffixes] for start in ("nu", "gamma", "h"))
        rates = [f"m{a}{b}" for a in suffixes for b in suffixes]
        names = {False: sizes + rates, True: sizes + gammas + hs + rates}  # by whether selection acts
        yield _by_name(getattr(dadi.Integration, name), _integrate, suffixes, names)
    simple = {
        "phi_1D(_genic|_snm)?": _equilibrium,
        "phi_1D_to_2D|phi_2D_to_3D_admix|phi_3D_to_4D|phi_4D_to_5D": _new_deme,
        "remove_pop": _remove,
        "reorder_pops": _reorder,
    }
    for name, host in vars(dadi.PhiManip).items():
        if match := re.fullmatch(r"phi_\dD_admix_.*into_(\d)", name):
            yield _by_name(host, _pulse, int(match[1]) - 1)
        yield from (
            _by_name(host, stand_in) for pattern, stand_in in simple.items() if re.fullmatch(pattern, name)
        )
