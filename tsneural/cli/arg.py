"""``tsneural arg``: a dated tree sequence from phased genotypes."""

import argparse
import errno
import functools
from pathlib import Path
from typing import TYPE_CHECKING

from tsneural.cli import outputs, shared
from tsneural.cli.data_options import add_variant_options, variant_options
from tsneural.errors import InputError
from tsneural.files import write_together

if TYPE_CHECKING:
    import tskit

    from tsneural.arg import SizeHistory

HISTORY_SUFFIXES = (".yaml", ".yml", ".csv", ".png", ".pdf", ".svg")


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = shared.add_command(commands, "arg", "Infer a dated tree sequence from phased genotypes.", run)
    parser.add_argument("input", help="a phased VCF, BCF, VCF Zarr or .haps file, or a tree sequence")
    parser.add_argument("output", type=Path, help="the tree sequence to write")
    for flag, name in (("-m", "mutation"), ("-r", "recombination")):
        parser.add_argument(
            flag,
            f"--{name}-rate",
            required=True,
            metavar="RATE",
            help="per base and generation, or a map file",
        )
    add_variant_options(parser)
    parser.add_argument("--samples", help="individuals to use: NAME,NAME,... or a file of names")
    parser.add_argument(
        "--size-history",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also write Ne(t): demes (.yaml), quantiles (.csv) or a plot (.png, .pdf, .svg); repeatable",
    )
    parser.add_argument(
        "--no-density-check",
        dest="check_density",
        action="store_false",
        help="date the trees even if the sites look too sparse for the mutation rate",
    )
    parser.add_argument(
        "--weights", type=Path, help="from 'tsneural train mainspring'; default: the shipped ones"
    )
    parser.add_argument("--device", help="a torch device, such as cuda; default: cpu")
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)


def run(args: argparse.Namespace) -> None:
    for path in args.size_history:
        if path.suffix.lower() not in HISTORY_SUFFIXES:
            raise InputError(
                f"cannot write a size history to {path}; end its name in {', '.join(HISTORY_SUFFIXES)}"
            )
    paths = args.output, *args.size_history
    outputs.check_outputs(args, *paths, kind=".trees")

    from tsneural.arg import infer_arg

    with outputs.claim(args, *paths, kind=".trees") as folder, shared.open_executor(args) as executor:
        ts, fit = infer_arg(
            args.input,
            mutation_rate=args.mutation_rate,
            recombination_rate=args.recombination_rate,
            samples=args.samples,
            **variant_options(args),
            check_density=args.check_density,
            model=args.weights,
            device=args.device,
            num_threads=args.num_threads,
            executor=executor,
            checkpoint=folder,
            progress=args.progress,
            random_seed=args.random_seed,
            return_fit=True,
        )
        write_together({args.output: functools.partial(_write_trees, ts)})
        print(
            f"Wrote {args.output}: {ts.num_samples:,} haplotypes, {ts.num_sites:,} sites, "
            f"{ts.num_trees:,} trees, {ts.num_edges:,} edges; time units: {ts.time_units}."
        )
        print(*fit.record.describe(), sep="\n")
        write_together(
            {path: functools.partial(_write_history, fit.size_history) for path in args.size_history}
        )
    for path in args.size_history:
        print(f"Wrote {path}.")


def _write_trees(ts: tskit.TreeSequence, path: Path) -> None:
    import tskit

    try:
        ts.dump(path)
        tskit.TableCollection.load(path)  # tskit does not notice if its last bytes cannot be written
    except (tskit.TskitException, tskit.FileFormatError, EOFError) as error:
        raise OSError(errno.EIO, "the file was cut short; is the disk full?") from error


def _write_history(history: SizeHistory, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        import demes

        demes.dump(history.to_demes(), path)
    elif suffix == ".csv":
        import numpy as np

        rows = np.column_stack([history.times, *history.quantiles([0.05, 0.25, 0.5, 0.75, 0.95])])
        np.savetxt(path, rows, "%.6g", ",", header="generations,q05,q25,median,q75,q95", comments="")
    else:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6.4, 4), layout="constrained")
        history.plot(figure.add_subplot())
        figure.savefig(path, dpi=150)
