"""Fits to Mainspring's trees of random models.

TSNEURAL_REPLICATES is the number of models, at about 20 s each. Half of them need the command beagle.
"""

import os
from typing import NamedTuple

import demes
import msprime
import numpy as np

import tsneural
from tests.benchmarks.arg_flaws import phased_by_beagle
from tests.benchmarks.arg_scenarios import Scenario, infer_people, simulate
from tests.benchmarks.harness import Row
from tsneural.demography.sources import as_model

FIRST_SEED, NUM_MODELS = 7300, 20
KINDS = ("isolation", "migration", "ancestral change", "growth")
PEOPLE = {"A": 5, "B": 5}
MUTATION_RATE = 1.25e-8
DIFFERENCES = 3000  # between two haplotypes of the split's ancestor, as in 6 Mb of a human
# Each over the ancestral size, but for 2 N m: A, B, the split, and three that only one kind has.
RANGES = np.log([[1 / 3, 3], [1 / 3, 3], [0.1, 1], [0.2, 2], [1 / 3, 4], [2, 10]])
FAR_FACTOR, FAR_SDS = 1.5, 3.5


class Score(NamedTuple):
    """For each parameter: whether it is ``covered``, and the ``error`` and ``sd`` of its logarithm."""

    converged: bool
    covered: np.ndarray
    error: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(cls, posterior, truth):
        low, high = posterior.hpd().T
        error, sd = np.log(posterior.median / truth), np.log(posterior.draws).std(axis=0)
        return cls(posterior.converged, (low <= truth) & (truth <= high), error, sd)

    def is_far_off(self):
        return (np.abs(self.error) > np.maximum(np.log(FAR_FACTOR), FAR_SDS * self.sd)).any()


def two_demes(kind, size, ratios):
    first, second, split, migrants, earlier, growth = ratios.tolist()
    old, epoch = [{"start_size": size, "end_time": split * size}], {"start_size": second * size}
    if kind == "ancestral change":
        old.insert(0, {"start_size": earlier * size, "end_time": (split + 1.5) * size})
    if kind == "growth":
        epoch = {"start_size": second * size / growth**0.5, "end_size": second * size * growth**0.5}
    builder = demes.Builder()
    builder.add_deme("old", epochs=old)
    builder.add_deme("A", ancestors=["old"], epochs=[{"start_size": first * size}])
    builder.add_deme("B", ancestors=["old"], epochs=[epoch])
    if kind == "migration":
        builder.add_migration(demes=["A", "B"], rate=migrants / (2 * size))
    return builder.resolve()


def random_study(index, first_seed=FIRST_SEED):
    """Return a model that starts about 40% off, its true values, and a simulation of them."""
    rng, kind = np.random.default_rng(first_seed + index), KINDS[index % len(KINDS)]
    size, logs = float(3000 * 10 ** rng.random()), rng.uniform(*RANGES.T)
    graph = two_demes(kind, size, np.exp(logs))
    guess = two_demes(kind, size * float(rng.lognormal(0, 0.3)), rng.lognormal(logs, 0.3))
    ratio = np.geomspace(0.3, 4, NUM_MODELS)[7 * index % NUM_MODELS]
    length = round(DIFFERENCES / (4 * size * MUTATION_RATE))
    demography = msprime.Demography.from_demes(graph)
    scenario = Scenario(demography, PEOPLE, length, MUTATION_RATE, ratio * MUTATION_RATE)
    return as_model(guess), as_model(graph).values, simulate(scenario, first_seed + index)


def uses_beagle(index):
    return index // 2 % 2 != index // 4 % 2


def trees_of(case, beagle):
    return infer_people(phased_by_beagle(case) if beagle else case, ancestral="unknown")


def fit(model, ts, seed, **options):
    names = [individual.metadata["name"] for individual in ts.individuals()]
    table = dict(zip(names, np.repeat(list(PEOPLE), list(PEOPLE.values())), strict=True))
    return tsneural.fit_coalescent(
        model, ts, demes_of_samples=table, random_seed=seed, num_threads=1, **options
    )


def score_rows(scores):
    """``scores`` has a ``Score`` for each model, in order."""

    def covered(chosen):
        return f"{np.concatenate([score.covered for score in chosen]).mean():.0%}"

    converged = [score for score in scores if score.converged]
    errors, sds = (np.concatenate([score[field] for score in scores]) for field in (2, 3))
    yield Row(
        f"95% intervals that cover, of {len(errors)} in {len(scores)} models", covered(scores), target="90%"
    )
    for name, beagle in ("true phase", False), ("phased by Beagle", True):
        chosen = [score for index, score in enumerate(scores) if uses_beagle(index) == beagle]
        yield Row(f"the same, {name}", covered(chosen))
    yield Row("the same, in the fits that are called converged", covered(converged), target="90%")
    yield Row("fits that are called converged", str(len(converged)))
    yield Row("those that are far off", str(sum(score.is_far_off() for score in converged)), target="0")
    yield Row("factor of error of an estimate: median", f"{np.exp(np.median(np.abs(errors))):.2f}")
    yield Row(
        "error in posterior SDs: root mean square", f"{np.sqrt(np.mean((errors / sds) ** 2)):.2f}", target="1"
    )
    yield Row("error in posterior SDs: greatest", f"{np.abs(errors / sds).max():.1f}")


def rows():
    scores = []
    for index in range(int(os.environ.get("TSNEURAL_REPLICATES", NUM_MODELS))):
        model, truth, case = random_study(index)
        scores.append(Score.of(fit(model, trees_of(case, uses_beagle(index)), index + 1), truth))
    yield from score_rows(scores)
