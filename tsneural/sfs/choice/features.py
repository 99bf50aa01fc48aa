"""What a built model says, in words, and what several agree on."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsneural.sfs.choice.outline import ROOT_SIZE, Branch, Era, Link, Outline

GENE_FLOW, EXPANSION, DECLINE = "gene flow", "an expansion of", "a decline of"
NEARLY_ALL = 0.8

Claim = tuple[str, ...]  # a feature, after the broader ones that it implies


class Consensus(NamedTuple):
    """Features by what the near-best models make of them. See ``Ranking``."""

    shared: list[str]
    undecided: list[str]
    unneeded: list[str]


def describe(outline: Outline) -> str:
    """Return a line that tells a model from its neighbours."""
    parts = list(_origins(outline))
    for branch in outline.branches:
        shapes = [_shape(era, j) for j, era in enumerate(branch.eras)]
        if shapes != ["flat"] or len(outline.branches) == 1:
            parts.append(f"{branch.name}: {', '.join(shapes)}")
    for link in outline.links:
        is_mutual = _mirror(link) in outline.links
        if not is_mutual or link.source < link.dest:
            period = {(0, 0): "", (1, 0): " late", (0, 1): " early", (1, 1): " for a time"}
            arrow = "<->" if is_mutual else "->"
            parts.append(
                f"{link.source}{arrow}{link.dest}{period[bool(link.start_time), bool(link.end_time)]}"
            )
    parts += [f"pulse {burst.source}->{burst.dest}" for burst in outline.bursts]
    return "; ".join(parts + ["no gene flow"] * (len(outline.branches) > 1 and not outline.has_gene_flow))


def features(outline: Outline) -> list[Claim]:
    """Return the claims that a fitted model makes."""
    claims: list[Claim] = [(origin,) for origin in _origins(outline)]
    claims += [(GENE_FLOW,)] * outline.has_gene_flow
    for a, b in outline.pairs():
        claims += _exchanges(outline, a, b)
    for branch in outline.branches:
        claims += _changes(outline, branch)
    return list(dict.fromkeys(claim[:i] for claim in claims for i in range(1, len(claim) + 1)))


def consensus(
    near: Sequence[tuple[float, Outline]], others: Sequence[Outline], *, exhaustive: bool
) -> Consensus:
    """Sort the claims of the near-best models, which come with their AICs.

    Unless the models came from an ``exhaustive`` search, a shared claim counts only if one of them put it to
    the test. Isolation, say, tells nothing of the direction of gene flow.
    """
    claims = [features(outline) for _, outline in near]
    tried = [{(), *each} for each in (*claims, *map(features, others))]

    def is_padded(i: int) -> bool:
        """Any event too slight to matter can be added for a delta of 2 or 4, which says nothing for it."""
        return any(
            outline.num_parameters < near[i][1].num_parameters and aic <= near[i][0] and tried[j] <= tried[i]
            for j, (aic, outline) in enumerate(near)
        )

    def is_tested(claim: Claim) -> bool:
        if exhaustive or not claim:
            return True
        # Both signs of a change are open to any model that has it.
        is_sign = claim[-1].startswith((EXPANSION, DECLINE))
        return is_tested(claim[:-1]) and (is_sign or any(claim[:-1] in t and claim not in t for t in tried))

    made = list(dict.fromkeys(itertools.chain(*claims)))
    common = [claim for claim in made if all(claim in each for each in claims)]
    needed = {claim for i, each in enumerate(claims) if not is_padded(i) for claim in each}
    shared = list(filter(is_tested, common))
    implied = {claim[:-1] for claim in shared} - {(GENE_FLOW,)}
    return Consensus(
        [claim[-1] for claim in shared if claim not in implied],
        [
            claim[-1]
            for claim in made
            if claim in needed and claim not in common and claim[:-1] in ((), *common)
        ],
        [claim[-1] for claim in made if claim not in needed and claim[:-1] in ((), *common)],
    )


def _shape(era: Era, position: int) -> str:
    if position and era.start_size == ROOT_SIZE and not era.end_size:
        return "first size again"
    if era.end_size:
        return "jump and exponential" if era.start_size else "exponential"
    return "flat"


def _mirror(link: Link) -> Link:
    return link._replace(source=link.dest, dest=link.source)


def _origins(outline: Outline) -> Iterator[str]:
    """An admixture or a pulse that brings nearly all of a deme's ancestry is in effect a split."""
    leaves = {branch.name for branch in outline.branches if not branch.eras[-1].end_time}
    mergers = [
        (outline.time(each.time), outline.values[each.share], set(each[:2])) for each in outline.bursts
    ]
    for branch in outline.branches[1:]:
        if branch.share:
            yield f"{branch.name} formed by admixture"
            shares = outline.values[branch.share], 1 - outline.values[branch.share]
            time = outline.time(branch.start_time)
            mergers += [
                (time, *each) for each in zip(shares, ({branch.name, p} for p in branch.parents), strict=True)
            ]
        elif children := {each.name for each in outline.branches if each.parents == (branch.name,)}:
            mergers.append((outline.times(branch)[-1], 1.0, children))
    splits = [(time, pair) for time, share, pair in mergers if share > NEARLY_ALL and pair < leaves]
    if splits:
        (first,) = leaves - min(splits, key=lambda split: split[0])[1]
        yield f"{first} splits first"


def _exchanges(outline: Outline, a: str, b: str) -> Iterator[Claim]:
    links = [link for link in outline.links if {link.source, link.dest} == {a, b}]
    bursts = [burst for burst in outline.bursts if {burst.source, burst.dest} == {a, b}]
    pair = f"between {a} and {b}"
    flow = (GENE_FLOW, f"gene flow {pair}") if len(outline.branches) > 3 else (GENE_FLOW,)
    yield from ((*flow, f"gene flow from {source} to {dest}") for source, dest, *_ in (*links, *bursts))
    if bursts:
        yield *flow, f"a pulse {pair}"
    if not links:
        return
    yield *flow, f"continuous migration {pair}"
    if any(_mirror(link) not in outline.links for link in links):
        yield *flow, f"unequal migration {pair}"
    if all(link.start_time for link in links):
        yield *flow, f"isolation before the migration {pair}"
    if all(link.end_time for link in links):
        yield *flow, f"an end to the migration {pair}"


def _changes(outline: Outline, branch: Branch) -> Iterator[Claim]:
    name = branch.name if branch.parents or len(outline.branches) == 1 else "the ancestor"
    change = (*["a change of size since the split"] * bool(branch.parents), f"a change of size in {name}")
    sizes = [outline.values[size] for pair in outline.sizes(branch) for size in pair]
    ratios = [after / before for before, after in itertools.pairwise(sizes)]
    if max(ratios) > 1:
        yield *change, f"{EXPANSION} {name}"
    if min(ratios) < 1:
        yield *change, f"{DECLINE} {name}"
    if any(era.end_size for era in branch.eras):
        yield *change, f"gradual change in {name}"
