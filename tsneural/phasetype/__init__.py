"""Phase-type distributions: from a state callback or a demes graph to densities, moments and posteriors."""

from typing import TYPE_CHECKING

from tsneural.optional import lazy_exports
from tsneural.phasetype.graphs.blocks import block_counting
from tsneural.phasetype.graphs.exploration import with_ipv
from tsneural.phasetype.graphs.graph import Graph

if TYPE_CHECKING:
    from tsneural.phasetype.demographic.coalescent import Coalescent, from_demes

__all__ = ["Coalescent", "Graph", "block_counting", "from_demes", "with_ipv"]

# These need numba and demes, which take longer to load than a small graph takes to fit.
__getattr__, __dir__ = lazy_exports(
    __name__, {".demographic.coalescent": ["Coalescent", "from_demes"], "..treefit": ["Calibration"]}
)
