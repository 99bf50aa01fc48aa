"""The three perceptrons of threading: for a segment's time, a node's, and a mutation's age."""

import numpy as np
import torch
from torch import nn

from tsneural.arg.threading import nodes, times

WIDTH = 48
ROWS_AT_ONCE = 2**16


class Perceptron(nn.Module):
    """Its first two outputs are a correction to a ln time, and the ln of that time's variance."""

    def __init__(self, inputs: int, outputs: int) -> None:
        last = nn.Linear(WIDTH, outputs)
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), last
        )
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        # What it was trained on. Beyond that, as in a larger sample, its correction stays as it is.
        self.ranges: torch.Tensor
        self.register_buffer("ranges", torch.tensor([[-1e3], [1e3]]).repeat(1, inputs))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.layers(features.clamp(*self.ranges))

    @torch.inference_mode()
    def read(self, features: np.ndarray) -> np.ndarray:
        """The outputs, with a row for each."""
        parts = torch.from_numpy(features).to(self.ranges.device).split(ROWS_AT_ONCE)
        return torch.cat([self(part) for part in parts]).double().cpu().numpy().T

    def matrices(self) -> times.Layers:
        layers = (
            torch.vstack([layer.weight.T, layer.bias])
            for layer in self.layers
            if isinstance(layer, nn.Linear)
        )
        return tuple(np.ascontiguousarray(layer.detach().cpu().numpy()) for layer in (self.ranges, *layers))


class ThreadingNetworks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.segments = Perceptron(times.NUM_FEATURES, 2)
        self.nodes = Perceptron(nodes.NUM_NODE_FEATURES, 3)  # the third is the logit that its clade is real
        self.mutations = Perceptron(nodes.NUM_MUTATION_FEATURES, 2)
