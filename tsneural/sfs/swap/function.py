"""The function that the hosts call."""

import dataclasses
import hashlib
import numbers
import sys
from typing import Any, NamedTuple

import numpy as np

from tsneural.errors import InputError
from tsneural.files import PathLike, refuse_overwrite
from tsneural.nn import Weights, save_weights
from tsneural.sfs.spectra import new_spectrum, rms_error
from tsneural.sfs.swap.arguments import Extras
from tsneural.sfs.swap.surrogate import Surrogate
from tsneural.sfs.swap.teachers import Teacher

UNCHANGED = 1e-9  # relative error between two runs of one model
# dadi extrapolates to a grid spacing of 0. Ours is there already, but each grid needs its own value.
NO_SPACING = 1e-6


class Probe(NamedTuple):
    """One of the teacher's spectra: a template for the network's, and a fingerprint of the model."""

    values: np.ndarray
    spectrum: Any


class _Memory:
    """What a swapped function keeps between calls. Each field is replaced whole, for threads' sake."""

    def __init__(self, state: object = None) -> None:
        self.last: tuple[Any, tuple[int, ...], Any] = None, (), None  # a call, its grids so far, its spectrum
        self.checked = state, True  # a state of the teacher, and whether the network still describes it

    def __reduce__(self) -> tuple[Any, ...]:
        return _Memory, ()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SwappedFunction:
    """A model function for moments and dadi alike, made by ``swap_in`` or ``load_swap_in``.

    It is immutable, pickles, and is hashed by content.

    Attributes:
        reason: a sentence that says what runs, and why.

    Example:
        >>> fast = tsneural.swap_in(moments.Demographics1D.growth, ns=[20], lower=[0.1, 0], upper=[10, 3])
        >>> fast([2, 0.1], [20]), fast.engine
    """

    _teacher: Teacher
    _ns: tuple[int, ...]
    _probe: Probe
    _surrogate: Surrogate | None
    reason: str

    def __post_init__(self) -> None:
        # dadi caches spectra for good under a function's hash, so that must follow the content.
        digest = hashlib.sha256(repr((self._teacher.name, self._ns)).encode() + self._teacher.identity())
        digest.update(self._probe.spectrum.compressed().tobytes())
        digest.update(self._surrogate.weights.checksum.encode() if self._surrogate else b"")
        names = {"__name__": self._teacher.name, "__param_names__": self._teacher.param_names}
        vars(self).update(names, _digest=digest.digest(), _memory=_Memory(self._teacher.state()))

    @property
    def teacher(self) -> Teacher:
        """What gives the exact spectra."""
        return self._teacher

    @property
    def optimum(self) -> np.ndarray | None:
        """The parameters that a network was made exact round, if it was trained with data."""
        arrays = self._surrogate.weights.arrays if self._surrogate else {}
        return (
            self._surrogate.box.values(arrays["centre"]) if self._surrogate and "misfit" in arrays else None
        )

    @property
    def engine(self) -> str:
        """What runs: "solver", "neural", or "original" if a network for a host's function fell short."""
        if self._surrogate and self._surrogate.info["error"]["usable"]:
            return "neural"
        return "solver" if self._teacher.is_solver else "original"

    @property
    def error(self) -> dict[str, dict[str, float]]:
        """A network's held-out relative errors by region: their median and 95th percentile."""
        errors = self._surrogate.info["error"] if self._surrogate else {}
        return {where: dict(quantiles) for where, quantiles in errors.items() if where != "usable"}

    def __call__(self, params: Any, ns: Any = None, *args: Any, pts: Any = None, **options: Any) -> Any:
        """Return the expected spectrum.

        Args:
            params: the model's parameters, in its own order and units.
            ns: genomes sampled on each axis; by default those given to ``swap_in``.
            *args: the function's further arguments, then dadi's ``pts`` if it comes by position.
            pts: dadi's grid size, or a list of them.
            **options: the function's further keyword arguments.

        Returns:
            A new ``Spectrum`` of the function's host. A ``Model`` gives one of moments, with theta = 1.

        Example:
            >>> spectrum = fast([2, 0.1], [20])
        """
        if ns is None:  # moments' snm takes the sample sizes alone
            params, ns = ((), params) if not len(self._probe.values) else (params, self._ns)
        extras = self._teacher.convention.read(args, options, pts, sys._getframe(1))
        values = np.array(params if len(self._probe.values) else (), dtype=float)
        if values.shape != self._probe.values.shape:
            raise InputError(
                f"{self._teacher.name} takes {len(self._probe.values)} parameters, not {values.size}"
            )
        ns = tuple(ns.tolist() if isinstance(ns, np.ndarray) else ns)
        is_one_grid = isinstance(extras.pts, numbers.Integral)
        if not self._teacher.is_usual(extras):
            spectrum = self._teacher.for_host(values, ns, extras)
        else:
            spectrum = (self._remembered if is_one_grid else self._spectrum)(values, ns, extras)
        self._teacher.leave_log(values, ns, extras)
        spacing = getattr(spectrum, "extrap_x", None)
        if is_one_grid:  # only dadi's own class keeps extrap_x through the arithmetic of its wrappers
            dadi_kind = getattr(sys.modules.get("dadi"), "Spectrum", None)
            spectrum = _like(spectrum, spectrum.data.copy(), dadi_kind)
        spectrum.extrap_x = (spacing or NO_SPACING / extras.pts) if is_one_grid else None
        return spectrum

    def _remembered(self, values: np.ndarray, ns: tuple[int, ...], extras: Extras) -> Any:
        """dadi's extrapolation asks for a spectrum once for each grid, and only its own differ."""
        memory = vars(self)["_memory"]
        key = values.tobytes(), ns, self._teacher.state(), self._teacher.is_finer(ns, extras)
        last_key, served, spectrum = memory.last
        if key != last_key or extras.pts in served or getattr(spectrum, "extrap_x", None):
            served, spectrum = (), self._spectrum(values, ns, extras)
        memory.last = key, (*served, extras.pts), spectrum
        return spectrum

    def _is_unchanged(self) -> bool:
        """Return whether the function is still the one that the network learnt, whatever its variables."""
        memory = vars(self)["_memory"]
        state, is_unchanged = memory.checked
        if self._teacher.state() is not state:
            try:
                spectrum = self._teacher(self._probe.values, self._ns)
                is_unchanged = (
                    rms_error(spectrum.compressed(), self._probe.spectrum.compressed()) <= UNCHANGED
                )
            except Exception:  # a changed function can refuse these values in any way
                is_unchanged = False
            memory.checked = self._teacher.state(), is_unchanged
        return is_unchanged

    def _spectrum(self, values: np.ndarray, ns: tuple[int, ...], extras: Extras) -> Any:
        entries, weight, spacing = None, 0.0, None
        if (
            self._surrogate
            and ns == self._ns
            and not self._teacher.is_finer(ns, extras)
            and self._is_unchanged()
        ):
            entries, weight = self._surrogate.predict(values)
        if entries is None:
            return self._teacher.for_host(values, ns, extras)
        template = self._probe.spectrum
        if weight < 1:
            exact = self._teacher.for_host(values, ns, extras)
            entries = entries**weight * exact.data[~template.mask] ** (1 - weight)
            spacing = getattr(exact, "extrap_x", None)
        whole = np.zeros(template.size)
        if len(entries) == len(whole) - 2 and not template.folded:
            whole[1:-1], whole[0], whole[-1] = entries, entries[0], entries[-1]
        else:
            whole[~template.mask.ravel()] = entries
        spectrum = _like(template, whole.reshape(template.shape))
        spectrum.extrap_x = spacing
        return spectrum

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the network, for ``load_swap_in``. A function that runs on the solver has none.

        Args:
            path: the safetensors file to write.
            overwrite: whether to replace a file that exists.

        Returns:
            None.

        Example:
            >>> fast.save("network.safetensors")
        """
        if self._surrogate is None:
            raise InputError(
                "this function runs on the solver and has no network to save; call swap_in again"
            )
        refuse_overwrite(path, overwrite)
        weights = self._surrogate.weights
        probe = {"probe_values": self._probe.values, "probe_spectrum": self._probe.spectrum.compressed()}
        info = weights.info | {"domain": {"ns": list(self._ns), **self._teacher.describe()}}
        save_weights(path, Weights(weights.kind, weights.arrays | probe, info))

    def __hash__(self) -> int:
        return int.from_bytes(vars(self)["_digest"][:7])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SwappedFunction) and vars(self)["_digest"] == vars(other)["_digest"]

    def __repr__(self) -> str:
        return f"<{self._teacher.name}, swapped in: {self.reason}>"


def _like(template: Any, values: np.ndarray, kind: type | None = None) -> Any:
    spectrum = new_spectrum(values, template.pop_ids, kind or type(template))
    spectrum._mask, spectrum.folded = template.mask.copy(), template.folded
    return spectrum
