"""A drop-in replacement for any moments or dadi model function."""

from tsneural.sfs.swap.api import load_swap_in, swap_in
from tsneural.sfs.swap.function import SwappedFunction

__all__ = ["SwappedFunction", "load_swap_in", "swap_in"]
