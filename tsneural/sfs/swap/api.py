"""``swap_in``: choosing, checking and, if need be, training the engine behind a model function."""

import dataclasses
import functools
import logging
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tsneural.data import Observed, load_observed
from tsneural.demography import Model
from tsneural.errors import InputError, positive_number, whole_number
from tsneural.files import PathLike
from tsneural.nn import Weights, load_weights
from tsneural.parallel import Checkpoint
from tsneural.sfs.likelihood import PoissonLikelihood
from tsneural.sfs.spectra import rms_error
from tsneural.sfs.swap.function import Probe, SwappedFunction
from tsneural.sfs.swap.host_logs import keeping_dadi_log
from tsneural.sfs.swap.surrogate import Box, Surrogate, examples
from tsneural.sfs.swap.surrogate.network import KIND
from tsneural.sfs.swap.teachers import FunctionTeacher, ModelTeacher, Teacher
from tsneural.sfs.swap.verification import mild_points, obstacle

SOLVER_EXAMPLES, HOST_EXAMPLES_PER_PARAMETER, MIN_EXAMPLES = 30_000, 250, 200
SOLVER_STEPS, HOST_STEPS = 8000, 4000
SOLVER_STARTS, HOST_STARTS = 8, 4
SAME_MODEL = 1e-3

Bounds = Sequence[float | None] | np.ndarray | None

_log = logging.getLogger(__name__)


