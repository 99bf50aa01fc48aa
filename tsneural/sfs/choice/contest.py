"""What a comparison and a search share: data, workers and budget, and the fit of a field of models."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tsneural.data import Observed
from tsneural.data.spectra.observed import noting, project
from tsneural.errors import InputError
from tsneural.parallel import Checkpoint, map_tasks
from tsneural.sfs.choice.named import standard_outlines
from tsneural.sfs.choice.outline import Outline
from tsneural.sfs.choice.seeding import carried
from tsneural.sfs.choice.tryouts import (
    MAX_ITERATIONS,
    Entry,
    Named,
    Problem,
    Recipe,
    Tryout,
    entry_of,
    run_tryout,
)
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.search import Search, explore, first_of_the_best
from tsneural.sfs.fitting.starts import first_start

PLACEHOLDER = 10_000.0  # the root's size in a fit without uL
MAX_DEMES = 3
# By the number of demes: the genomes in each on which built models are first tried, and their random starts.
ROUGH_GENOMES = {1: 10_000, 2: 40, 3: 8}
RANDOM_STARTS = {1: 12, 2: 2, 3: 1}
TRIALS_PER_STEP = 32
NUM_DONORS = 2
NUM_RESTARTS, NUM_FOLLOWED = 6, 2  # of a leader: from random values, and of those at full size


def with_deme_names(observed: Observed) -> Observed:
    """Return data for which models can be built, with axes that have names which demes allows."""
    count = observed.values.ndim
    if count > MAX_DEMES:
        raise InputError(
            f"models are built for 1 to {MAX_DEMES} demes, and the data have {count}; choose some with "
            "pop_ids (--pop-ids), or write the models and compare them"
        )
    given = observed.pop_ids or ()
    if any(observed.sample_times or ()) or any(re.search(r"_sampled_\d", name) for name in given):
        raise InputError("models are not built for ancient samples; write the models and compare them")
    names = tuple(re.sub(r"\W|^(?=\d)", "_", name) for name in given) or tuple("ABC"[:count])
    if len(set(names)) < count or not all(map(str.isidentifier, names)):
        raise InputError(f"demes cannot be called {', '.join(given)}; give them distinct, plain names")
    if names == given:
        return observed
    cause = "demes allows only letters, digits and _ in a name" if given else "the axes have no names"
    return noting(observed, f"{cause}, so the demes are called {', '.join(names)}", pop_ids=names)


def outlines_for(observed: Observed, uL: float | None) -> dict[str, Outline]:
    """Return the named models, with guesses and bounds on the scale of the data."""
    assert observed.pop_ids
    if uL is None:
        return standard_outlines(observed.pop_ids, PLACEHOLDER, relative=True)
    size = size_implied(observed, uL)
    if not 1 <= size <= 1e12:
        raise InputError(
            f"uL = {uL:g} implies a population of {size:.2g} individuals; it must be the mutation rate per "
            "base and generation, times the bases from which the SNPs were called"
        )
    return standard_outlines(observed.pop_ids, size, relative=False)


def size_implied(observed: Observed, uL: float) -> float:
    """Return, to two digits, the root's size at which the simplest model has as many sites as the data."""
    simplest = Problem(observed, None, None, None, 0).objective(
        next(iter(outlines_for(observed, None).values()))
    )
    return float(
        f"{PLACEHOLDER * simplest.evaluate(simplest.start).uL / (uL * observed.retained_fraction):.2g}"
    )


def _roughened(problem: Problem) -> Problem:
    """Return the problem on a small projection, or itself if that would save little or lose much."""
    observed = problem.observed
    sizes = [min(size, ROUGH_GENOMES.get(observed.values.ndim, size)) for size in observed.sample_sizes]
    if 2 * math.prod(size + 1 for size in sizes) > observed.values.size:
        return problem
    small = project(dataclasses.replace(observed, blocks=None, contrasts=None), sizes)
    if small.mask.mean() > observed.mask.mean() + 0.2 or not small.values[~small.mask].any():
        return problem
    return problem._replace(observed=small, resamples=None)


