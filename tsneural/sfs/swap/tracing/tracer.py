"""A model function, rebound to the stand-ins of its host."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tsneural.sfs.swap.tracing import dadi_host, moments_host
from tsneural.sfs.swap.tracing.rebinding import Rebinder
from tsneural.sfs.swap.tracing.recording import Untraceable, num_solves


class Tracer:
    """Is called like ``function``, and returns the same class. ``hosts`` names those that it uses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        rebind = Rebinder({"moments": moments_host.stand_ins, "dadi": dadi_host.stand_ins})
        is_instance = inspect.isfunction(type(function).__call__)
        self._function = rebind(function.__call__ if is_instance else function)  # type: ignore[operator]
        self.hosts = rebind.packages

    def __call__(self, *args: Any, **options: Any) -> np.ma.MaskedArray:
        before = num_solves.get()
        result = self._function(*args, **options)
        if "moments" in self.hosts:
            result = moments_host.as_spectrum(result)
        if num_solves.get() == before:
            raise Untraceable("builds no history with the hosts' own functions")
        return result
