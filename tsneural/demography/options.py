"""moments' options format: which numbers of a demes document are free, and within what limits."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tsneural.demography.coefficients import COEFFICIENTS, DEFAULT, SIGNED_FIELDS
from tsneural.demography.documents import Document, Place
from tsneural.errors import InputError, positive_number

MAX_PARAMETERS = 200


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    places: tuple[Place, ...]
    lower: float
    upper: float


@dataclasses.dataclass(frozen=True)
class Options:
    parameters: tuple[Parameter, ...] = ()
    constraints: tuple[tuple[str, str], ...] = ()  # (greater, lesser)
    uL: float | None = None


def parse_options(options: Any, deme_names: Sequence[str]) -> Options:
    """Check an options document. Places name demes by their position in ``deme_names``."""
    _check_keys(options, "the options", ["parameters"], ["constraints", "uL", "description"])
    entries = _list(options["parameters"], "parameters")
    if not 0 < len(entries) <= MAX_PARAMETERS:
        raise InputError(f"the options must list 1 to {MAX_PARAMETERS} parameters, not {len(entries)}")
    parameters = tuple(_parameter(entry, deme_names) for entry in entries)
    names = [parameter.name for parameter in parameters]
    owners: dict[Place, str] = {}
    for parameter in parameters:
        if names.count(parameter.name) > 1:
            raise InputError(f"two parameters are called {parameter.name}; rename one")
        for place in parameter.places:
            if owners.setdefault(place, parameter.name) != parameter.name:
                raise InputError(
                    f"{owners[place]} and {parameter.name} both set {describe(place, deme_names)}; "
                    "a place belongs to one parameter"
                )
    constraints = _list(options.get("constraints") or [], "constraints")
    return Options(
        parameters,
        tuple(_constraint(entry, names) for entry in constraints),
        positive_number("uL", options["uL"]) if "uL" in options else None,
    )


def describe(place: Place, deme_names: Sequence[str]) -> str:
    """Spell a place as the options do, such as ``demes.YRI.epochs.0.end_time``."""
    section, index, *rest = place
    if section == COEFFICIENTS:
        return f"demes.{index}.{rest[0]}"
    return ".".join(map(str, [section, deme_names[int(index)] if section == "demes" else index, *rest]))


def _check_keys(node: Any, where: str, required: Sequence[str], optional: Sequence[str] = ()) -> None:
    allowed = [*required, *optional]
    for key, _ in _items(node, where):
        _choose(key, allowed, f"key in {where}")
    for key in required:
        if key not in node:
            raise InputError(f"'{key}' is missing from {where}")


def _choose(word: Any, allowed: Sequence[str], what: str) -> str:
    if isinstance(word, str) and word in allowed:
        return word
    lowered = {choice.lower(): choice for choice in allowed}
    close = difflib.get_close_matches(str(word).lower(), lowered, n=1)
    hint = f"did you mean '{lowered[close[0]]}'?" if close else f"choose from {', '.join(allowed)}"
    raise InputError(f"unknown {what}: {word!r}; {hint}")


def _items(node: Any, where: str) -> list[tuple[Any, Any]]:
    if not isinstance(node, Mapping) or not node:
        raise InputError(f"{where} must be a mapping of keys to values, not {node!r:.80}")
    return list(node.items())


def _list(node: Any, where: str) -> Sequence[Any]:
    if not isinstance(node, list | tuple):
        raise InputError(f"{where} must be a list, not {node!r:.80}")
    return node


def _index(key: Any, where: str) -> int:
    if isinstance(key, str) and key.isdecimal():  # JSON has no other keys than strings
        return int(key[:18])
    if isinstance(key, bool) or not isinstance(key, numbers.Integral) or int(key) < 0:
        raise InputError(f"{where}: {key!r} is not a position counted from 0")
    return int(key)


def _bound(entry: Document, key: str, default: float) -> float:
    bound = entry.get(key, default)
    try:
        # YAML reads "inf" as text, and PyYAML "1e6" too.
        number = math.nan if isinstance(bound, bool) else float(bound)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if not number >= 0:
        raise InputError(f"the {key} of {entry['name']} must be a number, 0 or more, not {bound!r}")
    return number


def _parameter(entry: Any, deme_names: Sequence[str]) -> Parameter:
    name = entry.get("name") if isinstance(entry, Mapping) else None
    where = "a parameter" if name is None else f"parameter {name}"
    _check_keys(entry, where, ["name", "values"], ["description", "lower_bound", "upper_bound"])
    if not isinstance(name, str) or not name:
        raise InputError(f"a parameter's name must be text, not {name!r}")
    values = _list(entry["values"], f"the values of {name}")
    places = tuple(dict.fromkeys(place for value in values for place in _places(value, where, deme_names)))
    if not places:
        raise InputError(f"{where} has no values; list the places in the model that it sets")
    lower, upper = _bound(entry, "lower_bound", 0), _bound(entry, "upper_bound", math.inf)
    if not lower < upper:
        raise InputError(f"the lower_bound of {name} ({lower:g}) must be below its upper_bound ({upper:g})")
    return Parameter(name, places, lower, upper)


def _places(value: Any, where: str, deme_names: Sequence[str]) -> Iterator[Place]:
    _check_keys(value, f"the values of {where}", [], ["demes", "migrations", "pulses"])
    for section, entries in value.items():
        for key, field in _items(entries, f"'{section}' of {where}"):
            if section == "demes" and field in SIGNED_FIELDS:
                yield COEFFICIENTS, _choose(key, [*deme_names, DEFAULT], f"deme in {where}"), field
            elif section == "demes":
                deme = deme_names.index(_choose(key, deme_names, f"deme in {where}"))
                yield from (("demes", deme, *rest) for rest in _deme_fields(field, where))
            elif section == "migrations":
                fields = ["rate", "start_time", "end_time"]
                yield section, _index(key, where), _choose(field, fields, f"migration field in {where}")
            elif isinstance(field, Mapping):
                _check_keys(field, f"the pulse of {where}", ["proportions"])
                yield section, _index(key, where), "proportions", _index(field["proportions"], where)
            else:
                yield section, _index(key, where), _choose(field, ["time"], f"pulse field in {where}")


def _deme_fields(field: Any, where: str) -> Iterator[Place]:
    if not isinstance(field, Mapping):
        yield (_choose(field, ["start_time", *SIGNED_FIELDS], f"deme field in {where}"),)
        return
    _check_keys(field, f"the deme of {where}", [], ["epochs", "proportions"])
    if "proportions" in field:
        yield "proportions", _index(field["proportions"], where)
    for key, name in _items(field["epochs"], f"'epochs' of {where}") if "epochs" in field else []:
        fields = ["start_size", "end_size", "end_time"]
        yield "epochs", _index(key, where), _choose(name, fields, f"epoch field in {where}")


def _constraint(entry: Any, names: Sequence[str]) -> tuple[str, str]:
    _check_keys(entry, "a constraint", ["params", "constraint"], ["description"])
    pair = [_choose(name, names, "parameter in a constraint") for name in _list(entry["params"], "params")]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"a constraint is between two different parameters, not {pair}")
    relation = _choose(entry["constraint"], ["greater_than", "less_than"], "constraint")
    return (pair[0], pair[1]) if relation == "greater_than" else (pair[1], pair[0])
