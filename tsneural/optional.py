"""Imports that can fail for a reason the user can mend."""

import functools
import importlib
import logging
import warnings
from types import ModuleType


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
