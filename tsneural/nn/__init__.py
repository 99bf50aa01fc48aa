"""What the networks share: the weights format here, and the training loop in ``training`` (needs torch)."""

from tsneural.nn.weights import Weights, load_weights, save_weights

__all__ = ["Weights", "load_weights", "save_weights"]
