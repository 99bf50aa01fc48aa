"""The expected spectrum of a DFE, as the search and the posterior of any fit want it.

    spectrum = integral of spectrum(s) dF(s)

With two effects, a share w of mutations has the same in both demes and the rest draw each on its own, so w is
their correlation (the mixture of Huang et al. 2021, Molecular Biology and Evolution 38:4588).
"""

import contextlib
import copy
from typing import Self

import demes
import numpy as np

from tsneural.errors import InputError
from tsneural.inference.units import Units
from tsneural.sfs.dfe.cache import CacheKind, Caches, SpectrumCache
from tsneural.sfs.dfe.mixture import CORRELATION, EffectMixture
from tsneural.sfs.fitting.sources import SpectrumSource
from tsneural.sfs.fitting.uncertainty import Z95

SOFT_FLOOR = 1e-6  # of each neutral entry: interpolation may dip below zero by less than this
ROUGH_LEVEL = -2  # enough for errors
SLACK = 1e-3  # past a limit, for differences taken on it


class DfeSource(SpectrumSource):
    """A mixture of effects on a demography. The dominance is ``h``, or free if that is None.

    An effect that is ``shared`` holds its correlation at 1, and so needs no spectra of two effects.
    """

    def __init__(
        self, mixture: EffectMixture, caches: Caches, h: float | None, *, shared: bool = False
    ) -> None:
        self.mixture, self.caches, self.background = mixture, caches, caches.background
        self.names, self.limits, self.samples = mixture.names, mixture.limits(), self.background.samples
        self.values, self.lower, self.upper = np.array(
            [(each.guess, each.lower, each.upper) for each in mixture.parameters]
        ).T
        self._kind = CacheKind(h, mixture.parts.beneficial, mixture.parts.correlated and not shared)

    @property
    def cache(self) -> SpectrumCache:
        return self.caches[self._kind._replace(level=self.refinement)]

    def solve(self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        cache, offset = self.cache, self.limits.offset
        if reason := self.limits._replace(offset=offset + SLACK * (offset != 0)).first_broken(values):
            raise InputError(reason)
        if self._kind.h not in (None, values[-1]):
            raise InputError(f"this DFE was fitted at h = {self._kind.h:g}; fit it again for another")
        rows = self._weighted(cache, values, directions)
        floor = SOFT_FLOOR * cache.shared[0, cache.effects.zero] + 1e-150
        positive = np.hypot(rows[0], floor)
        rows[1:] *= rows[0] / positive
        rows[0] = positive
        return rows

    def _weighted(self, cache: SpectrumCache, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
        weights = self.mixture.weights(cache.effects, values)
        weights = np.vstack([weights[0], directions @ weights[1:]])
        rows = weights @ cache.shared  # by dominance, direction and entry
        if cache.pairs is not None:
            index = self.mixture.index[CORRELATION]
            products = weights[:, :, None] * weights[0]
            products[1:] += products[1:].swapaxes(1, 2)
            gap = (
                products.reshape(len(weights), -1) @ cache.pairs.reshape(len(rows), -1, rows.shape[-1]) - rows
            )
            rows += (1 - values[index]) * gap
            rows[:, 1:] -= directions[:, [index]] * gap[:, :1]
        if len(rows) == 1:
            return rows[0]
        at_h, by_h = np.tensordot(cache.dominances.weights(values[-1]), rows, 1)
        at_h[1:] += directions[:, [-1]] * by_h[0]
        return at_h

    def at_effects(self, s: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the flat spectrum (rows) of mutations that all have one of these effects."""
        cache = self.cache
        spectra = np.tensordot(cache.dominances.weights(values[-1])[0], cache.shared, 1)
        return cache.effects.weights(s) @ spectra

    def outside_errors(self, values: np.ndarray) -> np.ndarray | None:
        if not (count := len(self.background.errors)):
            return None
        kind, none = self._kind._replace(h=float(values[-1]), level=ROUGH_LEVEL), np.empty((0, len(values)))
        rows = self._weighted(self.caches[kind._replace(with_errors=True)], values, none)
        errors, rough, gaps = rows.reshape(1 + count, -1)[1:], kind._replace(correlated=False), []
        for other in self.caches.alternatives:
            with contextlib.suppress(InputError):  # a history too extreme to solve
                here, there = (self._weighted(each[rough], values, none)[0] for each in (self.caches, other))
                gaps.append((there - here) / Z95)
        return _reaching(errors, gaps, self.solve(values, none, None)[0])

    def identity(self) -> object:
        background = self.background
        return demes.dumps(background.graph), self.samples, self.names, self.mixture.family.edges, self._kind

    def units(self, values: np.ndarray, free: np.ndarray, *, relative: bool) -> Units:
        return Units.absolute([parameter.unit for parameter in self.mixture.parameters])

    def root_size(self, values: np.ndarray) -> float:
        return self.background.root_size

    def graph(self, values: np.ndarray) -> demes.Graph:
        return copy.deepcopy(self.background.graph)

    def refined(self) -> Self:
        finer = copy.copy(self)
        finer.refinement += 1
        return finer


def _reaching(errors: np.ndarray, gaps: list[np.ndarray], spectrum: np.ndarray) -> np.ndarray:
    """Add to ``errors`` as much of each gap, the largest first, as they do not yet span."""
    for gap in sorted(gaps, key=lambda gap: -gap @ (gap / spectrum)):
        size, spanned = gap @ (gap / spectrum), np.linalg.norm(errors @ (gap / spectrum))
        if spanned < size:
            errors = np.vstack([errors, gap * np.sqrt(1 - (spanned / size) ** 2)])
    return errors
