"""How a tree sequence was inferred, so that its bias can be measured on simulations."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tskit

from tsneural.demography.sources import provenances
from tsneural.errors import positive_number, whole_number
from tsneural.treefit.trials import Method, Pipeline

OTHER_METHODS = ("tsdate", "tsinfer", "relate", "singer", "threads", "argweaver", "arg-needle", "polegon")
MAX_HAPLOTYPES = 100

Infer = Callable[[tskit.TreeSequence], tskit.TreeSequence]


@dataclasses.dataclass(frozen=True)
class Calibration:
    """How a tree sequence was inferred, so that the same can be done to simulations.

    Args:
        infer: maps a simulated tree sequence with mutations to the one inferred from its genotypes, with
            the samples in the same order.
        mutation_rate: per base and generation.
        recombination_rate: per base and generation.
        length: bases on which to measure the bias; more narrows the intervals a little. By default twice
            the data's, up to 400,000 sites. The test of the fit takes half as much again.
        name: tells this method's saved simulations from another's.

    Example:
        >>> method = tsneural.Calibration(my_pipeline, mutation_rate=1.25e-8, recombination_rate=1e-8)
        >>> posterior = tsneural.fit_coalescent(model, ts, calibration=method)
    """

    infer: Infer
    mutation_rate: float
    recombination_rate: float
    length: float | None = None
    name: str = "the given method"

    def __post_init__(self) -> None:
        positive_number("mutation_rate", self.mutation_rate)
        positive_number("recombination_rate", self.recombination_rate)
        if self.length is not None:
            positive_number("the length of a calibration", self.length)

    @staticmethod
    def of_mainspring(
        *trees: tskit.TreeSequence,
        weights: Any = None,
        length: float | None = None,
        max_haplotypes: int | None = None,
    ) -> Calibration:
        """Return the calibration for Mainspring's output, at the rates that it records.

        Args:
            trees: tree sequences from ``infer_arg``.
            weights: a ``Mainspring`` or a weights file. By default, the file that the provenance names if
                it is still there, and otherwise the shipped weights. The fit infers trees of any other
                weights again.
            length: bases on which to measure the bias. By default twice the trees', up to 400,000 sites.
            max_haplotypes: the most that are fitted and simulated, by default 100. Of more, the fit chooses
                this many and infers their trees again.
        """
        from tsneural.treefit.mainspring import MainspringMethod

        limit = MAX_HAPLOTYPES if max_haplotypes is None else max_haplotypes
        method = MainspringMethod.of(trees, weights, whole_number("max_haplotypes", limit, minimum=4))
        mutation_rate, recombination_rate = method.mean_rates()
        return Calibration(method, mutation_rate, recombination_rate, length, method.name())


@dataclasses.dataclass(frozen=True)
class _GivenMethod(Method):
    infer: Infer
    mutation_rate: float
    recombination_rate: float

    def pipeline(self, length: int, place: float) -> Pipeline:
        return Pipeline(self._infer, self.mutation_rate, self.recombination_rate)

    def _infer(self, ts: tskit.TreeSequence, _: np.random.Generator) -> tskit.TreeSequence:
        return self.infer(ts)


def method_of(calibration: Calibration) -> Method:
    if isinstance(calibration.infer, Method):
        return calibration.infer
    return _GivenMethod(calibration.infer, calibration.mutation_rate, calibration.recombination_rate)


def identity_of(calibration: Calibration) -> tuple[object, ...]:
    """Return all that tells its simulations from another's."""
    rates = calibration.mutation_rate, calibration.recombination_rate
    return calibration.name, *rates, calibration.length, *method_of(calibration).identity()


def dated_by(ts: tskit.TreeSequence) -> str | None:
    """Return the method that inferred a tree sequence's times, or None if nothing says that one did."""
    for name, parameters in provenances(ts):
        if name == "tsneural" and parameters.get("command") == "infer_arg":
            return "Mainspring"
        if any(method in name.lower() for method in OTHER_METHODS):
            return name
    metadata = ts.metadata
    return "Mainspring" if isinstance(metadata, dict) and "tsneural" in metadata else None
