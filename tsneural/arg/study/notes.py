"""Warnings about the data, given once for a genome."""

import contextlib
import logging
import re
from collections.abc import Iterator

LOGGERS = ("tsneural.data.contig", "tsneural.data.rate_maps")


class Notes(logging.Filter):
    """Lets each kind of warning through once, and keeps those in ``lines``."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._kinds: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        kind = re.split("[;,] ", record.getMessage())[-1]  # the remedy, or what was done
        if is_new := kind not in self._kinds:
            self._kinds.add(kind)
            self.lines.append(record.getMessage())
        return is_new

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for logger in map(logging.getLogger, LOGGERS):
                logger.addFilter(self)
                stack.callback(logger.removeFilter, self)
            yield
