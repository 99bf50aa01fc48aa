"""``fit``: from the user's arguments to a checked result."""

import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from tsneural.data import Observed, load_observed, read_bootstraps
from tsneural.demography import Model
from tsneural.errors import InputError, positive_number, whole_number
from tsneural.files import PathLike
from tsneural.parallel import Checkpoint, job_seed, map_tasks, one_blas_thread, resolve_threads
from tsneural.sfs.fitting.forecast import warn_if_slow
from tsneural.sfs.fitting.large.projections import projections
from tsneural.sfs.fitting.large.stages import climb_projections, rivals_of
from tsneural.sfs.fitting.large.transport import polish_large
from tsneural.sfs.fitting.objective import MISID, MISID_GUESS, Objective
from tsneural.sfs.fitting.profile import intervals
from tsneural.sfs.fitting.resamples import Resamples
from tsneural.sfs.fitting.result import Fit
from tsneural.sfs.fitting.search import SAME_OPTIMUM, Search, Starts, explore, first_of_the_best, polish
from tsneural.sfs.fitting.sources import DemesSource, SpectrumSource
from tsneural.sfs.fitting.sources.classes import ClassesSource
from tsneural.sfs.fitting.sources.parameters import NO_OPTIONS, Bounds, FunctionOptions
from tsneural.sfs.fitting.starts import CANDIDATES, first_start
from tsneural.sfs.fitting.uncertainty import assess

MAX_STARTS = 100_000
MAX_RESTARTS = 3


