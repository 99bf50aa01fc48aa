"""Bringing stored trees up to the present method.

The size decoder and the measure of bias both hold only for trees of the method that they go with, so the
trees of any other version are inferred again.
"""

import dataclasses
import logging
import os
from typing import Any

import numpy as np
import tskit

from tsneural.arg.infer import infer_arg
from tsneural.arg.network import Mainspring, resolve_model
from tsneural.arg.record import Record
from tsneural.data.genome import merge_intervals
from tsneural.demography.sources import provenances
from tsneural.files import PathLike

logger = logging.getLogger(__name__)

INFERRED_AGAIN = (
    "The trees were made by another version of Mainspring, so they are inferred again from their own "
    "genotypes, rates and masks."
)


def recorded_weights(ts: tskit.TreeSequence) -> PathLike | None:
    """Return the weights file that the provenance names, if it is still there."""
    rows = (row for name, row in provenances(ts) if name == "tsneural" and "weights" in row)
    path = next(rows, {}).get("weights")
    return path if isinstance(path, str) and os.path.isfile(path) else None


def up_to_date(
    ts: tskit.TreeSequence, model: Mainspring | PathLike | None, **parallel: Any
) -> tskit.TreeSequence:
    """Return dated trees as they are if ``model`` made them, and otherwise as it infers them."""
    record, network = Record.of(ts), resolve_model(model, None)
    record.require_dates()
    if record.is_by(network.weights()):
        return ts
    logger.warning(INFERRED_AGAIN)
    return infer_again(ts, network, **parallel)


def infer_again(
    ts: tskit.TreeSequence, model: Mainspring | PathLike | None, **parallel: Any
) -> tskit.TreeSequence:
    """Infer trees from the genotypes, rates and masks of these."""
    record = Record.of(ts)
    bare = [tree.interval for tree in ts.trees() if tree.num_edges == 0]  # as keep_intervals leaves
    fresh = infer_arg(
        ts,
        mutation_rate=_rate(record, "mutation_rate", ts.sequence_length),
        recombination_rate=_rate(record, "recombination_rate", ts.sequence_length),
        mask=merge_intervals(np.vstack([record.masked, *bare])),
        ancestral="given" if record.polarised else "unknown",
        singletons_phased=record.singletons_phased,
        ploidy=record.ploidy,
        check_density=False,
        model=model,
        **parallel,
    )
    # The trees hold an ancestral allele for every site, but only this share came with the data.
    tables = fresh.dump_tables()
    tables.metadata = dataclasses.replace(Record.of(fresh), polarised=record.polarised).to_metadata()
    return tables.tree_sequence()


def _rate(record: Record, name: str, length: float) -> tskit.RateMap | float:
    if name not in record.maps:
        return getattr(record, name)
    return tskit.RateMap(**record.maps[name]).slice(right=length, trim=True)
