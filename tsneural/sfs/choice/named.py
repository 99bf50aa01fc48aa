"""The standard questions for one, two and three demes, as models."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from tsneural.sfs.choice.outline import POWERS, ROOT_SIZE, Branch, Burst, Era, Link, Outline

# First guesses, in units of the root's size. Any other size is near 1, and any other rate is RATE.
GUESSES = {"T_split": 0.6, "T_inner": 0.25, "T_change": 0.12, "T_old": 1.5, "T_recent": 0.02, "f": 0.1}
RATE = 0.2

Parts = tuple[Sequence[Branch], Sequence[Link], Sequence[Burst]]


def standard_outlines(names: Sequence[str], scale: float, relative: bool) -> dict[str, Outline]:
    """Return the named models of these demes, with the simplest first."""
    families: list[Callable[..., Iterator[tuple[str, Parts]]]] = [_one_deme, _two_demes, _three_demes]
    outlines = {}
    for label, (branches, links, bursts) in families[len(names) - 1](*names):
        holders: list[tuple[str | None, ...]] = [era for branch in branches for era in branch.eras]
        holders += [part[3:] for part in branches] + [part[2:] for part in (*links, *bursts)]
        used = dict.fromkeys(name for holder in holders for name in holder if name)
        values = {
            name: GUESSES.get(name, RATE if name[0] == "m" else 1 + i / 16) * scale ** POWERS[name[0]]
            for i, name in enumerate(used)
        }
        outlines[label] = Outline(
            tuple(branches), tuple(links), tuple(bursts), values, scale, relative
        ).tidied()
    return outlines


def _one_deme(name: str) -> Iterator[tuple[str, Parts]]:
    histories = {
        "constant": [Era(ROOT_SIZE)],
        "two_epochs": [Era(ROOT_SIZE, None, "T_inner"), Era("N1")],
        "growth": [Era(ROOT_SIZE, None, "T_inner"), Era(None, "N1")],
        "bottleneck": [Era(ROOT_SIZE, None, "T_inner"), Era("N1", None, "T_change"), Era(ROOT_SIZE)],
        "bottleneck_growth": [Era(ROOT_SIZE, None, "T_inner"), Era("N1", "N2")],
        "three_epochs": [Era(ROOT_SIZE, None, "T_split"), Era("N1", None, "T_change"), Era("N2")],
        "two_epochs_growth": [
            Era(ROOT_SIZE, None, "T_split"),
            Era("N1", None, "T_change"),
            Era(None, "N2"),
        ],
        "four_epochs": [
            Era(ROOT_SIZE, None, "T_split"),
            Era("N1", None, "T_change"),
            Era("N2", None, "T_recent"),
            Era("N3"),
        ],
    }
    for label, eras in histories.items():
        yield label, ([Branch(name, (), tuple(eras))], [], [])


def _two_demes(a: str, b: str) -> Iterator[tuple[str, Parts]]:
    name = unused_name("ancestral", (a, b))
    steady = Branch(name, (), (Era(ROOT_SIZE, None, "T_split"),))
    changing = Branch(name, (), (Era(ROOT_SIZE, None, "T_old"), Era("N_late", None, "T_split")))
    flat = [Branch(deme, (name,), (Era(f"N{i}"),)) for i, deme in enumerate((a, b))]
    stepped = [
        Branch(deme, (name,), (Era(f"N{i}", None, "T_change"), Era(f"N{i}_late")))
        for i, deme in enumerate((a, b))
    ]

    def both_ways(back: str, start: str | None = None, end: str | None = None) -> list[Link]:
        return [Link(a, b, "m", start, end), Link(b, a, back, start, end)]

    exchanges = {
        "isolation": [],
        "symmetric_migration": both_ways("m"),
        "asymmetric_migration": both_ways("m_back"),
        "secondary_contact": both_ways("m", start="T_change"),
        "asymmetric_secondary_contact": both_ways("m_back", start="T_change"),
        "ancient_migration": both_ways("m", end="T_change"),
        "asymmetric_ancient_migration": both_ways("m_back", end="T_change"),
    }
    for label, links in exchanges.items():
        yield label, ([steady, *flat], links, [])
        yield f"{label}_size_change", ([steady, *stepped], links, [])
    # Gene flow can mimic a change in the ancestor's size, so isolation must get the chance to explain one.
    yield "isolation_ancestral_change", ([changing, *flat], [], [])
    yield "isolation_all_changes", ([changing, *stepped], [], [])


def _three_demes(*names: str) -> Iterator[tuple[str, Parts]]:
    root = Branch(unused_name("ancestral", names), (), (Era(ROOT_SIZE, None, "T_split"),))
    leaves = [Branch(name, (), (Era(f"N{i}"),)) for i, name in enumerate(names)]
    for name in names:
        branches = tree(root, leaves, name, (Era("N_inner", None, "T_inner"),))
        pairs = [(name, branches[1].name), *itertools.combinations(names, 2)]
        links = [Link(*way, f"m{i}") for i, pair in enumerate(pairs) for way in (pair, pair[::-1])]
        yield f"{name}_first", (branches, [], [])
        yield f"{name}_first_migration", (branches, links, [])
        for sister in names:
            if sister != name:
                yield (
                    f"{name}_first_pulse_to_{sister}",
                    (branches, [], [Burst(name, sister, "T_change", "f")]),
                )
        yield f"{name}_admixed", (admixed(root, leaves, name, "T_inner", "f"), [], [])


def tree(root: Branch, leaves: Sequence[Branch], first: str, eras: tuple[Era, ...]) -> tuple[Branch, ...]:
    """Return the branches of a tree in which ``first`` splits first. ``eras`` are the inner branch's."""
    names = [leaf.name for leaf in leaves]
    name = unused_name("_".join(name for name in names if name != first), [*names, root.name])
    tips = [Branch(leaf.name, (root.name if leaf.name == first else name,), leaf.eras) for leaf in leaves]
    return root, Branch(name, (root.name,), eras), *tips


def admixed(root: Branch, leaves: Sequence[Branch], mixed: str, time: str, share: str) -> tuple[Branch, ...]:
    """Return the branches of a history in which two demes split, and later form the third."""
    parents = [Branch(leaf.name, (root.name,), leaf.eras) for leaf in leaves if leaf.name != mixed]
    eras = next(leaf.eras for leaf in leaves if leaf.name == mixed)
    return root, *parents, Branch(mixed, tuple(each.name for each in parents), eras, time, share)


def unused_name(name: str, taken: Sequence[str]) -> str:
    return unused_name(f"{name}_", taken) if name in taken else name
