"""Distributions of fitness effects, beside dadi and fastDFE."""

import json
import os
import subprocess
import time

import demes
import numpy as np
from scipy import stats

import tsneural
from tests.benchmarks.harness import Row, real_data, seconds, speed_row
from tests.sfs.dfe import truth
from tsneural.data import load_observed

SELECTED_UL, NEUTRAL_UL, MUTATION_RATE = 0.342556, 0.144198, 1.5e-8
FAST_DFE = """
import json, sys, time
import fastdfe
neutral, selected = map(fastdfe.Spectrum, json.load(sys.stdin))
start = time.process_time()
inference = fastdfe.BaseInference(
    sfs_neut=neutral, sfs_sel=selected, fixed_params={"all": {"p_b": 0, "S_b": 1, "h": 0.5}},
    do_bootstrap=False, parallelize=False, include_divergence=False,
)
inference.run()
print(json.dumps([time.process_time() - start, inference.params_mle["b"]]))
"""


def in_dadi(graph, data, grids=(600, 800, 1000)):
    """The seconds, shape and log-likelihood of dadi's cache of 50 spectra and one fit on it."""
    import dadi
    import dadi.DFE

    root, plateau, growth = graph.in_generations().demes[0].epochs
    size = root.start_size

    def model(parameters, ns, pts):
        gamma, grid, span = parameters[-1], dadi.Numerics.default_grid(pts), growth.time_span / (2 * size)
        phi = dadi.PhiManip.phi_1D(grid, gamma=gamma)
        nu, ratio = plateau.start_size / size, growth.end_size / growth.start_size
        phi = dadi.Integration.one_pop(phi, grid, plateau.time_span / (2 * size), nu, gamma=gamma)
        phi = dadi.Integration.one_pop(phi, grid, span, lambda t: nu * ratio ** (t / span), gamma=gamma)
        return dadi.Spectrum.from_phi(phi, ns, (grid,))

    start = time.process_time()
    cache = dadi.DFE.Cache1D([], [30], model, list(grids), gamma_bounds=(1e-4, 2000), gamma_pts=50, cpus=1)
    values, score = dadi.Inference.opt(
        [0.25, 400, 0.02],
        dadi.Spectrum(data.values),
        dadi.Numerics.make_anc_state_misid_func(cache.integrate),
        None,
        func_args=[dadi.DFE.PDFs.gamma, 4 * size * SELECTED_UL],
        lower_bound=[1e-3, 1, 0],
        upper_bound=[10, 1e5, 0.5],
        multinom=False,
    )
    return time.process_time() - start, values[0], score


def in_fastdfe(python, neutral, selected):
    spectra = [
        [uL / MUTATION_RATE - data.values.sum(), *data.values[1:]]
        for data, uL in ((neutral, NEUTRAL_UL), (selected, SELECTED_UL))
    ]
    done = subprocess.run(
        [python, "-c", FAST_DFE], input=json.dumps(spectra), capture_output=True, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def mende(folder):
    graph = demes.load(folder / "msl_best_fit_model.yaml")
    neutral, data = (load_observed(folder / f"MSL.{kind}.fs", projection=30) for kind in ("syn", "mis"))
    options = {"fit_ancestral_misid": True, "random_seed": 1, "num_threads": 1}

    def whole(demography):
        dfe = tsneural.fit_dfe(demography, data, uL=SELECTED_UL, **options)
        dfe.summary()
        return dfe

    dfe, ours = whole(graph), seconds(lambda: whole(graph), budget=2)
    peer, shape, score = in_dadi(graph, data)
    yield speed_row(
        "Mende missense, gamma: spectra, fit and intervals (dadi: cache and fit)", ours, peer, "50x"
    )
    yield Row("its shape", f"{dfe.values['shape']:.5f}", f"{shape:.5f}", "", "0.1479")
    yield Row("its log-likelihood", f"{dfe.log_likelihood:.3f}", f"{score:.3f}", "", "-131.463")
    fitted = stats.gamma(dfe.values["shape"], scale=dfe.scale("2Ns").value)
    direct = truth.by_quadrature(graph, {"MSL": 30}, fitted, step=0.25)
    direct = dfe.objective.score(dfe.point.values, direct[None], np.empty((0, 4))).log_likelihood
    yield Row("the same by plain quadrature, with a solve at each of 77 points", f"{direct:.3f}")
    if python := os.environ.get("TSNEURAL_FASTDFE_PYTHON"):
        model = tsneural.Model(folder / "msl_initial_model.yaml", folder / "msl_options.yaml")

        def both():
            return whole(tsneural.fit(model, neutral, uL=NEUTRAL_UL, **options))

        peer, shape = in_fastdfe(python, neutral, data)
        work = "from both spectra: demography, DFE and intervals (fastDFE: its estimate, without intervals)"
        yield speed_row(work, seconds(both, budget=2), peer)
        yield Row("its shape", f"{both().values['shape']:.4f}", f"{shape:.4f}")


def rows():
    if folder := real_data("sfs", "msl"):
        yield from mende(folder)
