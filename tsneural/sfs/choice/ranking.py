"""Models in order of their composite AIC.

    AIC = 2 c k - 2 ln L,    delta = (AIC - lowest AIC) / c,    weight = exp(-delta / 2) / their sum

k counts the free parameters, and c is the factor by which linkage inflates variances: the mean eigenvalue
of H^-1 J, as in ``inference.godambe``, and 1 for unlinked sites (Varin and Vidoni 2005, Biometrika 92:519).
All models share one c, as in the QAIC of Burnham and Anderson (2002), Model Selection and Multimodel
Inference. Each model's own is noisy, and a ranking by those would favour the model whose c fell short.
"""

import csv
import dataclasses
import functools
import io
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import ruamel.yaml

from tsneural.data.tables import listed
from tsneural.errors import InputError
from tsneural.files import PathLike, as_text, atomic_path, refuse_overwrite
from tsneural.inference.units import text_table
from tsneural.parallel import map_tasks
from tsneural.sfs.choice.features import Consensus, consensus, describe
from tsneural.sfs.choice.outline import Outline
from tsneural.sfs.choice.tryouts import MAX_ITERATIONS, Entry, Problem
from tsneural.sfs.fitting import Fit
from tsneural.sfs.fitting.checks.goodness import DOUBTFUL
from tsneural.sfs.fitting.procedure import conclude

AS_GOOD, PLAUSIBLE = 2.0, 10.0  # in delta
MODELS_FOR_INFLATION = 5
MAX_SHOWN = 20
NO_BLOCKS = (
    "these data have no blocks or bootstraps, so every site counts as independent. If sites are linked, "
    "this ranking is too sure of itself, and favours gene flow and changes of size that never happened; "
    "give the VCF, the tree sequence or bootstraps"
)


class Standing(NamedTuple):
    """A row of a ``Ranking``."""

    name: str
    log_likelihood: float
    num_parameters: int
    aic: float
    delta: float
    weight: float
    verdict: str
    description: str


def common_inflation(entries: Sequence[Entry]) -> float:
    """Return the effect of linkage as the leading models measure it, since misfit distorts the others'."""
    if not (measured := [entry for entry in entries if entry.num_parameters]):
        return 1.0
    rough = max(measured, key=lambda entry: entry.log_likelihood).inflation
    leaders = sorted(measured, key=lambda entry: entry.aic(rough))[:MODELS_FOR_INFLATION]
    limit = leaders[0].aic(rough) + PLAUSIBLE * rough
    return statistics.median(entry.inflation for entry in leaders if entry.aic(rough) <= limit)


def by_aic(entries: Sequence[Entry]) -> list[Entry]:
    inflation = common_inflation(entries)
    return sorted(entries, key=lambda entry: entry.aic(inflation))


def in_order(entries: Sequence[Entry]) -> list[Entry]:
    """Sort by AIC, but lead with the simplest of the models that are as good as the lowest.

    Among many candidates some needless parameter nearly always gains a little by chance.
    """
    ordered, inflation = by_aic(entries), common_inflation(entries)
    limit = ordered[0].aic(inflation) + AS_GOOD * inflation
    best = min((entry for entry in ordered if entry.aic(inflation) <= limit), key=_complexity)
    return [best, *(entry for entry in ordered if entry is not best)]


def _complexity(entry: Entry) -> tuple[int, bool]:
    """Fast ancient migration is all but a larger ancestor, and of the two it is the bolder claim."""
    return entry.num_parameters, isinstance(entry.recipe, Outline) and entry.recipe.has_gene_flow


