"""``tsneural search``: data in; a ranking of models out, with the best as files to edit and fit again."""

import argparse
import functools
import shlex
import sys
from pathlib import Path

from tsneural.cli import outputs, shared
from tsneural.cli.data_options import add_data_options, observed_from
from tsneural.cli.fit import files_of, print_fit
from tsneural.files import write_together

OUTPUTS = ("ranking.tsv", "ranking.png", "search.json")
# Users give their own inputs such names too, so these do not mark a folder as this command's.
FOR_REFITS = ("model.yaml", "options.yaml", "observed.fs")
OF_THE_BEST = ("fit.json", "fit.png", "expected.fs", "residuals.tsv")
OF_ONE_DEME = "free_form.tsv"
ROWS_SHOWN = 10


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = shared.add_command(commands, "search", "find a model for one, two or three demes", run)
    parser.add_argument("data", help="a spectrum, a tree sequence, or a VCF with --samples")
    parser.add_argument(
        "out_dir", type=Path, help=f"folder for {', '.join(OUTPUTS + FOR_REFITS + OF_THE_BEST)}"
    )
    parser.add_argument(
        "--uL", type=float, help="mutation rate times length; without it, sizes and times are relative"
    )
    parser.add_argument("-m", "--mutation-rate", type=float, help="in place of --uL, for an all-sites VCF")
    parser.add_argument(
        "--fit-ancestral-misid", action="store_true", help="also fit the share of wrong ancestral states"
    )
    parser.add_argument("--bootstraps", metavar="FOLDER", help="resampled spectra, to allow for linkage")
    parser.add_argument(
        "--max-parameters", type=int, metavar="N", help="default: 9, 14 or 20, for one, two or three demes"
    )
    parser.add_argument(
        "--time-budget", type=float, metavar="SECONDS", help="default: until nothing improves"
    )
    parser.add_argument(
        "--max-steps", type=int, metavar="N", help="repeats a search that its time budget ended"
    )
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    names = *OUTPUTS, *FOR_REFITS, *OF_THE_BEST, OF_ONE_DEME
    paths = [args.out_dir / name for name in names]
    outputs.check_outputs(args, *paths)
    data = observed_from(args, args.data)
    from tsneural.data import write_sfs
    from tsneural.sfs.choice import search

    options = (
        "uL mutation_rate fit_ancestral_misid bootstraps max_parameters time_budget max_steps random_seed"
    )
    with outputs.claim(args, *paths) as checkpoint, shared.open_executor(args) as executor:
        ranking = search(
            data,
            **{option: getattr(args, option) for option in options.split()},
            progress=args.progress or sys.stderr.isatty(),
            num_threads=args.num_threads,
            executor=executor,
            checkpoint=checkpoint,
        )
        best = ranking.best
        print(ranking.summary(ROWS_SHOWN), f"\n\nThe best model, {ranking.rows[0].name}:\n", sep="")
        print_fit(best)
        from tsneural.plot.ranking import plot_ranking

        contents = files_of(best)
        contents |= {
            "ranking.tsv": ranking.to_tsv(),
            "ranking.png": functools.partial(plot_ranking(ranking).savefig, dpi=100),
            "search.json": ranking.to_json(),
            "model.yaml": best.to_yaml(),
            "options.yaml": ranking.options_yaml(),
            "observed.fs": functools.partial(write_sfs, best.data),
        }
        if ranking.history is not None:
            contents[OF_ONE_DEME] = ranking.history.to_tsv()
        write_together({path: contents[path.name] for path in paths if path.name in contents})
        if ranking.history is None:
            paths[-1].unlink(missing_ok=True)  # that of the result which --force has replaced
        kept = ["--fit-ancestral-misid"] * args.fit_ancestral_misid
        kept += ["--bootstraps", args.bootstraps] * bool(args.bootstraps)
        command = ["tsneural", "fit", *(str(args.out_dir / name) for name in FOR_REFITS), "refit", *kept]
        print("\nTo edit it and fit again:", shlex.join(command))
