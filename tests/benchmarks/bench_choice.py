"""Searching for a model, beside the published ones and GADMA."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import demes
import numpy as np

import tsneural
from tests.benchmarks.harness import Row, duration, real_data
from tsneural.data import load_observed
from tsneural.sfs.likelihood import PoissonLikelihood

# The spectrum; the log-likelihood and the parameters of the model to beat; and the seconds allowed.
CASES = {
    "frog2": ("North_South.fs", -446.34, 8, 60),
    "yri_ceu": ("YRI_CEU.labelled.fs", -1066.37, 6, 60),
    "ooa3": ("YRI_CEU_CHB.fs", -6315.10, 13, 600),
}
PEER_TIMES, SEED = 20, 2027


def timed_search(path):
    data = load_observed(path, min_allele_count=1)  # the models to beat were fitted to every entry
    start = time.process_time()
    ranking = tsneural.search(data, random_seed=SEED, num_threads=1)
    return ranking, time.process_time() - start


def rescored(graph, path):
    """The multinomial log-likelihood of anyone's graph, by the solver at a fine resolution."""
    data = load_observed(path)
    likelihood = PoissonLikelihood(data)
    solver = tsneural.Solver(graph, dict(zip(data.pop_ids, data.sample_sizes, strict=True)), refinement=3)
    return float(likelihood(likelihood.scaled(likelihood.visible(solver.spectrum().ravel()))))


def gadma_records(path, seconds):
    """Run GADMA, if TSNEURAL_GADMA_PYTHON names an interpreter that has it."""
    if not (python := os.environ.get("TSNEURAL_GADMA_PYTHON")):
        return []
    with tempfile.TemporaryDirectory() as folder:
        output, script = Path(folder, "best.jsonl"), Path(__file__).with_name("choice_peer.py")
        subprocess.run(
            [python, "-P", script, path, str(seconds), output], check=True, stdout=subprocess.DEVNULL
        )
        return [json.loads(line) for line in output.read_text().splitlines()]


def beside_gadma(ranking, cost, path, records):
    last = [record for record in records if record["seconds"] <= PEER_TIMES * cost][-1]
    scores = [rescored(graph, path) for graph in (ranking.best.graph, demes.loads(last["graph"]))]
    counts = np.array([ranking.rows[0].num_parameters, last["parameters"]])
    work = f"beside GADMA in {PEER_TIMES} times our time"
    yield Row(f"{work}: log-likelihood", *(f"{score:.2f}" for score in scores), "", "higher")
    yield Row(f"{work}: AIC", *(f"{aic:.1f}" for aic in 2 * (counts - scores)))


def case_rows(name):
    file, score, count, allowed = CASES[name]
    path = real_data("sfs", name, file)
    ranking, cost = timed_search(path)
    best = ranking.rows[0]
    yield Row(f"`{name}`: AIC", f"{best.aic:.1f}", f"{2 * (count - score):.1f}", "", "no higher")
    yield Row(f"`{name}`: log-likelihood", f"{best.log_likelihood:.2f}", f"{score:.2f}")
    yield Row(f"`{name}`: parameters", str(best.num_parameters), str(count))
    yield Row(f"`{name}`: time", duration(cost), "", f"{ranking.num_trials} trials", duration(allowed))
    if name == "yri_ceu" and (records := gadma_records(path, PEER_TIMES * cost)):
        yield from beside_gadma(ranking, cost, path, records)


def rows():
    if real_data() is None:
        return
    tsneural.compare(["isolation"], real_data("sfs", "frog2", CASES["frog2"][0]))  # loads the kernels
    for name in CASES:
        yield from case_rows(name)
