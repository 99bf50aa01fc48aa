"""Demes graphs with free parameters, and their one cut into time slices."""

from tsneural.demography.documents import GraphLike, load_graph
from tsneural.demography.history import Epoch
from tsneural.demography.model import Model
from tsneural.demography.slices import Birth, Event, Flow, Pulse, Sample, Slice, size_at
from tsneural.demography.timeline import Timeline

__all__ = [
    "Birth",
    "Epoch",
    "Event",
    "Flow",
    "GraphLike",
    "Model",
    "Pulse",
    "Sample",
    "Slice",
    "Timeline",
    "load_graph",
    "size_at",
]
