"""``tsneural fit``: a demes model and a spectrum in, the fitted model out."""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tsneural.cli import outputs, shared
from tsneural.cli.data_options import add_data_options, observed_from
from tsneural.errors import InputError, positive_number
from tsneural.files import write_together

if TYPE_CHECKING:
    from tsneural.sfs.fitting import Fit

OUTPUTS = ("best.yaml", "fit.json", "fit.png", "expected.fs", "residuals.tsv")


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = shared.add_command(commands, "fit", "fit a demes model to a frequency spectrum", run)
    parser.add_argument("model", help="demes YAML, whose values are the first guess")
    parser.add_argument("options", help="the parameters to fit, in moments' options format")
    parser.add_argument("data", help="a spectrum, a tree sequence, or a VCF with --samples")
    parser.add_argument("out_dir", type=Path, help=f"folder for {', '.join(OUTPUTS)}")
    parser.add_argument(
        "--uL", type=float, help="mutation rate times length; without it, sizes and times are relative"
    )
    parser.add_argument("-m", "--mutation-rate", type=float, help="in place of --uL, for an all-sites VCF")
    shared.add_fixed_option(parser)
    parser.add_argument(
        "--fit-ancestral-misid", action="store_true", help="also fit the share of wrong ancestral states"
    )
    parser.add_argument("--misid-guess", type=float, default=0.02, metavar="P", help="default: %(default)s")
    parser.add_argument(
        "--locus-classes",
        metavar="WHAT",
        help="fit a second class of loci that differs in this: migration, size or parameters, with commas",
    )
    parser.add_argument(
        "--derived", action="store_true", help="also give migrants per generation, with intervals"
    )
    parser.add_argument(
        "-g", "--generation-time", type=float, metavar="YEARS", help="as --derived, and times in years"
    )
    parser.add_argument(
        "--bootstraps", metavar="FOLDER", help="resampled spectra, for Godambe's standard errors"
    )
    parser.add_argument(
        "--num-starts", type=int, metavar="N", help="default: until the best optimum is found three times"
    )
    parser.add_argument(
        "--screen",
        choices=("solver", "neural"),
        help="pick each start from many candidates with this engine",
    )
    parser.add_argument(
        "--max-iterations", type=int, default=200, metavar="N", help="of each start; default: %(default)s"
    )
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    paths = [args.out_dir / name for name in OUTPUTS]
    outputs.check_outputs(args, *paths)
    from tsneural.demography import Model

    model, data = Model(args.model, args.options), observed_from(args, args.data)
    if args.generation_time is not None:  # refused now, and not after the fit
        positive_number("--generation-time", args.generation_time)
        if not (args.uL or args.mutation_rate or model.uL):
            raise InputError("without uL times are only relative, so they have no years; give --uL too")
    from tsneural.sfs.fitting import fit

    with outputs.claim(args, *paths) as checkpoint, shared.open_executor(args) as executor:
        result = fit(
            model,
            data,
            uL=args.uL,
            mutation_rate=args.mutation_rate,
            fixed=args.fixed,
            fit_ancestral_misid=args.fit_ancestral_misid,
            misid_guess=args.misid_guess,
            locus_classes=args.locus_classes,
            bootstraps=args.bootstraps,
            num_starts=args.num_starts,
            screen=args.screen,
            max_iterations=args.max_iterations,
            random_seed=args.random_seed,
            progress=args.progress or sys.stderr.isatty(),
            num_threads=args.num_threads,
            executor=executor,
            checkpoint=checkpoint,
        )
        print_fit(result)
        files = files_of(result)
        if args.derived or args.generation_time is not None:
            derived = result.derived(generation_time=args.generation_time)
            print(f"\n{derived}")
            files["fit.json"] = result.to_json(derived)
        write_together({args.out_dir / name: content for name, content in files.items()})


def files_of(result: Fit) -> dict[str, str | Callable[[Path], object]]:
    """Return each output's text, or a function that writes it."""
    from tsneural.data import write_sfs
    from tsneural.plot.fit import plot_fit  # takes longer to load than most fits take
    from tsneural.sfs.fitting.checks.simulation import shaped_like

    return {
        "best.yaml": result.to_yaml(),
        "fit.json": result.to_json(),
        "fit.png": functools.partial(plot_fit(result).savefig, dpi=100),
        "expected.fs": functools.partial(write_sfs, shaped_like(result.data, result.expected)),
        "residuals.tsv": result.residuals_tsv(),
    }


def print_fit(result: Fit) -> None:
    if result.data.polarisation:
        print(result.data.polarisation)
    for reason, count in result.data.skipped.items():
        print(f"skipped {count:,} records: {reason}")
    print(result.summary(), flush=True)
