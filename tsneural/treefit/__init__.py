"""A demographic model fitted to tree sequences: pair times, the bias of their inference, and linkage."""

from tsneural.treefit.calibration import Calibration
from tsneural.treefit.fit import fit_coalescent

__all__ = ["Calibration", "fit_coalescent"]
