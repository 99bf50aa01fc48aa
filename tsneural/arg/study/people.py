"""Choosing the individuals whose history is wanted."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tsneural.data.tables import listed
from tsneural.data.variants.records import Source
from tsneural.data.variants.samples import choose_individuals, group_individuals
from tsneural.errors import InputError


class Selection:
    """The individuals of each population that was asked for; of one called "" if none was."""

    def __init__(self, population: Any, table: Any, samples: Any) -> None:
        if population is not None and not isinstance(population, Iterable):
            raise InputError(f"population must be a name or a list of names, not {population!r}")
        names = [population] if isinstance(population, str) else population
        self.names = None if names is None else list(dict.fromkeys(map(str, names)))
        if self.names == []:
            raise InputError("population is an empty list; name one, or leave it out to pool all")
        self._table = table
        self._samples = list(samples) if isinstance(samples, Iterator) else samples

    def choose(self, source: Source) -> dict[str, np.ndarray]:
        if self.names and self._table is None and not source.demes:
            raise InputError(
                f"{source.name} names no populations; give a table as demes_of_samples (--samples)"
            )
        allowed, chosen = choose_individuals(source, self._samples), dict[str, np.ndarray]()
        for deme, time, members in group_individuals(source, self._table, self.names)[0]:
            name, members = deme if self.names else "", np.intersect1d(members, allowed)
            if time and len(members):
                raise InputError(
                    "some samples are ancient; choose those of the present with samples= (--samples)"
                )
            chosen[name] = np.union1d(chosen.get(name, members), members)
        if empty := [name for name, members in chosen.items() if not len(members)]:
            raise InputError(f"none of the chosen samples is in {listed(empty) or 'the table'}")
        return chosen
