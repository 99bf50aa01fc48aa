"""One run of a traced function, whose failures the function's own handlers cannot hide."""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any


class Untraceable(Exception):
    """The function does something that the solver cannot. The message completes "it ..."."""


class Unsolvable(Untraceable):
    """The function's values are too extreme for the solver."""


class _Abort(BaseException):
    """Passes ``except Exception``. A bare ``except`` or a ``finally`` may stop it, but the failure stays."""


@dataclasses.dataclass
class TracedRun:
    """With ``spoils_corners``, corner entries that the solver does not know get other values than usual.

    ``solve`` takes the solver's place: it maps a ``Cut`` and its numbers to a flat spectrum. A run that
    ``glances`` reads curves at three times only, which will do next to values that were read in full.
    """

    solve: Callable[..., Any] | None = None
    glances: bool = False
    spoils_corners: bool = False
    guessed_corners: bool = False
    num_solves: int = 0
    most_demes: int = 0
    failure: Exception | None = None

    def __call__(self, function: Callable[[], Any]) -> Any:
        token = _current.set(self)
        try:
            result = function()
        except Exception, _Abort:
            if self.failure is None:
                raise
        finally:
            _current.reset(token)
        if self.failure is not None:
            raise self.failure
        if not self.num_solves:
            raise Untraceable("builds no history with the hosts' own functions")
        return result


_current: contextvars.ContextVar[TracedRun] = contextvars.ContextVar("traced_run")


def current_run() -> TracedRun:
    return _current.get(None) or TracedRun()


def guarded(stand_in: Callable[..., Any]) -> Callable[..., Any]:
    """End the run if the stand-in fails, since the host might not have."""

    @functools.wraps(stand_in)
    def call(*args: Any, **options: Any) -> Any:
        try:
            return stand_in(*args, **options)
        except Exception as error:
            run = _current.get(None)
            if run is None:
                raise
            run.failure = run.failure or error
            raise _Abort from None

    return call
