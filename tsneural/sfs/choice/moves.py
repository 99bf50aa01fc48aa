"""The neighbours of a model: one epoch, growth, migration or pulse more or fewer.

An addition starts where it changes next to nothing, so that it can only climb above the model it came from.
"""

import itertools
import math
from collections.abc import Iterator

from tsneural.sfs.choice.named import admixed, tree
from tsneural.sfs.choice.outline import Branch, Burst, Era, Link, Outline

# No tidied name has a space, so these are free for the parameters that a move adds.
SIZE, TIME, RATE, SHARE = "N new", "T new", "m new", "f new"
NUDGE = 1.02  # parts two numbers that were one
SMALL_RATE, SMALL_SHARE = 0.02, 0.01  # the rate in migrants per generation at the typical size
POSITIONS = (0.5, 0.1)  # of a new event, as shares of the span that it divides
NEAR_TIMES = 3.0  # times within this factor may be tied

Move = tuple[tuple, Outline]  # the label means the same move on a similar model


def neighbours(outline: Outline) -> Iterator[Move]:
    """Yield each neighbour, tidied. Some put events in an impossible order, and have no graph."""
    moves = [
        *(move for branch in outline.branches for move in _size_moves(outline, branch)),
        *(move for pair in outline.pairs() for move in _pair_moves(outline, *pair)),
        *_time_moves(outline),
        *_regraftings(outline),
        (("isolate",), outline.edited(links=(), bursts=())),
    ]
    for label, neighbour in moves:
        # That a deme kept its ancestor's size is no simpler a story, and would lend both a false precision.
        is_sized = all(era.start_size or era.end_size for each in neighbour.branches for era in each.eras)
        if is_sized and (neighbour := neighbour.tidied()).key != outline.key:
            yield label, neighbour


def _between(start: float, end: float, position: float, size: float) -> float:
    """Return a time within a span. The root's first has no start, and its past is seen for some 8 N."""
    return end + position * (8 * size * position if math.isinf(start) else start - end)


def _size_moves(outline: Outline, branch: Branch) -> Iterator[Move]:
    times, eras = outline.times(branch), branch.eras
    for j, (era, names) in enumerate(zip(eras, outline.sizes(branch), strict=True)):
        first, last = (outline.values[name] for name in names)
        is_oldest, where = math.isinf(times[j]), (branch.name, len(eras) - j)

        def swapped(*new: Era, j: int = j, count: int = 1, values: dict[str, float] | None = None) -> Outline:
            return outline.with_eras(branch, (*eras[:j], *new, *eras[j + count :]), **(values or {}))

        for position in POSITIONS:
            time = _between(times[j], times[j + 1], position, first)
            here = last * (first / last) ** position
            guesses = {TIME: time, SIZE: NUDGE * math.sqrt(here * last)}
            older = era._replace(end_time=TIME)
            reached = {era.end_size: here} if era.end_size else {}
            yield (
                ("epoch", *where, position),
                swapped(older, Era(SIZE, None, era.end_time), values=guesses | reached),
            )
            if position == POSITIONS[0] and era.start_size:
                growth = Era(None, era.end_size or SIZE, era.end_time)
                yield ("late growth", *where), swapped(older._replace(end_size=None), growth, values=guesses)
        if not era.end_size and not is_oldest:
            yield ("growth", *where), swapped(era._replace(end_size=SIZE), values={SIZE: NUDGE * last})
        if era.end_size:
            yield (
                ("no growth", *where),
                swapped(Era(SIZE, None, era.end_time), values={SIZE: math.sqrt(first * last)}),
            )
        if not era.start_size:
            yield ("jump", *where), swapped(era._replace(start_size=SIZE), values={SIZE: NUDGE * first})
        elif era.end_size:
            yield ("no jump", *where), swapped(era._replace(start_size=None))
        if j + 1 < len(eras):
            following = eras[j + 1]
            yield ("keep older", *where), swapped(era._replace(end_time=following.end_time), count=2)
            begins, ends = outline.sizes(branch)[j + 1]
            younger = following._replace(start_size=begins, end_size=following.end_size and ends)
            if not (is_oldest and following.end_size):
                yield ("keep younger", *where), swapped(younger, count=2)
            if not is_oldest and not era.end_size and not following.end_size:
                yield ("smooth", *where), swapped(Era(era.start_size, ends, following.end_time), count=2)


