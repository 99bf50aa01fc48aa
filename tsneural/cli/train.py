"""``tsneural train``: new weights for one of the networks."""

import argparse
from pathlib import Path

from tsneural.cli import shared
from tsneural.cli.data_options import per_deme
from tsneural.files import atomic_path
from tsneural.seeds import resolve_seed


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "Train a network. An interrupted run goes on when the command is repeated."
    networks = commands.add_parser("train", help=summary, description=summary).add_subparsers(
        required=True, metavar="NETWORK"
    )
    parser = shared.add_command(
        networks, "mainspring", "Train the networks that infer genealogies.", run_mainspring
    )
    _add_training_options(parser)
    parser.add_argument("--demes", metavar="MODEL.yaml", help="fine-tune on this demography")
    parser.add_argument(
        "--samples", type=per_deme(int), metavar="A=20,B=16", help="genomes to simulate; default: 64"
    )
    parser.add_argument("--start", type=Path, metavar="WEIGHTS", help="go on from these weights")
    parser.add_argument("--effort", type=float, help="scales all the work; default: 1, or 0.2 to fine-tune")
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="PART",
        help="leave a part out, to measure its worth",
    )


def _add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", type=Path, metavar="OUT.safetensors")
    parser.add_argument("--device", help="a torch device, such as cuda; default: cpu")
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)


def _lasting_seed(args: argparse.Namespace, folder: Path) -> int:
    """The seed given, or else one that is drawn once and kept for a run that resumes."""
    if args.random_seed is not None:
        return resolve_seed(args.random_seed)
    note = folder / "seed"
    if not note.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_path(note) as partial:
            partial.write_text(str(resolve_seed(None)))
    return int(note.read_text())


def run_mainspring(args: argparse.Namespace) -> None:
    shared.check_outputs(args, args.output)

    from tsneural.arg.training import train_mainspring

    with shared.open_executor(args) as executor, shared.resume_folder(args.output) as folder:
        model = train_mainspring(
            graph=args.demes,
            samples=args.samples,
            start=args.start,
            effort=args.effort,
            without=tuple(args.without),
            random_seed=_lasting_seed(args, folder),
            device=args.device,
            num_threads=args.num_threads,
            executor=executor,
            checkpoint=folder,
            progress=args.progress,
        )
        model.save(args.output)
    error = model.info["error"]
    print(
        f"Wrote {args.output}. On fresh simulations the squared error of ln pair times is "
        f"{error['log_time_mse']:.3f}, and 95% intervals cover {error['coverage_of_95']:.0%}."
    )
