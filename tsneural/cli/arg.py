"""``tsneural arg``: a dated tree sequence for each contig of phased genotypes."""

import argparse
import errno
import functools
import os
import urllib.parse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsneural.cli import outputs, shared
from tsneural.cli.data_options import add_variant_options, variant_options
from tsneural.cli.study_options import add_study_options, study_options
from tsneural.errors import InputError
from tsneural.files import write_together

if TYPE_CHECKING:
    import tskit

HISTORY_SUFFIXES = (".yaml", ".yml", ".csv", ".png", ".pdf", ".svg")
CONTIG = "{contig}"


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = shared.add_command(commands, "arg", "infer dated tree sequences from phased genotypes", run)
    parser.add_argument("input", help="a phased VCF, BCF, VCF Zarr or .haps file, or a tree sequence")
    parser.add_argument(
        "output",
        type=_output,
        help="the tree sequence to write; for many contigs a folder, or a name with {contig} in it",
    )
    add_study_options(parser, need_rates=True)
    parser.add_argument(
        "--singletons-phased",
        action="store_true",
        help="trust the phase of singletons, as from trios or reads; no statistical phasing knows it",
    )
    add_variant_options(parser)
    parser.add_argument(
        "--size-history",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also write Ne(t): demes (.yaml), quantiles (.csv) or a plot (.png, .pdf, .svg); repeatable",
    )
    parser.add_argument(
        "--ages", type=Path, metavar="FILE.csv", help="also write each mutation's age, with a 95%% interval"
    )
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)


def _output(text: str) -> Path:
    return (
        Path(text, f"{CONTIG}.trees") if text.endswith(("/", os.sep)) or os.path.isdir(text) else Path(text)
    )


def _target(output: Path, contig: str, num_contigs: int) -> Path:
    if CONTIG not in output.name and num_contigs > 1:
        is_file = output.suffix.lower() == ".trees"
        output = output.with_suffix(f".{CONTIG}.trees") if is_file else output / f"{CONTIG}.trees"
    return output.with_name(output.name.replace(CONTIG, urllib.parse.quote(contig or "1", safe="")))


def run(args: argparse.Namespace) -> None:
    for path in args.size_history:
        if path.suffix.lower() not in HISTORY_SUFFIXES:
            raise InputError(
                f"cannot write a size history to {path}; end its name in {', '.join(HISTORY_SUFFIXES)}"
            )
    if args.ages and args.ages.suffix.lower() != ".csv":
        raise InputError(f"cannot write ages to {args.ages}; end its name in .csv")
    extras = [*args.size_history, *filter(None, [args.ages])]
    # Runs on different files or regions may share a folder.
    paths = _target(args.output, f"from {Path(args.input).name} {args.region or ''}", 1), *extras
    outputs.check_outputs(args, *paths, kind=".trees")
    options = study_options(args, args.input) | variant_options(args)
    options["singletons_phased"] = args.singletons_phased
    # A run that failed at a contig goes on without it.
    job = argparse.Namespace(**vars(args) | {"skip_contigs": None})

    with outputs.claim(job, *paths, kind=".trees") as folder, shared.open_executor(args) as executor:
        written = _infer_and_write(args, folder, options | {"executor": executor})
        if args.ages:
            from tsneural.cli.ages_file import write_ages

            write_together({args.ages: functools.partial(write_ages, written)})
        if args.size_history:
            from tsneural.arg import infer_size_history
            from tsneural.cli.history_files import write_histories

            history = infer_size_history(
                written, model=args.weights, device=args.device, random_seed=args.random_seed
            )
            write = functools.partial(write_histories, {"": history}, {}, None)
            write_together(dict.fromkeys(args.size_history, write))
    for path in extras:
        print(f"Wrote {path}.")


def _infer_and_write(args: argparse.Namespace, folder: Path, options: dict[str, Any]) -> list[Path]:
    """The trees wait in ``folder`` until all are there, so that half a genome never passes for a whole."""
    from tsneural.arg import infer_args
    from tsneural.arg.study.notes import Notes

    contigs, reports, notes = list[str](), [], Notes()
    with notes.listening():
        for contig, ts in infer_args(
            args.input, num_threads=args.num_threads, checkpoint=folder, progress=args.progress, **options
        ):
            folder.mkdir(exist_ok=True)
            write_together({folder / f"{len(contigs)}.trees": functools.partial(_write_trees, ts)})
            contigs.append(contig)
            for name in contigs if len(contigs) == 2 else [contig]:  # a second contig renames the first
                outputs.check_outputs(args, _target(args.output, name, len(contigs)), kind=".trees")
            reports.append(_report(ts, notes.lines))
            del ts
    targets = [_target(args.output, contig, len(contigs)) for contig in contigs]
    for index, (target, report) in enumerate(zip(targets, reports, strict=True)):
        target.parent.mkdir(exist_ok=True)
        os.replace(folder / f"{index}.trees", target)
        print(f"Wrote {target}:", report)
    return targets


def _report(ts: tskit.TreeSequence, warned: list[str]) -> str:
    from tsneural.arg.record import Record

    sizes = (
        f"{ts.num_samples:,} haplotypes, {ts.num_sites:,} sites, {ts.num_trees:,} trees, "
        f"{ts.num_edges:,} edges; time units: {ts.time_units}."
    )
    news = [line for line in Record.of(ts).describe() if not line.startswith(tuple(warned))]
    return "\n".join([sizes, *news])


def _write_trees(ts: tskit.TreeSequence, path: Path) -> None:
    import tskit

    try:
        ts.dump(path)
        tskit.TableCollection.load(path)  # tskit does not notice if its last bytes cannot be written
    except (tskit.TskitException, tskit.FileFormatError, EOFError) as error:
        raise OSError(errno.EIO, "the file was cut short; is the disk full?") from error
