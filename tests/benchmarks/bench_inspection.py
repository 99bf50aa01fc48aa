"""The inspection of the calls"""

import logging
from collections import defaultdict

import numpy as np

from tests.benchmarks.harness import Row
from tests.data.simulated import passes, random_genotypes, spectrum_of, with_missing
from tsneural import InputError
from tsneural.data import Observed, load_observed, read_variants

AS_THEY_ARE = {"min_allele_count": 1, "inbred": False}
TOLERANCE = 0.02  # the share of the unmasked sites that may be missing


def from_file(observed):
    """The spectrum as another program would have written it."""
    return load_observed(Observed(observed.values, observed.mask, observed.folded))


def fires(read):
    try:
        result = read()
    except InputError as error:
        return "filter" in str(error)
    return bool(result.findings or getattr(result, "frequency_filter", None))


def alarms(rng):
    """Whether the inspection acts on clean calls, by each route."""
    calls, demes = random_genotypes(rng)
    calls = with_missing(calls, rng.choice([0, 0, 0.05, 0.2]), rng)
    options = {"folded": bool(rng.integers(2)), "num_blocks": 0}
    if len(set(demes.values())) > 1 and rng.random() < 0.3:
        options["pop_ids"] = ["d0"]
    return {
        "variants": fires(lambda: spectrum_of(calls, demes, **options)),
        "their spectrum alone": fires(lambda: from_file(spectrum_of(calls, demes, **options, **AS_THEY_ARE))),
        "a genealogy's input": fires(lambda: read_variants((calls, np.arange(len(calls))))),
    }


def is_right(read, whole):
    """Whether flawed data are refused, or give the unfiltered counts in all that is left unmasked."""
    try:
        observed = read()
    except InputError as error:
        return "filter" in str(error)
    if observed.mask.shape != whole.mask.shape:
        return False
    return observed.values[~observed.mask].sum() >= (1 - TOLERANCE) * whole.values[~observed.mask].sum()


def repairs(rng):
    """Whether each flaw is mended, in data of 2,000 to 20,000 SNPs and 5 to 30 individuals in a deme."""
    calls, demes = random_genotypes(rng, individuals=(5, 30), num_sites=(2e3, 2e4), num_trees=(300, 2_000))
    gappy = with_missing(calls, 0.1, rng)
    rule = {"count": int(rng.integers(2, 5))} if rng.random() < 0.5 else {"frequency": rng.uniform(0.03, 0.1)}
    sizes = 2 * np.unique(list(demes.values()), return_counts=True)[1]
    options = {"folded": bool(rng.integers(2)), "num_blocks": 0}
    results = {}

    def filtered(label, calls, *, as_file=False, **own):
        kept = calls[passes(calls, **rule)]
        whole = spectrum_of(calls, demes, **options, **own, **AS_THEY_ARE)
        if as_file:
            written = spectrum_of(kept, demes, **options, **own, **AS_THEY_ARE)
            results[label] = is_right(lambda: from_file(written), whole)
        else:
            results[label] = is_right(lambda: spectrum_of(kept, demes, **options, **own), whole)

    most = np.round(0.75 * sizes).astype(int).tolist()
    filtered("a filter, from variants", calls)
    filtered("a filter, 10% of calls missing, projected to 3/4", gappy, projection=most)
    filtered("a filter, projected to 1/3", calls, projection=(sizes // 3).tolist())
    filtered("a filter on all demes, of which one is used", calls, pop_ids=["d0"])
    filtered("a filter, from a spectrum file", calls, as_file=True)
    filtered("a filter, from a file that was projected to 3/4", gappy, as_file=True, projection=most)
    lines = np.where(rng.random((*calls.shape[:2], 1)) < 0.03, calls, calls[:, :, :1])
    for label, read in (
        (
            "lines with 3% of their heterozygosity, from variants",
            lambda: spectrum_of(lines, demes, **options),
        ),
        (
            "lines, from a spectrum file",
            lambda: from_file(spectrum_of(calls[:, :, [0, 0]], demes, **options, **AS_THEY_ARE)),
        ),
    ):
        results[label] = read().sample_sizes == tuple(sizes // 2)
    return results


def shares(trial, count, seed):
    outcomes = defaultdict(list)
    for index in range(count):
        for label, outcome in trial(np.random.default_rng([seed, index])).items():
            outcomes[label].append(outcome)
    return {label: np.mean(values) for label, values in outcomes.items()}


def rows():
    logging.getLogger("tsneural").setLevel(logging.ERROR)
    for label, share in shares(alarms, 500, seed=1).items():
        yield Row(f"false alarms on 500 random demographies: {label}", f"{share:.1%}", target="under 1%")
    for label, share in shares(repairs, 100, seed=2).items():
        yield Row(f"mended or refused, of 100 random models: {label}", f"{share:.0%}")
