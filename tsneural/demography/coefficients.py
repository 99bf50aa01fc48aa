"""Coefficients of selection, dominance and inbreeding by deme.

A graph keeps them under ``metadata: {tsneural: ...}``, so that a fitted graph carries its own.
Genotypes have fitness 1, 1 + 2hs and 1 + 2s, and gamma = 2 N s with N the size of the root.
"""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from tsneural.errors import InputError

Coefficient = float | Mapping[str, float] | None  # for all demes, or by name with a "_default"

METADATA_KEY = "tsneural"
COEFFICIENTS = "coefficients"  # the place of a free one is (COEFFICIENTS, deme, signed field)
DEFAULT = "_default"
NEUTRAL = {"gamma": 0.0, "s": 0.0, "h": 0.5, "inbreeding": 0.0}
# Parameters are positive, so options free a negative coefficient with its sign.
SIGNED_FIELDS = ("gamma", "-gamma", "s", "-s", "h", "-h", "inbreeding")


@dataclasses.dataclass(frozen=True)
class Coefficients:
    """``values[field][deme]`` as given, and the parameter and sign of each ``(field, deme)`` that is free."""

    values: Mapping[str, Mapping[str, float]]
    free: Mapping[tuple[str, str], tuple[int, int]] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any], deme_names: Sequence[str]) -> Coefficients:
        entries = metadata.get(METADATA_KEY)
        if not isinstance(entries, Mapping):
            return cls({})
        for key in entries:
            close = difflib.get_close_matches(str(key).lower(), NEUTRAL, n=1, cutoff=0.8)
            if close and key not in NEUTRAL:
                raise InputError(f"unknown key in the model's metadata: {key!r}; did you mean '{close[0]}'?")
        return cls({}).replaced({field: entries.get(field) for field in NEUTRAL}, deme_names)

    @property
    def selection_field(self) -> str | None:
        return next((field for field in ("gamma", "s") if field in self.values), None)

    def replaced(self, given: Mapping[str, Coefficient], deme_names: Sequence[str]) -> Coefficients:
        """Return these coefficients with each field that is given in place of its own."""
        new = {
            field: _by_deme(field, value, deme_names) for field, value in given.items() if value is not None
        }
        if not new:
            return self
        if "gamma" in new and "s" in new:
            raise InputError("give gamma or s, not both")
        dropped = {*new, *(("gamma", "s") if new.keys() & {"gamma", "s"} else ())}
        if clashes := dropped & {field for field, _ in self.free}:
            raise InputError(
                f"the model's options free {clashes.pop()}; set it through the parameter's value"
            )
        kept = {field: value for field, value in self.values.items() if field not in dropped}
        return Coefficients(kept | new, self.free)

    def freed(self, signed_field: str, deme: str, parameter: int) -> tuple[Coefficients, float]:
        """Return these coefficients with one more of them free, and the parameter's first guess."""
        field, sign = signed_field.removeprefix("-"), -1 if signed_field.startswith("-") else 1
        by_deme = self.values.get(field, {})
        value = by_deme.get(deme, by_deme.get(DEFAULT, NEUTRAL[field]))
        if field in ("gamma", "s") and self.selection_field not in (field, None):
            raise InputError(
                f"the options free {field}, but the model gives selection as {self.selection_field}"
            )
        if value == 0:
            guess = f"{{{METADATA_KEY}: {{{field}: {{{deme}: {sign * (1e-4 if field == 's' else 0.1)}}}}}}}"
            raise InputError(
                f"{field} is free but starts at 0; give the model a line like 'metadata: {guess}'"
            )
        if sign * value < 0:
            other = field if sign < 0 else f"-{field}"
            raise InputError(
                f"parameters are positive, but {signed_field} starts at {sign * value:g}; free '{other}'"
            )
        values = {**self.values, field: {**by_deme, deme: value}}
        return Coefficients(values, {**self.free, (field, deme): (parameter, sign)}), sign * value

    def expression(self, field: str, deme: str) -> tuple[float, dict[int, float]] | None:
        """Return a deme's coefficient as a constant and the factors of parameters, or None if it has none."""
        by_deme = self.values.get(field, {})
        key = deme if deme in by_deme else DEFAULT
        if (field, key) in self.free:
            parameter, sign = self.free[field, key]
            return 0.0, {parameter: sign}
        return (by_deme[key], {}) if key in by_deme else None

    def written(self, vector: Sequence[float]) -> dict[str, Coefficient]:
        """Return the metadata of each field with a free coefficient, at these parameter values."""
        fields = {field: dict(self.values[field]) for field, _ in self.free}
        for (field, deme), (parameter, sign) in self.free.items():
            fields[field][deme] = sign * vector[parameter]
        return {field: entry[DEFAULT] if [*entry] == [DEFAULT] else entry for field, entry in fields.items()}


def _by_deme(field: str, value: Any, deme_names: Sequence[str]) -> dict[str, float]:
    if DEFAULT in deme_names:
        raise InputError(f"a deme cannot be called {DEFAULT} where {field} is given; rename it")
    by_deme = value if isinstance(value, Mapping) else {DEFAULT: value}
    for deme, number in by_deme.items():
        if deme != DEFAULT and deme not in deme_names:
            raise InputError(f"{field} names {deme}, but the model's demes are {', '.join(deme_names)}")
        if isinstance(number, bool) or not isinstance(number, numbers.Real) or not math.isfinite(number):
            raise InputError(
                f"{field} must be a finite number, or a dict of them by deme, not {number!r:.80}"
            )
        if field == "inbreeding" and not 0 <= float(number) <= 1:
            raise InputError(f"an inbreeding coefficient must lie between 0 and 1, not {number}")
    return {deme: float(number) for deme, number in by_deme.items()}
