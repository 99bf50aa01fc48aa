"""The exception that bad input raises, and the checks on numbers that every engine shares."""

import math
import numbers


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""


def positive_number(name: str, value: object) -> float:
    """Return ``value`` as a float, refusing anything but a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def whole_number(name: str, value: object, *, minimum: int = 1) -> int:
    """Return ``value`` as an int, refusing fractions and anything below ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)
