"""The heterozygous sites of all pairs, as one sequence of events for the hidden Markov model.

An event is a distance with no difference, and then a difference, a change in the local rate of
recombination, or the end of a pair's stretch. Masked and uncalled bases take up no distance, but still
recombine.

Real calls come in clusters, from misplaced reads and from mutations of several bases. So a short distance
after each difference is not read, like the dead time of a counter.
"""

import dataclasses

import numpy as np

from tsneural.arg.unphased.stretches import Genome, Stretch
from tsneural.jit import jit

MAX_DIFFERENCES = 2_500_000  # past this many, the pairs take turns along the genome
DEAD_DISTANCE = 0.05
WINDOW = 16  # the distance over which a map's rate is averaged
RATE_STEP, RATE_LEVELS = 2.5, (-3, 4)  # windows are classed by powers of the step, around the median rate
DIFFERENCE, END, CHANGE = range(3)  # CHANGE + k leads to class k; END leads to class 0
# Distances are rounded to these, which are at most 2.5% apart.
SHORTEST, LOG_STEP = 0.02, 0.025


@dataclasses.dataclass(frozen=True)
class Events:
    distance: np.ndarray  # of each event, as an index into distances
    rate: np.ndarray  # the class of rate over that distance, as an index into rates
    action: np.ndarray
    block: np.ndarray
    distances: np.ndarray
    rates: np.ndarray  # crossovers per mutation, as stated


@dataclasses.dataclass(frozen=True)
class _Track:
    differences: np.ndarray  # their places
    edges: np.ndarray  # of the windows
    crossovers: np.ndarray  # in each window
    blocks: np.ndarray  # of the differences, and then of the windows' ends


def events_of(genome: Genome) -> Events:
    turns = -(-genome.num_differences // MAX_DIFFERENCES)
    tracks = [
        _track(stretch, differs, blocks, 2 * genome.time_unit)
        for index, (stretch, blocks) in enumerate(zip(genome.stretches, genome.blocks, strict=True))
        for differs in stretch.differs[index % turns :: turns]
        if stretch.cells()[differs >= 0].any()
    ]
    widths = np.concatenate([np.diff(track.edges) for track in tracks])
    crossovers = np.concatenate([track.crossovers for track in tracks])
    log_rate = np.log(np.maximum(crossovers / widths, 1e-4))
    level = np.clip(np.round((log_rate - np.median(log_rate)) / np.log(RATE_STEP)), *RATE_LEVELS)
    classes = np.unique(level, return_inverse=True)[1]
    by_track = np.split(classes, np.cumsum([len(track.crossovers) for track in tracks])[:-1])
    fields = zip(*map(_events, tracks, by_track, strict=True), strict=True)
    distance, rate, action, block = map(np.concatenate, fields)
    distances = SHORTEST * np.expm1(LOG_STEP * np.arange(distance.max() + 1))
    rates = np.bincount(classes, crossovers) / np.bincount(classes, widths)
    return Events(distance, rate, action, block, distances, rates)


def _track(stretch: Stretch, differs: np.ndarray, blocks: np.ndarray, scale: float) -> _Track:
    # Each space is split in two, so that a missing call takes away the halves beside it.
    called = np.repeat(np.concatenate([differs[:1], differs, differs[-1:]]) >= 0, 2)[1:-1]
    halves = np.repeat(stretch.mutations, 2) * called
    physical, genetic = (
        scale / 2 * np.concatenate([[0], np.cumsum(mass)])
        for mass in (halves, np.repeat(stretch.crossovers, 2))
    )
    edges = np.linspace(0, physical[-1], max(round(physical[-1] / WINDOW), 1) + 1)
    inside = np.clip(edges, 1e-9 * edges[-1], (1 - 1e-9) * edges[-1])  # of any uncalled flank
    places, sites = physical[2:-1:2], np.flatnonzero(differs == 1)
    sites = sites[_are_read(places[sites])]
    nearest = np.concatenate([sites, np.minimum(np.searchsorted(places, edges[1:]), len(places) - 1)])
    return _Track(places[sites], edges, np.diff(np.interp(inside, physical, genetic)), blocks[nearest])


@jit
def _are_read(places: np.ndarray) -> np.ndarray:
    are_read, awake = np.zeros(len(places), np.bool_), -np.inf
    for index, place in enumerate(places):
        if place >= awake:
            are_read[index], awake = True, place + DEAD_DISTANCE
    return are_read


def _events(track: _Track, classes: np.ndarray) -> tuple[np.ndarray, ...]:
    changes = np.flatnonzero(np.diff(classes, prepend=0))
    count = len(track.differences)
    places = np.concatenate([track.edges[changes], track.differences, track.edges[-1:]])
    action = np.concatenate([CHANGE + classes[changes], np.full(count, DIFFERENCE), [END]])
    block = np.concatenate([track.blocks[count + changes], track.blocks[:count], track.blocks[-1:]])
    order = np.argsort(places, kind="stable")
    is_change = order < len(changes)
    rate = np.concatenate([[0], classes[changes]])[np.cumsum(is_change) - is_change]
    places, action = places[order], action[order]
    awake = np.maximum.accumulate(np.append(0, places + DEAD_DISTANCE * (action == DIFFERENCE)))[:-1]
    distance = np.round(np.log1p(np.maximum(places - awake, 0) / SHORTEST) / LOG_STEP)
    return distance.astype(np.uint16), rate.astype(np.uint8), action.astype(np.uint8), block[order]