@keeping_dadi_log()
def swap_in(
    function: Callable[..., Any] | Model,
    ns: Sequence[int] | Mapping[str, int],
    *,
    lower: Bounds = None,
    upper: Bounds = None,
    engine: str = "solver",
    data: Any = None,
    pop_ids: Sequence[str] | None = None,
    func_args: Sequence[Any] = (),
    func_kwargs: Mapping[str, Any] | None = None,
    pts: Sequence[int] | None = None,
    tolerance: float = 1e-3,
    num_lessons: int | None = None,
    num_steps: int | None = None,
    random_seed: int = 1,
    progress: bool = True,
    num_threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    device: Any = None,
) -> SwappedFunction:
    """Return a fast stand-in for a moments or dadi model function, or a function for a ``Model``.

    A function that can be traced runs on the solver. Any other, and any with ``engine="neural"``, gets a
    network that learns from its teacher: the solver, or else the function itself. The teacher answers
    wherever the network cannot be believed.

    Args:
        function: ``f(params, ns, ...)`` of moments or dadi, wrapped or not, or a ``tsneural.Model``.
        ns: genomes sampled on each axis. For a ``Model`` it may be a dict by deme.
        lower: each parameter's lower bound, in the function's units, or None for none. A ``Model`` has its
            own. A network needs finite bounds.
        upper: the upper bounds, likewise.
        engine: "solver", or "neural" to train a network in any case.
        data: the observed spectrum or its file. A network is made exact round their optimum, and answers
            wherever its error cannot matter to them.
        pop_ids: the deme of a ``Model`` on each axis; by default the data's, or all that live at time 0.
        func_args: the function's further positional arguments.
        func_kwargs: its further keyword arguments.
        pts: the grid sizes on which dadi itself runs; by default the largest sample plus 20, 30 and 40.
        tolerance: without ``data``, a network answers only if 95% of its held-out relative errors are less.
        num_lessons: training examples; by default 30,000 from the solver, or 250 a parameter from a host.
        num_steps: training steps; by default 8,000, or 4,000 on a host's examples.
        random_seed: seeds the examples and the training.
        progress: whether to show the progress of training.
        num_threads: processes that compute the examples; by default one for each core.
        executor: any ``concurrent.futures.Executor``, to compute them on instead.
        checkpoint: a folder that keeps finished examples for another run.
        device: the torch device that trains; by default the CPU.

    Returns:
        A ``SwappedFunction``, which both hosts call as they would the original.

    Example:
        >>> model = moments.Demographics1D.two_epoch
        >>> fast = tsneural.swap_in(model, ns=[20], lower=[0.01, 0.001], upper=[10, 3])
        >>> best = moments.Inference.optimize_log([1, 0.1], data, fast)
    """
    if engine not in ("solver", "neural"):
        raise InputError(f"engine must be 'solver' or 'neural', not {engine!r}")
    if isinstance(ns, Mapping):
        pop_ids, ns = list(ns), list(ns.values())
    if isinstance(ns, str) or not np.iterable(ns) or not len(ns):
        raise InputError(f"ns must list the genomes sampled from each deme, such as (20, 20), not {ns!r}")
    sizes = tuple(whole_number("each sample size in ns", n) for n in ns)
    observed = None if data is None else load_observed(data)
    if observed is not None and observed.sample_sizes != sizes:
        raise InputError(f"the data have sample sizes {observed.sample_sizes}, but ns is {sizes}")

    teacher: Teacher
    if isinstance(function, Model):
        teacher = ModelTeacher(
            function, pop_ids or (observed and observed.pop_ids) or _present_demes(function, sizes)
        )
        bounds = parse_bounds(
            function.lower if lower is None else lower, function.upper if upper is None else upper
        )
        why = None
        if len(bounds[0]) != len(function.names):
            raise InputError(f"lower and upper need a bound for each of {', '.join(function.names)}")
    elif callable(function):
        teacher = FunctionTeacher(function, func_args, func_kwargs or {}, pts, is_solver=True)
        bounds = parse_bounds(lower, upper, teacher.num_params)
        why = obstacle(teacher, sizes, *bounds)
        teacher.is_solver = why is None
    else:
        raise InputError(f"swap_in takes a model function or a tsneural.Model, not {type(function).__name__}")
    cause = f"{teacher.name} {why}, so the solver cannot run it" if why else "a network was asked for"
    needs_network = why is not None or engine == "neural"
    if needs_network and not np.isfinite(bounds).all():
        raise InputError(f"{cause}; a network needs finite lower and upper bounds for every parameter")
    probe = _probe(teacher, sizes, bounds)
    if not needs_network:
        _log.info("%s runs on the solver", teacher.name)
        return SwappedFunction(teacher, sizes, probe, None, "the solver runs")

    if engine == "solver":
        warnings.warn(f"{cause}; training a network on the function itself", stacklevel=3)
    from tsneural.sfs.swap.surrogate.building import SurrogateSettings, build_surrogate

    usual = SOLVER_EXAMPLES if teacher.is_solver else HOST_EXAMPLES_PER_PARAMETER * max(len(probe.values), 2)
    settings = SurrogateSettings(
        usual if num_lessons is None else whole_number("num_lessons", num_lessons, minimum=MIN_EXAMPLES),
        (SOLVER_STEPS if teacher.is_solver else HOST_STEPS)
        if num_steps is None
        else whole_number("num_steps", num_steps),
        SOLVER_STARTS if teacher.is_solver else HOST_STARTS,
        positive_number("tolerance", tolerance),
        whole_number("random_seed", random_seed, minimum=0),
    )
    job = (teacher.name, probe.spectrum.data, sizes, *bounds, settings, observed and observed.values)
    surrogate = build_surrogate(
        examples.Teacher(functools.partial(teacher.example, ns=sizes), Box(*bounds), probe.spectrum.mask),
        settings,
        examples.Workers(
            executor, num_threads, progress, Checkpoint(checkpoint, *job) if checkpoint else None
        ),
        likelihood=likelihood_of(observed, probe.spectrum) if observed else None,
        device=device,
    )
    swapped = SwappedFunction(teacher, sizes, probe, surrogate, f"{cause}; {_verdict(surrogate, teacher)}")
    if swapped.engine != "neural":
        warnings.warn(swapped.reason, stacklevel=3)
    elif progress:
        tqdm.write(swapped.reason, file=sys.stderr)
    return swapped


