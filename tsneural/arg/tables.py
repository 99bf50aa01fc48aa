"""Writing an inferred graph as tskit tables."""

import json
from typing import Any

import numpy as np
import torch
import tskit

from tsneural.arg.evidence import Evidence
from tsneural.arg.trees.constrain import constrain
from tsneural.arg.trees.dated import DatedTrees
from tsneural.arg.trees.dating import LEAF_LOG_TIME, gamma_mean
from tsneural.arg.trees.gaps import cut_gaps, long_gaps, outside
from tsneural.arg.trees.rescale import rescale
from tsneural.data import Variants
from tsneural.data.variants.trees import group_samples
from tsneural.version import __version__

JSON = tskit.MetadataSchema.permissive_json()
TIME_SCHEMA = tskit.MetadataSchema(
    {
        "codec": "json",
        "type": "object",
        "properties": {
            "mn": {"type": "number", "description": "The mean of the time's posterior"},
            "vr": {"type": "number", "description": "The variance of the time's posterior"},
        },
    }
)


def build_tables(
    graph: DatedTrees,
    evidence: Evidence,
    variants: Variants,
    source: tskit.TreeSequence | None,
    demes: list[str] | None,
    *,
    dated: bool,
) -> tskit.TableCollection:
    """Return sorted, simplified tables. Unless ``dated``, times are in mean pair coalescence times."""
    n = len(evidence.order)
    tables = tskit.TableCollection(variants.sequence_length)
    tables.time_units = "generations" if dated else tskit.TIME_UNITS_UNCALIBRATED
    log_time, shape, weight = np.ascontiguousarray(graph.nodes.T)
    unit = evidence.time_unit if dated else 1
    is_ancestor = log_time > LEAF_LOG_TIME  # every segment has rows for the samples
    time = is_ancestor * np.exp(constrain(log_time, weight, graph.edges))
    time = unit * rescale(time, weight, graph.spans, graph.spectrum.sum(axis=0))
    mean, variance = _moments(log_time, shape, unit * is_ancestor)

    individual, population = np.full((2, len(time)), tskit.NULL, np.int32)
    individual[:n] = np.repeat(np.arange(len(variants.ploidy)), variants.ploidy)
    tables.individuals.metadata_schema = JSON
    names = _packed([json.dumps({"name": name}) for name in variants.individuals], "metadata")
    tables.individuals.set_columns(flags=np.zeros(len(variants.individuals), np.uint32), **names)
    if demes is not None:
        tables.populations.metadata_schema = JSON
        numbers = {name: tables.populations.add_row({"name": name}) for name in dict.fromkeys(demes)}
        population[:n] = np.repeat([numbers[name] for name in demes], variants.ploidy)
    elif source is not None:
        tables.populations.replace_with(source.tables.populations)
        population[:n] = source.nodes_population[source_nodes(source, variants)]
    for provenance in () if source is None else source.provenances():
        tables.provenances.append(provenance)
    flags = (np.arange(len(time)) < n).astype(np.uint32) * tskit.NODE_IS_SAMPLE
    tables.nodes.set_columns(flags, time, population, individual, **_time_metadata(mean, variance, dated))

    node = np.concatenate([evidence.order, np.arange(n, len(time))]).astype(np.int32)
    edges = cut_gaps(graph.edges, long_gaps(evidence.sites.calls))
    edges = edges[np.lexsort((edges[:, 0], node[edges[:, 3]], edges[:, 2], time[edges[:, 2]]))]
    left, right, kept = outside(evidence.holes, *evidence.bounds[edges[:, :2].T])
    tables.edges.set_columns(left, right, *node[edges[kept, 2:].T])

    site, below, allele, above = graph.mutations.T
    ancestral = variants.alleles[np.arange(len(variants.alleles)), graph.root_alleles ^ evidence.swapped]
    derived = variants.alleles[site, allele ^ evidence.swapped[site]]
    tables.sites.set_columns(variants.positions, **_packed(ancestral.tolist(), "ancestral_state"))
    if len(graph.ages):
        age, spread = _moments(graph.ages[:, 0], graph.ages[:, 1], unit)
    else:  # a mutation is equally likely anywhere on its branch
        age = (mean[above] + mean[below]) / 2
        spread = (mean[above] - mean[below]) ** 2 / 12 + (variance[above] + variance[below]) / 3
    metadata = _time_metadata(age, spread, dated)
    tables.mutations.set_columns(site, node[below], **_packed(derived.tolist(), "derived_state"), **metadata)
    if dated:
        tables.nodes.metadata_schema = tables.mutations.metadata_schema = TIME_SCHEMA

    tables.simplify(filter_populations=False, filter_sites=False, record_provenance=False)
    tables.build_index()
    tables.compute_mutation_parents()
    tables.compute_mutation_times()
    return tables


def source_nodes(source: tskit.TreeSequence, variants: Variants) -> np.ndarray:
    """The sample node of a tree sequence that each haplotype was read from."""
    nodes_of = dict(zip(*group_samples(source), strict=True))
    members = zip(variants.individuals, variants.ploidy, strict=True)  # a line keeps its first node
    return np.concatenate([nodes_of[name][:ploidy] for name, ploidy in members])


def add_provenance(tables: tskit.TableCollection, parameters: dict[str, Any], start_time: float) -> None:
    record = {
        "schema_version": "1.0.0",
        "software": {"name": "tsneural", "version": __version__},
        "parameters": parameters,
        "environment": tskit.provenance.get_environment({"torch": {"version": torch.__version__}}),
        "resources": tskit.provenance.get_resources(start_time),
    }
    tables.provenances.add_row(json.dumps(record))


def _packed(texts: list[str], column: str) -> dict[str, np.ndarray]:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.uint64)
    return {column: np.frombuffer(b"".join(encoded), np.int8), f"{column}_offset": offsets}


def _moments(log_time: np.ndarray, shape: np.ndarray, unit: Any) -> tuple[np.ndarray, np.ndarray]:
    mean = unit * gamma_mean(torch.from_numpy(log_time), torch.from_numpy(shape)).numpy()
    return mean, mean**2 / shape


def _time_metadata(mean: np.ndarray, variance: np.ndarray, dated: bool) -> dict[str, np.ndarray]:
    if not dated:
        return {}
    rows = zip(mean.tolist(), variance.tolist(), strict=True)
    return _packed([f'{{"mn":{mn:.6e},"vr":{vr:.6e}}}' for mn, vr in rows], "metadata")
