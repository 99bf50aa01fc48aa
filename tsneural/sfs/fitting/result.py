"""The result of a fit."""

import functools
import json
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import demes
import numpy as np

from tsneural.errors import InputError
from tsneural.files import PathLike
from tsneural.inference.units import Units
from tsneural.parallel import one_blas_thread
from tsneural.seeds import resolve_seed
from tsneural.sfs.fitting.checks.diagnostics import notes_on
from tsneural.sfs.fitting.checks.goodness import Goodness, goodness
from tsneural.sfs.fitting.checks.refits import refit
from tsneural.sfs.fitting.checks.simulation import loci_of, simulate
from tsneural.sfs.fitting.profile import Intervals
from tsneural.sfs.fitting.resamples import UNLINKED, Resamples
from tsneural.sfs.fitting.search import START_TOLERANCE, Optimum, Starts
from tsneural.sfs.fitting.tables import estimates_table, residuals_table
from tsneural.sfs.fitting.uncertainty import Uncertainty
from tsneural.version import __version__

if TYPE_CHECKING:
    from tsneural.inference import Posterior
    from tsneural.sfs.fitting.checks.derived import Estimates, Formula

FORMAT_VERSION = 1


class Fit:
    """The optimum of a model on a spectrum, how well it is known, and what is amiss with it.

    Attributes:
        values: the estimates by parameter name, in the graph's units.
        standard_errors: likewise. An error is 0 for a fixed parameter, NaN for one held by a bound, and
            infinite for one that has no effect. It is widened where the likelihood contradicts it.
        intervals: the low and high ends of each 95% profile-likelihood interval, likewise.
        units: of those three, by name. Without ``uL`` they rest on the model's placeholder for the
            root's size, and ``summary`` shows ratios to it.
        log_likelihood: as moments' ``ll`` or, without ``uL``, its ``ll_multinom``.
        converged: whether no step could gain 1e-5 in log-likelihood.
        aic: the composite AIC, whose penalty grows with the effect of linkage.
        theta: 4 N uL, for the root's size N.
        fixed, at_bounds, unidentifiable: lists of parameter names.
        notes: everything amiss, in words.

    Example:
        >>> fit = tsneural.fit(model, "two_demes.fs", uL=0.5)
        >>> fit.values["T_split"], fit.standard_errors["T_split"]
    """

    def __init__(
        self,
        optimum: Optimum,
        uncertainty: Uncertainty,
        intervals: Intervals,
        resamples: Resamples | None,
        starts: Starts,
        random_seed: int,
    ) -> None:
        objective, point = optimum.objective, optimum.point
        self.objective, self.point, self.uncertainty = objective, point, uncertainty
        self.model, self.data, self.resamples = objective.source.model, objective.data, resamples
        self.start_log_likelihoods, self._num_best = starts
        self.random_seed, self.profiles = random_seed, intervals
        self.log_likelihood = point.log_likelihood
        self.numerical_error = optimum.numerical_error
        self.converged = optimum.converged
        self.likelihood = "Poisson" if objective.uL else "multinomial"
        self.uL = point.uL / self.data.retained_fraction
        self._model_values = point.values[: len(objective.source.names)]
        self.theta = 4 * point.uL * objective.source.root_size(self._model_values)

        free = np.array(objective.names)[objective.free]
        values = _with_vanished(optimum, uncertainty, intervals)
        errors, ends = np.zeros(len(values)), np.column_stack([values, values])
        errors[objective.free] = intervals.relative_errors * point.values[objective.free]
        ends[objective.free] = intervals.ends
        values, ends = objective.shown(values), np.sort(objective.shown(ends.T).T)
        self._estimates = {"values": values, "standard_errors": errors, "intervals": ends}
        self.values = dict(zip(objective.names, values.tolist(), strict=True))
        self.intervals = dict(zip(objective.names, map(tuple, ends.tolist()), strict=True))
        self.standard_errors = dict(zip(objective.names, errors.tolist(), strict=True))
        self.fixed = [name for name in objective.names if name not in free]
        self.at_bounds: list[str] = free[uncertainty.at_bound].tolist()
        self.unidentifiable: list[str] = free[intervals.unidentifiable].tolist()
        self.error_method = UNLINKED if resamples is None else f"Godambe, {resamples.origin}"
        self.aic = 2 * uncertainty.inflation * len(free) - 2 * self.log_likelihood
        self._goodness = goodness(
            objective, uncertainty.point._replace(expected=point.expected), resamples, uncertainty.at_bound
        )
        self.notes = [self._goodness.note()] if self._goodness.misfits else []
        self.notes += notes_on(optimum, uncertainty, intervals, resamples, starts)

    @functools.cached_property
    def display_units(self) -> Units:
        """How tables and figures show the values."""
        return self.objective.units(self.point.values)

    @property
    def units(self) -> dict[str, str]:
        """The unit of each of ``values``, by name."""
        return dict(zip(self.values, self.display_units.stored, strict=True))

    @functools.cached_property
    def graph(self) -> demes.Graph:
        """The fitted ``demes.Graph``. A value at a bound of 0 is tiny, to start another fit."""
        return self.display_units.marked_graph(self.objective.source.graph(self._model_values))

    @property
    def has_graph(self) -> bool:
        """False only for a function that cannot be traced, or whose history demes cannot hold."""
        try:
            return bool(self.graph)
        except InputError:
            return False

    @property
    def expected(self) -> np.ndarray:
        """The expected counts in the data's shape, folded like them, with zeros under their mask."""
        expected = np.zeros(self.data.values.shape)
        expected.flat[self.objective.likelihood.entries] = self.point.expected
        return expected

    @property
    def spectrum(self) -> Any:
        """The expected counts as a ``moments.Spectrum``, folded and masked like the data."""
        spectrum = self.data.spectrum
        spectrum.data[...] = self.expected
        return spectrum

    def goodness_of_fit(self) -> Goodness:
        """Test whether the residuals are larger than chance, allowing for linkage and for the parameters.

        Returns:
            A ``Goodness``, with the ``p_value``, a ``verdict``, the ``worst`` entries and all ``residuals``.

        Example:
            >>> fit.goodness_of_fit().p_value
        """
        return self._goodness

    def posterior(self, *, engine: str | None = None, **options: Any) -> "Posterior":
        """Draw from the posterior, adjusted for linkage if the standard errors are.

        Args:
            engine: "solver", "neural" for a network trained round the optimum and checked by the solver, or
                None for whichever is faster.
            options: those of ``tsneural.svgd``, and ``num_threads`` and ``executor``.

        Returns:
            A ``Posterior``, in the units of ``values``.

        Example:
            >>> print(fit.posterior(random_seed=1).summary())
        """
        from tsneural.sfs.fitting.posterior import spectrum_posterior

        with one_blas_thread():
            return spectrum_posterior(
                self.objective,
                self.uncertainty,
                self.profiles,
                engine,
                options,
                is_linked=self.resamples is not None,
            )

    def bootstrap(
        self,
        num_replicates: int | None = None,
        *,
        parametric: bool = False,
        progress: bool = False,
        num_threads: int | None = None,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
    ) -> dict[str, np.ndarray]:
        """Fit the bootstraps, or resamplings of the blocks, starting from this optimum.

        Args:
            num_replicates: by default all bootstraps, or 200 resamplings.
            parametric: draw each spectrum from the fitted model instead. It varies by as much as the blocks
                or bootstraps say that linkage makes it, and without those as unlinked sites do.
            progress: show a progress bar.
            num_threads: local threads; by default all cores. The result is the same.
            executor: any ``concurrent.futures.Executor``, in place of the local threads.
            checkpoint: a folder that keeps finished replicates.

        Returns:
            An array of estimates for each parameter, by name and in the units of ``values``.

        Example:
            >>> np.quantile(fit.bootstrap(100)["T_split"], [0.025, 0.975])
        """
        estimates = refit(
            self.objective,
            self.point.values,
            self.resamples,
            num_replicates,
            parametric=parametric,
            random_seed=self.random_seed,
            executor=executor,
            num_threads=num_threads,
            progress=progress,
            checkpoint=checkpoint,
        )
        return dict(zip(self.values, self.objective.shown(estimates).T, strict=True))

    def simulate(
        self,
        num_replicates: int = 100,
        *,
        num_loci: int | None = None,
        locus_length: float | None = None,
        recombination_rate: float | None = None,
        random_seed: int | None = None,
        progress: bool = False,
        num_threads: int | None = None,
        executor: Executor | None = None,
    ) -> list[Any]:
        """Draw spectra from the fitted model. As ``bootstraps``, linked ones give a bare spectrum its errors.

        Args:
            num_replicates: how many spectra.
            num_loci: simulate this many unlinked loci with msprime. By default every site is unlinked.
            locus_length: in bases, for recombination within a locus.
            recombination_rate: per base and generation; by default none.
            random_seed: by default that of the fit.
            progress: show a progress bar.
            num_threads: local workers; by default all cores. The result is the same.
            executor: any ``concurrent.futures.Executor``, in place of the local workers.

        Returns:
            A list of ``moments.Spectrum``, with the data's expected total, folding and mask.

        Example:
            >>> tsneural.fit(model, data, uL=0.5, bootstraps=fit.simulate(100, num_loci=500))
        """
        loci = loci_of(self.objective, self.point, num_loci, locus_length, recombination_rate)
        seed = resolve_seed(self.random_seed if random_seed is None else random_seed)
        parallel = {"progress": progress, "num_threads": num_threads, "executor": executor}
        return [
            each.spectrum
            for each in simulate(self.objective, self.point, loci, num_replicates, seed, **parallel)
        ]

    def derived(
        self, formulas: "Mapping[str, Formula] | None" = None, *, generation_time: float | None = None
    ) -> "Estimates":
        """Return quantities that follow from the parameters, with errors and 95% profile intervals.

        Args:
            formulas: by name, functions of a dict like ``values``. By default: migrants per generation, and
                a model function's sizes and times in individuals and generations.
            generation_time: in years, to give every time in years. It is taken as exact.

        Returns:
            A dict that prints as a table. Each has a ``value``, ``standard_error``, ``low`` and ``high``.

        Example:
            >>> fit.derived({"growth": lambda v: v["N_B_end"] / v["N_B_start"]}, generation_time=25)
        """
        from tsneural.sfs.fitting.checks.derived import derive  # loads scipy.optimize

        with one_blas_thread():
            return derive(self.objective, self.uncertainty, self.profiles, formulas, generation_time)

    def to_yaml(self) -> str:
        """Return the fitted model, laid out as the user wrote it.

        Returns:
            The text of ``best.yaml``, to which the same options apply.

        Example:
            >>> Path("best.yaml").write_text(fit.to_yaml())
        """
        return self.display_units.marked_yaml(self.objective.source.to_yaml(self._model_values))

    def residuals_tsv(self) -> str:
        """Return a row for each fitted entry: its allele counts, observed and expected sites, and residual.

        Returns:
            The text of ``residuals.tsv``. Residuals are those of ``goodness_of_fit``.

        Example:
            >>> Path("residuals.tsv").write_text(fit.residuals_tsv())
        """
        goodness = self._goodness
        return residuals_table(goodness.axes, self.data.values, self.expected, goodness.residuals)

    def to_json(self, derived: "Estimates | None" = None) -> str:
        """Return the result as JSON, with null for numbers that are not finite.

        Args:
            derived: a result of ``derived``, to include.

        Returns:
            The text of ``fit.json``.

        Example:
            >>> json.loads(fit.to_json())["values"]
        """
        record = self._record() | ({} if derived is None else {"derived": derived.record()})
        return json.dumps(record, indent=2, allow_nan=False) + "\n"

    def _record(self) -> dict[str, Any]:
        fields = (
            "log_likelihood converged error_method likelihood uL theta aic "
            "numerical_error fixed at_bounds unidentifiable notes start_log_likelihoods random_seed"
        )
        record = {"format_version": FORMAT_VERSION, "tsneural_version": __version__}
        record |= {field: getattr(self, field) for field in fields.split()}
        record |= self.display_units.record(self.objective.names, self._estimates)
        record["goodness_of_fit"] = self._goodness.record()
        record["data"] = {
            "samples": self.objective.source.samples,
            "sites": self.objective.likelihood.total,
            **{
                field: getattr(self.data, field)
                for field in ("folded", "polarisation", "retained_fraction", "skipped", "findings")
            },
        }
        return record

    def summary(self) -> str:
        """Return a table of the parameters, then the verdict and the notes.

        Returns:
            The text that ``tsneural fit`` prints.

        Example:
            >>> print(fit.summary())
        """
        starts, verdict = self.start_log_likelihoods, "yes" if self.converged else "NO"
        accuracy = f"{self.likelihood}; numerical error {self.numerical_error:.1g}"
        lines = [
            *self._tables(),
            f"log-likelihood   {self.log_likelihood:.3f} ({accuracy})",
            f"converged        {verdict}; {self._num_best} of {len(starts)} starts reached this optimum",
            f"goodness of fit  {self._goodness.line()}",
            f"standard errors  {self.error_method}",
            f"AIC              {self.aic:.1f} ({'composite' if self.resamples else self.error_method})",
            f"theta            {self.theta:.6g}",
            *[f"units            {self.display_units.remark}"] * bool(self.display_units.remark),
            *(f"data: {finding}" for finding in self.data.findings),
        ]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])

    def _tables(self) -> list[str]:
        labels = {"fixed": self.fixed, "on a bound": self.at_bounds, "not identified": self.unidentifiable}
        units = self.display_units
        numbers = np.column_stack(list(self._estimates.values())) * np.array(units.factors)[:, None]
        return [*estimates_table("parameter", list(self.values), numbers, units.shown, labels), ""]

    __repr__ = summary


def _with_vanished(optimum: Optimum, uncertainty: Uncertainty, intervals: Intervals) -> np.ndarray:
    """A logarithm never reaches a bound of 0. Return the values, with 0 for those that run down to it."""
    objective, values = optimum.objective, optimum.point.values.copy()
    falls = np.isnan(uncertainty.relative_errors) & (objective.gradient(uncertainty.point) < 0)
    for i in objective.free[falls & (intervals.ends[:, 0] == 0)]:
        trial = objective.attempt(
            np.where(np.arange(len(values)) == i, 0, values), anchor=optimum.point.values
        )
        if trial and trial.log_likelihood > uncertainty.point.log_likelihood - START_TOLERANCE:
            values = trial.values
    return values
