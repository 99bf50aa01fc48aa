"""The bounds of the parameters, and coordinates in which a spectrum varies gently: asinh(value / knee)."""

from typing import Any

import numpy as np

KNEE = 0.02  # of the range, for a parameter that can reach zero


class Box:
    """Coordinates are close to logarithms, but pass smoothly through zero."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self.lower, self.upper = lower, upper
        nearest = np.where(lower * upper > 0, np.minimum(abs(lower), abs(upper)), 0)
        self.knee = np.where(nearest > 0, nearest, KNEE * np.maximum(upper - lower, 1e-300))
        self.low, self.high = self.coordinates(lower), self.coordinates(upper)
        self.free = upper > lower

    def coordinates(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self.knee)

    def values(self, coordinates: np.ndarray) -> np.ndarray:
        return np.clip(self.knee * np.sinh(coordinates), self.lower, self.upper)

    def contains(self, values: np.ndarray) -> Any:
        return ((values >= self.lower) & (values <= self.upper)).all(axis=-1)

    def reflect(self, coordinates: np.ndarray) -> np.ndarray:
        """Fold coordinates back into the box at its walls."""
        width = np.maximum(self.high - self.low, 1e-300)
        return self.high - abs((coordinates - self.low) % (2 * width) - width)
