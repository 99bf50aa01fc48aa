"""The epochs of a history as the diffusion sees them: with selection, and rescaled for selfing.

A selfing rate sigma gives F = sigma / (2 - sigma). The deme then behaves as an outcrossing one with

    N' = N / (1 + F),    s' = s (1 + F),    1 - 2h' = (1 - 2h) (1 - F) / (1 + F)

(Caballero and Hill 1992, Genetics 131:493; Nordborg and Donnelly 1997, Genetics 146:1185).
"""

from collections.abc import Sequence

import numpy as np

from tsneural.demography.coefficients import NEUTRAL, Coefficients
from tsneural.demography.history import Epoch, History, Numbers
from tsneural.errors import InputError


class RescaledEpochs:
    """``epochs[deme][j]``, and in ``inbreeding[deme][j]`` the index of F for samples drawn in that epoch.

    They add to ``numbers``. Where selection was given as gamma, its numbers are still to be divided by 2 N.
    """

    def __init__(self, history: History, coefficients: Coefficients, numbers: Numbers) -> None:
        self._coefficients, self._numbers = coefficients, numbers
        self._partials: dict[tuple[str, str], dict[int, float]] = {}  # by field and deme, then by index
        self.epochs: list[Sequence[Epoch]] = []
        self.inbreeding: list[Sequence[int | None]] = []
        for deme in history.demes:
            if not coefficients.values and not any(deme.selfing_rates):
                self.epochs.append(deme.epochs)
                self.inbreeding.append([None] * len(deme.epochs))
                continue
            by_selfing = [rate / (2 - rate) for rate in deme.selfing_rates]
            pairs = zip(deme.epochs, by_selfing, strict=True)
            self.epochs.append([self._epoch(deme.name, epoch, f) for epoch, f in pairs])
            self.inbreeding.append([self._inbreeding(deme.name, f) for f in by_selfing])

    def indices(self, *fields: str) -> list[int]:
        """Return the indices of the numbers that hold these fields."""
        return [index for (field, _), found in self._partials.items() if field in fields for index in found]

    def tangent(self, name: str, length: int) -> np.ndarray:
        """Return the derivative of the numbers in a coefficient, such as "h" or, for one deme, "h.A"."""
        row = np.zeros(length)
        found = [partials for key, partials in self._partials.items() if name in (key[0], ".".join(key))]
        if not found:
            known = ", ".join(dict.fromkeys(field for field, _ in self._partials)) or "none"
            raise InputError(f"there is no coefficient {name!r} to differentiate in; the model has {known}")
        for partials in found:
            row[list(partials)] = list(partials.values())
        return row

    def _epoch(self, deme: str, epoch: Epoch, f: float) -> Epoch:
        if f:
            start, end = (self._numbers.scaled(i, 1 / (1 + f)) for i in (epoch.start_size, epoch.end_size))
            epoch = epoch._replace(start_size=start, end_size=end)
        field = self._coefficients.selection_field
        if field is None:
            return epoch
        shrink = (1 - f) / (1 + f)
        return epoch._replace(
            selection=self._number(field, deme, 1 + f),
            dominance=self._number("h", deme, shrink, (1 - shrink) / 2),
        )

    def _inbreeding(self, deme: str, f: float) -> int | None:
        if self._coefficients.expression("inbreeding", deme):
            return self._number("inbreeding", deme)
        return self._numbers.add(f) if f else None

    def _number(self, field: str, deme: str, factor: float = 1.0, shift: float = 0.0) -> int:
        constant, terms = self._coefficients.expression(field, deme) or (NEUTRAL[field], {})
        terms = {parameter: factor * sign for parameter, sign in terms.items()}
        index = self._numbers.add(shift + factor * constant, terms, owner=(field, deme, factor))
        self._partials.setdefault((field, deme), {})[index] = factor
        return index
