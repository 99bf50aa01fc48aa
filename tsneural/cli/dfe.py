"""``tsneural dfe``: a demography and the spectrum of selected sites in, their fitness effects out."""

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsneural.cli import outputs, shared
from tsneural.cli.data_options import add_data_options, observed_from
from tsneural.cli.fit import print_fit
from tsneural.errors import InputError
from tsneural.files import write_together

if TYPE_CHECKING:
    from tsneural.demography import Model
    from tsneural.sfs.fitting import Fit

OUTPUTS = ("dfe.json", "dfe.png", "demography.yaml", "residuals.tsv")


def _edges(text: str) -> list[float]:
    try:
        return [float(edge) for edge in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected edges like 1,10,100, not {text!r}") from None


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = shared.add_command(commands, "dfe", "fit a distribution of fitness effects", run)
    parser.add_argument("model", help="demes YAML with absolute sizes, such as best.yaml of a fit with --uL")
    parser.add_argument("data", help="the selected sites: a spectrum, or a VCF with --samples and --sites")
    parser.add_argument("out_dir", type=Path, help=f"folder for {', '.join(OUTPUTS)}")
    parser.add_argument("--uL", type=float, required=True, help="mutation rate times selected sites' length")
    parser.add_argument(
        "--distribution",
        choices=("gamma", "lognormal", "exponential", "discrete"),
        type=str.lower,
        default="gamma",
        help="of deleterious effects; default: %(default)s",
    )
    parser.add_argument("--bins", type=_edges, metavar="X,X", help="edges in 2Ns; default: 0.1,1,10,100")
    parser.add_argument("--dominance", type=float, metavar="H", help="from 0 (recessive) to 1; default: 0.5")
    for flag, meaning in (
        ("--neutral", "a neutral share"),
        ("--beneficial", "a beneficial share and its advantage"),
        ("--fit-dominance", "the dominance"),
        ("--correlated", "the correlation of effects between two demes"),
    ):
        parser.add_argument(flag, action="store_true", help=f"also fit {meaning}")
    parser.add_argument(
        "--fit-ancestral-misid", action="store_true", help="also fit the share of wrong ancestral states"
    )
    parser.add_argument("--reference-size", type=float, metavar="N", help="of 2Ns; default: the root's size")
    shared.add_fixed_option(parser)
    parser.add_argument("--bootstraps", metavar="FOLDER", help="resampled spectra of the selected sites")
    parser.add_argument("--num-starts", type=int, metavar="N", help="default: three for each parameter")
    group = parser.add_argument_group("fitting the demography first, to carry its uncertainty")
    group.add_argument("--options", metavar="YAML", help="the model's parameters, as for tsneural fit")
    group.add_argument("--neutral-data", metavar="DATA", help="the neutral sites, if in another file")
    group.add_argument("--neutral-sites", metavar="CLASS|BED", help="their --sites, such as synonymous")
    group.add_argument("--neutral-uL", type=float, metavar="UL", help="their uL; default: the options'")
    group.add_argument("--neutral-bootstraps", metavar="FOLDER", help="their resampled spectra")
    shared.add_seed_option(parser)
    shared.add_parallel_options(parser)
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    paths = [args.out_dir / name for name in OUTPUTS]
    outputs.check_outputs(args, *paths)
    model = _model_to_fit(args)
    data = observed_from(args, args.data)
    from tsneural.sfs.dfe import fit_dfe

    with outputs.claim(args, *paths) as checkpoint, shared.open_executor(args) as executor:
        common = {name: getattr(args, name) for name in ("random_seed", "progress", "num_threads")}
        common["executor"] = executor
        demography = _fit_demography(args, model, checkpoint, common) if model else args.model
        result = fit_dfe(
            demography,
            data,
            uL=args.uL,
            distribution=args.distribution,
            bins=args.bins,
            neutral=args.neutral,
            beneficial=args.beneficial,
            h=args.dominance,
            fit_dominance=args.fit_dominance,
            correlated=args.correlated,
            reference_size=args.reference_size,
            fixed=args.fixed,
            fit_ancestral_misid=args.fit_ancestral_misid,
            bootstraps=args.bootstraps,
            num_starts=args.num_starts,
            **common,
        )
        print_fit(result)
        from tsneural.plot.dfe import plot_dfe  # takes longer to load than the fit takes

        figure = functools.partial(plot_dfe(result).savefig, dpi=100)
        contents = result.to_json(), figure, result.to_yaml(), result.residuals_tsv()
        write_together(dict(zip(paths, contents, strict=True)))


def _model_to_fit(args: argparse.Namespace) -> Model | None:
    """Return the demography's model if the options ask for its fit, once they are found complete."""
    sites = args.neutral_data or args.neutral_sites
    if not (args.options or sites or args.neutral_bootstraps or args.neutral_uL is not None):
        return None
    if not (args.options and sites):
        raise InputError("to fit the demography too, give --options, and --neutral-sites or --neutral-data")
    if (args.neutral_data or args.data, args.neutral_sites) == (args.data, args.sites):
        raise InputError("the neutral and the selected sites are the same; give --neutral-sites and --sites")
    if not args.neutral_data and not args.sites:
        raise InputError("the neutral sites would count as selected too; name the selected ones with --sites")
    from tsneural.demography import Model

    model = Model(args.model, args.options)
    if args.neutral_uL is None and model.uL is None:
        raise InputError("the demography needs absolute sizes; give the neutral sites' uL with --neutral-uL")
    return model


def _fit_demography(args: argparse.Namespace, model: Model, checkpoint: Path, common: dict[str, Any]) -> Fit:
    from tsneural.sfs.fitting import fit

    neutral = argparse.Namespace(**vars(args) | {"sites": args.neutral_sites})
    result = fit(
        model,
        observed_from(neutral, args.neutral_data or args.data),
        uL=args.neutral_uL,
        fit_ancestral_misid=args.fit_ancestral_misid,
        bootstraps=args.neutral_bootstraps,
        checkpoint=checkpoint,
        **common,
    )
    print_fit(result)
    print()
    return result
