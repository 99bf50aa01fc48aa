"""``tsneural sfs``: write the spectrum of variants, or the one that a demes graph predicts."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tsneural.cli import outputs, shared
from tsneural.cli.data_options import add_data_options, observed_from, per_deme
from tsneural.errors import InputError

if TYPE_CHECKING:
    from tsneural.data import Observed

GRAPH_SUFFIXES = (".yaml", ".yml", ".json")
COEFFICIENTS = {"gamma": "gamma", "s": "s", "dominance": "h", "inbreeding": "inbreeding"}  # and keywords
GRAPH_OPTIONS = ("sample_times", "theta", "uL", "engine", *COEFFICIENTS)
VARIANT_OPTIONS = (
    "samples",
    "projection",
    "region",
    "mask",
    "num_blocks",
    "sites",
    "min_allele_count",
    "inbred",
    "require_reads",
    "all_sites",
)


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = shared.add_command(commands, "sfs", "write an observed or an expected frequency spectrum", run)
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="VCF, BCF, VCF Zarr or .haps files, a tree sequence, a SNP table, a spectrum, or a demes YAML",
    )
    parser.add_argument("output", type=Path, metavar="OUT.fs")
    parser.add_argument("-p", "--progress", action="store_true", help="count the SNPs read")
    add_data_options(parser)
    graph = parser.add_argument_group("expected spectrum of a demes graph, with --sample-sizes A=20,B=16")
    graph.add_argument(
        "--sample-times", type=per_deme(float), metavar="A=T", help="in the graph's time units"
    )
    scale = graph.add_mutually_exclusive_group()
    scale.add_argument("--theta", type=float, help="default: 1")
    scale.add_argument("--uL", type=float, help="mutation rate times sequence length")
    graph.add_argument("--engine", choices=("solver", "neural"), help="default: solver")
    selection = parser.add_argument_group(
        "selection and inbreeding in a demes graph", "each is a number, or by deme as in _default=-5,B=2"
    )
    strength, numbers = selection.add_mutually_exclusive_group(), per_deme(float)
    strength.add_argument(
        "--s", type=numbers, help="fitnesses are 1, 1 + 2hs and 1 + 2s; negative is harmful"
    )
    strength.add_argument("--gamma", type=numbers, help="2Ns, with N the size of the root")
    selection.add_argument("--dominance", type=numbers, metavar="H", help="default: 0.5")
    selection.add_argument("--inbreeding", type=numbers, metavar="F", help="of the samples, from 0 to 1")


def run(args: argparse.Namespace) -> None:
    from tsneural.data import write_sfs

    outputs.check_outputs(args, args.output, kind=".fs")
    first, *others = args.inputs
    if first.suffix.lower() in GRAPH_SUFFIXES and not others:
        _refuse(args, VARIANT_OPTIONS, "a demes graph")
        observed = _expected(args, first)
    else:
        _refuse(args, GRAPH_OPTIONS, "observed data")
        observed = observed_from(args, args.inputs if others else first, keep_masked=True)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    write_sfs(observed, args.output, overwrite=args.force)
    print(f"{args.output}: {_summary(observed)}")


def _refuse(args: argparse.Namespace, options: tuple[str, ...], kind: str) -> None:
    for option in options:
        if getattr(args, option) is not None:
            raise InputError(f"--{option.replace('_', '-')} does not apply to {kind}; leave it out")


def _expected(args: argparse.Namespace, path: Path) -> Observed:
    import tsneural
    from tsneural.data import load_observed
    from tsneural.data.spectra.observed import parse_pop_ids, parse_sizes

    sizes, times = args.sample_sizes, {} if args.sample_times is None else args.sample_times
    demes = parse_pop_ids(args.pop_ids) or (tuple(sizes) if isinstance(sizes, dict) else ())
    if not demes or sizes is None:
        raise InputError("say how many genomes to sample from which demes, as in --sample-sizes A=20,B=16")
    if not isinstance(times, dict) or not set(times) <= set(demes):
        raise InputError("name a sampled deme for each sample time, as in --sample-times A=1000")
    samples = dict(zip(demes, parse_sizes("--sample-sizes", sizes, demes, len(demes)), strict=True))
    options = {keyword: getattr(args, option) for option, keyword in COEFFICIENTS.items()}
    for option, keyword in COEFFICIENTS.items():
        # Ancestral demes have coefficients too, so no order is implied.
        if isinstance(options[keyword], list):
            raise InputError(f"give one number, or name the demes, as in --{option} A=0.1,B=0.2")
    options |= {"theta": args.theta, "uL": args.uL, "sample_times": times, "engine": args.engine or "solver"}
    spectrum = tsneural.expected_sfs(path, samples, **options)
    observed = load_observed(
        spectrum, folded=args.folded, mask_counts=args.mask_counts, min_allele_count=1, inbred=False
    )
    return replace(observed, polarisation=f"expected under {path.name}")


def _summary(observed: Observed) -> str:
    names = observed.pop_ids or ("",) * observed.values.ndim
    axes = " x ".join(
        f"{name} {size}".strip() for name, size in zip(names, observed.sample_sizes, strict=True)
    )
    folding = "folded" if observed.folded else "unfolded"
    lines = [f"{axes} genomes, {folding}, {observed.values[~observed.mask].sum():,.7g} variable sites"]
    if observed.polarisation:
        lines.append(observed.polarisation)
    if observed.sample_times:
        lines.append(f"sampled {', '.join(f'{time:g}' for time in observed.sample_times)} generations ago")
    lines += [f"skipped, {reason}: {count:,}" for reason, count in observed.skipped.items()]
    if observed.retained_fraction < 1:
        lines.append(f"fraction of the sequence retained: {observed.retained_fraction:.4f}")
    if observed.sequence_length:
        lines.append(f"sequence length: {observed.sequence_length:,.0f} bases")
    if observed.blocks is not None:
        lines.append(f"{len(observed.blocks)} genomic blocks kept for standard errors")
    return "\n  ".join(lines)
