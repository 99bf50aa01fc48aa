"""A model function, rebound to the stand-ins of its host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tsneural.sfs.swap.tracing import dadi_host, moments_host
from tsneural.sfs.swap.tracing.rebinding import Rebinder
from tsneural.sfs.swap.tracing.runs import TracedRun, Untraceable


class Tracer:
    """Runs ``function`` on the solver, with the variables that it reads as they are at each run.

    ``hosts`` names those that it uses, and ``most_demes`` is the most that have lived at once in a run.
    """

    def __init__(self, function: Callable[..., Any], arguments: Any = ()) -> None:
        self._original, self._arguments = function, arguments
        self.hosts: set[str] = set()
        self.most_demes = 0
        self._rebind()

    def _rebind(self) -> None:
        rebind = Rebinder({"moments": moments_host.stand_ins, "dadi": dadi_host.stand_ins}, self.hosts)
        self._function = rebind.model(self._original)
        self._snapshot = rebind.snapshot
        self._snapshot.add(self._arguments)

    def state(self) -> object:
        """Return an object that stays the same until a variable, or one of ``arguments``, changes."""
        if not self._snapshot.holds():
            self._rebind()
        return self._snapshot

    def __call__(self, call: Callable[[Callable[..., Any]], Any], *, thorough: bool = False) -> Any:
        """Return ``call(function)``, as the host's own class.

        A result that shows a corner entry, and any if ``thorough``, must not rest on a corner's guess.
        """
        self.state()
        run = TracedRun()
        result = self.finished(run, call)
        self.most_demes = max(self.most_demes, run.most_demes)
        mask = np.ma.getmask(result)
        if run.guessed_corners and (thorough or not (mask.item(0) and mask.item(-1))):
            other = self.finished(TracedRun(spoils_corners=True), call)
            if not np.allclose(np.ma.filled(result, 0), np.ma.filled(other, 0), rtol=1e-9, atol=0):
                raise Untraceable("returns or uses the counts of lost and fixed sites, in the two corners")
        return result

    def finished(self, run: TracedRun, call: Callable[[Callable[..., Any]], Any]) -> Any:
        """Return ``call(function)`` from this run alone, with the variables as they last were."""

        def finish() -> Any:
            result = call(self._function)
            return moments_host.as_spectrum(result) if "moments" in self.hosts else result

        return run(finish)
