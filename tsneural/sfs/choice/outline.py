"""The outline of a demography whose numbers are all named parameters. It is easy to edit, unlike a graph."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import demes

from tsneural.demography import Model
from tsneural.demography.documents import Document, resolve

ROOT_SIZE = "N_ancestral"
# By a name's first letter: the power of the root's size in its unit, and its bounds in that unit.
POWERS = {"N": 1, "T": 1, "m": -1, "f": 0}
BOUNDS = {"N": (1e-3, 100.0), "T": (1e-4, 40.0), "m": (0.0, 25.0), "f": (0.0, 0.99)}
MAX_RATE = 0.4  # two sources together must stay under 1
TINY = 1e-6  # of an upper bound: the least first guess, since fits move in logarithms


class Era(NamedTuple):
    """An epoch. With no ``start_size`` it goes on from the size before; with no ``end_size`` it is flat."""

    start_size: str | None
    end_size: str | None = None
    end_time: str | None = None


class Branch(NamedTuple):
    """A deme. It starts where its parent ends, or is formed from two parents at ``start_time``."""

    name: str
    parents: tuple[str, ...]
    eras: tuple[Era, ...]
    start_time: str | None = None
    share: str | None = None  # of the first parent


class Link(NamedTuple):
    """Migration, by default for as long as both demes live."""

    source: str
    dest: str
    rate: str
    start_time: str | None = None
    end_time: str | None = None


class Burst(NamedTuple):
    """A pulse."""

    source: str
    dest: str
    time: str
    share: str


class Use(NamedTuple):
    """One place of a parameter: its name now, the name that the place suggests, and the options' path."""

    name: str
    suggestion: str
    place: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Outline:
    """Places that hold the same name are tied. A name starts with N, T, m or f, which gives its kind.

    ``scale`` is a typical size, which sets the bounds. If ``relative``, the root's size is held at it.
    """

    branches: tuple[Branch, ...]
    links: tuple[Link, ...]
    bursts: tuple[Burst, ...]
    values: Mapping[str, float]
    scale: float
    relative: bool

    @property
    def key(self) -> tuple:
        """The same for tidied outlines that differ only in their values."""
        return self.branches, self.links, self.bursts

    @property
    def num_parameters(self) -> int:
        return len({use.name for use in self.uses()}) - self.relative

    @property
    def has_gene_flow(self) -> bool:
        return bool(self.links or self.bursts or any(branch.share for branch in self.branches))

    def edited(self, values: Mapping[str, float] | None = None, **parts: Any) -> Self:
        return dataclasses.replace(self, values={**self.values, **(values or {})}, **parts)

    def with_eras(self, branch: Branch, eras: tuple[Era, ...], **values: float) -> Self:
        branches = tuple(each._replace(eras=eras) if each is branch else each for each in self.branches)
        return self.edited(values, branches=branches)

    def branch(self, name: str) -> Branch:
        return next(branch for branch in self.branches if branch.name == name)

    def sizes(self, branch: Branch) -> list[tuple[str, str]]:
        """Return the names of each epoch's first and last size."""
        last = self.sizes(self.branch(branch.parents[0]))[-1][1] if branch.parents else ROOT_SIZE
        pairs = []
        for era in branch.eras:
            first = era.start_size or last
            pairs.append((first, last := era.end_size or first))
        return pairs

    def times(self, branch: Branch) -> list[float]:
        """Return the start of each epoch, and the end of the last."""
        start = math.inf
        if branch.parents:
            start = self.time(branch.start_time or self.branch(branch.parents[0]).eras[-1].end_time)
        return [start, *(self.time(era.end_time) for era in branch.eras)]

    def time(self, name: str | None) -> float:
        return self.values[name] if name else 0.0

    def overlap(self, first: str, second: str) -> tuple[float, float]:
        """Return the start and the end of the time in which two demes both live."""
        a, b = (self.times(self.branch(name)) for name in (first, second))
        return min(a[0], b[0]), max(a[-1], b[-1])

    def pairs(self) -> Iterator[tuple[str, str]]:
        for a, b in itertools.combinations(self.branches, 2):
            start, end = self.overlap(a.name, b.name)
            if start > end:
                yield a.name, b.name

    def bounds(self, name: str) -> tuple[float, float]:
        lower, upper = (float(f"{bound * self.scale ** POWERS[name[0]]:.3g}") for bound in BOUNDS[name[0]])
        return lower, min(upper, MAX_RATE) if name[0] == "m" else upper

    def uses(self) -> Iterator[Use]:
        """Yield every place that a parameter sets. A parameter is named after its first."""
        for branch in self.branches:
            for j, (era, sizes) in enumerate(zip(branch.eras, self.sizes(branch), strict=True)):
                stem = f"N_{branch.name}" + f"_{j + 1}" * (len(branch.eras) > 1)
                first = f"{stem}_start" if era.end_size else stem if j or branch.parents else ROOT_SIZE
                yield Use(sizes[0], first, _epoch_place(branch, j, "start_size"))
                if era.end_size:
                    yield Use(era.end_size, f"{stem}_end", _epoch_place(branch, j, "end_size"))
        for branch in self.branches:
            if time := branch.eras[-1].end_time:
                suggestion = f"T_split_{branch.name}" if branch.parents else "T_split"
                yield Use(time, suggestion, _epoch_place(branch, len(branch.eras) - 1, "end_time"))
            if branch.start_time and branch.share:
                yield Use(branch.start_time, "T_admixture", {"demes": {branch.name: "start_time"}})
                yield Use(
                    branch.share, f"f_{branch.parents[0]}", {"demes": {branch.name: {"proportions": 0}}}
                )
        for i, link in enumerate(self.links):
            is_mutual = link._replace(source=link.dest, dest=link.source) in self.links
            rate = f"m_{link.source}_{'' if is_mutual else 'to_'}{link.dest}"
            yield Use(link.rate, rate, {"migrations": {i: "rate"}})
            for field, suggestion in (("start_time", "T_contact"), ("end_time", "T_migration_end")):
                if time := getattr(link, field):
                    yield Use(time, suggestion, {"migrations": {i: field}})
        for branch in self.branches:
            for j, era in enumerate(branch.eras[:-1]):
                assert era.end_time
                yield Use(era.end_time, f"T_{branch.name}_{j + 2}", _epoch_place(branch, j, "end_time"))
        for burst in self.bursts:
            i, route = self._bursts_by_age().index(burst), f"{burst.source}_to_{burst.dest}"
            yield Use(burst.time, f"T_{route}", {"pulses": {i: "time"}})
            yield Use(burst.share, f"f_{route}", {"pulses": {i: {"proportions": 0}}})

    def _bursts_by_age(self) -> list[Burst]:
        return sorted(self.bursts, key=lambda burst: -self.values[burst.time])  # as demes orders them

    def tidied(self) -> Self:
        """Return this outline in its standard order, with its standard names, and within its bounds."""
        links = sorted(self.links, key=lambda link: (sorted(link[:2]), -self.time(link.end_time), link[:2]))
        ordered = self.edited(links=tuple(links), bursts=tuple(sorted(self.bursts)))
        names: dict[str, str] = {}
        for name, suggestion, _ in ordered.uses():
            if name not in names:
                spellings = (suggestion + f"_{i}" * (i > 1) for i in itertools.count(1))
                names[name] = next(spelling for spelling in spellings if spelling not in names.values())
        root = self.values[next(iter(names))]
        factor = self.scale / root if self.relative else 1.0
        values = {name: value for name, value in self.values.items() if name[0] not in POWERS}
        for old, new in names.items():
            lower, upper = self.bounds(new)
            values[new] = min(max(self.values[old] * factor ** POWERS[new[0]], lower or TINY * upper), upper)
        if self.relative:
            values[ROOT_SIZE] = self.scale
        return dataclasses.replace(ordered.renamed(names), values=values)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return this outline with other names in its places, which ties any that become the same."""

        def new(*old: str | None) -> list[Any]:
            return [name and names.get(name, name) for name in old]

        return self.edited(
            branches=tuple(
                Branch(*each[:2], tuple(Era(*new(*era)) for era in each.eras), *new(*each[3:]))
                for each in self.branches
            ),
            links=tuple(Link(*link[:2], *new(*link[2:])) for link in self.links),
            bursts=tuple(Burst(*burst[:2], *new(*burst[2:])) for burst in self.bursts),
        )

    def graph(self) -> demes.Graph:
        """Return the graph, or raise ``InputError`` if the events are in an impossible order."""
        document: Document = {"time_units": "generations", "demes": list(map(self._deme, self.branches))}
        document["migrations"] = [
            {"source": link.source, "dest": link.dest}
            | {field: self.values[name] for field, name in list(link._asdict().items())[2:] if name}
            for link in self.links
        ]
        document["pulses"] = [
            {
                "sources": [source],
                "dest": dest,
                "time": self.values[time],
                "proportions": [self.values[share]],
            }
            for source, dest, time, share in self._bursts_by_age()
        ]
        return resolve(document, "the outlined model")

    def _deme(self, branch: Branch) -> Document:
        start, *ends = self.times(branch)
        epochs = [
            {"start_size": self.values[first], "end_size": self.values[last], "end_time": end}
            for (first, last), end in zip(self.sizes(branch), ends, strict=True)
        ]
        entry = {
            "name": branch.name,
            "ancestors": list(branch.parents),
            "start_time": start,
            "epochs": epochs,
        }
        if branch.share:
            entry["proportions"] = [self.values[branch.share], 1 - self.values[branch.share]]
        return entry

    def options(self) -> Document:
        """Return the options in moments' format. They need a parameter, so a lone root's size is listed."""
        parameters: dict[str, Document] = {}
        for name, _, place in self.uses():
            lower, upper = self.bounds(name)
            entry = {"name": name, "lower_bound": lower, "upper_bound": upper, "values": []}
            parameters.setdefault(name, entry)["values"].append(place)
        if self.relative and len(parameters) > 1:
            del parameters[ROOT_SIZE]
        return {"parameters": list(parameters.values())}

    def model(self) -> Model:
        return Model(self.graph(), self.options())


def _epoch_place(branch: Branch, epoch: int, field: str) -> dict[str, Any]:
    return {"demes": {branch.name: {"epochs": {epoch: field}}}}
