"""Balance Wheel, the general network from a demography to its expected spectrum. Importing it loads torch."""

from tsneural.sfs.balance_wheel.network import BalanceWheel
from tsneural.sfs.balance_wheel.scoring import neural_log_likelihoods, neural_spectrum, shipped_wheel

__all__ = ["BalanceWheel", "neural_log_likelihoods", "neural_spectrum", "shipped_wheel"]
