"""Cohorts, as a whole process on one thread"""

import resource
import tempfile
from pathlib import Path

from tests.benchmarks.bench_arg_scale import run, simulate
from tests.benchmarks.harness import Row, duration


def cost(folder, *options):
    """CPU seconds and peak bytes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    _, memory = run(folder, "-t", 1, *options)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, memory


def rows():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate(folder, 60, 2e4)
        cost(folder)  # fills the compiler's cache
        start_up, _ = cost(folder)
        yield Row("start-up", duration(start_up))
        # People and megabases: the smaller work, the larger, and the target for the ratio of their times.
        for small, large, target in (((1000, 1), (10_000, 1), "15x"), ((2500, 5), (2500, 20), "4x")):
            times = []
            for people, length in (small, large):
                simulate(folder, people, length * 1e6)
                seconds, memory = cost(folder)
                times.append(seconds - start_up)
                work = f"{2 * people:,} x {length} Mb"
                yield Row(f"{work}: CPU time", duration(seconds))
                yield Row(f"{work}: memory", f"{memory / 1e9:.2f} GB", target="under 4 GB")
            yield Row(
                "the second time over the first, after start-up", f"{times[1] / times[0]:.1f}x", target=target
            )
