"""``compare`` and ``named_models``: from the user's candidates to a ranking."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from tsneural.data import Observed, load_observed
from tsneural.demography import Model
from tsneural.errors import InputError, positive_number
from tsneural.files import PathLike
from tsneural.parallel import Checkpoint, job_seed
from tsneural.sfs.choice.contest import Contest, outlines_for, with_deme_names
from tsneural.sfs.choice.ranking import Ranking, in_order
from tsneural.sfs.choice.tryouts import Problem, Recipe
from tsneural.sfs.fitting.objective import MISID_GUESS, Objective, check_misid_is_visible
from tsneural.sfs.fitting.procedure import check_num_starts, make_objective, resamples_of, total_rate
from tsneural.sfs.fitting.sources.parameters import FunctionOptions

STANDARD = "standard"
MAX_MODELS = 1000
FUNCTION_OPTIONS = ("lower", "upper", "names", "start", "func_args", "func_kwargs", "pts")


def named_models(data: Any, *, uL: float | None = None) -> dict[str, Model]:
    """Return the standard models for the data's one, two or three demes.

    Args:
        data: a ``Spectrum``, a spectrum file, a tree sequence, or the result of ``build_sfs``.
        uL: mutation rate per base and generation, times the length in bases. With it the root's size is
            free, and the guesses and bounds follow the data's diversity.

    Returns:
        A ``Model`` for each name, such as "isolation" or "secondary_contact_size_change".

    Example:
        >>> model = tsneural.named_models("two_demes.fs", uL=0.5)["secondary_contact"]
    """
    uL = None if uL is None else positive_number("uL", uL)
    return {
        name: Model(outline.graph(), outline.options() | ({"uL": uL} if uL else {}))
        for name, outline in outlines_for(with_deme_names(load_observed(data)), uL).items()
    }


def compare(
    models: Any,
    data: Any,
    *,
    uL: float | None = None,
    mutation_rate: float | None = None,
    fit_ancestral_misid: bool = False,
    bootstraps: Any = None,
    demes_of_samples: Any = None,
    pop_ids: Sequence[str] | None = None,
    projection: Any = None,
    num_starts: int | None = None,
    random_seed: int | None = None,
    progress: bool = False,
    num_threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> Ranking:
    """Fit several models to one spectrum, and rank them by composite AIC.

    Args:
        models: a list, or a dict by name. Each is a ``Model``; the name of one of ``named_models``, or
            "standard" for them all; or a model or a moments or dadi function with options of ``fit``, as
            ``(model, {"fixed": {"m": 0}})`` or ``(function, {"lower": ..., "upper": ...})``.
        data: a ``Spectrum``, a spectrum file, a tree sequence, a VCF, or the result of ``build_sfs``.
        uL: mutation rate per base and generation, times the length in bases. Without it, here or in the
            models' options, sizes and times are relative.
        mutation_rate: per base and generation, in place of ``uL``, for data from an all-sites VCF.
        fit_ancestral_misid: also fit, in every model, the share of sites whose ancestral state is wrong.
        bootstraps: a folder or list of resampled spectra. The ranking allows for linkage with these, or if
            the data have blocks.
        demes_of_samples: a file or a dict that gives each individual's deme, for a VCF or a tree sequence.
        pop_ids: the demes to use, in order; or names for the axes of a spectrum that has none.
        projection: genomes to project each deme down to.
        num_starts: for each model, besides those from the others' optima. By default as in ``fit``, and
            fewer for a named model.
        random_seed: by default one is drawn, and recorded in the result.
        progress: show a progress bar.
        num_threads: local threads; by default all cores. The result is the same.
        executor: any ``concurrent.futures.Executor``, in place of the local threads.
        checkpoint: a folder that keeps finished fits, so that an interrupted comparison resumes.

    Returns:
        A ``Ranking``, which prints as a table. Its ``best`` is a ``Fit``.

    Example:
        >>> ranking = tsneural.compare({"mine": model, "none": "isolation"}, "two_demes.fs", uL=0.5)
        >>> ranking = tsneural.compare("standard", "two_demes.fs")
    """
    candidates = _labelled(models)
    check_num_starts(num_starts)
    observed = load_observed(data, demes_of_samples=demes_of_samples, pop_ids=pop_ids, projection=projection)
    uL = _common_rate(total_rate(observed, uL, mutation_rate), [model for _, model, _ in candidates])
    if any(isinstance(model, str) for _, model, _ in candidates):
        observed = with_deme_names(observed)
    problem = make_problem(observed, uL, fit_ancestral_misid, bootstraps)
    parallel: dict[str, Any] = {"progress": progress, "num_threads": num_threads, "executor": executor}
    recipes = _recipes(candidates, problem, parallel)
    job = [
        part
        for name, recipe in recipes.items()
        for part in (name, *(recipe.identity() if isinstance(recipe, Objective) else [recipe]))
    ]
    contest = open_contest(problem, random_seed, checkpoint, (num_starts, *job), **parallel)
    with contest.bar:
        entries = contest.field(recipes, num_starts)
        if lost := [name for name in recipes if name not in {entry.name for entry in entries}]:
            raise InputError(f"{lost[0]} cannot be solved at any of its starts; give it other first guesses")
        first, *others = in_order(entries)
        entries = [first if isinstance(first.recipe, Objective) else contest.restarted(first), *others]
        contest.bar.set_description("errors of the best")
        return Ranking(contest.problem, entries, contest.run)


def make_problem(observed: Observed, uL: float | None, fit_ancestral_misid: bool, bootstraps: Any) -> Problem:
    if fit_ancestral_misid:
        check_misid_is_visible(observed)
    uL = None if uL is None else positive_number("uL", uL)
    misid = MISID_GUESS if fit_ancestral_misid else None
    return Problem(observed, uL, misid, resamples_of(observed, bootstraps), random_seed=0)


def open_contest(
    problem: Problem, random_seed: int | None, folder: PathLike | None, job: Sequence[object], **options: Any
) -> Contest:
    """Return a contest whose checkpoint is that of these data and this ``job``, and of no other."""
    data = problem.observed
    identity = data.values, data.mask, data.folded, data.pop_ids, data.retained_fraction, *problem[1:3]
    saved = Checkpoint(folder, *identity, *(problem.resamples or ()), *job) if folder else None
    seed = job_seed(random_seed, saved)
    return Contest(problem._replace(random_seed=seed), saved and saved.part(seed), **options)


def _labelled(models: Any) -> list[tuple[str | None, Any, dict[str, Any]]]:
    """Return each candidate's name if it was given one, its model, and its options."""
    if isinstance(models, str):
        models = [models]
    if not isinstance(models, Mapping | list | tuple) or not 0 < len(models) <= MAX_MODELS:
        raise InputError(f"compare takes a list or a dict of 1 to {MAX_MODELS} models first, or {STANDARD!r}")
    labels = map(str, models) if isinstance(models, Mapping) else [None] * len(models)
    candidates = []
    for label, model in zip(labels, models.values() if isinstance(models, Mapping) else models, strict=True):
        match model:
            case (function, lower, upper) if callable(function):
                model, options = function, {"lower": lower, "upper": upper}
            case (Model() | Callable() as model, Mapping() as given):  # type: ignore[misc]
                options = dict(given)
            case str() | Model() | Callable():  # type: ignore[misc]
                options = {}
            case _:
                raise InputError(
                    "each model must be a Model, the name of a standard one, or a Model or function with a "
                    f"dict of options, such as (function, {{'upper': [10, 3]}}); not {model!r:.80}"
                )
        if unknown := set(options) - {"fixed", *FUNCTION_OPTIONS}:
            raise InputError(
                f"a model's options are fixed, {', '.join(FUNCTION_OPTIONS)}; not {unknown.pop()}"
            )
        candidates.append((label, model, options))
    return candidates


