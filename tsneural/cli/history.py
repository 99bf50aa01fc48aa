"""``tsneural history``: the population size through time, from trees or variants."""

import argparse
import functools
import math
from pathlib import Path
from typing import Any

from tsneural.cli import outputs, shared
from tsneural.cli.data_options import add_variant_options, variant_options
from tsneural.cli.study_options import add_study_options, study_options
from tsneural.errors import InputError, positive_number
from tsneural.files import write_together

OUTPUTS = ("history.yaml", "history.csv", "history.png", "cross_coalescence.csv")
ROWS_PRINTED = 7


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = shared.add_command(commands, "history", "infer the population size through time", run)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="input",
        help="trees from 'tsneural arg', or a folder of them; or, with -m and -r, variants of any phase",
    )
    parser.add_argument("out_dir", type=Path, help=f"folder for {', '.join(OUTPUTS)}")
    add_study_options(parser, need_rates=False)
    parser.add_argument("--pop-ids", metavar="A,B", help="the populations; default: each that is named")
    parser.add_argument("--pooled", action="store_true", help="take all samples as one population")
    parser.add_argument("-g", "--generation-time", type=float, metavar="YEARS", help="to give times in years")
    add_variant_options(parser)
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)


def run(args: argparse.Namespace) -> None:
    paths = [args.out_dir / name for name in OUTPUTS]
    outputs.check_outputs(args, *paths)
    if args.generation_time is not None:
        positive_number("--generation-time", args.generation_time)
    if args.scheduler:
        raise InputError("a history takes a minute or two on this machine's cores; leave out --scheduler")
    if args.pooled and args.pop_ids:
        raise InputError("--pooled and --pop-ids contradict each other; give one")
    inputs = [each for name in args.inputs for each in sorted(Path(name).glob("*.trees")) or [name]]
    options = study_options(args, inputs[0]) | variant_options(args)
    del options["ancestral"]  # the spectrum is folded

    from tsneural.arg import infer_size_history
    from tsneural.cli.history_files import write_cross_coalescence, write_histories

    with outputs.claim(args, *paths):
        names = None if args.pooled else _populations(args, inputs[0], options)
        result = infer_size_history(
            inputs,
            population=names,
            num_threads=args.num_threads,
            progress=args.progress,
            random_seed=args.random_seed,
            **options,
        )
        histories, between = (result, result.between) if names else ({"": result}, {})
        _print_summary(histories, between, args.generation_time)
        writers = dict.fromkeys(
            paths[:3], functools.partial(write_histories, histories, between, args.generation_time)
        )
        if between:
            writers[paths[3]] = functools.partial(write_cross_coalescence, between, args.generation_time)
        write_together(writers)
        if not between:
            paths[3].unlink(missing_ok=True)  # of the run that --force replaces
    print(f"Wrote {', '.join(path.name for path in writers)} in {args.out_dir}.")


def _populations(args: argparse.Namespace, first: Any, options: dict[str, Any]) -> list[str] | None:
    from tsneural.data.variants.samples import choose_individuals, group_individuals
    from tsneural.data.variants.sources import open_source

    if args.pop_ids:
        return [name.strip() for name in args.pop_ids.split(",") if name.strip()]
    source = open_source(first)
    chosen = set(choose_individuals(source, options.get("samples")))
    groups = group_individuals(source, options.get("demes_of_samples"), None)[0]
    return [group.deme for group in groups if group.deme and chosen.intersection(group.individuals)] or None


def _print_summary(histories: Any, between: Any, generation_time: float | None) -> None:
    import numpy as np

    from tsneural.inference.size_history import in_units

    for name, history in histories.items():
        print(*[f"Population {name}:"] * bool(name), *history.notes, sep="\n")
        generations = np.geomspace(history.times[1], history.times[-2], ROWS_PRINTED)
        times, units = in_units(generations, generation_time)
        print(f"{units + ' ago':>16}  {'individuals':>12}  90% band")
        for time, low, median, high in zip(times, *history.quantiles(times=generations), strict=True):
            print(f"{time:16,.0f}  {median:12,.0f}  {low:,.0f} to {high:,.0f}")
    for (first, second), cross in between.items():
        time, units = in_units(np.array(cross.half_time), generation_time)
        when = (
            "does not cross 0.5"
            if math.isnan(time)
            else f"is 0.5 about {float(f'{time:.2g}'):,.0f} {units} ago"
        )
        print(f"The relative cross-coalescence rate of {first} and {second} {when}.")
    print(f"Random seed: {history.random_seed}.")
