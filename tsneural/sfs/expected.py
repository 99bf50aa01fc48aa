"""The expected spectrum of a demes graph."""

from collections.abc import Mapping
from typing import Any

from tsneural.demography import GraphLike, Model, Timeline
from tsneural.demography.coefficients import Coefficient
from tsneural.errors import InputError, positive_number
from tsneural.sfs.spectra import new_spectrum


def expected_sfs(
    graph: GraphLike | Model,
    samples: Mapping[str, int],
    *,
    theta: float | None = None,
    uL: float | None = None,
    sample_times: Mapping[str, float] | None = None,
    gamma: Coefficient = None,
    s: Coefficient = None,
    h: Coefficient = None,
    inbreeding: Coefficient = None,
    engine: str = "solver",
) -> Any:
    """Return the expected site frequency spectrum of a demes graph.

    Args:
        graph: a ``demes.Graph``, the path of a demes file, or a ``Model`` at its own values.
        samples: genomes to draw from each deme, by name, in the order of the axes.
        theta: 4 ``uL`` times the size of the first root. It is 1 unless this or ``uL`` is given.
        uL: mutation rate per base and generation, times the length in bases.
        sample_times: the age of any ancient samples, by name, in the graph's time units.
        gamma: selection as 2 N s, with N the size of the first root: a number, or a dict by deme in which
            "_default" covers the others. Genotypes have fitness 1, 1 + 2hs and 1 + 2s.
        s: the selection coefficient per generation, in place of ``gamma`` and in the same forms.
        h: the dominance coefficient, in the same forms; 0.5 by default.
        inbreeding: F of the sampled diploids, in the same forms; by default 0, or that of a deme's selfing.
        engine: "solver", or "neural" for the Balance Wheel network, which is neutral and outbred.

    Returns:
        An unfolded ``moments.Spectrum`` of expected numbers of sites, with its corners masked.

    Example:
        >>> spectrum = tsneural.expected_sfs("model.yaml", {"A": 20, "B": 20}, uL=0.5)
        >>> selected = tsneural.expected_sfs("model.yaml", {"A": 20, "B": 20}, gamma=-6, h=0.2)
    """
    if theta is not None and uL is not None:
        raise InputError("give theta or uL, not both")
    if engine not in ("solver", "neural"):
        raise InputError(f"engine must be 'solver' or 'neural', not {engine!r}")
    coefficients = {"gamma": gamma, "s": s, "h": h, "inbreeding": inbreeding}
    timeline = Timeline(graph, samples, sample_times, coefficients=coefficients)
    numbers = timeline.numbers()
    if uL is None:
        uL = positive_number("theta", 1.0 if theta is None else theta) / (4 * timeline.root_size(numbers))
    scale = positive_number("uL", uL)
    if engine == "neural":
        from tsneural.sfs.balance_wheel import neural_spectrum  # loads torch

        spectrum = neural_spectrum(timeline)
    else:
        from tsneural.sfs.solver import Program  # loads numba

        program = Program(timeline.solver_slices(numbers), timeline.sample_sizes)
        spectrum = program.solve(numbers[None]).reshape(program.shape)
    return new_spectrum(scale * spectrum, timeline.sample_names)
