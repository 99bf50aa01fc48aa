"""The simulated cases on which genealogies are judged, and the measures that judge them."""

from typing import NamedTuple

import msprime
import numpy as np
import scipy.spatial
import tskit

import tsneural


class Scenario(NamedTuple):
    history: float | str  # a constant size, or one of stdpopsim's human models
    people: int | dict[str, int]
    length: float = 1e6
    mutation_rate: float = 1.25e-8
    recombination_rate: float = 1.25e-8
    wrong_calls: float = 0.0
    wrong_ancestors: float = 0.0


SCENARIOS = {
    "constant": Scenario(1e4, 25),
    "zigzag": Scenario("Zigzag_1S14", {"generic": 25}, recombination_rate=1e-8),
    "ooa": Scenario("OutOfAfrica_3G09", dict.fromkeys(("YRI", "CEU", "CHB"), 8), 1e6, 2.35e-8, 1e-8),
    "fly": Scenario(1e6, 25, 2e4, 5.5e-9, 2.2e-8),
    "noisy": Scenario(1e4, 25, wrong_calls=1e-3, wrong_ancestors=0.02),
    "small": Scenario(1e4, 5),
    "large": Scenario(1e4, 100),
}


class Case(NamedTuple):
    scenario: Scenario
    truth: tskit.TreeSequence
    genotypes: np.ndarray  # 0 is the ancestral allele, as far as the data say
    positions: np.ndarray

    def write_vcf(self, path):
        people = [f"person{index}" for index in range(self.genotypes.shape[1] // 2)]
        lines = [
            "##fileformat=VCFv4.2",
            f"##contig=<ID=1,length={self.scenario.length:.0f}>",
            '##INFO=<ID=AA,Number=1,Type=String,Description="The ancestral allele">',
            '##FORMAT=<ID=GT,Number=1,Type=String,Description="The genotype">',
            "\t".join([*["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"], *people]),
        ]
        spellings = np.array(["0|0", "0|1", "1|0", "1|1"])[
            2 * self.genotypes[:, ::2] + self.genotypes[:, 1::2]
        ]
        for position, calls in zip(self.positions, spellings.tolist(), strict=True):
            lines.append(f"1\t{position:.0f}\t.\tC\tT\t.\t.\tAA=C\tGT\t" + "\t".join(calls))
        path.write_text("\n".join(lines) + "\n")
        return path


def demography_of(history):
    if isinstance(history, msprime.Demography):
        return history
    if isinstance(history, str):
        import stdpopsim

        return stdpopsim.get_species("HomSap").get_demographic_model(history).model
    return msprime.Demography.isolated_model([history])


def simulate(scenario, seed, genetic_map=None):
    ancestry = msprime.sim_ancestry(
        scenario.people,
        demography=demography_of(scenario.history),
        sequence_length=scenario.length,
        recombination_rate=scenario.recombination_rate if genetic_map is None else genetic_map,
        random_seed=seed,
    )
    truth = msprime.sim_mutations(ancestry, scenario.mutation_rate, model="binary", random_seed=seed)
    genotypes = truth.genotype_matrix(alleles=("0", "1")).astype(np.int8)
    if scenario.wrong_calls:
        rng = np.random.default_rng(seed)
        genotypes ^= rng.random(genotypes.shape) < scenario.wrong_calls
        genotypes ^= rng.random((truth.num_sites, 1)) < scenario.wrong_ancestors
    usable = (truth.sites_position > 0) & (np.ptp(genotypes, axis=1) > 0)
    return Case(scenario, truth, genotypes[usable], truth.sites_position[usable])


def infer(case, **options):
    """Run Mainspring on a case, by default with its true rates and on one thread.

    Its haplotypes are given bare, so their phase is trusted.
    """
    defaults = {
        "mutation_rate": case.scenario.mutation_rate,
        "recombination_rate": case.scenario.recombination_rate,
        "ancestral": "ref",
        "num_threads": 1,
    }
    return tsneural.infer_arg((case.genotypes, case.positions), **defaults | options)


def infer_people(case, **options):
    """Run it on the case's diploids, whose singletons' phase is by default no evidence."""
    return infer(case._replace(genotypes=case.genotypes.reshape(len(case.genotypes), -1, 2)), **options)


def probe_positions(ts, count=400):
    return ts.sequence_length * np.linspace(0.02, 0.98, count)


def local_trees(ts, positions, node_times=None):
    """Yield the ln coalescence time of each pair, and the clades as bit sets, at each position."""
    node_times = ts.nodes_time if node_times is None else node_times
    n = ts.num_samples
    upper = np.triu_indices(n, 1)
    tree = ts.first()
    for position in positions:
        tree.seek(position)
        order = tree.preorder(tree.root)
        leaves = order[order < n]
        start = dict(zip(order.tolist(), (np.cumsum(order < n) - (order < n)).tolist(), strict=True))
        prefix = [0]
        for leaf in leaves.tolist():
            prefix.append(prefix[-1] | 1 << leaf)
        times, clades = np.empty((n, n)), set()
        for node in order[order >= n].tolist():  # a younger ancestor overwrites an older one
            low, high = start[node], start[node] + tree.num_samples(node)
            times[low:high, low:high] = node_times[node]
            if 1 < high - low < n:
                clades.add(prefix[high] ^ prefix[low])
        rank = np.argsort(leaves)
        yield np.log(times[rank[upper[0]], rank[upper[1]]]), clades


def score(truth, inferred, count=400, node_times=None):
    """Compare two genealogies at evenly spaced positions."""
    positions = probe_positions(truth, count)
    trees = zip(local_trees(truth, positions), local_trees(inferred, positions, node_times), strict=True)
    error, bias, f1 = np.mean(
        [
            (np.mean((found - real) ** 2), np.mean(found - real), 2 * len(a & b) / max(len(a) + len(b), 1))
            for (real, a), (found, b) in trees
        ],
        axis=0,
    )
    return {
        "error": error,
        "bias": bias,
        "f1": f1,
        "edges": inferred.num_edges / truth.num_edges,
        "mutations": inferred.num_mutations / max(inferred.num_sites, 1),
    }


def true_columns(clean, phased, positions):
    """By position, the true haplotype that each matches at its person's nearest shared heterozygous site."""
    n, carriers = clean.truth.num_samples, clean.genotypes.sum(axis=1)
    shared, switched = np.minimum(carriers, n - carriers) > 1, np.zeros((len(positions), n), bool)
    for first in range(0, n, 2):
        at = shared & (clean.genotypes[:, first] != clean.genotypes[:, first + 1])
        if at.any():
            wrong = clean.genotypes[at, first] != phased.genotypes[at, first]
            switched[:, first] = switched[:, first + 1] = (
                np.interp(positions, clean.positions[at], wrong) > 0.5
            )
    return np.arange(n) ^ switched


def score_as_phased(clean, phased, inferred, count=400):
    """The squared error of ln pair times, when the haplotypes have switch errors."""
    positions, n = probe_positions(clean.truth, count), clean.truth.num_samples
    errors, (i, j) = [], np.triu_indices(n, 1)
    trees = local_trees(clean.truth, positions), local_trees(inferred, positions)
    for true, (real, _), (found, _) in zip(true_columns(clean, phased, positions), *trees, strict=True):
        errors.append(np.mean((found - scipy.spatial.distance.squareform(real)[true[i], true[j]]) ** 2))
    return np.mean(errors)


def coverage(truth, fit, count=100):
    """The share of true pair times that lie in the fit's 95% intervals."""
    positions = probe_positions(truth, count)
    upper = np.triu_indices(truth.num_samples, 1)
    inside = []
    for position, (log_times, _) in zip(positions, local_trees(truth, positions), strict=True):
        low, high = (bound[upper] for bound in fit.pair_times(position).interval(0.95))
        inside.append(np.mean((low <= np.exp(log_times)) & (np.exp(log_times) <= high)))
    return np.mean(inside)
