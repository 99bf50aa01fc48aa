"""The ``tsneural`` command. Subcommands import their engines only when they run."""

import argparse
import gc
import io
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

from tsneural.cli import arg, dfe, fit, history, interrupts, search, sfs, svgd, train
from tsneural.errors import InputError
from tsneural.version import __version__

COMMANDS = (fit, search, dfe, sfs, arg, history, svgd, train)
OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def run_process() -> NoReturn:
    """Be the whole process. Searching the libraries' objects for garbage would take a third of its time."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    with interrupts.ending_on_interrupt():
        status = main()
    gc.freeze()  # spares the collections at exit
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand and return the exit status."""
    parser = _Parser(prog="tsneural", description="Demographic fits, genealogies and posteriors.")
    parser.add_argument("-V", "--version", action="version", version=f"tsneural {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        module.add_parser(commands)
    parser.set_defaults(result_names={name for module in COMMANDS for name in getattr(module, "OUTPUTS", ())})
    args = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name must not cost a finished result
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tsneural").setLevel(max(logging.WARNING - 10 * args.verbose, logging.DEBUG))
    try:
        args.run(args)
    except (InputError, ImportError, OSError) as error:
        cause = (
            f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        )
        print("tsneural: error:", " ".join(str(cause).split()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(interrupts.MESSAGE, file=sys.stderr)
        return interrupts.STATUS
    return 0