class Contest:
    """Runs tryouts in steps. The clock may end the steps, but has no say in what any of them does."""

    def __init__(
        self,
        problem: Problem,
        checkpoint: Checkpoint | None,
        *,
        progress: bool,
        seconds: float = math.inf,
        max_steps: float = math.inf,
        **parallel: Any,
    ) -> None:
        self.problem, self.rough = problem, _roughened(problem)
        self.is_projected = self.rough is not problem
        self.run: Callable[..., list] = functools.partial(map_tasks, **parallel)
        self.num_steps, self.num_trials, self.was_cut = 0, 0, False
        self.bar = tqdm(unit=" models", disable=not progress)
        self.checkpoint, self._deadline, self._max_steps = checkpoint, monotonic() + seconds, max_steps

    def fitted(
        self, tryouts: Sequence[Tryout], *, rough: bool = False, always: bool = False
    ) -> list[Entry | None]:
        """Return each tryout's entry: None if it is impossible, or over the budget and not run ``always``."""
        entries: list[Entry | None] = []
        for batch in itertools.batched(
            tryouts, len(tryouts) + 1 if always else TRIALS_PER_STEP, strict=False
        ):
            if not always:
                is_late = self.num_steps > 0 and monotonic() > self._deadline
                self.was_cut |= is_late or self.num_steps >= self._max_steps
                if self.was_cut:
                    break
                self.num_steps += 1
            saved = self.checkpoint and self.checkpoint.part((rough, [tryout.identity for tryout in batch]))
            task = functools.partial(run_tryout, self.rough if rough else self.problem)
            entries += map(entry_of, batch, self.run(task, batch, checkpoint=saved), strict=True)
            self.num_trials += len(batch)
            self.bar.update(len(batch))
        return entries + [None] * (len(tryouts) - len(entries))

    def field(self, recipes: Mapping[str, Recipe], num_starts: int | None = None) -> list[Entry]:
        """Fit models from the simplest up, seed each again from any that beat it, and judge them all."""
        for recipe in recipes.values():
            self.problem.objective(recipe)  # a tryout would keep quiet about what is wrong with the data
        rough = all(isinstance(recipe, Outline) for recipe in recipes.values())
        entries: dict[str, Entry] = {}
        by_size = sorted(recipes.items(), key=lambda item: _num_parameters(item[1]))
        for _, level in itertools.groupby(by_size, key=lambda item: _num_parameters(item[1])):
            fits = self._level(dict(level), list(entries.values()), num_starts, rough)
            entries |= {entry.name: entry for entry in fits if entry}
        tryouts = [
            Tryout(entry.name, entry.recipe, donors=donors, floor=entry.log_likelihood)
            for entry in entries.values()
            if (donors := _betters(entry, list(entries.values())))
        ]
        for entry in filter(None, self.fitted(tryouts, rough=rough)):
            entries[entry.name] = entries[entry.name].joined(entry)
        tryouts = [
            Tryout(entry.name, entry.recipe, [entry.values], judged=True) for entry in entries.values()
        ]
        judged = [entry for entry in self.fitted(tryouts, always=True) if entry]
        if rough and self.is_projected:
            return judged
        # The last climb only went on from the best, so it is no second witness of that optimum.
        return [_with_earlier_climbs(entry, entries[entry.name]) for entry in judged]

    def restarted(self, entry: Entry) -> Entry:
        """A built model's climbs mostly begin at a neighbour's optimum. Add some from random values."""
        tryout = Tryout(entry.name, entry.recipe, inflation=entry.inflation)
        tryouts = [dataclasses.replace(tryout, name=str(i), num_random=1) for i in range(NUM_RESTARTS)]
        ends = sorted(filter(None, self.fitted(tryouts, rough=True)), key=lambda end: -end.log_likelihood)
        starts = [end.values for end in (ends[:NUM_FOLLOWED] if self.is_projected else ends)]
        floor = entry.log_likelihood - entry.inflation
        return entry.joined(
            *self.fitted([dataclasses.replace(tryout, starts=starts, floor=floor, judged=True)])
        )

    def _level(
        self, recipes: Mapping[str, Recipe], simpler: list[Entry], num_starts: int | None, rough: bool
    ) -> Iterator[Entry | None]:
        tryouts = []
        for name, recipe in recipes.items():
            donors = _donors(recipe, simpler)
            if isinstance(recipe, Objective):
                yield self._explored(name, recipe, donors, num_starts)
            else:
                count = num_starts - 1 if num_starts else RANDOM_STARTS[self.problem.observed.values.ndim]
                tryouts.append(Tryout(name, recipe, [recipe.values], donors, num_random=count))
        yield from self.fitted(tryouts, rough=rough)

    def _explored(
        self, name: str, objective: Objective, donors: list[Named], num_starts: int | None
    ) -> Entry:
        """The user's own model gets all the starts that a fit would give it, side by side."""
        seeds = [values for donor in donors if (values := carried(objective, donor)) is not None]
        search = Search(first_start(objective), self.problem.random_seed, MAX_ITERATIONS, None, seeds)
        count = (num_starts and num_starts + len(seeds)) if len(objective.free) else 1
        ends, reached = explore(
            objective, search, count, self.run, self.checkpoint and self.checkpoint.part(name)
        )
        best = dict(zip(objective.names, ends[first_of_the_best(reached)].tolist(), strict=True))
        self.bar.update()
        climbs = np.array(ends), np.array(reached)
        return Entry(name, objective, best, *climbs, max(reached), len(objective.free), inflation=1.0)


def _with_earlier_climbs(judged: Entry, earlier: Entry) -> Entry:
    others = np.arange(len(earlier.reached)) != earlier.reached.argmax()
    ends, reached = (
        np.vstack([judged.ends, earlier.ends[others]]),
        [*judged.reached, *earlier.reached[others]],
    )
    return dataclasses.replace(judged, ends=ends, reached=np.array(reached))


def _num_parameters(recipe: Recipe) -> int:
    return recipe.num_parameters if isinstance(recipe, Outline) else len(recipe.free)


def _donors(recipe: Recipe, entries: list[Entry]) -> list[Named]:
    """Return the best of these fits that shares a name with a model, and the best that shares the most."""
    names = set(recipe.names if isinstance(recipe, Objective) else recipe.values)
    related = sorted((each for each in entries if names & set(each.values)), key=lambda e: -e.log_likelihood)
    nearest = sorted(related, key=lambda entry: len(set(entry.values) - names))
    return [entry.values for entry in dict.fromkeys([*nearest[:1], *related])][:NUM_DONORS]


def _betters(entry: Entry, entries: list[Entry]) -> list[Named]:
    """Return the values of the best fit, and of simpler ones that beat this, as none nested in it may."""
    better = [each for each in entries if each.log_likelihood > entry.log_likelihood + 0.1]
    simpler = [each for each in better if each.num_parameters < entry.num_parameters]
    leader = sorted(better, key=lambda each: -each.log_likelihood)[:1]
    return [*_donors(entry.recipe, simpler), *_donors(entry.recipe, [e for e in leader if e not in simpler])]
