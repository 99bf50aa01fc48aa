"""Large samples, beside tsinfer and tsdate"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import tszip

from tests.benchmarks import arg_flaws, arg_peers
from tests.benchmarks.arg_scenarios import (
    SCENARIOS,
    Scenario,
    infer_people,
    probe_positions,
    simulate,
    true_columns,
)
from tests.benchmarks.harness import Row, duration, speed_row
from tests.benchmarks.large_scores import age_coverage, age_error, pair_coverage, score

COHORT = Scenario(1e4, 1000)
# The scenario, its seeds, and the targets for the error and the speed.
CASES = {
    "200, constant": (SCENARIOS["large"], (1, 2, 3), "", "2x"),
    "2,000, constant": (COHORT, (1,), "0.55", "3x"),
    "2,004, out of Africa": (
        SCENARIOS["ooa"]._replace(people=dict.fromkeys(("YRI", "CEU", "CHB"), 334)),
        (1,),
        "0.70",
        "3x",
    ),
}
FLAWED = COHORT._replace(length=5e5, wrong_calls=1e-4, wrong_ancestors=0.02)
NUM_POSITIONS = 60


def compare(case, peer, columns=None):
    """Each measure, as ours and the peer's."""
    start = time.process_time()
    ts, fit = infer_people(case, return_fit=True)
    seconds = time.process_time() - start
    theirs, their_seconds = peer(case, singletons_phased=columns is None)
    scores = [
        score(case.truth, trees, NUM_POSITIONS, columns) | {"ages": age_error(case, trees)}
        for trees in (ts, theirs)
    ]
    found = {name: (value, scores[1][name]) for name, value in scores[0].items()}
    found |= {"seconds": (seconds, their_seconds), "ages covered": (age_coverage(case, fit), np.nan)}
    return (
        found if columns is not None else found | {"pairs covered": (pair_coverage(case.truth, fit), np.nan)}
    )


def report(name, runs, error_target="", speed_target=""):
    mean = {key: np.mean([run[key] for run in runs], axis=0) for key in runs[0]}

    def row(work, key, result="", target=""):
        return Row(f"{name}: {work}", *(f"{value:.3f}" for value in mean[key]), result, target)

    yield row("error", "error", f"{np.divide(*mean['error']):.2f}", error_target)
    yield row("clade F1", "f1", f"{np.subtract(*mean['f1']):+.3f}", speed_target and "+0.05")
    yield row("error of ages", "ages", f"{np.divide(*mean['ages']):.2f}", speed_target and "under 1")
    yield row("edges over true edges", "edges", target=speed_target and "1.5")
    yield row("mutations a site", "mutations", target=speed_target and "1.02")
    for key in ("pairs covered", "ages covered"):
        if key in mean:
            yield Row(f"{name}: {key}", f"{mean[key][0]:.1%}", target="95%")
    yield speed_row(f"{name}: CPU time", *mean["seconds"], speed_target)


def threads_rows(python):
    case = simulate(COHORT, 1)
    with tempfile.TemporaryDirectory() as folder:
        arg_peers.write_job(folder, case)
        output = subprocess.check_output([python, "-P", Path(__file__).with_name("threads_peer.py"), folder])
        tables = tszip.load(Path(folder, "out.tsz")).dump_tables()
    tables.sites.add_row(0, "")  # it writes none, and the score divides by their number
    scores = score(case.truth, tables.tree_sequence(), NUM_POSITIONS)
    for key, work in (("error", "error"), ("f1", "clade F1"), ("edges", "edges over true edges")):
        yield Row(f"2,000, constant, by Threads: {work}", "", f"{scores[key]:.3f}")
    yield Row("2,000, constant, by Threads: CPU time", "", duration(float(output.split()[-1])))


def rows():
    with arg_peers.running() as peer:
        warm = simulate(Scenario(1e4, 60, 1e5), 1)
        infer_people(warm), peer(warm)
        for name, (scenario, seeds, *targets) in CASES.items():
            yield from report(name, [compare(simulate(scenario, seed), peer) for seed in seeds], *targets)
        called = simulate(FLAWED, 1)
        phased = arg_flaws.phased_by_beagle(called)
        columns = true_columns(called, phased, probe_positions(called.truth, NUM_POSITIONS))
        yield from report("2,000, errors and Beagle", [compare(phased, peer, columns)])
    if python := os.environ.get("TSNEURAL_THREADS_PYTHON"):
        yield from threads_rows(python)