class Ranking:
    """Fitted models, with the best first. ``ranking[name]`` or ``ranking[position]`` is a model's ``Fit``.

    Attributes:
        best: the ``Fit`` of the simplest model whose ``delta`` is at most 2.
        rows: for each model its ``name``, ``log_likelihood``, ``num_parameters``, composite ``aic``,
            ``delta``, ``weight``, ``verdict`` and ``description``.
        inflation: the factor by which linkage inflates variances. All rows share it, whereas a ``Fit``'s
            ``aic`` uses its own. ``delta`` is the excess of AIC, divided by it.
        linkage: how that factor was measured, in words.
        shared: the features of all models with a ``delta`` up to 10. Your own models have no known features.
        undecided: the features that some of them gain by, and others do without.
        unneeded: the features that gain less than they cost. A slight one can never be ruled out.
        notes: everything amiss, in words.
        random_seed: the seed that gives this result again.

    Example:
        >>> ranking = tsneural.compare(["isolation", "symmetric_migration"], "two_demes.fs")
        >>> ranking.rows[0].name, ranking.best.values, ranking["isolation"].values
    """

    def __init__(
        self,
        problem: Problem,
        entries: Sequence[Entry],
        run: Callable[..., list],
        *,
        exhaustive: bool = False,
    ) -> None:
        self._problem, self.random_seed = problem, problem.random_seed
        self._fits: dict[str, Fit] = {}
        # A whole fit may climb higher than its tryout did, or measure another penalty.
        while (first := (entries := in_order(entries))[0]).name not in self._fits:
            fit = self._fit(first, run)
            changes = {"log_likelihood": fit.log_likelihood, "inflation": fit.uncertainty.inflation}
            values = dict(zip(fit.objective.names, fit.point.values.tolist(), strict=True))
            entries = [dataclasses.replace(first, values=values, **changes), *entries[1:]]  # type: ignore[arg-type]
        self._entries, self.best = entries, self._fits[first.name]
        self.inflation, self.linkage = common_inflation(entries), self.best.error_method
        aics = np.array([entry.aic(self.inflation) for entry in entries])
        deltas = (aics - aics.min()) / self.inflation
        weights = np.exp(-deltas / 2) / np.exp(-deltas / 2).sum()
        self.rows = [
            Standing(
                *(entry.name, entry.log_likelihood, entry.num_parameters, aic, delta, weight),
                verdict="best" if entry is first else _verdict(delta),
                description=describe(entry.outline) if isinstance(entry.recipe, Outline) else "",
            )
            for entry, (aic, delta, weight) in zip(
                entries, np.transpose([aics, deltas, weights]).tolist(), strict=True
            )
        ]
        agreed = Consensus([], [], [])
        if all(isinstance(entry.recipe, Outline) for entry in entries):
            near = [
                (entry.aic(self.inflation), entry.outline)
                for entry in itertools.compress(entries, deltas <= PLAUSIBLE)
            ]
            others = [entry.outline for entry in itertools.compress(entries, deltas > PLAUSIBLE)]
            agreed = consensus(near, others, exhaustive=exhaustive)
        self.shared, self.undecided, self.unneeded = agreed
        self.notes = [NO_BLOCKS] * (problem.resamples is None)
        if (goodness := self.best.goodness_of_fit()).p_value < DOUBTFUL:
            self.notes.append(
                f"the fit of even the best model: {goodness.line()}. A ranking says which model is nearest, "
                "and a model that is far off may use any of its features to mimic one that it lacks"
            )

    def _fit(self, entry: Entry, run: Callable[..., list]) -> Fit:
        if entry.name not in self._fits:
            problem = self._problem
            objective = problem.objective(entry.recipe)
            ends, reached = list(entry.ends), entry.reached.tolist()
            self._fits[entry.name] = conclude(
                objective, ends, reached, problem.resamples, self.random_seed, MAX_ITERATIONS, run
            )
        return self._fits[entry.name]

    def _entry(self, model: str | int) -> Entry:
        if isinstance(model, int):
            return self._entries[model]
        for entry in self._entries:
            if entry.name == model:
                return entry
        raise InputError(f"no model is called {model}; the ranking has {listed(row.name for row in self)}")

    def __getitem__(self, model: str | int) -> Fit:
        return self._fit(self._entry(model), functools.partial(map_tasks, num_threads=1))

    def __iter__(self) -> Iterator[Standing]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def options_yaml(self, model: str | int = 0) -> str:
        """Return the options of a named or built model, which go with its fit's ``to_yaml()``.

        Args:
            model: a name or a position in the ranking; by default the best.

        Returns:
            The text of ``options.yaml``, with ``uL`` if one was given.

        Example:
            >>> Path("options.yaml").write_text(ranking.options_yaml())
        """
        entry, uL = self._entry(model), self._problem.uL
        if not isinstance(entry.recipe, Outline):
            raise InputError(f"{entry.name} is your own model, so the options are those that you gave it")
        options = entry.recipe.options()
        for parameter in options["parameters"]:
            parameter["values"] = [ruamel.yaml.CommentedMap(place) for place in parameter["values"]]
            for place in parameter["values"]:
                place.fa.set_flow_style()
        stream = io.StringIO()
        ruamel.yaml.YAML().dump(({"uL": uL} if uL else {}) | options, stream)
        return stream.getvalue()

    def to_tsv(self, path: PathLike | None = None, *, overwrite: bool = False) -> str:
        """Return every row as tab-separated text, and save it if a path is given.

        Args:
            path: the file to write.
            overwrite: replace the file if it exists.

        Returns:
            The text of ``ranking.tsv``. A name that a spreadsheet would take for a formula gets a leading '.

        Example:
            >>> ranking.to_tsv("ranking.tsv")
        """
        stream = io.StringIO()
        writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
        writer.writerow([*Standing._fields, "linkage"])
        for row in self.rows:
            writer.writerow([_cell(value) for value in (*row, self.linkage)])
        if path is not None:
            refuse_overwrite(path, overwrite)
            with atomic_path(path) as partial:
                partial.write_text(stream.getvalue(), encoding="utf-8")
        return stream.getvalue()

    def summary(self, num_rows: int = MAX_SHOWN) -> str:
        """Return a table of the leading models, then what they agree on, and the notes.

        Args:
            num_rows: the most models to show.

        Returns:
            The text that printing the ranking shows.

        Example:
            >>> print(ranking.summary(5))
        """
        cells = [["model", "log-likelihood", "k", "AIC", "delta", "weight", "verdict", "description"]]
        for name, score, count, aic, delta, weight, *words in self.rows[:num_rows]:
            cells.append(
                [name, f"{score:.2f}", str(count), f"{aic:.1f}", f"{delta:.1f}", f"{weight:.2f}", *words]
            )
        lines = text_table(cells, numeric=range(1, 6))
        lines += [f"and {len(self) - num_rows} more"] * (len(self) > num_rows)
        effect = f"; inflates variances and penalties {self.inflation:.3g} times" * (
            self._problem.resamples is not None
        )
        proviso = " (if sites are unlinked)" * (self._problem.resamples is None)
        facts = {
            "linkage": self.linkage + effect,
            "shared": "; ".join(self.shared) + proviso * bool(self.shared),
            "undecided": "; ".join(self.undecided),
            "not needed": "; ".join(self.unneeded),
        }
        lines += ["", *(f"{label:<17}{text}" for label, text in facts.items() if text)]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])

    def __repr__(self) -> str:
        return self.summary()


def _verdict(delta: float) -> str:
    return "as good" if delta <= AS_GOOD else "plausible" if delta <= PLAUSIBLE else "rejected"


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}"
    return as_text(value) if isinstance(value, str) else value
