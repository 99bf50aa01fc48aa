"""Imports that wait until they are needed, and may fail for a reason that the user can mend."""

import functools
import importlib
import importlib.util
import logging
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any


def lazy_exports(
    package: str, homes: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's ``__getattr__`` and ``__dir__``, which import on first use.

    ``homes`` lists names by the module that has them, relative to ``package``. The package's own modules
    are reached too.
    """
    home_of = {name: home for home, names in homes.items() for name in names}
    namespace = vars(sys.modules[package])

    def load(name: str) -> Any:
        if name in home_of:
            namespace[name] = getattr(importlib.import_module(home_of[name], package), name)
            return namespace[name]
        if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f".{name}", package):
            return importlib.import_module(f".{name}", package)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load, lambda: sorted({*namespace, *home_of})


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import a module that one of tsneural's extras provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}, which failed to import ({error}); "
            f"install the '{extra}' extra: pip install '.[{extra}]' in tsneural's folder"
        ) from error


@functools.cache
def import_moments() -> ModuleType:
    """Import moments-popgen, without the changes that its import makes to logging and to warning filters."""
    placeholder = logging.NullHandler()  # basicConfig leaves a logger that has a handler alone
    logging.root.addHandler(placeholder)
    remedy = "run: pip uninstall moments && pip install --force-reinstall --no-deps moments-popgen"
    try:
        with warnings.catch_warnings():
            moments = importlib.import_module("moments")
    except ImportError as error:
        raise ImportError(
            f"moments-popgen failed to import ({error}); if the unrelated 'moments' package "
            f"is in its way, {remedy}"
        ) from error
    finally:
        logging.root.removeHandler(placeholder)
    if not hasattr(moments, "Spectrum"):
        raise ImportError(f"the unrelated 'moments' package is in the way of moments-popgen; {remedy}")
    return moments
