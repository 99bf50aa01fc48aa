"""Choosing among models whose truth is known, on linked simulations."""

import collections
import math

import msprime
import numpy as np
from scipy import stats

import tsneural
from tests.benchmarks.harness import Row
from tsneural.sfs.choice.features import GENE_FLOW, features
from tsneural.sfs.choice.named import standard_outlines
from tsneural.sfs.fitting.scoring import climb

SIZE, LENGTH, MUTATION_RATE, RECOMBINATION_RATE = 10_000, 4e6, 2.5e-8, 1e-8
NUM_COMPARISONS, NUM_SEARCHES, NUM_HISTORIES, FIRST_SEED = 100, 8, 8, 50_000
AGES = (500, 1500, 5000, 15_000, 40_000)  # generations, at which a band is checked


def spread(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_truth(outline, rng):
    """Sizes are 0.3-3 N, splits 0.2-1.5 times 2N generations old, and 2Nm is 0.2-3."""
    split = 2 * SIZE * spread(rng, 0.2, 1.5)
    values, first = {}, "T_split" if "T_split" in outline.values else "T_A_2"
    for name in outline.values:
        match name[0]:
            case "N":
                values[name] = SIZE if name == "N_ancestral" else SIZE * spread(rng, 0.3, 3)
            case "m":
                values[name] = spread(rng, 0.2, 3) / (2 * SIZE)
            case _ if "ancestral" in name:
                values[name] = split + 2 * SIZE * spread(rng, 0.2, 1)
            case _:
                values[name] = split if name == first else split * spread(rng, 0.1, 0.6)
    return outline.edited(values)


def simulated(demes, names, individuals, seed):
    """Return one of these named models at random values, and its data."""
    rng = np.random.default_rng(seed)
    name = names[rng.integers(len(names))]
    truth = random_truth(standard_outlines(demes, SIZE, relative=True)[name], rng)
    ts = msprime.sim_ancestry(
        dict.fromkeys(demes, individuals),
        demography=msprime.Demography.from_demes(truth.graph()),
        sequence_length=LENGTH,
        recombination_rate=RECOMBINATION_RATE,
        random_seed=seed,
    )
    ts = msprime.sim_mutations(ts, rate=MUTATION_RATE, model="binary", random_seed=seed)
    return name, truth, tsneural.build_sfs(ts)


def two_demes(seed, *, gene_flow):
    outlines = standard_outlines("AB", SIZE, relative=True)
    return simulated("AB", [name for name in outlines if outlines[name].has_gene_flow == gene_flow], 6, seed)


def power_against_the_best(truth, ranking):
    """Fit the best model to the truth's expected spectrum. Return the power of a 5% test to reject it."""
    best = ranking.best
    expected = tsneural.expected_sfs(truth.graph(), best.objective.source.samples, uL=MUTATION_RATE * LENGTH)
    ideal = best.objective.with_counts(expected.filled(0))
    nearest = climb(ideal, best.point.values, tolerance=0.1, max_iterations=50).point
    distance = (ideal.likelihood.deviance_residuals(nearest.expected) ** 2).sum() / ranking.inflation
    freedom = max(truth.num_parameters - ranking.rows[0].num_parameters, 1)
    return stats.ncx2.sf(stats.chi2.isf(0.05, freedom), freedom, max(distance, 1e-9))


def shares_a_falsehood(truth, ranking):
    return not set(ranking.shared) <= {claim[-1] for claim in features(truth)}


def comparison(seed):
    """Return what was so in one case. Two in five have no gene flow."""
    name, truth, data = two_demes(seed, gene_flow=seed % 5 >= 2)
    ranking = tsneural.compare("standard", data, random_seed=seed, num_threads=1)
    first, own = ranking.rows[0], next(row for row in ranking if row.name == name)
    power = 0 if first is own else power_against_the_best(truth, ranking)
    plain = min(ranking, key=lambda row: row.num_parameters - row.log_likelihood)
    is_isolated = not truth.has_gene_flow
    facts = {
        "alike": power < 0.8,
        "nearer": power < 0.5,
        "truth": first is own,
        "padded": first.num_parameters > own.num_parameters,
        "rejected": own.verdict == "rejected",
        "falsehood": shares_a_falsehood(truth, ranking),
        "isolated": is_isolated,
        "invented" if is_isolated else "found": not first.name.startswith("isolation"),
        "plainly invented": is_isolated and not plain.name.startswith("isolation"),
    }
    return [fact for fact, is_so in facts.items() if is_so]


def comparison_rows():
    seeds = range(FIRST_SEED, FIRST_SEED + NUM_COMPARISONS)
    counts = collections.Counter(fact for seed in seeds for fact in comparison(seed))
    isolated = counts["isolated"]
    for work, key, target in [
        (f"`compare`, of {NUM_COMPARISONS}: the first is the truth or cannot be told from it", "alike", "90"),
        ("the same, if a test with a power of 50% counts as telling", "nearer", ""),
        ("the first is the truth itself", "truth", ""),
        ("the first has more parameters than the truth", "padded", ""),
        ("the truth is rejected", "rejected", ""),
        ("a shared feature is false", "falsehood", ""),
        (f"of {NUM_COMPARISONS - isolated} with migration, the first has it", "found", ""),
        (f"of {isolated} without, the first has it", "invented", "10%"),
        ("the same, by the lowest plain AIC", "plainly invented", ""),
    ]:
        yield Row(work, str(counts[key]), target=target)


def search_rows():
    counts = np.zeros(3, int)
    for seed in range(2 * FIRST_SEED, 2 * FIRST_SEED + NUM_SEARCHES):
        _, truth, data = two_demes(seed, gene_flow=False)
        ranking = tsneural.search(data, random_seed=seed, num_threads=1)
        graph = ranking.best.graph
        is_invented = bool(graph.migrations or graph.pulses)
        counts += is_invented, GENE_FLOW in ranking.shared, shares_a_falsehood(truth, ranking)
    yield Row(f"`search`, of {NUM_SEARCHES} without gene flow: the first has it", str(counts[0]))
    yield Row("it is a shared feature", str(counts[1]))
    yield Row("any shared feature is false", str(counts[2]))


def history_rows():
    is_held, widths, errors = [], [], []
    for seed in range(4 * FIRST_SEED, 4 * FIRST_SEED + NUM_HISTORIES):
        _, truth, data = simulated(
            "A", ["two_epochs", "growth", "bottleneck_growth", "three_epochs"], 15, seed
        )
        ranking = tsneural.search(data, uL=MUTATION_RATE * LENGTH, random_seed=seed, num_threads=1)
        ages = [age for age in AGES if ranking.history.times[0] <= age <= ranking.history.times[-1]]
        low, middle, high = ranking.history.quantiles(times=ages)
        sizes = np.array([truth.graph()["A"].size_at(age) for age in ages])
        is_held += list((low <= sizes) & (sizes <= high))
        widths += list(high / low)
        errors += list(np.maximum(middle / sizes, sizes / middle))
    work = f"free form, {NUM_HISTORIES} histories: true sizes within the 90% band, of {len(is_held)}"
    yield Row(work, f"{np.mean(is_held):.0%}")
    yield Row("the band's median width, as a factor", f"{np.median(widths):.1f}")
    yield Row("the median error of its middle, as a factor", f"{np.median(errors):.2f}")


def rows():
    yield from comparison_rows()
    yield from search_rows()
    yield from history_rows()
