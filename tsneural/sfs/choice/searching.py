"""``search``: from data alone to a ranking of models."""

import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

from tsneural.data import load_observed
from tsneural.errors import InputError, positive_number, whole_number
from tsneural.files import PathLike
from tsneural.sfs.choice.comparing import make_problem, open_contest
from tsneural.sfs.choice.contest import Contest, outlines_for, with_deme_names
from tsneural.sfs.choice.descent import Descent
from tsneural.sfs.choice.free_form import FreeForm, free_form_history
from tsneural.sfs.choice.ranking import PLAUSIBLE, Ranking, in_order
from tsneural.sfs.choice.tryouts import Entry, Tryout, entry_of, run_tryout
from tsneural.sfs.fitting.objective import MISID, MISID_GUESS
from tsneural.sfs.fitting.procedure import total_rate
from tsneural.version import __version__

FORMAT_VERSION = 1
DEFAULT_PARAMETERS = {1: 9, 2: 14, 3: 20}  # the most, by the number of demes
MAX_PARAMETERS, MAX_ENTRIES = 50, 250_000
SEARCHING_SHARE = 0.75  # of a time budget; the rest is left for the errors of the best model


class SearchRanking(Ranking):
    """The ``Ranking`` that ``search`` returns.

    Attributes:
        history: for one deme, its size through time with a band, under no particular model; otherwise None.
        num_steps: the steps taken. As ``max_steps``, with the same seed, it gives this result again.
        num_trials: the climbs of a model that those steps held.
        finished: whether the search ended by itself, within its budget.
    """

    history: FreeForm | None = None
    num_steps: int
    num_trials: int
    finished: bool

    def to_json(self) -> str:
        """Return the ranking, and how it was reached, as JSON.

        Returns:
            The text of ``search.json``.

        Example:
            >>> json.loads(ranking.to_json())["shared"]
        """
        fields = "random_seed num_steps num_trials finished linkage inflation shared undecided unneeded notes"
        record = {"format_version": FORMAT_VERSION, "tsneural_version": __version__}
        record |= {field: getattr(self, field) for field in fields.split()}
        models = {"models": [row._asdict() for row in self.rows]}
        return json.dumps(record | models, indent=2, allow_nan=False) + "\n"


