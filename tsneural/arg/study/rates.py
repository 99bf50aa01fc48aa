"""Finding each contig's rate or map."""

import os
from typing import Any, NamedTuple

import numpy as np

from tsneural.data.formats import is_path
from tsneural.data.genome import contig_key
from tsneural.data.map_files import MapFile
from tsneural.errors import InputError

PLACEHOLDER = "{contig}"


class _Map(NamedTuple):
    position: np.ndarray
    rate: np.ndarray


class RatesByContig:
    """A number, a map of many contigs, a path with ``{contig}`` in it, or a dict by contig."""

    def __init__(self, keyword: str, rate: Any) -> None:
        self.name = os.fspath(rate) if is_path(rate) else keyword
        self._keyword, self._rate = keyword, rate
        self._file = MapFile(rate) if is_path(rate) and os.path.isfile(rate) else None
        self._owner: str | None = None  # of a map that names no contig
        if isinstance(rate, dict):
            self._rate = {contig_key(str(name)): each for name, each in rate.items()}

    def on(self, contig: str) -> Any:
        """Return what ``read_rate_map`` takes, or None if there is no map of this contig."""
        if isinstance(self._rate, dict):
            return self._rate.get(contig_key(contig))
        if is_path(self._rate) and PLACEHOLDER in self.name:
            bare = contig[3:] if contig.lower().startswith("chr") else contig
            paths = (self.name.replace(PLACEHOLDER, name) for name in (contig, bare, f"chr{bare}"))
            return next(filter(os.path.isfile, paths), None)
        if hasattr(self._rate, "position") or (self._file and not self._file.names_contigs):
            if self._owner not in (None, contig):
                raise InputError(
                    f"{self.name} is one map, but the data have {self._owner} and {contig}; give a map "
                    f"with a column of contigs, or a file for each, as in maps/{PLACEHOLDER}.txt"
                )
            self._owner = contig
        if self._file is None:
            return self._rate
        if contig and not self._file.has(contig):
            return None
        return _Map(*self._file.rates_on(contig, is_genetic=self._keyword != "mutation_rate"))
