"""Phase-type distributions: from a state callback or a demes graph to densities, moments and posteriors."""

from typing import TYPE_CHECKING

from tsneural.optional import lazy_exports
from tsneural.phasetype.blocks import block_counting
from tsneural.phasetype.exploration import with_ipv
from tsneural.phasetype.graph import Graph

if TYPE_CHECKING:
    from tsneural.phasetype.calibration import Calibration
    from tsneural.phasetype.coalescent import Coalescent, from_demes
    from tsneural.phasetype.tree_fit import fit_coalescent

__all__ = ["Calibration", "Coalescent", "Graph", "block_counting", "fit_coalescent", "from_demes", "with_ipv"]

# These need numba and demes, which take longer to load than a small graph takes to fit.
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "calibration": ["Calibration"],
        "coalescent": ["Coalescent", "from_demes"],
        "tree_fit": ["fit_coalescent"],
    },
)
