"""Searching for a model of three demes, beside the published one."""

from tests.benchmarks.bench_choice import case_rows, load_kernels
from tests.benchmarks.harness import real_data


def rows():
    if real_data():
        load_kernels()
        yield from case_rows("ooa3", time_budget=300)
