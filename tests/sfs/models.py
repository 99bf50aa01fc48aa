"""Small models that several test modules use."""

from pathlib import Path

import demes
import msprime
import numpy as np
import pytest

import tsneural
from tsneural.sfs.spectra import rms_error

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
TRUTH = {"N_A": 10_000, "N_B_start": 1_500, "N_B_end": 15_000, "T_split": 3_000, "m": 1e-4}


def example_model():
    return tsneural.Model(EXAMPLES / "model.yaml", EXAMPLES / "options.yaml")


def graph_of(text):
    return demes.loads(text if "time_units" in text else "time_units: generations\n" + text)


CONSTANT = graph_of("demes: [{name: A, epochs: [{start_size: 500}]}]")
EVENTS = """
time_units: years
generation_time: 20
demes:
- {name: X, epochs: [{start_size: 1000, end_time: 60000}]}
- {name: A, ancestors: [X], epochs: [{start_size: 500, end_size: 3000, end_time: 9000}, {start_size: 800}]}
- {name: B, ancestors: [X], epochs: [{start_size: 1500, end_time: 4000}]}
- {name: G, ancestors: [X], epochs: [{start_size: 2000, end_time: 1000}]}
- {name: C, ancestors: [A, B, G], proportions: [0.2, 0.5, 0.3], start_time: 15000,
   epochs: [{start_size: 900, end_size: 400}]}
migrations:
- {source: G, dest: A, rate: 5e-4, start_time: 40000, end_time: 5000}
- {demes: [A, C], rate: 3e-4}
pulses:
- {sources: [B, G], dest: A, time: 7000, proportions: [0.2, 0.15]}
- {sources: [A], dest: C, time: 7000, proportions: [0.4]}
"""
ROOTS = """
defaults: {epoch: {start_size: 500}}
demes: [{name: A}, {name: B, epochs: [{start_size: 900, end_time: 300}, {start_size: 200}]}, {name: C}]
migrations: [{demes: [A, B], rate: 1e-3}, {source: B, dest: C, rate: 4e-4}, {source: C, dest: A, rate: 2e-3}]
"""


def options(**places):
    """Options from ``name="demes.A.epochs.0.start_size"``; several places are separated by spaces."""

    def nested(keys):
        key = int(keys[0]) if keys[0].isdigit() else keys[0]
        return key if len(keys) == 1 else {key: nested(keys[1:])}

    return {
        "parameters": [
            {"name": name, "values": [nested(place.split(".")) for place in text.split()]}
            for name, text in places.items()
        ]
    }


def error(spectrum, truth):
    return float(rms_error(*(np.ma.getdata(array).ravel()[1:-1] for array in (spectrum, truth))))


def poisson_sample(spectrum, seed):
    counts = np.random.default_rng(seed).poisson(spectrum.filled(0))
    return type(spectrum)(counts, pop_ids=spectrum.pop_ids)


def assert_matches_msprime(graph, samples, *, replicates, seed=1):
    """Compare with mean branch lengths. ``samples`` lists (deme, genomes, time or None)."""
    sets = [
        msprime.SampleSet(n, deme, (time or graph[deme].end_time) / graph.generation_time, ploidy=1)
        for deme, n, time in samples
    ]
    edges = np.cumsum([n for _, n, _ in samples])
    nodes = np.split(np.arange(edges[-1]), edges[:-1])
    trees = msprime.sim_ancestry(
        sets, demography=msprime.Demography.from_demes(graph), num_replicates=replicates, random_seed=seed
    )
    lengths = np.array(
        [ts.allele_frequency_spectrum(nodes, mode="branch", polarised=True).ravel() for ts in trees]
    )[:, 1:-1]
    names = {deme if time is None else f"{deme}_sampled_{time}_0": n for deme, n, time in samples}
    gaps = tsneural.expected_sfs(graph, names, uL=1).compressed() - lengths.mean(axis=0)
    # A branch that hardly any replicate has is poorly sampled, and so is its spread.
    unseen = np.where((lengths > 0).sum(axis=0) < 30, 3 * lengths.max() / replicates, 0)
    assert (abs(gaps) < 4.5 * lengths.std(axis=0) / np.sqrt(replicates) + unseen).all()


def assert_jacobian_matches_differences(model, samples):
    solver, none = tsneural.Solver(model, samples), np.empty((0, len(model.values)))
    spectrum, jacobian = solver.jacobian()
    for step, row in zip(np.diag(1e-5 * model.values), jacobian, strict=True):
        up, down = (solver.solve(model.values + sign * step, none, model.values)[0] for sign in (1, -1))
        assert abs(row).max() * step.sum() > 1e-8 * spectrum.max()
        assert row.ravel() * step.sum() == pytest.approx((up - down) / 2, abs=1e-11 * spectrum.max())
    return jacobian
