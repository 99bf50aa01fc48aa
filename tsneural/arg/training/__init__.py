"""Simulating examples and training the four stages."""

from tsneural.arg.training.stages import train_mainspring

__all__ = ["train_mainspring"]
