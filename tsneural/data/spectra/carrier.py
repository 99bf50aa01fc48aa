"""A ``moments.Spectrum`` that remembers the ``Observed`` that it came from, through moments' own edits.

What it remembers is never trusted as it stands: ``edits.restored`` checks it against the counts.
"""

import functools
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tsneural.optional import import_moments

logger = logging.getLogger(__name__)

_KEY = "_tsneural_origin"
_SUMS = ("__add__", "__radd__", "__iadd__")
# These make a new Spectrum from bare numbers. Copies, views and NumPy's functions keep the origin anyway.
_EDITS = (
    *("project", "marginalize", "fold", "unfold", "sample", "fixed_size_sample", "scramble_pop_ids"),
    *(f"__{side}{name}__" for name in ("sub", "mul", "truediv", "floordiv", "pow") for side in ("", "r")),
)


def origin_of(spectrum: Any) -> Any:
    """Return the ``Observed`` behind a spectrum, or None."""
    return getattr(spectrum, "_optinfo", {}).get(_KEY)


def carrying(spectrum: Any, origin: Any) -> Any:
    """Return ``spectrum`` as one that remembers ``origin``."""
    if not isinstance(spectrum, _spectrum_class()):
        spectrum = spectrum.view(_spectrum_class())
    spectrum._optinfo[_KEY] = origin  # the dict that a masked array hands on to those made from it
    return spectrum


@functools.cache
def _spectrum_class() -> type:
    base = import_moments().Spectrum

    def remembering(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(base, name))
        def edit(self: Any, *arguments: Any, **options: Any) -> Any:
            origin = origin_of(self)
            is_sum = name in _SUMS and origin is not None and isinstance(arguments[0], base)
            origin = _sum_of(self, arguments[0]) if is_sum else origin
            result = getattr(base, name)(self, *arguments, **options)
            return carrying(result, origin) if isinstance(result, base) else result

        return edit

    def check_folding(self: Any, other: Any) -> None:
        base._check_other_folding(self.view(base), other)  # which looks only at others of its own class

    @functools.wraps(base.to_file)
    def to_file(self: Any, *arguments: Any, **options: Any) -> None:
        origin = origin_of(self)
        if origin is not None and (origin.retained_fraction < 1 or origin.sample_times):
            logger.warning(
                "to_file drops the retained fraction and sample times; tsneural.write_sfs keeps them"
            )
        base.to_file(self, *arguments, **options)

    members = {name: remembering(name) for name in (*_SUMS, *_EDITS)}
    members |= {"_check_other_folding": check_folding, "to_file": to_file, "tofile": to_file}
    members["__reduce__"] = lambda self: (carrying, (self.view(base), origin_of(self)))
    return type("Spectrum", (base,), members)


def _sum_of(first: Any, second: Any) -> Any:
    """Return the origin of the sum of two spectra, taken as those of different parts of a genome."""
    own, other = origin_of(first), origin_of(second)
    totals = np.array([first.sum(), second.sum()], dtype=float)
    fractions = np.array([own.retained_fraction, other.retained_fraction if other else 1.0])
    lengths = [own.sequence_length, other and other.sequence_length]
    times = own.sample_times
    if other and other.sample_times != times:
        times = (np.nan,) * own.values.ndim
    is_unedited = (
        first.shape == second.shape == own.values.shape and other and other.values.shape == first.shape
    )
    return replace(
        own,
        values=own.values + other.values if is_unedited else own.values,
        blocks=None,
        contrasts=None,
        skipped={},
        retained_fraction=float(totals.sum() / (totals / fractions).sum())
        if totals.min() > 0
        else fractions[0],
        sample_times=times,
        sequence_length=sum(lengths) if all(lengths) else None,
        findings=tuple(dict.fromkeys(own.findings + (other.findings if other else ()))),
        min_allele_count=max(own.min_allele_count, other.min_allele_count if other else 1),
        projected=own.projected or bool(other and other.projected),
    )