def _common_rate(uL: float | None, models: list[Any]) -> float | None:
    rates = {model.uL for model in models if isinstance(model, Model)} - {None}
    if uL is None and len(rates) > 1:
        raise InputError("the models' options give different uL, so they cannot be compared; give one uL=")
    return next(iter(rates), None) if uL is None else uL


def _recipes(
    candidates: list[tuple[str | None, Any, dict[str, Any]]], problem: Problem, parallel: dict[str, Any]
) -> dict[str, Recipe]:
    has_names = any(isinstance(model, str) for _, model, _ in candidates)
    standard = outlines_for(problem.observed, problem.uL) if has_names else {}
    recipes: dict[str, Recipe] = {}
    for position, (label, model, options) in enumerate(candidates, 1):
        found: Mapping[str, Recipe]
        if model == STANDARD:
            found = standard
        elif isinstance(model, str):
            if model not in standard:
                raise InputError(
                    f"no standard model is called {model}; for these data there are {', '.join(standard)}. "
                    "Give your own as Model(graph, options)"
                )
            found = {label or model: standard[model]}
        else:
            name = label or getattr(model, "__name__", f"model_{position}")
            name += f"_{position}" * (label is None and name in recipes)
            fixed, function = options.pop("fixed", None), FunctionOptions(**options, training=parallel)
            try:
                objective = make_objective(
                    model,
                    problem.observed,
                    uL=problem.uL,
                    fixed=fixed,
                    misid=problem.misid,
                    function=function,
                )
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            found = {name: objective}
        if twice := set(found) & set(recipes):
            raise InputError(f"two models are called {twice.pop()}; list each once, or name them in a dict")
        recipes |= found
    return recipes
