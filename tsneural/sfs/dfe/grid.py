"""Where spectra are solved, and the weights that interpolate or integrate between those nodes.

A spectrum is smooth in x = asinh(s / s0), which is linear in weak selection and logarithmic in strong. With
B_k the spline that is 1 at node k and 0 at the others, and S the share of mutations above s,

    weight of node k = integral of B_k dF = B_k(0) + integral of S dB_k

The second form has no singularity where a density has one, and the trapezoid rule in ln s converges fast.
"""

import math

import numpy as np
from scipy.interpolate import BarycentricInterpolator, make_interp_spline

# In 2 N s, with N the size that gives the sample's diversity.
KNEE = 0.3
WEAKEST, STRONGEST = 1e-7, 1e7  # mutations beyond count as these
MAX_BENEFIT = 100.0

NODE_SPACING = 0.6
NODES_PAST_ZERO = 2  # much of a DFE lies near zero, and a spline is worst at its ends
FINER = 1.25  # nodes, for each level of refinement
QUADRATURE_STEP = 0.1
NUM_DOMINANCES = 9
RECESSIVE_KNEE = 0.02  # above it, strong selection leaves sites in proportion to 1 / h


class EffectGrid:
    """``nodes`` in s, from beneficial (negative) ones through ``nodes[zero] = 0`` to the most harmful."""

    def __init__(self, size: float, *, beneficial: bool, level: int) -> None:
        self._knee, spacing = KNEE / (2 * size), NODE_SPACING / FINER**level
        self.zero, last = (math.ceil(math.asinh(end / KNEE) / spacing) for end in (MAX_BENEFIT, STRONGEST))
        self.zero = self.zero if beneficial else NODES_PAST_ZERO
        x = spacing * np.arange(-self.zero, last + 1)
        self.nodes, self.ratio = self._knee * np.sinh(x), math.exp(spacing)  # of strong neighbours
        self._spline = make_interp_spline(x, np.eye(len(x)), k=5)
        self.points = np.exp(np.arange(math.log(WEAKEST), math.log(STRONGEST), QUADRATURE_STEP)) / (2 * size)
        self._rises = QUADRATURE_STEP * self.points[:, None] * self.slopes(self.points)

    def weights(self, s: np.ndarray | float) -> np.ndarray:
        """Return the weights of the nodes (last axis) that interpolate at s."""
        return self._spline(np.arcsinh(s / self._knee))

    def slopes(self, s: np.ndarray | float) -> np.ndarray:
        """Return the derivatives of ``weights`` in s."""
        return self._spline(np.arcsinh(s / self._knee), 1) / np.hypot(s, self._knee)[..., None]

    def integrate(self, survival: np.ndarray) -> np.ndarray:
        """Return the nodes' weights, less neutrality's, for the shares above ``points`` (last axis)."""
        return survival @ self._rises


class DominanceGrid:
    """One node at a fixed h, or Chebyshev's nodes from 0 to 1 if it is None."""

    def __init__(self, h: float | None, level: int) -> None:
        self.nodes, self._polynomial = np.array([h]), None
        if h is None:
            angles = np.linspace(0, math.pi, NUM_DOMINANCES + 2 * level)
            x = math.asinh(1 / RECESSIVE_KNEE) * (1 - np.cos(angles)) / 2
            self.nodes = (RECESSIVE_KNEE * np.sinh(x)).clip(0, 1)
            self._polynomial = BarycentricInterpolator(x, np.eye(len(x)), rng=0)

    def weights(self, h: float) -> np.ndarray:
        """Return the weights of the nodes that interpolate at h, and their derivatives."""
        if self._polynomial is None:
            return np.array([[1.0], [0.0]])
        x = math.asinh(h / RECESSIVE_KNEE)
        return np.array([self._polynomial(x), self._polynomial.derivative(x) / math.hypot(h, RECESSIVE_KNEE)])
