"""Searching for a model, beside GADMA. TSNEURAL_GADMA_PYTHON names an interpreter that has it."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import demes

import tsneural
from tests.benchmarks.bench_choice import CASES, load_kernels, timed_search
from tests.benchmarks.harness import Row, duration, real_data
from tsneural.data import load_observed
from tsneural.sfs.likelihood import PoissonLikelihood

PEER_TIMES = 20
MAX_STEPS = 14  # of our search, which keeps the peer's time to minutes


def rescored(graph, path):
    """The multinomial log-likelihood of anyone's graph, by the solver at a fine resolution."""
    data = load_observed(path)
    likelihood = PoissonLikelihood(data)
    solver = tsneural.Solver(graph, dict(zip(data.pop_ids, data.sample_sizes, strict=True)), refinement=3)
    return float(likelihood(likelihood.scaled(likelihood.visible(solver.spectrum().ravel()))))


def gadma_best(python, path, seconds):
    with tempfile.TemporaryDirectory() as folder:
        output, script = Path(folder, "best.jsonl"), Path(__file__).with_name("choice_peer.py")
        command = [python, "-P", script, path, str(seconds), output]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(output.read_text().splitlines()[-1])


def rows():
    if not (real_data() and (python := os.environ.get("TSNEURAL_GADMA_PYTHON"))):
        return
    load_kernels()
    path = real_data("sfs", "yri_ceu", CASES["yri_ceu"][0])
    ranking, cost = timed_search(path, max_steps=MAX_STEPS)
    peer = gadma_best(python, path, PEER_TIMES * cost)
    scores = [rescored(graph, path) for graph in (ranking.best.graph, demes.loads(peer["graph"]))]
    yield Row("CPU time", duration(cost), duration(PEER_TIMES * cost))
    yield Row("log-likelihood, rescored", *(f"{score:.2f}" for score in scores), "", "higher")
    yield Row(
        "log-likelihood, by its own solver",
        f"{ranking.best.log_likelihood:.2f}",
        f"{peer['log_likelihood']:.2f}",
    )
    yield Row("parameters", str(ranking.rows[0].num_parameters), str(peer["parameters"]))