def fit(
    model: Model | Callable[..., Any],
    data: Any,
    *,
    lower: Bounds = None,
    upper: Bounds = None,
    names: Sequence[str] | None = None,
    start: Sequence[float] | Mapping[str, float] | None = None,
    func_args: Sequence[Any] = (),
    func_kwargs: Mapping[str, Any] | None = None,
    pts: Sequence[int] | None = None,
    uL: float | None = None,
    mutation_rate: float | None = None,
    fixed: Mapping[str, float] | None = None,
    fit_ancestral_misid: bool = False,
    misid_guess: float = MISID_GUESS,
    locus_classes: str | Sequence[str] | None = None,
    bootstraps: Any = None,
    demes_of_samples: Any = None,
    pop_ids: Sequence[str] | None = None,
    projection: Any = None,
    num_starts: int | None = None,
    screen: str | None = None,
    max_iterations: int = 200,
    random_seed: int | None = None,
    progress: bool = False,
    num_threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> Fit:
    """Fit a model to a spectrum by maximum composite likelihood.

    Args:
        model: a ``Model``, whose own values are the first start; or a model function of moments or dadi.
        data: a ``Spectrum``, a spectrum file, a tree sequence, a VCF, or the result of ``build_sfs``.
        lower: for a function, each parameter's lower bound in its own units. None, or leaving it out, is 0,
            or no bound for a parameter whose start is negative or whose upper bound is not above 0.
        upper: the upper bounds, with None for none.
        names: of a function's parameters; by default read from the function.
        start: a function's first guess, as a list or by name; by default values near 1.
        func_args: a function's further positional arguments.
        func_kwargs: its further keyword arguments.
        pts: the grid sizes on which dadi itself runs a function that cannot be traced.
        uL: mutation rate per base and generation, times the length in bases. With it, here or in the
            options, the likelihood is Poisson; without it, multinomial, and sizes and times are relative.
            With it a function gets one more parameter, ``N_ref``.
        mutation_rate: per base and generation, in place of ``uL``, for data from an all-sites VCF.
        fixed: values at which to hold parameters, by name and in the graph's units.
        fit_ancestral_misid: also fit ``p_misid``, the share of sites whose ancestral state is wrong.
        misid_guess: the first guess of that share.
        locus_classes: fit a second class of loci and its share. It has lower "migration", a lower "size" in
            every deme, or its own value of each parameter named; give one of these, or a list.
        bootstraps: a folder or list of resampled spectra. Standard errors allow for linkage with these, or
            if the data have blocks.
        demes_of_samples: a file or a dict that gives each individual's deme, for a VCF or a tree sequence.
        pop_ids: the demes to use, in order; or names for the axes of a spectrum that has none.
        projection: genomes to project each deme down to.
        num_starts: by default as many as it takes to find the best optimum three times, up to 256 for one
            deme, 64 for two and 24 for more.
        screen: "solver" or "neural", to take each random start as the best of many by that engine.
        max_iterations: of each start.
        random_seed: by default one is drawn, and recorded in the result.
        progress: show a progress bar.
        num_threads: local threads; by default all cores. The result is the same.
        executor: any ``concurrent.futures.Executor``, in place of the local threads.
        checkpoint: a folder that keeps finished starts, so that an interrupted fit resumes.

    Returns:
        A ``Fit``. Its ``summary()`` says what is amiss with it.

    Example:
        >>> model = tsneural.Model("model.yaml", "options.yaml")
        >>> fit = tsneural.fit(model, "two_demes.fs", uL=0.5, random_seed=1)
        >>> fit = tsneural.fit(moments.Demographics2D.split_mig, "two_demes.fs", upper=[10, 10, 3, 20])
    """
    observed = load_observed(data, demes_of_samples=demes_of_samples, pop_ids=pop_ids, projection=projection)
    parallel: dict[str, Any] = {"progress": progress, "num_threads": num_threads, "executor": executor}
    training = parallel | {"checkpoint": checkpoint}
    objective = make_objective(
        model,
        observed,
        uL=total_rate(observed, uL, mutation_rate),
        fixed=fixed,
        misid=misid_guess if fit_ancestral_misid else None,
        locus_classes=locus_classes,
        function=FunctionOptions(lower, upper, names, start, func_args, func_kwargs, pts, training),
    )
    return fit_objective(
        Fit,
        objective,
        bootstraps=bootstraps,
        num_starts=num_starts,
        screen=screen,
        max_iterations=max_iterations,
        random_seed=random_seed,
        checkpoint=checkpoint,
        **parallel,
    )


def total_rate(observed: Observed, uL: float | None, mutation_rate: float | None) -> float | None:
    """Return uL, from whichever of the two the user gave."""
    if mutation_rate is None:
        return uL
    length = getattr(observed, "sequence_length", None)
    if uL is not None or length is None:
        raise InputError(
            "a mutation rate needs the number of bases called, which only an all-sites VCF tells, and "
            "replaces uL; give uL alone, as the rate times that number"
        )
    return positive_number("mutation_rate", mutation_rate) * length


def check_num_starts(num_starts: int | None) -> None:
    if num_starts is not None and whole_number("num_starts", num_starts) > MAX_STARTS:
        raise InputError(f"num_starts must be at most {MAX_STARTS:,}, not {num_starts:,}")


def make_objective(
    model: Model | Callable[..., Any],
    observed: Observed,
    *,
    uL: float | None = None,
    fixed: Mapping[str, float] | None = None,
    misid: float | None = None,
    locus_classes: str | Sequence[str] | None = None,
    function: FunctionOptions = NO_OPTIONS,
) -> Objective:
    """Return the likelihood of a model or function. ``misid`` is the first guess of a share to fit."""
    if fixed is not None and not isinstance(fixed, Mapping):
        raise InputError("fixed must map parameter names to values, such as {'m': 0}")
    fixed, uL = fixed or {}, None if uL is None else positive_number("uL", uL)
    source: SpectrumSource
    if isinstance(model, Model):
        if given := function.given():
            raise InputError(f"{given[0]} is for a model function; a Model has its parameters in its options")
        source, uL = DemesSource(model, observed), uL or model.uL
    elif callable(model):
        from tsneural.sfs.fitting.sources.functions import function_source  # loads the hosts

        source = function_source(model, observed, function, fixed, uL and uL * observed.retained_fraction)
    else:
        raise InputError(
            "fit takes a tsneural.Model first, Model(graph, options), or a model function of moments or dadi"
        )
    if locus_classes is not None:
        source = ClassesSource(source, locus_classes)
    if misid is None and MISID in set(fixed) - set(source.names):
        misid = 0.0
    return Objective(source, observed, uL=uL and uL * observed.retained_fraction, misid=misid, fixed=fixed)


def fit_objective[Result: Fit](
    result: Callable[..., Result],
    objective: Objective,
    *,
    starts: Sequence[np.ndarray] = (),
    bootstraps: Any = None,
    num_starts: int | None = None,
    screen: str | None = None,
    max_iterations: int = 200,
    random_seed: int | None = None,
    checkpoint: PathLike | None = None,
    **parallel: Any,
) -> Result:
    """Return the checked optimum of any objective. The options are those of ``fit``.

    ``starts`` are climbed before the model's own values, and count towards ``num_starts``.
    """
    check_num_starts(num_starts)
    if screen not in tuple(CANDIDATES):
        raise InputError(f"screen must be 'solver', 'neural' or None, not {screen!r}")
    max_iterations = whole_number("max_iterations", max_iterations)
    resamples = resamples_of(objective.data, bootstraps)
    job = *objective.identity(), screen, max_iterations, *starts
    saved = Checkpoint(checkpoint, *job) if checkpoint else None
    seed, run = job_seed(random_seed, saved), functools.partial(map_tasks, **parallel)
    search, projected = (
        Search(first_start(objective), seed, max_iterations, screen, starts),
        projections(objective),
    )
    num_starts, saved = num_starts if len(objective.free) else 1, saved and saved.part(seed)
    warn_if_slow(objective, projected, search.first, num_starts, resolve_threads(parallel.get("num_threads")))
    fared = None
    if projected:
        with one_blas_thread():
            ends, reached, fared = climb_projections(objective, projected, search, num_starts, run, saved)
    else:
        ends, reached = explore(objective, search, num_starts, run, saved)
    return conclude(objective, ends, reached, resamples, seed, max_iterations, run, result, fared)


def conclude[Result: Fit](
    objective: Objective,
    ends: list[np.ndarray],
    reached: list[float],
    resamples: Resamples | None,
    seed: int,
    max_iterations: int,
    run: Callable[..., list],
    result: Callable[..., Result] = Fit,  # type: ignore[assignment]
    starts: Starts | None = None,
) -> Result:
    """Polish the best of the starts' ends, and return it with its errors and intervals."""
    best, height = ends[first_of_the_best(reached)], max(reached)
    with one_blas_thread():
        projected = projections(objective)
        for restarts_left in reversed(range(1 + MAX_RESTARTS)):
            if projected:
                optimum = polish_large(objective, projected[:2][-1], best, max_iterations)
                rivals = rivals_of(optimum, ends, reached)
            else:
                optimum = polish(objective, best, max_iterations)
                rivals = [(values, height - value) for values, value in zip(ends, reached, strict=True)]
            uncertainty = assess(optimum.objective, optimum.coarse, resamples)
            checked = intervals(
                optimum.objective, uncertainty, rivals, functools.partial(run, description="intervals")
            )
            if checked.gain < SAME_OPTIMUM + optimum.numerical_error or not optimum.converged:
                break
            # A profile has led to higher ground than any start did.
            best, height = checked.best, height + checked.gain
            optimum = optimum._replace(converged=bool(restarts_left))
    starts = starts or Starts(reached, sum(value > height - SAME_OPTIMUM for value in reached))
    return result(optimum, uncertainty, checked, resamples, starts, seed)


def resamples_of(observed: Observed, bootstraps: Any) -> Resamples | None:
    if bootstraps is not None:
        spectra = read_bootstraps(bootstraps, observed)
        if len(spectra) < 2:
            raise InputError("Godambe's standard errors need at least two bootstraps, and better a hundred")
        return Resamples(spectra, are_blocks=False)
    if observed.blocks is not None and len(observed.blocks) > 1:
        return Resamples(observed.blocks, are_blocks=True, contrasts=observed.contrasts)
    return None
