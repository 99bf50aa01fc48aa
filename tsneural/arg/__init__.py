"""Mainspring: dated genealogies and size histories from phased genotypes."""

from tsneural.arg.fit import ArgFit, mutation_ages
from tsneural.arg.infer import infer_arg
from tsneural.arg.network import Mainspring
from tsneural.arg.size_history import infer_size_history
from tsneural.arg.sizes.populations import CrossCoalescence, PopulationHistories
from tsneural.arg.study.infer import infer_args
from tsneural.inference.size_history import SizeHistory

__all__ = [
    "ArgFit",
    "CrossCoalescence",
    "Mainspring",
    "PopulationHistories",
    "SizeHistory",
    "infer_arg",
    "infer_args",
    "infer_size_history",
    "mutation_ages",
]
