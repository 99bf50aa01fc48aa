"""Demes and options YAML as nested dicts, laid out as their author wrote them."""

import contextlib
import io
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import demes
import ruamel.yaml
import ruamel.yaml.util

from tsneural.errors import InputError
from tsneural.files import PathLike, read_text

Document = dict[str, Any]
Place = tuple[str | int, ...]  # the keys that lead to a number, such as ("migrations", 0, "rate")
GraphLike = demes.Graph | PathLike

MAX_CHARACTERS = 2_000_000
MAX_NODES = 500_000  # after aliases are expanded
_NUMBER_KEYS = ("time", "size", "rate", "proportions")


@contextlib.contextmanager
def _blaming(source: object) -> Iterator[None]:
    """demes and ruamel.yaml report a bad document with many kinds of exception."""
    try:
        yield
    except ruamel.yaml.error.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}") from None
    except RecursionError:
        raise InputError(f"{source}: nested too deeply") from None
    except (
        ruamel.yaml.YAMLError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        AssertionError,
    ) as error:
        raise InputError(f"{source}: {error.args[0] if error.args else repr(error)}") from None


def plain_copy(document: Any) -> Any:
    """Copy a document so that no two places share a dict or list, as YAML aliases make them do."""
    nodes = itertools.count()

    def copy(node: Any) -> Any:
        if next(nodes) > MAX_NODES:
            raise InputError(f"over the limit of {MAX_NODES:,} entries")
        if isinstance(node, Mapping):
            return {key: copy(value) for key, value in node.items()}
        return [copy(value) for value in node] if isinstance(node, list | tuple) else node

    return copy(document)


def read_yaml(path: PathLike) -> tuple[Document, str]:
    """Return a YAML file's mapping and its text."""
    text = read_text(path, max_characters=MAX_CHARACTERS)
    with _blaming(path):
        document = plain_copy(ruamel.yaml.YAML(typ="safe").load(text))
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a YAML mapping, with lines such as 'key: value'")
    return document, text


def read_model(path: PathLike) -> tuple[Document, str]:
    """Return a demes file's unresolved document and its text."""
    document, text = read_yaml(path)
    if "demes" not in document:
        raise InputError(f"{path} is not a demes model: it has no 'demes' list")
    with _blaming(path):
        _check_spelling(document)
        return plain_copy(demes.loads_asdict(text)), text


def _check_spelling(node: Any, key: Any = None) -> None:
    """Name two slips that demes rejects in words that do not point to them."""
    if isinstance(node, dict):
        for name, child in node.items():
            if name != "metadata":
                _check_spelling(child, name)
        if node.get("time_units", "generations") != "generations" and "generation_time" not in node:
            raise InputError(
                f"time_units is {node['time_units']!r}; write 'generations', or give generation_time"
            )
    elif isinstance(node, list):
        for child in node:
            _check_spelling(child, key)
    elif isinstance(node, str) and node != "Infinity" and str(key).endswith(_NUMBER_KEYS):
        raise InputError(f"{key} is the text {node!r}; write a number such as 1500 or 1.5e-4, with no quotes")


def resolve(document: Document, source: object) -> demes.Graph:
    with _blaming(source):
        return demes.Graph.fromdict(document)


def load_graph(graph: GraphLike) -> demes.Graph:
    """Return the graph given, or the one in a demes YAML file."""
    if isinstance(graph, demes.Graph):
        return graph
    if not isinstance(graph, str | os.PathLike):
        raise InputError(f"expected a demes.Graph or the path of a demes file, not {type(graph).__name__}")
    return resolve(read_model(graph)[0], graph)


def document_of(graph: demes.Graph, *, merge_symmetric: bool) -> Document:
    """Write a graph down without the fields that follow from others, keeping its migrations in order."""
    document: Document = dict(graph.asdict_simplified())
    for deme, entry in zip(graph.demes, document["demes"], strict=True):
        for i, epoch in enumerate(deme.epochs):
            if epoch.size_function == "linear":
                entry["epochs"][i]["size_function"] = "linear"
            if i and deme.epochs[i - 1].end_size == epoch.start_size != epoch.end_size:
                del entry["epochs"][i]["start_size"]
    entries = [_migration_entry(graph, migration) for migration in graph.migrations]
    if entries:
        document["migrations"] = _merge_symmetric(entries) if merge_symmetric else entries
    return document


def _migration_entry(graph: demes.Graph, migration: demes.AsymmetricMigration) -> Document:
    source, dest = graph[migration.source], graph[migration.dest]
    entry: Document = {"source": source.name, "dest": dest.name, "rate": float(migration.rate)}
    if migration.start_time != min(source.start_time, dest.start_time):
        entry["start_time"] = float(migration.start_time)
    if migration.end_time != max(source.end_time, dest.end_time):
        entry["end_time"] = float(migration.end_time)
    return entry


def _merge_symmetric(entries: list[Document]) -> list[Document]:
    """Undo the expansion of ``demes: [A, B, C]`` into every ordered pair."""
    merged, i = [], 0
    while i < len(entries):
        first = entries[i]
        shared = {key: value for key, value in first.items() if key not in ("source", "dest")}
        names, entry, used = [first["source"]], first, 1
        for following in entries[i:]:
            if following["source"] != first["source"] or following["dest"] in names:
                break
            names.append(following["dest"])
            pairs = [{"source": a, "dest": b, **shared} for a, b in itertools.permutations(names, 2)]
            if entries[i : i + len(pairs)] == pairs:
                entry, used = {"demes": list(names), **shared}, len(pairs)
        merged.append(entry)
        i += used
    return merged


def with_numbers(document: Any, numbers: Mapping[Place, Any]) -> Any:
    """Write numbers into a document, in place."""
    for (*path, field), number in numbers.items():
        node = document
        for key in path:
            node = node[key]
        if isinstance(number, list) and field in node:
            node[field][:] = number  # keeps the list's style
        else:
            node[field] = number
    return document


def rewrite(text: str | None, numbers: Mapping[Place, Any], expected: Document) -> str:
    """Return YAML for ``expected``: the author's text with new numbers, comments and layout kept."""
    yaml, stream = ruamel.yaml.YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 4096
    if text is not None:
        with warnings.catch_warnings(action="ignore"):
            _, indent, offset = ruamel.yaml.util.load_yaml_guess_indent(text)
        yaml.indent(sequence=max(indent or 2, (offset or 0) + 2), offset=offset or 0)
        # An alias or a default would carry a new number to other places, or have no place for it.
        with contextlib.suppress(LookupError):
            yaml.dump(with_numbers(yaml.load(text), numbers), stream)
            if demes.loads_asdict(stream.getvalue()) == expected:
                return stream.getvalue()
    yaml, stream = ruamel.yaml.YAML(typ="safe"), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(expected, stream)
    return stream.getvalue()
