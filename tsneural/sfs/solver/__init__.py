"""The expected spectrum and its Jacobian, from the moment equations in the eigenbasis of drift."""

from tsneural.sfs.solver.interpreter import FLOOR
from tsneural.sfs.solver.program import Program
from tsneural.sfs.solver.solver import Solver

__all__ = ["FLOOR", "Program", "Solver"]
