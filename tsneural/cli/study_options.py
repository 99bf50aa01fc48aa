"""The options that ``arg`` and ``history`` share."""

import argparse
import os
from pathlib import Path
from typing import Any


def add_study_options(parser: argparse.ArgumentParser, *, need_rates: bool) -> None:
    for flag, name in (("-m", "mutation"), ("-r", "recombination")):
        parser.add_argument(
            flag,
            f"--{name}-rate",
            required=need_rates,
            metavar="RATE",
            help="per base and generation, or a map file, in whose name {contig} stands for each contig",
        )
    parser.add_argument(
        "--samples",
        help="individuals to use: NAME,NAME,..., a file of names, or a table of names and populations",
    )
    parser.add_argument("--skip-contigs", metavar="X,Y", help="contigs to leave out")
    parser.add_argument(
        "--ploidy", type=float, metavar="N", help="genomes per individual, for Ne; default: as called"
    )
    parser.add_argument(
        "--no-density-check",
        dest="check_density",
        action="store_false",
        help="give dates even if the sites look too sparse for the mutation rate",
    )
    parser.add_argument(
        "--weights", type=Path, help="from 'tsneural train mainspring'; default: the shipped ones"
    )
    parser.add_argument("--device", help="a torch device, such as cuda; default: cpu")


def study_options(args: argparse.Namespace, first_input: Any) -> dict[str, Any]:
    """Return the keywords for the options of ``add_study_options``."""
    names = ("mutation_rate", "recombination_rate", "skip_contigs", "ploidy", "check_density", "device")
    options = {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}
    is_table = os.path.isfile(args.samples or "") and _is_table(args.samples, first_input)
    return options | {"model": args.weights, "demes_of_samples" if is_table else "samples": args.samples}


def _is_table(path: str, source: Any) -> bool:
    """Whether a row that names a sample holds anything else."""
    from tsneural.data.tables import Table
    from tsneural.data.variants.sources import open_source

    known = {"", *open_source(source).individuals}
    for _, cells in Table(path, min_columns=1):
        words = cells if known.intersection(filter(None, cells)) else cells[0].split()
        if known.intersection(filter(None, words)) and not known.issuperset(words):
            return True
    return False
