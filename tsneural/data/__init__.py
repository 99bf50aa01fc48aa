"""Users' data: spectra, variants, sample tables, rate maps and masks."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsneural.data.build import build_sfs as build_sfs
    from tsneural.data.load import load_observed as load_observed
    from tsneural.data.load import read_bootstraps as read_bootstraps
    from tsneural.data.load import read_sfs as read_sfs
    from tsneural.data.load import write_sfs as write_sfs
    from tsneural.data.observed import Observed as Observed
    from tsneural.data.rate_maps import read_rate_map as read_rate_map
    from tsneural.data.trees import load_trees as load_trees
    from tsneural.data.trees import sample_nodes_by_deme as sample_nodes_by_deme
    from tsneural.data.variants import Variants as Variants
    from tsneural.data.variants import read_variants as read_variants

# Names load on first use, so that reading a spectrum imports neither numba nor tskit.
_HOME_OF = {
    "Observed": "observed",
    "Variants": "variants",
    "build_sfs": "build",
    "load_observed": "load",
    "load_trees": "trees",
    "read_bootstraps": "load",
    "read_rate_map": "rate_maps",
    "read_sfs": "load",
    "read_variants": "variants",
    "sample_nodes_by_deme": "trees",
    "write_sfs": "load",
}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)
