"""Mainspring: dated genealogies and size histories from phased genotypes."""

from tsneural.arg.fit import ArgFit
from tsneural.arg.infer import infer_arg
from tsneural.arg.network import Mainspring
from tsneural.arg.size_history import infer_size_history
from tsneural.arg.sizes.history import SizeHistory

__all__ = ["ArgFit", "Mainspring", "SizeHistory", "infer_arg", "infer_size_history"]
