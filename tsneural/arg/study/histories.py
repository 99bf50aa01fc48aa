"""Size histories and cross-coalescence rates from the trees of many contigs, one in memory at a time."""

import functools
import logging
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tskit

from tsneural.arg.network import Mainspring, resolve_model
from tsneural.arg.record import Record
from tsneural.arg.sizes.history import draw_from_tally
from tsneural.arg.sizes.populations import PopulationHistories, count_coalescences, cross_coalescences
from tsneural.arg.sizes.summary import Tally, tally_trees, without_masked
from tsneural.arg.stored import recorded_weights, up_to_date
from tsneural.arg.study.contigs import NOT_AUTOSOMES, commonest_ploidy, contig_keys
from tsneural.arg.study.people import Selection
from tsneural.data import load_trees
from tsneural.data.genome import contig_key
from tsneural.data.tables import listed
from tsneural.data.variants.sources import open_source
from tsneural.data.variants.trees import group_samples
from tsneural.errors import InputError
from tsneural.files import PathLike
from tsneural.nn.devices import Device

logger = logging.getLogger(__name__)


class _Tallied(NamedTuple):
    """What is kept of one tree sequence."""

    contig: str
    ploidy: float
    num_sites: int
    tallies: dict[str, Tally]  # by population
    coalescences: np.ndarray  # with one population, empty


def histories_from_trees(
    inputs: list[Any],
    people: Selection,
    skip_contigs: str | Iterable[str] | None,
    model: Mainspring | PathLike | None,
    device: Device | None,
    parallel: dict[str, Any],
    *,
    num_draws: int,
    random_seed: int,
    ploidy: float | None,
) -> PopulationHistories:
    """The arguments are those of ``infer_size_history``."""
    unwanted = contig_keys(NOT_AUTOSOMES if skip_contigs is None else skip_contigs)
    network, left_out, parts, seen = None, [], [], set()
    for ts in map(load_trees, inputs):
        record = Record.of(ts)
        if contig_key(record.contig) in unwanted:
            left_out.append(record.contig)
            continue
        record.require_dates()
        if ts.num_samples < 2 or ts.num_edges == 0 or ts.time_units != "generations":
            raise InputError("a size history needs trees of two or more samples, with times in generations")
        if (sites := hash(ts.sites_position.tobytes())) in seen:
            raise InputError("two inputs have the same sites, which would count twice; give only one")
        seen.add(sites)
        network = network or resolve_model(recorded_weights(ts) if model is None else model, device)
        parts.append(_count(up_to_date(ts, network, **parallel), people))
    if network is None:
        if skip_contigs is not None:
            raise InputError("skip_contigs (--skip-contigs) names every contig; leave one in")
        draws: dict[str, Any] = {"num_draws": num_draws, "random_seed": random_seed, "ploidy": ploidy}
        return histories_from_trees(inputs, people, (), model, device, parallel, **draws)
    if left_out:
        logger.warning(
            "Left out %s from the size history, as set by skip_contigs (--skip-contigs)", listed(left_out)
        )
    commonest = commonest_ploidy([(part.contig, part.ploidy, part.num_sites) for part in parts])
    parts = [part for part in parts if part.ploidy == commonest]
    sizes = {}
    for name in parts[0].tallies:
        tally = functools.reduce(operator.add, (part.tallies[name] for part in parts))
        sizes[name] = draw_from_tally(tally, network.sizes, random_seed, num_draws, ploidy or commonest)
    counts, rng = np.concatenate([part.coalescences for part in parts]), np.random.default_rng(random_seed)
    between = cross_coalescences(list(sizes), counts, num_draws, rng) if len(counts) else {}
    return PopulationHistories(sizes, between)


def _count(ts: tskit.TreeSequence, people: Selection) -> _Tallied:
    record, nodes = Record.of(ts), group_samples(ts)[1]
    sets = {
        name: np.concatenate([nodes[index] for index in members])
        for name, members in people.choose(open_source(ts)).items()
    }
    if lonely := [name for name, members in sets.items() if len(members) < 2]:
        raise InputError(f"{listed(lonely) or 'the sample'} has one genome, and a size history needs two")
    coalescences = np.empty(0)
    if len(sets) > 1:
        coalescences = count_coalescences(without_masked(ts, record.masked), list(sets.values()))
    tallies = {name: tally_trees(ts, members) for name, members in sets.items()}
    return _Tallied(record.contig, record.ploidy, ts.num_sites, tallies, coalescences)
