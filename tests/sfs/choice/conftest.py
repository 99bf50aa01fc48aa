import numpy as np
import pytest

import tsneural
from tsneural.data import Observed
from tsneural.sfs.choice.named import standard_outlines


@pytest.fixture(scope="session")
def drawn():
    """Unlinked sites from a named model, whose root has 10,000 individuals."""

    def draw(name, samples, uL=0.2, **values):
        graph = standard_outlines(list(samples), 1e4, relative=False)[name].edited(values).graph()
        expected = tsneural.expected_sfs(graph, samples, uL=uL)
        counts = np.random.default_rng(1).poisson(expected.filled(0)).astype(float)
        return Observed(counts, expected.mask, pop_ids=tuple(samples))

    return draw
