"""The models that a fit takes, each as a spectrum and its Jacobian at given values."""

from tsneural.sfs.fitting.sources.base import SpectrumSource
from tsneural.sfs.fitting.sources.graphs import DemesSource, match_axes, require_whole_individuals

__all__ = ["DemesSource", "SpectrumSource", "match_axes", "require_whole_individuals"]
