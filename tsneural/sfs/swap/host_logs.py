"""The logs that the hosts keep of the last model run, for ``dadi.Demes.output`` and ``moments.ModelPlot``."""

import collections
import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any


def moments_is_drawing() -> bool:
    """Return whether ``ModelPlot.generate_model`` is waiting for the events of a run in moments itself."""
    plotter = sys.modules.get("moments.ModelPlot")
    return plotter is not None and plotter._get_model() is not None


class _DeferredLog(collections.UserList):
    """dadi's log of a run that takes place only if the log is read."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self._run = run

    @functools.cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        exporter: Any = sys.modules["dadi.Demes"]
        exporter.cache = []
        with warnings.catch_warnings(action="ignore"):
            self._run()
        return exporter.cache

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]


def leave_dadi_log(run: Callable[[], Any]) -> None:
    """Have ``dadi.Demes.output`` describe ``run``, as it would had dadi just made it."""
    exporter: Any = sys.modules.get("dadi.Demes")
    if exporter:
        exporter.cache = _DeferredLog(run)


@contextlib.contextmanager
def keeping_dadi_log() -> Iterator[None]:
    """Hide our own runs of dadi from ``dadi.Demes.output``."""
    exporter: Any = sys.modules.get("dadi.Demes")
    if not exporter:
        yield
        return
    log, exporter.cache = exporter.cache, []
    try:
        yield
    finally:
        exporter.cache = log
