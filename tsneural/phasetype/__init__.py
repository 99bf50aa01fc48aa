"""Phase-type distributions: from a state callback or a demes graph to densities, moments and posteriors."""

import importlib
from typing import TYPE_CHECKING, Any

from tsneural.phasetype.blocks import block_counting
from tsneural.phasetype.exploration import with_ipv
from tsneural.phasetype.graph import Graph

if TYPE_CHECKING:
    from tsneural.phasetype.calibration import Calibration
    from tsneural.phasetype.coalescent import Coalescent, from_demes
    from tsneural.phasetype.tree_fit import fit_coalescent

__all__ = ["Calibration", "Coalescent", "Graph", "block_counting", "fit_coalescent", "from_demes", "with_ipv"]

# These need numba and demes, which take longer to load than a small graph takes to fit.
_HOMES = {
    "Calibration": "calibration",
    "Coalescent": "coalescent",
    "from_demes": "coalescent",
    "fit_coalescent": "tree_fit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
