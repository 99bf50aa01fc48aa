"""Mainspring beside tsinfer and tsdate, one thread"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tskit

from tests.benchmarks import arg_peers
from tests.benchmarks.arg_scenarios import SCENARIOS, coverage, infer, score, simulate
from tests.benchmarks.harness import Row, process_cost, speed_row
from tsneural.arg.sizes.summary import node_log_times

SEEDS = (1, 2, 3)
BRANCH_STATISTICS = ("diversity", "segregating_sites")
# The error of SINGER's posterior mean on seed 1. It takes minutes a case, so it is not run here.
SINGER = dict(zip(SCENARIOS, (0.337, 0.249, 0.175, 0.778, 0.384, 0.673, 0.410), strict=True))
SINGER_POSITIONS = (100, 25)  # at which it was scored: the second for the large sample


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def compare(case, peers):
    """Our scores and the peers'."""
    (ts, fit), seconds = timed(infer, case, return_fit=True)
    ours = score(case.truth, ts) | {"seconds": seconds, "coverage": coverage(case.truth, fit, 40)}
    posterior = np.exp(node_log_times(ts))
    ours["posterior"] = score(case.truth, ts, node_times=posterior)["error"]
    count = SINGER_POSITIONS[case.scenario == SCENARIOS["large"]]
    for source, times in (("time", None), ("mn and vr", posterior)):
        ours[source] = score(case.truth, ts, count, times)["error"]
    for name in BRANCH_STATISTICS:
        ours[name] = getattr(ts, name)(mode="branch") / getattr(case.truth, name)(mode="branch")
    ts, seconds = peers(case)
    return ours, score(case.truth, ts) | {"seconds": seconds}


def rows():
    with arg_peers.running() as peers:
        yield from scenario_rows(peers)
        yield from process_rows(peers)


def scenario_rows(peers):
    for name in ("constant", "large"):  # both sides compile
        compare(simulate(SCENARIOS[name]._replace(length=2e5), 99), peers)
    ratios, gains = [], []
    for name, scenario in SCENARIOS.items():
        sides = list(zip(*(compare(simulate(scenario, seed), peers) for seed in SEEDS), strict=True))
        ours, peer = ({key: np.mean([run[key] for run in side]) for key in side[0]} for side in sides)
        ratios.append(ours["error"] / peer["error"])
        gains.append(ours["f1"] - peer["f1"])
        errors, f1s = ([f"{side[key]:.3f}" for side in (ours, peer)] for key in ("error", "f1"))
        yield Row(f"{name}: squared error of ln pair time", *errors, f"{ratios[-1]:.2f}", "at most 0.65")
        yield Row(f"{name}: the same from mn and vr", f"{ours['posterior']:.3f}")
        for source in ("time", "mn and vr"):
            first = sides[0][0][source]
            singer = f"{first:.3f}", f"{SINGER[name]:.3f}", f"{first / SINGER[name]:.2f}"
            yield Row(f"{name}: seed 1 from {source}, beside SINGER", *singer, "at most 1")
        for key in BRANCH_STATISTICS:
            yield Row(f"{name}: branch {key} over the true", f"{ours[key]:.3f}", target="0.95-1.05")
        yield Row(f"{name}: clade F1", *f1s, f"{gains[-1]:+.3f}", "above 0")
        yield Row(
            f"{name}: edges over true edges",
            f"{ours['edges']:.2f}",
            f"{peer['edges']:.2f}",
            "",
            "at most 1.5",
        )
        mutations = (f"{side['mutations']:.3f}" for side in (ours, peer))
        yield Row(
            f"{name}: mutations per site", *mutations, "", "" if scenario.wrong_calls else "at most 1.02"
        )
        yield Row(f"{name}: coverage of 95% intervals", f"{ours['coverage']:.1%}", target="90-98%")
        target = "" if name in ("small", "large") else "1x, then 2x"
        yield speed_row(f"{name}: time in process", ours["seconds"], peer["seconds"], target)
    yield Row("mean ratio of errors", "", "", f"{np.mean(ratios):.3f}", "at most 0.55")
    yield Row("mean gain in clade F1", "", "", f"{np.mean(gains):+.3f}", "at least 0.05")


def process_rows(peers):
    with tempfile.TemporaryDirectory() as name:
        case, folder = simulate(SCENARIOS["constant"], 1), Path(name)
        vcf = case.write_vcf(folder / "input.vcf")
        command = [sys.executable, "-m", "tsneural", "arg", vcf, folder / "ours.trees", "-f", "-t", 1]
        ours = [process_cost(*command, "-m", 1.25e-8, "-r", 1.25e-8)[0] for _ in range(2)][1]
        arg_peers.write_job(folder, case)
        peer, _ = process_cost(*arg_peers.peer_command(), folder)
        yield speed_row("constant: whole process, second run", ours, peer, "5x")
        ts = tskit.load(folder / "ours.trees")
        errors = (score(case.truth, trees)["error"] for trees in (ts, peers(case, ts)[0]))
        yield Row(
            "constant: error of our trees, beside tsdate's dates for them", *(f"{e:.3f}" for e in errors)
        )
