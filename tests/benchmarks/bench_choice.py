"""Searching for a model of two demes, beside the published ones."""

import time

import tsneural
from tests.benchmarks.harness import Row, duration, real_data
from tsneural.data import load_observed

# The spectrum; the log-likelihood and the parameters of the model to beat; and the seconds allowed.
CASES = {
    "frog2": ("North_South.fs", -446.34, 8, 60),
    "yri_ceu": ("YRI_CEU.labelled.fs", -1066.37, 6, 60),
    "ooa3": ("YRI_CEU_CHB.fs", -6315.10, 13, 600),
}
SEED = 2027


def timed_search(path, **options):
    data = load_observed(path, min_allele_count=1)  # the models to beat were fitted to every entry
    start = time.process_time()
    ranking = tsneural.search(data, random_seed=SEED, num_threads=1, **options)
    return ranking, time.process_time() - start


def case_rows(name, **options):
    file, score, count, allowed = CASES[name]
    path = real_data("sfs", name, file)
    ranking, cost = timed_search(path, **options)
    best = ranking.rows[0]
    yield Row(f"`{name}`: AIC", f"{best.aic:.1f}", f"{2 * (count - score):.1f}", "", "no higher")
    yield Row(f"`{name}`: log-likelihood", f"{best.log_likelihood:.2f}", f"{score:.2f}")
    yield Row(f"`{name}`: parameters", str(best.num_parameters), str(count))
    yield Row(f"`{name}`: time", duration(cost), "", f"{ranking.num_trials} trials", duration(allowed))


def load_kernels():
    tsneural.compare(["symmetric_migration"], real_data("sfs", "yri_ceu", CASES["yri_ceu"][0]))


def rows():
    if real_data():
        load_kernels()
        yield from case_rows("frog2")
        yield from case_rows("yri_ceu")
