"""Coverage of fits to true trees."""

import demes
import numpy as np

import tsneural
from tests.benchmarks.bench_treefit import TWO_DEMES, simulate
from tests.benchmarks.bench_treefit_models import Score
from tests.benchmarks.harness import Row
from tsneural.demography.sources import as_model


def rows():
    model, options = as_model(demes.loads(TWO_DEMES)), {"n_particles": 32, "num_draws": 2048}
    fits = (
        tsneural.fit_coalescent(model, simulate(model, 1e7, seed), random_seed=seed, **options)
        for seed in range(1, 101)
    )
    scores = [Score.of(posterior, model.values) for posterior in fits]
    covered = np.mean([score.covered for score in scores], axis=0)
    for name, share in zip([*model.names, "all"], [*covered, covered.mean()], strict=True):
        yield Row(f"95% intervals that cover: {name}", f"{share:.0%}", target="88-99%")
    yield Row("fits that are not converged", str(sum(not score.converged for score in scores)))
