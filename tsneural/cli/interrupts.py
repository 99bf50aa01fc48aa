"""Ctrl-C ends a command soon, with one line.

Inside numba a KeyboardInterrupt can turn into another error or be swallowed, and threads cannot be stopped.
So the line is printed at once, and the process ends even if it has not unwound.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

MESSAGE = "tsneural: interrupted; repeat the command to go on from the work that was finished"
STATUS = 130
SECONDS_TO_UNWIND = 2


@contextlib.contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """For the main thread of a process that the command owns."""
    deadline = threading.Timer(SECONDS_TO_UNWIND, _end)

    def interrupt(*_: object) -> NoReturn:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.write(2, ("\n" * os.isatty(2) + MESSAGE + "\n").encode())
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        deadline.start()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is for a job in the background
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if deadline.is_alive():
            _end()


def _end() -> NoReturn:
    if multiprocessing := sys.modules.get("multiprocessing"):
        for worker in multiprocessing.active_children():
            worker.terminate()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(STATUS)
