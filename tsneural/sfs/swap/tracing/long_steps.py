"""moments itself with long time steps, for a quick check of a trace."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from tsneural.optional import import_moments
from tsneural.sfs.swap.tracing.rebinding import Rebinder

STEP_SHARE = 0.2  # of an epoch, where moments takes 0.02; it still shortens steps for fast drift or migration


def with_long_steps(function: Callable[..., Any]) -> Callable[..., Any]:
    return Rebinder({"moments": _stand_ins}, set()).model(function)


def _stand_ins(rebind: Rebinder) -> Iterator[tuple[Any, Any]]:
    moments = import_moments()

    def hasten(host: Callable[..., Any]) -> tuple[Any, Any]:
        return host, lambda *args, **options: host(*args, **options | {"dt_fac": STEP_SHARE})

    yield hasten(moments.Integration.integrate_nD)
    yield hasten(moments.Integration_nomig.integrate_nomig)
    kind = type("Spectrum", (moments.Spectrum,), {})
    yield moments.Spectrum, kind
    for name, method in vars(moments.Spectrum).items():
        if inspect.isfunction(method) and not name.startswith("__"):
            setattr(kind, name, rebind(method))
