"""Users' data: spectra, variants, sample tables, rate maps and masks."""

from typing import TYPE_CHECKING

from tsneural.optional import lazy_exports

if TYPE_CHECKING:
    from tsneural.data.contig import Variants as Variants
    from tsneural.data.contig import read_variants as read_variants
    from tsneural.data.rate_maps import read_rate_map as read_rate_map
    from tsneural.data.spectra.build import build_sfs as build_sfs
    from tsneural.data.spectra.load import load_observed as load_observed
    from tsneural.data.spectra.load import read_bootstraps as read_bootstraps
    from tsneural.data.spectra.load import read_sfs as read_sfs
    from tsneural.data.spectra.load import write_sfs as write_sfs
    from tsneural.data.spectra.observed import Observed as Observed
    from tsneural.data.variants.trees import load_trees as load_trees
    from tsneural.data.variants.trees import sample_nodes_by_deme as sample_nodes_by_deme

# Names load on first use, so that reading a spectrum imports neither numba nor tskit.
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        ".spectra.build": ["build_sfs"],
        ".spectra.load": ["load_observed", "read_bootstraps", "read_sfs", "write_sfs"],
        ".spectra.observed": ["Observed"],
        ".rate_maps": ["read_rate_map"],
        ".variants.trees": ["load_trees", "sample_nodes_by_deme"],
        ".contig": ["Variants", "read_variants"],
    },
)
