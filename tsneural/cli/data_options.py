"""The options that say how to read a data file."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsneural.data import Observed


def per_deme(number: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return a parser of ``20``, ``20,16`` or ``A=20,B=16``, which gives a number, a list or a dict."""

    def parse(text: str) -> Any:
        items = [item.rpartition("=") for item in text.split(",")]
        names = [name.strip() for name, _, _ in items]
        try:
            values = [number(value) for _, _, value in items]
        except ValueError:
            values = []
        if values and not any(names):
            return values if len(values) > 1 else values[0]
        if values and all(names) and len(set(names)) == len(names):
            return dict(zip(names, values, strict=True))
        raise argparse.ArgumentTypeError(f"expected numbers like 20,16 or A=20,B=16, not {text!r}")

    return parse


def add_variant_options(parser: argparse._ActionsContainer) -> None:
    """Add the options that every reader of variants has."""
    parser.add_argument("--region", help="a contig, or CONTIG:FIRST-LAST")
    parser.add_argument("--mask", metavar="BED", help="intervals to leave out")
    parser.add_argument(
        "--ancestral",
        choices=("given", "ref", "unknown"),
        type=str.lower,
        default="given",
        help="ancestral alleles: given by INFO/AA or the tree sequence (default), REF, or unknown",
    )
    parser.add_argument(
        "--min-allele-count",
        type=int,
        metavar="N",
        help="the least minor allele count that a filter left, or 1 for no filter; default: inspected",
    )
    for flag, meaning in (
        ("--inbred", "each individual is one genome, written as a homozygote"),
        ("--require-reads", "a call of 0/0 without reads is missing"),
        ("--all-sites", "the VCF has a record for every base that was called"),
    ):
        parser.add_argument(
            flag, action=argparse.BooleanOptionalAction, help=f"{meaning}; default: inspected"
        )


def variant_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords for the options of ``add_variant_options``."""
    names = ("region", "mask", "ancestral", "min_allele_count", "inbred", "require_reads", "all_sites")
    return {name: getattr(args, name) for name in names}


def _counts(text: str) -> list[int]:
    try:
        return [int(count) for count in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected counts like 1 or 1,2, not {text!r}") from None


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that ``observed_from`` reads."""
    group = parser.add_argument_group("data")
    group.add_argument("--samples", metavar="TABLE", help="a sample and its deme on each line")
    group.add_argument(
        "--ignore-absent", action="store_true", help="go on without listed samples that the data lack"
    )
    group.add_argument("--pop-ids", metavar="A,B", help="choose and order demes, or name a spectrum's axes")
    group.add_argument(
        "--projection",
        type=per_deme(int),
        metavar="N,N",
        help="genomes to draw from each deme; default: the number that keeps most SNPs",
    )
    group.add_argument(
        "--sample-sizes",
        type=per_deme(int),
        metavar="N,N",
        help="genomes in each deme, if the input does not say",
    )
    add_variant_options(group)
    group.add_argument(
        "--sites",
        metavar="CLASS|BED",
        help="count only synonymous, nonsynonymous or missense SNPs, or a BED file's",
    )
    group.add_argument(
        "--mask-counts", type=_counts, metavar="N,N", help="minor counts to mask; 1 for singletons"
    )
    folding = group.add_mutually_exclusive_group()
    folding.add_argument(
        "--folded", action="store_const", const=True, help="fold; default: unless ancestral states are given"
    )
    folding.add_argument("--unfolded", dest="folded", action="store_const", const=False, help="do not fold")
    group.add_argument(
        "--num-blocks", type=int, metavar="N", help="genomic blocks to keep; default: 20 to 100"
    )


def observed_from(args: argparse.Namespace, data_path: Any, *, keep_masked: bool = False) -> Observed:
    """Read the data as the options ask."""
    from tsneural.data import load_observed

    return load_observed(
        data_path,
        demes_of_samples=args.samples,
        projection=args.projection,
        **variant_options(args),
        sites=args.sites,
        keep_masked=keep_masked,
        mask_counts=args.mask_counts,
        ignore_absent=args.ignore_absent,
        folded=args.folded,
        pop_ids=args.pop_ids,
        sample_sizes=args.sample_sizes,
        num_blocks=args.num_blocks,
        progress=getattr(args, "progress", False),
    )
