"""Short pieces of genome from random histories, with their true summaries and those that are inferred."""

import msprime
import numpy as np
import tskit

from tsneural.arg.network import Decoded, Mainspring
from tsneural.arg.sites import Sites, cell_bounds
from tsneural.arg.sizes.summary import (
    LOG_TIME_GRID,
    Inference,
    mean_signs,
    relative_spectrum,
    spread_over,
    summarise,
    tally_nodes,
)
from tsneural.arg.training import histories
from tsneural.arg.training.examples import Example, draw_example
from tsneural.arg.training.flaws import Flaws, draw_flaws, draw_partners
from tsneural.arg.training.simulation import LENGTH, Simulation, simulate
from tsneural.arg.trees.gaps import cut_gaps, long_gaps

PIECE_SITES = 1600
SAMPLE_SIZES = np.array([2, 4, 6, 10, 16, 20, 26, 32, 42, 54, 72, 100])
CHANCES = np.array([12, 8, 7, 11, 13, 15, 11, 9, 6, 5, 2, 1]) / 100
MIN_AMOUNT = 30  # of a piece that is kept

_FINE_GRID = np.linspace(LOG_TIME_GRID[0] - 0.2, LOG_TIME_GRID[-1] + 0.2, 140)


def draw_history(rng: np.random.Generator, scatter: float, flaws: Flaws) -> tuple[np.ndarray, float]:
    """Sizes, and a unit of time that is off by ``scatter`` and the flaws, as one from diversity would be."""
    sizes = histories.random_sizes(rng)
    distortion = 1 + flaws.false_heterozygotes - flaws.missed_heterozygotes / 2
    return sizes, histories.first_coalescence_times(sizes, 2)[0] * distortion * rng.lognormal(0, scatter)


def expected_statistics(sizes: np.ndarray, n: int, time_unit: float, flaws: Flaws) -> np.ndarray:
    """The mean pair times and spectrum of a history's true genealogies, with the false singletons."""
    shares = -np.diff(histories.survival(sizes, time_unit * np.exp(_FINE_GRID)), prepend=1, append=0)
    middles = np.concatenate([_FINE_GRID[:1], (_FINE_GRID[1:] + _FINE_GRID[:-1]) / 2, _FINE_GRID[-1:]])
    branches = histories.spectrum_weights(n) @ histories.first_coalescence_times(sizes, n)
    return _statistics(middles, shares, branches / (2 * time_unit), flaws)


def _statistics(log_times: np.ndarray, shares: np.ndarray, spectrum: np.ndarray, flaws: Flaws) -> np.ndarray:
    n = len(spectrum) + 1
    carriers = np.arange(1, n)
    heterozygotes = spectrum @ (carriers * (n - carriers)) / (n - 1)
    spectrum = spectrum + (carriers == 1) * flaws.false_heterozygotes * heterozygotes
    return np.concatenate([spread_over(LOG_TIME_GRID, log_times, shares), relative_spectrum(spectrum)])


def infer_piece(model: Mainspring, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Simulate and infer a piece. Give a row for its whole sample, and one for some of its people."""
    n = int(rng.choice(SAMPLE_SIZES, p=CHANCES))
    partners = draw_partners(n, rng)
    flaws = draw_flaws(partners, rng, thinned=False)
    sizes, time_unit = draw_history(rng, 0.15, flaws)
    demography = histories.demography_of([sizes], np.empty(0))
    simulation = simulate(demography, [msprime.SampleSet(n, population=0, ploidy=1)], PIECE_SITES, rng)
    if len(simulation.positions) < 2:  # two haplotypes can be alike all along
        return infer_piece(model, rng)
    example = draw_example(simulation, partners, flaws, rng, time_unit=time_unit)
    sites, decoded = example.sites, model(example.sites)
    signs = mean_signs(decoded.signs, len(decoded.genealogy.mutations), len(sites))
    ratio, polarised = sites.crossovers_per_mutation, sites.polarised.mean()
    inference = Inference(np.empty((0, 2)), 0.5, 0.5 * ratio, polarised, sites.paired, n, signs)
    trees = _as_trees(decoded, sites)
    rows = []
    for size in [n, *rng.choice(SAMPLE_SIZES[n > SAMPLE_SIZES], int(n > 2))]:
        chosen = np.sort((2 * rng.permutation(n // 2)[: size // 2, None] + [0, 1]).ravel())
        summary, _ = summarise(tally_nodes(trees, decoded.log_time, chosen, inference), 1.0)
        if summary.amount >= MIN_AMOUNT:
            rows.append(
                summary._asdict()
                | {
                    "expected": expected_statistics(sizes, size, time_unit, flaws),
                    "true": _true_statistics(example, chosen),
                    "flaws": flaws,
                    "ruggedness": _ruggedness(simulation),
                    "sample": (size, n),
                }
            )
    if not rows:
        return infer_piece(model, rng)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _true_statistics(example: Example, chosen: np.ndarray) -> np.ndarray:
    sites, simulation = example.sites, example.simulation
    probes = np.interp((np.arange(400) + 0.5) / 400 * sites.mutation[-1], sites.mutation, sites.position)
    log_times = example._replace(haplotypes=example.haplotypes[:, chosen]).truth(probes)[1].ravel()
    carriers = np.unpackbits(simulation.genotypes, axis=1)[:, example.haplotypes[0, chosen]].sum(1, int)
    spectrum = np.bincount(carriers, minlength=len(chosen) + 1)[1:-1]
    spectrum = spectrum / (2 * example.time_unit * simulation.scales[1] * LENGTH)
    return _statistics(log_times, np.full(len(log_times), 1 / len(log_times)), spectrum, example.flaws)


def _ruggedness(simulation: Simulation) -> float:
    """The share of the crossovers that would have to move to make the map flat."""
    steps = np.diff(simulation.genetic_map) / simulation.genetic_map[:, -1:]
    return np.abs(steps[0] - steps[1]).sum() / 2


def _as_trees(decoded: Decoded, sites: Sites) -> tskit.TreeSequence:
    """The topologies and mutations in the coordinate ``sites.mutation``. A node's time is only its number."""
    genealogy, bounds = decoded.genealogy, cell_bounds(sites.mutation)
    tables = tskit.TableCollection(bounds[-1])
    nodes = np.arange(len(decoded.log_time))
    tables.nodes.set_columns((nodes < sites.num_haplotypes).astype(np.uint32), nodes)
    first, stop, parent, child = cut_gaps(genealogy.edges, long_gaps(sites.calls)).T
    tables.edges.set_columns(bounds[first], bounds[stop], parent, child)
    site, edge, allele, _ = genealogy.mutations.astype(np.int32).T
    states = {"ancestral_state": genealogy.root_alleles, "derived_state": allele}
    ancestral, derived = (
        {
            name: ord("0") + values.astype(np.int8),
            f"{name}_offset": np.arange(len(values) + 1, dtype=np.uint64),
        }
        for name, values in states.items()
    )
    tables.sites.set_columns(sites.mutation[1:-1], **ancestral)
    tables.mutations.set_columns(site, genealogy.edges[edge, 3], **derived)
    tables.sort()
    tables.build_index()
    tables.compute_mutation_parents()
    return tables.tree_sequence()
