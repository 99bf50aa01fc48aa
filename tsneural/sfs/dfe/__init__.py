"""Distributions of fitness effects, fitted to the spectrum of selected sites."""

from tsneural.sfs.dfe.procedure import fit_dfe
from tsneural.sfs.dfe.result import DfeEstimate, DfeFit

__all__ = ["DfeEstimate", "DfeFit", "fit_dfe"]
