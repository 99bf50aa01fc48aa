"""``tsneural svgd``: a demes model and tree sequences in, the posterior of its parameters out."""

import argparse
import functools
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsneural.cli import outputs, shared
from tsneural.errors import InputError
from tsneural.files import as_text, write_together

if TYPE_CHECKING:
    from tsneural.inference import Posterior

# The graph takes one of the first two names, by the verdict.
OUTPUTS = ("best.yaml", "rejected.yaml", "posterior.json", "draws.tsv", "posterior.png", "predictive.png")
MODEL_SUFFIXES = (".yaml", ".yml", ".json")


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = shared.add_command(
        commands, "svgd", "fit a demes model to a tree sequence's coalescence times", run
    )
    parser.usage = "%(prog)s [options] [MODEL.yaml [OPTIONS.yaml]] INPUT.trees [INPUT.trees ...] OUT_DIR"
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a demes model, the parameters to fit in moments' options format, and unlinked tree sequences. "
        "Without options every number is free; without a model it is the one that msprime recorded",
    )
    parser.add_argument(
        "out_dir",
        type=Path,
        metavar="OUT_DIR",
        help=f"folder for best.yaml (rejected.yaml if the fit fails its check), {', '.join(OUTPUTS[2:])}",
    )
    parser.add_argument("--samples", metavar="TABLE", help="a sample and its deme on each line")
    parser.add_argument("--pop-ids", metavar="A,B", help="use only the samples of these demes")
    shared.add_fixed_option(parser)
    parser.add_argument("--ploidy", type=float, help="default: as the trees record, or 2")
    parser.add_argument("--num-blocks", type=int, metavar="N", help="for linkage; default: 20, more if long")
    calibration = parser.add_mutually_exclusive_group()
    calibration.add_argument("--no-calibration", action="store_true", help="take inferred times as true")
    calibration.add_argument(
        "--calibration-length",
        type=float,
        metavar="BASES",
        help="simulated to measure Mainspring's bias; default: twice the input, up to 400,000 sites",
    )
    parser.add_argument(
        "--max-haplotypes",
        type=int,
        metavar="N",
        help="of Mainspring's trees to fit and simulate; default: 100",
    )
    parser.add_argument("--n-particles", type=int, metavar="N", help="default: 64")
    parser.add_argument("--n-iterations", type=int, metavar="N", help="default: until the particles settle")
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)


def run(args: argparse.Namespace) -> None:
    paths = [args.out_dir / name for name in OUTPUTS]
    outputs.check_outputs(args, *paths)
    from tsneural.demography import Model
    from tsneural.treefit import Calibration, fit_coalescent
    from tsneural.treefit.tree_data import load_all

    documents = [path for path in args.inputs[:2] if _is_document(path)]
    if documents != args.inputs[: len(documents)] or documents == args.inputs:
        raise InputError("give the model, then its options, then the tree sequences, then the output folder")
    model = Model(*documents) if len(documents) == 2 else documents[0] if documents else None
    trees = load_all(args.inputs[len(documents) :])
    calibration: Calibration | bool = not args.no_calibration
    if args.calibration_length is not None or args.max_haplotypes is not None:
        if args.no_calibration:
            raise InputError("--no-calibration fits all haplotypes; leave out --max-haplotypes")
        calibration = Calibration.of_mainspring(
            *trees, length=args.calibration_length, max_haplotypes=args.max_haplotypes
        )
    with outputs.claim(args, *paths) as checkpoint, shared.open_executor(args) as executor:
        posterior = fit_coalescent(
            model,
            trees,
            demes_of_samples=args.samples,
            pop_ids=args.pop_ids and [name.strip() for name in args.pop_ids.split(",")],
            ploidy=args.ploidy,
            num_blocks=args.num_blocks,
            calibration=calibration,
            fixed=args.fixed,
            n_particles=args.n_particles,
            n_iterations=args.n_iterations,
            random_seed=args.random_seed,
            progress=args.progress or sys.stderr.isatty(),
            num_threads=args.num_threads,
            executor=executor,
            checkpoint=checkpoint,
        )
        print(posterior.summary())
        graph, outdated = paths[:2] if posterior.converged else paths[1::-1]
        _write(posterior, [graph, *paths[2:]])
        outdated.unlink(missing_ok=True)
    if not posterior.converged:
        raise InputError(f"the fit failed its check, so its graph is {graph}: {posterior.failures[0]}")


def _is_document(path: str) -> bool:
    return path.lower().removesuffix(".gz").removesuffix(".txt").endswith(MODEL_SUFFIXES)


def _write(posterior: Posterior, paths: list[Path]) -> None:
    import matplotlib.pyplot as plt
    import numpy as np

    assert posterior.model is not None
    figures = posterior.plot_posterior(), posterior.plot_predictive()
    layout: dict[str, Any] = {
        "fmt": "%.8g",
        "delimiter": "\t",
        "header": "\t".join(as_text(" ".join(name.split())) for name in posterior.names),
        "comments": "",
    }
    contents: tuple[Any, ...] = (
        posterior.model.to_yaml(posterior.central_values()),
        json.dumps(posterior.as_dict(), indent=2) + "\n",
        functools.partial(np.savetxt, X=posterior.draws, encoding="utf-8", **layout),
        *(functools.partial(figure.savefig, dpi=100) for figure in figures),
    )
    write_together(dict(zip(paths, contents, strict=True)))
    for figure in figures:
        plt.close(figure)
