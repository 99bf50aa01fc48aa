"""Options that the subcommands share."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

from tsneural.errors import InputError
from tsneural.optional import import_extra

SCHEDULER_TIMEOUT_SECONDS = 10


def add_command(
    commands: argparse._SubParsersAction, name: str, summary: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    """Add a subcommand, with the options that every one has."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    parser.add_argument("-v", "--verbose", action="count", default=0, help="log more; may be repeated")
    parser.add_argument(
        "-f", "--force", action="store_true", help="overwrite earlier output of the same kind"
    )
    return parser


def add_seed_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--random-seed", type=int, help="default: drawn, and recorded in the output")


def add_fixed_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fixed",
        action=_FixAction,
        metavar="NAME=VALUE",
        help="hold a parameter at a value; may be repeated",
    )


class _FixAction(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, text: Any, _: Any = None
    ) -> None:
        args.fixed = dict(args.fixed or {})
        for item in text.split(","):
            name, _, value = item.rpartition("=")
            try:
                args.fixed[name.strip()] = float(value if name else "")
            except ValueError:
                parser.error(f"--fixed takes NAME=VALUE, not {item!r}")


def add_parallel_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-p", "--progress", action="store_true", help="show a progress bar")
    parser.add_argument("-t", "--num-threads", type=int, help="default: all cores")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the tasks on this Dask scheduler")


@contextlib.contextmanager
def open_executor(args: argparse.Namespace) -> Iterator[Executor | None]:
    """Yield the Dask cluster named by ``--scheduler``, or None for the local cores."""
    if args.scheduler is None:
        yield None
        return
    distributed = import_extra("distributed", extra="dask")
    try:
        client = distributed.Client(args.scheduler, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {args.scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False)
