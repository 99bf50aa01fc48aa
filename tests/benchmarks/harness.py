"""Timing and reporting for the benchmarks.

A benchmark module has ``rows()``, which yields one ``Row`` for each figure, or rows of its own ``HEADINGS``.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# A child inherits its parent's peak memory, so a small process starts it.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Row(NamedTuple):
    work: str
    ours: str
    peer: str = ""
    result: str = ""
    target: str = ""


def seconds(function, *, budget=0.5, warm=True):
    """The median CPU time of a call, over as many calls as fit in ``budget`` seconds."""
    if warm:
        function()
    start = time.process_time()
    function()
    times = [time.process_time() - start]
    batch = max(1, int(2e-3 / max(times[0], 1e-6)))  # reading the clock costs about a microsecond
    while time.process_time() - start < budget:
        before = time.process_time()
        for _ in range(batch):
            function()
        times.append((time.process_time() - before) / batch)
    return statistics.median(times)


def process_cost(*command):
    """The wall seconds and peak bytes of a whole process."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # or every run might compile its libraries
    output = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *map(str, command)], env=environment)
    wall, kilobytes = output.split()
    return float(wall), int(kilobytes) * 1024


def duration(value):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if value >= size:
            return f"{value / size:.3g} {unit}"
    return f"{value * 1e6:.3g} µs"


def speed_row(work, ours, peer, target=""):
    """A row that compares two times in seconds."""
    ratio = peer / ours
    return Row(work, duration(ours), duration(peer), f"{ratio:,.{0 if ratio >= 10 else 1}f}x", target)


def real_data(*parts):
    """A path under the folder of real data that TSNEURAL_DATA names, or None without one."""
    folder = os.environ.get("TSNEURAL_DATA")
    return Path(folder, *parts) if folder else None
