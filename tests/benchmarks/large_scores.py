"""Judging the genealogy of a large sample, on a draw of its pairs."""

import numpy as np

from tests.benchmarks.arg_scenarios import probe_positions

NUM_PAIRS = 3000
RARE_COUNTS = (2, 10)


def read_trees(ts, positions, pairs, columns=None):
    """Yield the ancestor of each pair, and the clades as sums of random words, at each position.

    ``columns`` has for each position the true haplotype that each sample follows there.
    """
    n, tree, times = ts.num_samples, ts.first(), ts.nodes_time
    words = np.random.default_rng(0).integers(1, 2**48, n)
    columns = np.tile(np.arange(n), (len(positions), 1)) if columns is None else columns
    for position, (a, b), true in zip(positions, pairs.copy(), columns, strict=True):
        tree.seek(position)
        a, b = true[a], true[b]
        parents, apart = tree.parent_array, np.arange(len(a))
        while len(apart := apart[a[apart] != b[apart]]):
            first = times[a[apart]] < times[b[apart]]
            a[apart[first]], b[apart[~first]] = parents[a[apart[first]]], parents[b[apart[~first]]]
        names, order = dict(enumerate(words[true].tolist())), tree.postorder()[:-1]
        for node, parent in zip(order.tolist(), parents[order].tolist(), strict=True):
            names[parent] = names.get(parent, 0) + names[node]
        yield a, {names[node] for node in order[order >= n].tolist()}


def draw_pairs(n, count):
    rng = np.random.default_rng(0)
    first = rng.integers(n, size=(count, NUM_PAIRS))
    return np.stack([first, (first + rng.integers(1, n, first.shape)) % n], axis=1)


def score(truth, inferred, count=60, columns=None):
    """The squared error of ln pair times, clade F1, edges over the truth's, and mutations a site."""
    positions, pairs = probe_positions(truth, count), draw_pairs(truth.num_samples, count)
    errors, overlaps = [], []
    trees = read_trees(truth, positions, pairs), read_trees(inferred, positions, pairs, columns)
    for (real, a), (found, b) in zip(*trees, strict=True):
        errors.append(np.log(inferred.nodes_time[found] / truth.nodes_time[real]))
        overlaps.append(2 * len(a & b) / (len(a) + len(b)))
    return {
        "error": np.mean(np.square(errors)),
        "bias": np.mean(errors),
        "f1": np.mean(overlaps),
        "edges": inferred.num_edges / truth.num_edges,
        "mutations": inferred.num_mutations / inferred.num_sites,
    }


def true_ages(case, inferred, counts=RARE_COUNTS):
    """The oldest inferred mutation at each site with so many carriers and one true mutation, and its age."""
    truth, carriers = case.truth, case.genotypes.sum(axis=1)
    single = np.bincount(truth.mutations_site)[truth.mutations_site] == 1
    positions, ages = truth.sites_position[truth.mutations_site[single]], truth.mutations_time[single]
    wanted = np.isin(positions, case.positions[(counts[0] <= carriers) & (carriers <= counts[1])])
    return np.searchsorted(inferred.sites_position[inferred.mutations_site], positions[wanted]), ages[wanted]


def age_error(case, inferred, counts=RARE_COUNTS):
    """The squared error of the ln of their ``mn``."""
    mutations, ages = true_ages(case, inferred, counts)
    found = inferred.tables.mutations.metadata_vector("mn", dtype=float)[mutations]
    return np.nanmean(np.log(found / ages) ** 2)


def age_coverage(case, fit, counts=RARE_COUNTS):
    """The share of their true ages that lie in the 95% intervals."""
    mutations, ages = true_ages(case, fit.ts, counts)
    low, high = fit.mutation_ages.interval(0.95)
    return np.mean((low[mutations] <= ages) & (ages <= high[mutations]))


def pair_coverage(truth, fit, count=60):
    """The same for the coalescence times of pairs."""
    positions, pairs = probe_positions(truth, count), draw_pairs(truth.num_samples, count)
    real, found = ([nodes for nodes, _ in read_trees(ts, positions, pairs)] for ts in (truth, fit.ts))
    (low, high), times = fit.node_times.interval(0.95), truth.nodes_time[real]
    return np.mean((low[found] <= times) & (times <= high[found]))
