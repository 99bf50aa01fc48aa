"""One deme's size through time, under no particular model.

As in Stairway Plot (Liu and Fu 2015, Nature Genetics 47:555), each of many resampled spectra is fitted by
steps at random times, and the band is the spread of those fits. Here the resampling follows linkage,
and the composite AIC chooses the sets of times, so that weak data get few steps.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tsneural.errors import InputError
from tsneural.inference.size_history import QUANTILES, SizeHistory
from tsneural.inference.units import RELATIVE_SIZE, RELATIVE_TIME, Units
from tsneural.sfs.choice.contest import Contest, size_implied
from tsneural.sfs.choice.outline import Branch, Era, Outline
from tsneural.sfs.choice.tryouts import MAX_ITERATIONS, TOLERANCE, Problem
from tsneural.sfs.fitting import Fit
from tsneural.sfs.fitting.checks.refits import refit
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.procedure import make_objective
from tsneural.sfs.fitting.resamples import Resamples
from tsneural.sfs.fitting.scoring import climb

if TYPE_CHECKING:
    import demes
    from matplotlib.axes import Axes

NUM_STAIRWAYS, NUM_KEPT, DRAWS_EACH = 120, 24, 6
MAX_STEPS = 8  # changes of size
NUM_TIMES = 100
# The times, in units of the size that the diversity implies. The latest is over the number of genomes.
LATEST, EARLIEST = 0.1, 6.0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FreeForm(SizeHistory):
    """A ``SizeHistory`` whose draws are fits to resampled spectra.

    Attributes:
        units: those of the best model. Without uL, sizes and times are on the scale of its graph's
            placeholder, and the plot and the table show ratios to that.
    """

    units: Units = dataclasses.field(kw_only=True)

    def to_demes(self, **options: Any) -> "demes.Graph":
        """Return the graph of ``SizeHistory.to_demes`` with these ``options``, marked if it is relative."""
        return self.units.marked_graph(super().to_demes(**options))

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the median with its 50% and 90% bands, and return the axes.

        Args:
            ax: matplotlib axes to draw on. By default, those of a new figure.
            options: those of ``SizeHistory.plot``.
        """
        if self.units.reference_size and options.get("generation_time"):
            raise InputError("without uL, times are only relative, and cannot be shown in years; give uL")
        ax = self._shown().plot(ax, **options)
        if self.units.reference_size:
            ax.set(xlabel=f"time ago ({RELATIVE_TIME})", ylabel=f"size ({RELATIVE_SIZE})")
        return ax

    def _shown(self) -> SizeHistory:
        size = self.units.reference_size
        times, draws = (self.times / (2 * size), self.draws / size) if size else (self.times, self.draws)
        return SizeHistory(times, draws, self.random_seed)

    def to_tsv(self) -> str:
        """Return the quantiles of the size at each time, as the text of ``free_form.tsv``."""
        shown = self._shown()
        time = "time_in_2N_ref_generations" if self.units.reference_size else "generations"
        heading = [time, *(f"q{round(100 * quantile):02d}" for quantile in QUANTILES)]
        rows = np.column_stack([shown.times, *shown.quantiles(QUANTILES)])
        lines = [*(f"# {note}" for note in self.notes), "\t".join(heading)]
        return "\n".join(lines + ["\t".join(f"{number:.6g}" for number in row) for row in rows]) + "\n"


class _Stairway(NamedTuple):
    """The task of one set of times."""

    problem: Problem  # with a uL, so that every size is free and all stairways share one scale
    scale: float
    times: np.ndarray  # of the result
    inflation: float

    def _steps(self, index: int) -> tuple[Objective, np.ndarray, np.random.Generator]:
        problem, rng = self.problem, np.random.default_rng([self.problem.random_seed, index])
        count = min(1 + index % MAX_STEPS, int((~problem.observed.mask).sum()))
        # One step falls in each equal share of the logarithm of time.
        shares = (np.arange(count) + rng.uniform(0.05, 0.95, count)) / count
        steps = self.times[-1] * (self.times[0] / self.times[-1]) ** shares
        eras = tuple(Era(f"N{i}", None, f"T{i}" if i < count else None) for i in range(count + 1))
        values = {f"N{i}": self.scale for i in range(count + 1)}
        values |= {f"T{i}": time for i, time in enumerate(steps.tolist())}
        assert problem.observed.pop_ids
        branch = Branch(problem.observed.pop_ids[0], (), eras)
        outline = Outline((branch,), (), (), values, self.scale, relative=False).tidied()
        fixed = {name: value for name, value in outline.values.items() if name[0] == "T"}
        model, data = outline.model(), problem.observed
        return make_objective(model, data, uL=problem.uL, fixed=fixed, misid=problem.misid), steps, rng

    def fitted(self, index: int) -> dict[str, np.ndarray]:
        objective, steps, _ = self._steps(index)
        tolerance = TOLERANCE * self.inflation
        top = climb(objective, objective.start, tolerance=tolerance, max_iterations=MAX_ITERATIONS).point
        return {"values": top.values, "aic": np.array(2 * (self.inflation * len(steps) - top.log_likelihood))}

    def drawn(self, task: tuple[int, np.ndarray]) -> dict[str, np.ndarray]:
        """Refit the stairway of this index and optimum, and return the sizes at the result's times."""
        objective, steps, rng = self._steps(task[0])
        serial: dict[str, Any] = {"executor": None, "num_threads": 1, "progress": False, "checkpoint": None}
        resamples, seed = _resamples(self.problem, rng), int(rng.integers(2**31))
        fits = refit(objective, task[1], resamples, DRAWS_EACH, random_seed=seed, **serial)
        return {"sizes": fits[:, np.searchsorted(-steps, -self.times)]}  # sizes come first, from the oldest


def _resamples(problem: Problem, rng: np.random.Generator) -> Resamples:
    resamples, counts = problem.resamples, problem.observed.values
    if resamples is None:
        return Resamples(rng.poisson(counts, (DRAWS_EACH, len(counts))).astype(float), are_blocks=False)
    if resamples.are_blocks:
        return resamples
    return resamples._replace(spectra=rng.choice(resamples.spectra, DRAWS_EACH))


def free_form_history(contest: Contest, best: Fit, inflation: float) -> FreeForm:
    """Return the history of the contest's one deme, on the scale of its best model."""
    problem, (genomes,) = contest.problem._replace(uL=best.uL), best.data.sample_sizes
    scale = size_implied(problem.observed, best.uL)
    times = scale * np.geomspace(LATEST / genomes, EARLIEST, NUM_TIMES)
    stairway = _Stairway(problem, scale, times, inflation)
    saved = contest.checkpoint and contest.checkpoint.part(("history", best.uL, inflation))
    fits = contest.run(stairway.fitted, range(NUM_STAIRWAYS), checkpoint=saved)
    # Steps in the wrong places fit badly, and more steps than the data can bear swing to the bounds.
    kept = sorted(range(NUM_STAIRWAYS), key=lambda index: float(fits[index]["aic"]))[:NUM_KEPT]
    tasks = [(index, fits[index]["values"]) for index in kept]
    stairways = contest.run(stairway.drawn, tasks, checkpoint=saved and saved.part("draws"))
    notes = [
        "the band takes sites as unlinked" if problem.resamples is None else "the band allows for linkage"
    ]
    notes += ["without uL, sizes and times are relative to the best model's oldest size, N_ref"] * (
        contest.problem.uL is None
    )
    units = best.display_units
    sizes = np.vstack([each["sizes"] for each in stairways])
    return FreeForm(times, sizes, problem.random_seed, notes=tuple(notes), units=units)