def _pair_moves(outline: Outline, a: str, b: str) -> Iterator[Move]:
    start, end = outline.overlap(a, b)
    own = [link for link in outline.links if {link.source, link.dest} == {a, b}]

    def linked(old: list[Link], new: list[Link], **values: float) -> Outline:
        kept = [link for link in outline.links if link not in old]
        return outline.edited({RATE: SMALL_RATE / outline.scale} | values, links=(*kept, *new))

    if not own:
        both = [Link(a, b, RATE), Link(b, a, RATE)]
        yield ("migration", a, b), linked([], both)
        yield from ((("one way", *link[:2]), linked([], [link])) for link in both)
        for field, position in (("start_time", POSITIONS[1]), ("end_time", POSITIONS[0])):
            timed = [link._replace(**{field: TIME}) for link in both]
            yield ("migration", a, b, field), linked([], timed, **{TIME: end + position * (start - end)})
    for i, (period, group) in enumerate(itertools.groupby(own, key=lambda link: link[3:])):
        old = list(group)
        span = (
            outline.values[period[0]] if period[0] else start,
            outline.values[period[1]] if period[1] else end,
        )
        for label, new, values in _period_moves(outline, old, *span):
            yield (*label, a, b, i), linked(old, new, **values)
    for route in ((a, b), (b, a)):
        if present := [burst for burst in outline.bursts if burst[:2] == route]:
            others = tuple(burst for burst in outline.bursts if burst not in present)
            yield ("no pulse", *route), outline.edited(bursts=others)
            rate = outline.values[present[0].share] / (start - end)
            yield ("spread", *route), linked([], [Link(*route, RATE)], **{RATE: rate}).edited(bursts=others)
            continue
        for position in POSITIONS:
            guesses = {TIME: end + 0.9 * position * (start - end), SHARE: SMALL_SHARE}
            yield (
                ("pulse", *route, position),
                outline.edited(guesses, bursts=(*outline.bursts, Burst(*route, TIME, SHARE))),
            )


def _period_moves(
    outline: Outline, links: list[Link], start: float, end: float
) -> Iterator[tuple[tuple, list[Link], dict[str, float]]]:
    """Yield other links, with their new values, for those that a pair has over one period."""
    first = links[0]
    mean = sum(outline.values[link.rate] for link in links) / len(links)
    back = first._replace(source=first.dest, dest=first.source)

    def changed(**fields: str | None) -> list[Link]:
        return [link._replace(**fields) for link in links]  # type: ignore[arg-type]

    yield ("no migration",), [], {}
    if back in links:
        yield ("unequal",), [first, back._replace(rate=RATE)], {RATE: NUDGE * mean}
    else:
        yield ("equal",), [first, back], {first.rate: mean}
    if len(links) == 1:
        yield ("way back",), [first, back._replace(rate=RATE)], {}
    else:
        yield from ((("only", link.source), [link], {}) for link in links)
    for field, positions in (("start_time", (0.9, 0.2)), ("end_time", (0.02,))):
        if getattr(first, field):
            yield ("no limit", field), changed(**{field: None}), {}
            continue
        for position in positions:
            yield ("limit", field, position), changed(**{field: TIME}), {TIME: end + position * (start - end)}
    if not (first.start_time or first.end_time):
        guesses = {TIME: end + 0.3 * (start - end), RATE: NUDGE * mean}
        yield ("two rates",), changed(end_time=TIME) + changed(start_time=TIME, rate=RATE), guesses


def _time_moves(outline: Outline) -> Iterator[Move]:
    """Let events happen together, or apart."""
    changes = [(branch, j) for branch in outline.branches for j in range(len(branch.eras) - 1)]
    held = [branch.eras[j].end_time for branch, j in changes]
    held += [
        *{time: 0 for link in outline.links for time in link[3:]},
        *(burst.time for burst in outline.bursts),
    ]
    for branch, j in changes:
        time = branch.eras[j].end_time
        if time and held.count(time) > 1:
            eras = (*branch.eras[:j], branch.eras[j]._replace(end_time=TIME), *branch.eras[j + 1 :])
            yield (
                ("apart", branch.name, j),
                outline.with_eras(branch, eras, **{TIME: outline.values[time] / NUDGE}),
            )
    times = sorted(dict.fromkeys(filter(None, held)), key=outline.values.__getitem__)
    for later, earlier in itertools.pairwise(times):
        if outline.values[earlier] < NEAR_TIMES * outline.values[later]:
            middle = math.sqrt(outline.values[earlier] * outline.values[later])
            yield ("together", later, earlier), outline.renamed({earlier: later}).edited({later: middle})


def _regraftings(outline: Outline) -> Iterator[Move]:
    """Give three demes each other origin, and keep what has happened since."""
    root, *others = outline.branches
    leaves = sorted((branch for branch in others if not branch.eras[-1].end_time), key=lambda leaf: leaf.name)
    if len(leaves) < 3:
        return
    names = {leaf.name for leaf in leaves}
    links = tuple(link for link in outline.links if set(link[:2]) <= names)
    bursts = tuple(burst for burst in outline.bursts if set(burst[:2]) <= names)
    split, latest = outline.times(root)[-1], min(outline.times(leaf)[0] for leaf in leaves)
    guesses = {TIME: min(latest, 0.9 * split), SIZE: outline.scale, SHARE: 0.5}
    for leaf in leaves:
        for branches in (
            tree(root, leaves, leaf.name, (Era(SIZE, None, TIME),)),
            admixed(root, leaves, leaf.name, TIME, SHARE),
        ):
            if {branch[:2] for branch in branches} != {branch[:2] for branch in outline.branches}:
                yield (
                    ("origin", leaf.name, len(branches)),
                    outline.edited(guesses, branches=branches, links=links, bursts=bursts),
                )
