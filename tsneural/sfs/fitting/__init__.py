"""Fitting a demes model to a spectrum."""

from tsneural.sfs.fitting.comparison import RatioTest, likelihood_ratio_test
from tsneural.sfs.fitting.procedure import fit
from tsneural.sfs.fitting.result import Fit

__all__ = ["Fit", "RatioTest", "fit", "likelihood_ratio_test"]
