import pytest

from tests.benchmarks.arg_scenarios import Scenario, infer, simulate


@pytest.fixture(scope="session")
def case():
    return simulate(Scenario(1e4, 10), seed=71)


@pytest.fixture(scope="session")
def inferred(case):
    return infer(case, return_fit=True, random_seed=1)


@pytest.fixture(scope="session")
def short_case():
    return simulate(Scenario(1e4, 6, 2e5), seed=72)
