"""Drawing genomes without replacement.

Of c genomes, d are derived. Then k of n drawn are derived with chance C(d, k) C(c - d, n - k) / C(c, n)
(Marth et al. 2004, Genetics 166:351).
"""

import math
from typing import Any

import numpy as np


def hypergeometric(called: np.ndarray, derived: np.ndarray, size: int) -> np.ndarray:
    """Return, for each site, the chance of each derived count among ``size`` of its ``called`` genomes."""
    log_factorial = np.array([math.lgamma(n + 1) for n in range(int(called.max()) + 1)])

    def log_choose(n: np.ndarray, k: Any) -> np.ndarray:
        within = np.clip(k, 0, n)
        ways = log_factorial[n] - log_factorial[within] - log_factorial[n - within]
        return np.where(within == k, ways, -np.inf)

    called, derived, drawn = called[:, None], derived[:, None], np.arange(size + 1)
    ways = log_choose(derived, drawn) + log_choose(called - derived, size - drawn)
    return np.exp(ways - log_choose(called, size))
