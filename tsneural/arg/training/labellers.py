"""What each later stage learns from, or is judged by: the output of the model on one flawed simulation."""

from typing import Any

import numpy as np
import torch

from tsneural.arg.fit import Gamma
from tsneural.arg.network import Mainspring
from tsneural.arg.training.dating import label_nodes, probe
from tsneural.arg.training.examples import Example, draw_example
from tsneural.arg.training.flaws import draw_flaws, draw_partners
from tsneural.arg.training.pairs import draw_sample_size
from tsneural.arg.training.pieces import infer_piece
from tsneural.arg.training.simulation import Simulation
from tsneural.arg.training.site_check import label_sites
from tsneural.arg.trees.dating import gamma_mean

THINNINGS = (0.6, 1.6)  # in ln, about where the check for sparse data decides

Arrays = dict[str, np.ndarray]


def _draw(simulation: Simulation, rng: np.random.Generator, **fixed: Any) -> Example:
    partners = draw_partners(min(draw_sample_size(rng, late=True), simulation.num_haplotypes), rng)
    return draw_example(simulation, partners, draw_flaws(partners, rng)._replace(**fixed), rng)


def site_example(model: Mainspring, simulation: Simulation, rng: np.random.Generator) -> Arrays:
    example = _draw(simulation, rng)
    return label_sites(model.predict(example.sites, 0, len(example.sites)), example)


def dating_example(model: Mainspring, simulation: Simulation, rng: np.random.Generator) -> Arrays:
    example = _draw(simulation, rng)
    predictions = model.predict(example.sites, 0, len(example.sites))
    return label_nodes(model.assemble(example.sites, predictions), example, rng)


def size_piece(model: Mainspring, _: Simulation, rng: np.random.Generator) -> Arrays:
    return infer_piece(model, rng)


def scored_example(model: Mainspring, simulation: Simulation, rng: np.random.Generator) -> Arrays:
    example = _draw(simulation, rng)
    genealogy, log_time, shape, *_ = model(example.sites)
    nodes, truth = probe(genealogy, example, rng)
    mean = gamma_mean(torch.from_numpy(log_time), torch.from_numpy(shape)).numpy()
    low, high = Gamma(mean, mean**2 / shape).interval(0.95)
    return {
        "log_time_mse": np.square(log_time[nodes] - truth).mean(keepdims=True),
        "coverage_of_95": ((low[nodes] <= np.exp(truth)) & (np.exp(truth) <= high[nodes])).mean(
            keepdims=True
        ),
    }


def thinned_example(model: Mainspring, simulation: Simulation, rng: np.random.Generator) -> Arrays:
    example = _draw(simulation, rng, thinning=rng.uniform(*THINNINGS), map_error=0)
    signs = model.predict(example.sites, 0, len(example.sites)).signs[:, 0]
    return {"seen": signs, "true": np.full(len(signs), example.flaws.signs[0])}
