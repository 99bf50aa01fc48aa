"""Doing to simulations what was done to the user's genomes: maps, masks, phasing, then Mainspring."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import msprime
import numpy as np
import tskit

from tsneural.arg.infer import infer_arg
from tsneural.arg.network import resolve_model
from tsneural.arg.record import ALGORITHM_VERSION, Record
from tsneural.arg.segments import DEFAULT_MEMORY_BYTES, segment_bytes
from tsneural.arg.stored import INFERRED_AGAIN, infer_again, recorded_weights
from tsneural.data import read_variants
from tsneural.data.variants.trees import group_samples
from tsneural.errors import InputError
from tsneural.nn.devices import torch_threads
from tsneural.parallel import resolve_threads
from tsneural.treefit.flaws import NO_FLAWS, FlawLevels, signs_of
from tsneural.treefit.pair_times import covered_intervals
from tsneural.treefit.samples import Sampling, thinned
from tsneural.treefit.trials import Method, Pipeline

RATES = ("mutation_rate", "recombination_rate")
INFERRED_ALONE = (
    "The fit uses {:,} of the {:,} haplotypes. Their trees are inferred again without the others, as the "
    "simulations' are."
)


@dataclasses.dataclass(frozen=True, eq=False)
class MainspringMethod(Method):
    """An inference like the user's.

    ``polarised`` is the share of sites whose ancestral allele is given. ``pieces`` has a row for each
    stretch that has trees and even rates: its length, and both rates.
    """

    weights: Any
    polarised: float
    singletons_phased: bool
    pieces: np.ndarray
    max_haplotypes: int
    flaws: FlawLevels = NO_FLAWS
    is_scale_free = True

    @classmethod
    def of(cls, trees: Sequence[tskit.TreeSequence], weights: Any, max_haplotypes: int) -> Self:
        records = [Record.of(ts) for ts in trees]
        polarised = np.average([each.polarised for each in records], weights=[ts.num_sites for ts in trees])
        pieces = np.vstack(list(map(_pieces, trees, records, strict=True)))
        if len({each.singletons_phased for each in records}) > 1:
            raise InputError(
                "only some of the trees were inferred with singletons_phased (--singletons-phased), so their "
                "biases differ; infer them alike, or fit them apart"
            )
        weights = recorded_weights(trees[0]) if weights is None else weights
        return cls(weights, float(polarised), records[0].singletons_phased, pieces, max_haplotypes)

    def name(self) -> str:
        version = f"{ALGORITHM_VERSION}.{resolve_model(self.weights, None).weights().arrays_checksum[:8]}"
        return f"Mainspring (version {version}, {self.polarised:.0%} of sites polarised)"

    def mean_rates(self) -> list[float]:
        return np.average(self.pieces[:, 1:], axis=0, weights=self.pieces[:, 0]).tolist()

    def __call__(self, ts: tskit.TreeSequence) -> tskit.TreeSequence:
        return self._infer(self.mean_rates(), ts, np.random.default_rng(0))

    def identity(self) -> tuple[object, ...]:
        return self.pieces, self.singletons_phased

    def pipeline(self, length: int, place: float) -> Pipeline:
        ends = np.cumsum(self.pieces[:, 0])
        # The genome is taken as a circle, so that each base is as likely to be simulated.
        ends = np.round(np.append(ends, ends + ends[-1]) - place * ends[-1]).clip(0, length)
        ends[-1] = length
        used = np.flatnonzero(np.diff(ends, prepend=0))
        rates = [
            msprime.RateMap(position=np.append(0, ends[used]), rate=rate)
            for rate in self.pieces[used % len(self.pieces), 1:].T
        ]
        light = dataclasses.replace(self, pieces=self.pieces[:0])  # a task need not carry the whole genome
        true = msprime.RateMap(position=rates[1].position, rate=rates[1].rate * self.flaws.map_factor)
        return Pipeline(functools.partial(light._infer, rates), rates[0], true, signs_of)

    def _infer(
        self, rates: list[Any], ts: tskit.TreeSequence, rng: np.random.Generator
    ) -> tskit.TreeSequence:
        variants = self.flaws.phased(read_variants(ts), rng)
        is_known = rng.random(len(variants.positions)) < self.polarised
        return infer_arg(
            dataclasses.replace(variants, ancestral_known=is_known),
            mutation_rate=rates[0],
            recombination_rate=rates[1],
            singletons_phased=self.singletons_phased,
            model=self.weights,
            check_density=False,
            num_threads=1,
            record_provenance=False,
        )

    def matching(
        self, ts: tskit.TreeSequence, sampling: Sampling, notes: list[str], **parallel: Any
    ) -> tuple[tskit.TreeSequence, Sampling]:
        """Every genome bends the others' times, so none may be in the trees that the simulations lack."""
        sampling = thinned(sampling, self.people(ts), self.max_haplotypes)
        order = np.concatenate(group_samples(ts)[1])  # as an inference numbers them
        order = order[np.isin(order, np.concatenate(sampling.nodes))]
        record = Record.of(ts)
        record.require_dates()
        changes = [] if record.is_by(resolve_model(self.weights, None).weights()) else [INFERRED_AGAIN]
        if len(order) < (num_inferred := max(ts.num_samples, record.num_haplotypes)):
            changes.append(INFERRED_ALONE.format(len(order), num_inferred))
        if not changes:
            return ts, sampling
        notes += changes
        fresh = infer_again(ts.simplify(order, filter_populations=False), self.weights, **parallel)
        numbers = np.zeros(ts.num_nodes, np.int32)
        numbers[order] = fresh.samples()
        return fresh, sampling.with_nodes([numbers[nodes] for nodes in sampling.nodes])

    def people(self, ts: tskit.TreeSequence) -> np.ndarray:
        if Record.of(ts).paired == 1 and ts.num_individuals == ts.num_samples:  # bare haplotypes, in pairs
            return np.arange(ts.num_nodes) // 2
        return super().people(ts)

    def flawed_like(self, trees: list[tskit.TreeSequence]) -> Self:
        return dataclasses.replace(self, flaws=FlawLevels.first_guess(trees))

    def after(self, signs: np.ndarray) -> Self:
        return dataclasses.replace(self, flaws=self.flaws.after(signs))

    def describe_flaws(self) -> list[str]:
        return [self.flaws.describe()]

    @contextlib.contextmanager
    def running(self, num_genomes: int, num_threads: int | None) -> Iterator[int | None]:
        fitting = max(1, int(DEFAULT_MEMORY_BYTES // segment_bytes(num_genomes, 4)))
        with torch_threads(1):  # or threads that each set and restore it could leave it changed
            yield num_threads or min(resolve_threads(None), fitting)


def _pieces(ts: tskit.TreeSequence, record: Record) -> np.ndarray:
    """Trees bridge short masked stretches, which have recombination but show no mutations."""
    covered = covered_intervals(ts).ravel()
    maps = [record.maps.get(name, {"position": [0], "rate": [getattr(record, name)]}) for name in RATES]
    cuts = functools.reduce(np.union1d, [covered, record.masked, *(each["position"] for each in maps)])
    starts = cuts[:-1]
    mutation, recombination = (
        np.take(each["rate"], np.searchsorted(each["position"], starts, "right") - 1, mode="clip")
        for each in maps
    )
    has_trees, is_masked = (
        np.ravel(x).searchsorted(starts, "right") % 2 == 1 for x in (covered, record.masked)
    )
    return np.column_stack([np.diff(cuts), mutation * ~is_masked, recombination])[has_trees]