@keeping_dadi_log()
def load_swap_in(
    path: PathLike,
    function: Callable[..., Any] | Model,
    *,
    func_args: Sequence[Any] = (),
    func_kwargs: Mapping[str, Any] | None = None,
) -> SwappedFunction:
    """Return the swapped function of a saved network.

    Args:
        path: a file from ``SwappedFunction.save``.
        function: the function or ``Model`` that the network stands for, which remains its teacher. A file
            holds no code. A function that gives another spectrum is refused.
        func_args: the function's further positional arguments, as in ``swap_in``.
        func_kwargs: its further keyword arguments.

    Returns:
        A ``SwappedFunction``.

    Example:
        >>> fast = tsneural.load_swap_in("network.safetensors", moments.Demographics1D.two_epoch)
    """
    weights = load_weights(path, kind=KIND)
    domain, values = weights.info["domain"], weights.arrays["probe_values"]
    ns, stranger = tuple(domain["ns"]), f"{path} was trained on another model, called {domain['name']}"
    try:
        teacher: Teacher = (
            ModelTeacher(function, domain["pop_ids"])
            if isinstance(function, Model)
            else FunctionTeacher(function, func_args, func_kwargs or {}, domain["pts"], domain["is_solver"])
        )
        spectrum = teacher(values, ns)
        gap = rms_error(spectrum.compressed(), weights.arrays["probe_spectrum"])
    except Exception as error:  # another model can refuse these values in any way
        raise InputError(f"{stranger}: this one fails on its values ({error})") from None
    if not gap <= SAME_MODEL:
        raise InputError(f"{stranger}: this one differs by {gap:.1%}; train a network for it with swap_in")
    arrays = {name: array for name, array in weights.arrays.items() if not name.startswith("probe_")}
    info = {name: entry for name, entry in weights.info.items() if name != "domain"}
    surrogate = Surrogate(Weights(KIND, arrays, info))
    return SwappedFunction(teacher, ns, Probe(values, spectrum), surrogate, _verdict(surrogate, teacher))


def _present_demes(model: Model, ns: tuple[int, ...]) -> list[str]:
    names = [deme.name for deme in model.graph().demes if deme.end_time == 0]
    if len(names) != len(ns):
        raise InputError(
            f"say which of {', '.join(names)} the {len(ns)} axes are, with pop_ids or a dict as ns"
        )
    return names


def parse_bounds(lower: Bounds, upper: Bounds, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """As in the hosts, None is no bound."""
    given = [bounds for bounds in (lower, upper) if bounds is not None]
    if not given and count is None:
        raise InputError("give lower and upper, with a bound (or None) for each parameter")
    try:
        blank = [None] * (len(given[0]) if given else count or 0)
        low, high = (np.array(blank if bounds is None else bounds, dtype=float) for bounds in (lower, upper))
    except TypeError, ValueError:
        raise InputError("lower and upper must be lists of numbers") from None
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    if low.ndim != 1 or low.shape != high.shape or (low > high).any():
        raise InputError("lower and upper must be equally long, with no lower bound above its upper one")
    return low, high


def _probe(teacher: Teacher, ns: tuple[int, ...], bounds: tuple[np.ndarray, np.ndarray]) -> Probe:
    if isinstance(teacher, ModelTeacher):
        return Probe(teacher.model.values, teacher(teacher.model.values, ns))
    for values in mild_points(*bounds):
        try:
            return Probe(values, teacher(values, ns))
        except Exception as error:
            failure = error
    raise InputError(f"{teacher.name} fails at all values tried ({type(failure).__name__}: {failure})")


def likelihood_of(observed: Observed, template: Any) -> PoissonLikelihood:
    names = template.pop_ids and tuple(template.pop_ids)
    if names and observed.pop_ids and names != observed.pop_ids and sorted(names) == sorted(observed.pop_ids):
        raise InputError(f"the model's axes are {names}, but the data's are {observed.pop_ids}; reorder one")
    if template.folded and not observed.folded:
        raise InputError("the model is folded and the data are not; fold the data")
    folded = observed.folded and not template.folded  # whether the likelihood has the folding to do
    return PoissonLikelihood(dataclasses.replace(observed, mask=observed.mask | template.mask, folded=folded))


def _verdict(surrogate: Surrogate, teacher: Teacher) -> str:
    error, source = surrogate.info["error"], "the solver" if teacher.is_solver else "the original function"
    median, high = error["across_bounds"]["median"], error["across_bounds"]["95%"]
    measured = f"held-out error {median:.2g} (median) and {high:.2g} (95%) across the bounds"
    if "near_optimum" in error:
        measured += f" and {error['near_optimum']['median']:.2g} near the optimum"
        return f"a network runs, with {measured}; {source} runs where that is too much"
    if error["usable"]:
        return f"a network runs within the bounds, with {measured}; {source} runs outside them"
    remedy = "pass data=, or narrow the bounds"
    return f"{source} runs, since the network missed its tolerance, with {measured}; {remedy}"
