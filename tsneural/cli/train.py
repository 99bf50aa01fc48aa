"""``tsneural train``: new weights for one of the networks."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tsneural.cli import outputs, shared
from tsneural.cli.data_options import per_deme

KIND = ".safetensors"


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "train a network; an interrupted run goes on when the command is repeated"
    parent = commands.add_parser("train", help=summary, description=summary)
    networks = parent.add_subparsers(required=True, metavar="NETWORK")
    _add_network(networks, "balance-wheel", "train the network that predicts spectra", run_balance_wheel)
    parser = _add_network(networks, "mainspring", "train the networks that infer genealogies", run_mainspring)
    parser.add_argument(
        "--demes", metavar="MODEL.yaml", help="fine-tune on this demography, at an effort of 0.5"
    )
    parser.add_argument(
        "--samples", type=per_deme(int), metavar="A=20,B=16", help="genomes to simulate; default: 64"
    )
    parser.add_argument("--start", type=Path, metavar="WEIGHTS", help="go on from these weights")
    parser.add_argument(
        "--only", metavar="STAGE", help="train one stage of them again, such as sizes or threading"
    )
    parser.add_argument(
        "--batch-scale",
        type=int,
        metavar="N",
        help="scales the examples in a step; default: 1, or 24 on a GPU",
    )
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="PART",
        help="leave a part out, to measure its worth",
    )


def _add_network(
    networks: argparse._SubParsersAction, name: str, summary: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    parser = shared.add_command(networks, name, summary, run)
    parser.add_argument("output", type=Path, metavar="OUT.safetensors")
    parser.add_argument(
        "--effort",
        type=float,
        help="scales all the work; the shipped weights took 1 (Mainspring) and 4 (Balance Wheel)",
    )
    parser.add_argument("--device", help="a torch device, such as cuda; default: cpu")
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)
    return parser


def run_balance_wheel(args: argparse.Namespace) -> None:
    outputs.check_outputs(args, args.output, kind=KIND)
    from tsneural.sfs.balance_wheel.training import train_balance_wheel

    for case, error in _train(args, train_balance_wheel).items():
        print(f"{case}: median error {error['median']:.2%}, 95th percentile {error['95th percentile']:.2%}")


def run_mainspring(args: argparse.Namespace) -> None:
    outputs.check_outputs(args, args.output, kind=KIND)
    from tsneural.arg.training import train_mainspring

    options = {
        "graph": args.demes,
        "samples": args.samples,
        "start": args.start,
        "only": args.only,
        "batch_scale": args.batch_scale,
        "without": tuple(args.without),
    }
    error = _train(args, train_mainspring, **options)
    print(f"squared error of ln pair times: {error['log_time_mse']:.3f}")
    print(f"coverage of 95% intervals: {error['coverage_of_95']:.1%}")


def _train(args: argparse.Namespace, train: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """Train and save a network, and return its measured error."""
    options |= {
        name: getattr(args, name) for name in ("effort", "random_seed", "device", "num_threads", "progress")
    }
    with outputs.claim(args, args.output, kind=KIND) as folder, shared.open_executor(args) as executor:
        network = train(executor=executor, checkpoint=folder, **options)
        network.save(args.output)
    print(f"Wrote {args.output}. On fresh simulations:")
    return network.info["error"]