def search(
    data: Any,
    *,
    uL: float | None = None,
    mutation_rate: float | None = None,
    fit_ancestral_misid: bool = False,
    bootstraps: Any = None,
    demes_of_samples: Any = None,
    pop_ids: Sequence[str] | None = None,
    projection: Any = None,
    max_parameters: int | None = None,
    time_budget: float | None = None,
    max_steps: int | None = None,
    random_seed: int | None = None,
    progress: bool = False,
    num_threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> SearchRanking:
    """Find a model for one, two or three demes, adding and removing events while the composite AIC improves.

    Args:
        data: a ``Spectrum``, a spectrum file, a tree sequence, a VCF, or the result of ``build_sfs``.
        uL: mutation rate per base and generation, times the length in bases. Without it, sizes and times
            are relative.
        mutation_rate: per base and generation, in place of ``uL``, for data from an all-sites VCF.
        fit_ancestral_misid: also fit, in every model, the share of sites whose ancestral state is wrong.
        bootstraps: a folder or list of resampled spectra. The search allows for linkage with these, or if
            the data have blocks.
        demes_of_samples: a file or a dict that gives each individual's deme, for a VCF or a tree sequence.
        pop_ids: the demes to use, in order; or names for the axes of a spectrum that has none.
        projection: genomes to project each deme down to.
        max_parameters: of any model; by default 9, 14 or 20 for one, two or three demes.
        time_budget: in seconds, once the data are read. No step begins after three quarters of it. The clock
            decides only how many steps are taken, which the result records as ``num_steps``.
        max_steps: the most steps, each of up to 32 models. It repeats a search that the clock has ended.
        random_seed: by default one is drawn, and recorded in the result.
        progress: show a progress bar.
        num_threads: local threads; by default all cores. The result is the same.
        executor: any ``concurrent.futures.Executor``, in place of the local threads.
        checkpoint: a folder that keeps finished fits, so that an interrupted or cut search goes on.

    Returns:
        A ``Ranking``, whose ``best`` is a ``Fit``. For one deme it also has a free-form ``history``.

    Example:
        >>> ranking = tsneural.search("calls.vcf.gz", demes_of_samples="demes.tsv", random_seed=1)
        >>> ranking.shared, ranking.undecided, ranking.best.graph
    """
    seconds = math.inf if time_budget is None else positive_number("time_budget", time_budget)
    limits = {
        "seconds": SEARCHING_SHARE * seconds,
        "max_steps": math.inf if max_steps is None else whole_number("max_steps", max_steps),
    }
    if max_parameters is not None and whole_number("max_parameters", max_parameters) > MAX_PARAMETERS:
        raise InputError(f"max_parameters must be at most {MAX_PARAMETERS}, not {max_parameters}")
    observed = with_deme_names(
        load_observed(data, demes_of_samples=demes_of_samples, pop_ids=pop_ids, projection=projection)
    )
    if observed.values.size > MAX_ENTRIES:
        raise InputError(
            f"the spectrum has {observed.values.size:,} entries, over the limit of {MAX_ENTRIES:,} for a "
            "search; search a projection (--projection 20, say), and then fit the best model to all the data"
        )
    problem = make_problem(observed, total_rate(observed, uL, mutation_rate), fit_ancestral_misid, bootstraps)
    # Without uL, one entry's worth of information goes into the scale.
    num_entries = int((~observed.mask).sum()) - (problem.uL is None)
    most = min(max_parameters or DEFAULT_PARAMETERS[observed.values.ndim], num_entries)
    outlines = outlines_for(observed, problem.uL)
    named = {
        name: each for name, each in outlines.items() if each.num_parameters + fit_ancestral_misid <= most
    }
    if not named:
        least = min(each.num_parameters for each in outlines.values()) + fit_ancestral_misid
        raise InputError(
            f"the simplest model has {least} parameters, but max_parameters and the spectrum's entries allow "
            f"only {most}; allow more, or give larger samples"
        )
    contest = open_contest(
        problem,
        random_seed,
        checkpoint,
        (),
        progress=progress,
        num_threads=num_threads,
        executor=executor,
        **limits,
    )
    with contest.bar:
        contest.bar.set_description("named models")
        descent = Descent(contest, contest.field(named), most)
        contest.bar.set_description("searching")
        descent.run()
        contest.bar.set_description("errors of the best")
        ranking = SearchRanking(contest.problem, descent.entries, contest.run, exhaustive=not contest.was_cut)
        ranking.num_steps, ranking.num_trials = contest.num_steps, contest.num_trials
        ranking.finished = not contest.was_cut
        ranking.notes += _notes(contest, in_order(descent.entries)[0], ranking, most)
        if observed.values.ndim == 1:
            contest.bar.set_description("free-form history")
            ranking.history = free_form_history(contest, ranking.best, ranking.inflation)
        contest.bar.set_description("searched")
    return ranking


def _notes(contest: Contest, best: Entry, ranking: Ranking, most: int) -> Iterator[str]:
    if contest.was_cut:
        yield (
            f"the budget ended the search after {contest.num_steps} steps, so better models may exist, and "
            f"may lack the shared features; max_steps={contest.num_steps} with this seed repeats it"
        )
    if ranking.rows[0].num_parameters >= most - 1:
        yield f"the best model is at or near the limit of {most} parameters; a larger one may fit better"
    problem = contest.problem
    if problem.misid is None and not problem.observed.folded:
        tryout = Tryout("", best.recipe, [best.values], max_iterations=10, inflation=ranking.inflation)
        plain, wider = (
            entry_of(tryout, run_tryout(problem._replace(misid=misid), tryout))
            for misid in (None, MISID_GUESS)
        )
        if (
            plain
            and wider
            and 2 * (wider.log_likelihood - plain.log_likelihood) > PLAUSIBLE * ranking.inflation
        ):
            yield (
                f"the best model fits far better if {wider.values[MISID]:.1%} of ancestral states are wrong, "
                "and such errors can pass for old events; search again with fit_ancestral_misid "
                "(--fit-ancestral-misid), or fold the spectrum"
            )
