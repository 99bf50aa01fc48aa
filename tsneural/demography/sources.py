"""Demographies from wherever users keep them: demes, msprime, or a tree sequence's provenance."""

import collections
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import demes

from tsneural.demography import Model, load_graph
from tsneural.demography.documents import document_of
from tsneural.errors import InputError

if TYPE_CHECKING:
    import tskit

# Provenance names classes to build; only these are, so that a file cannot choose what code runs.
_MSPRIME_CLASSES = (
    *("Demography", "Population", "PopulationParametersChange", "PopulationSplit", "Admixture"),
    *("MigrationRateChange", "SymmetricMigrationRateChange", "MassMigration"),
    *("ActivatePopulationEvent", "CensusEvent"),
)


def as_demography(source: Any) -> Model | demes.Graph:
    """Return a ``Model`` as it is, and anything else as a demes graph."""
    if isinstance(source, Model):
        return source
    if _is_instance(source, "tskit", "TreeSequence"):
        return recorded_demography(source)
    if _is_instance(source, "msprime", "Demography"):
        try:
            return source.to_demes()
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise InputError(f"msprime cannot turn this demography into a demes graph: {error}") from None
    return load_graph(source)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing the module, which an instance would have done already."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def provenances(ts: tskit.TreeSequence) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the software's name and the parameters of each readable provenance row, the latest first."""
    for row in reversed(ts.provenances()):
        try:
            record = json.loads(row.record)
            yield str(record["software"]["name"]), dict(record["parameters"])
        except ValueError, TypeError, KeyError, RecursionError:
            continue


def simulation_parameters(ts: tskit.TreeSequence) -> dict[str, Any]:
    """Return the arguments of the msprime simulation that made a tree sequence, if one did."""
    rows = (
        row for name, row in provenances(ts) if name == "msprime" and row.get("command") == "sim_ancestry"
    )
    return next(rows, {})


def recorded_demography(ts: tskit.TreeSequence) -> demes.Graph:
    """Return the demography that msprime recorded."""
    import msprime

    parameters = simulation_parameters(ts)
    if not parameters:
        raise InputError("the tree sequence's provenance holds no msprime demography; give a model")
    try:
        if parameters.get("demography") is None:
            demography = msprime.Demography.isolated_model([parameters.get("population_size") or 1])
        else:
            demography = _rebuild(parameters["demography"], msprime.demography)
        return demography.to_demes()
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"the demography in the provenance cannot be used ({error}); give a model") from None


def _rebuild(node: Any, classes: Any) -> Any:
    if isinstance(node, list):
        return [_rebuild(item, classes) for item in node]
    if not isinstance(node, dict) or "__class__" not in node:
        return node
    name = str(node["__class__"]).removeprefix("msprime.demography.")
    if name not in _MSPRIME_CLASSES:
        raise ValueError(f"demes has nothing like {name}")
    fields = {key: _rebuild(value, classes) for key, value in node.items() if key not in ("__class__", "id")}
    return getattr(classes, name)(**fields)


def as_model(demography: Model | demes.Graph) -> Model:
    """Return a ``Model`` as it is, and a graph with every size, time, rate and proportion free."""
    return demography if isinstance(demography, Model) else Model(demography, free_options(demography))


def free_options(graph: demes.Graph) -> dict[str, Any]:
    """Return options that free all of a graph. Events at the same time stay at the same time."""
    document = document_of(graph, merge_symmetric=True)
    numbers: list[tuple[str, dict[str, Any]]] = []
    times: dict[float, list[dict[str, Any]]] = collections.defaultdict(list)
    births = {deme.start_time for deme in graph.demes}
    for deme, entry in zip(graph.demes, document["demes"], strict=True):
        if deme.ancestors and "start_time" in entry:
            times[deme.start_time].append({"demes": {deme.name: "start_time"}})
        for i, ancestor in enumerate(deme.ancestors[:-1]):
            numbers.append((f"f_{ancestor}_{deme.name}", {"demes": {deme.name: {"proportions": i}}}))
        for i, epoch in enumerate(entry["epochs"]):
            name = f"N_{deme.name}" + f"_{i}" * (len(deme.epochs) > 1)
            for field, suffix in (("start_size", ""), ("end_size", "_end")):
                if field in epoch:
                    numbers.append((name + suffix, {"demes": {deme.name: {"epochs": {i: field}}}}))
            if i + 1 < len(deme.epochs) or deme.end_time in births:
                times[deme.epochs[i].end_time].append({"demes": {deme.name: {"epochs": {i: "end_time"}}}})
    for i, entry in enumerate(document.get("migrations", [])):
        if entry["rate"] > 0:
            pair = entry.get("demes") or (entry["source"], entry["dest"])
            numbers.append((f"m_{'_'.join(pair)}", {"migrations": {i: "rate"}}))
        for field in ("start_time", "end_time"):
            if 0 < entry.get(field, 0) < float("inf"):
                times[entry[field]].append({"migrations": {i: field}})
    for i, pulse in enumerate(graph.pulses):
        times[pulse.time].append({"pulses": {i: "time"}})
        for j, source in enumerate(pulse.sources):
            if 0 < pulse.proportions[j] < 1:
                numbers.append((f"f_{source}_{pulse.dest}", {"pulses": {i: {"proportions": j}}}))
    parameters, seen = [], collections.Counter[str]()
    for name, place in numbers:
        seen[name] += 1
        bounds = {"upper_bound": 1} if name.startswith("f_") else {}
        parameters.append({"name": name + f"_{seen[name]}" * (seen[name] > 1), "values": [place], **bounds})
    parameters += [{"name": f"T{i}", "values": times[time]} for i, time in enumerate(sorted(times), 1)]
    return {"parameters": parameters}
