"""Training Mainspring's stages in turn, each on the output of those before it."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import demes
import numpy as np
import torch

from tsneural.arg.network import KIND, Mainspring
from tsneural.arg.sizes.summary import MAX_HAPLOTYPES
from tsneural.arg.threading.networks import ThreadingNetworks
from tsneural.arg.training import labellers, sizes, threading
from tsneural.arg.training.corpus import resolve_target, simulate_corpus
from tsneural.arg.training.dating import SPECTRUM_WEIGHT, dating_loss, draw_graphs
from tsneural.arg.training.pairs import SAMPLE_SIZES, draw_windows, pair_loss
from tsneural.arg.training.simulation import RATIO_RANGE, Simulation
from tsneural.arg.training.site_check import draw_sites, site_loss
from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.nn.batches import Draw
from tsneural.nn.devices import Device, has_fast_bfloat16, resolve_device, seeded_torch
from tsneural.nn.training import resolve_effort, train
from tsneural.parallel import Checkpoint, job_seed, map_tasks, resolve_threads

logger = logging.getLogger(__name__)

# The work of each stage at an effort of 1.
PLAN = {
    "simulations": 1200,
    "pair_steps": 3600,
    "site_examples": 120,
    "site_steps": 2000,
    "dating_examples": 250,
    "dating_steps": 800,
    "size_pieces": 1600,
    "response_steps": 1500,
    "size_histories": 80000,
    "size_steps": 9000,
    "test_examples": 100,
    "threading_examples": 300,
    "threading_steps": 2400,
}
STAGES = ("pairs", "site-check", "dating", "sizes", "threading")
FINE_TUNING_EFFORT, SCRATCH_EFFORT = 0.5, 4
GPU_BATCH_SCALE = 24
MAX_BATCH_SCALE = 256
EXAMPLES_PER_TASK = 10
MIN_SHRINKAGE = 0.3  # a network that has hardly learned the sign must not have its noise magnified

Arrays = dict[str, np.ndarray]
Labeller = Callable[[Mainspring, Simulation, np.random.Generator], Arrays]


def train_mainspring(
    *,
    graph: demes.Graph | PathLike | None = None,
    samples: Mapping[str, int] | int | None = None,
    start: Mainspring | PathLike | None = None,
    effort: float | None = None,
    batch_scale: int | None = None,
    only: str | None = None,
    without: tuple[str, ...] = (),
    random_seed: int | None = None,
    device: Device | None = None,
    num_threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = False,
) -> Mainspring:
    """Train the stages on msprime simulations.

    Args:
        graph: a demes graph or its path, to fine-tune on. By default, training is on random demographies.
        samples: genomes to simulate from ``graph``, in all or by deme; 64 by default.
        start: weights to go on from. By default the shipped ones with a ``graph``, and random ones without.
        effort: scales the simulations and the steps: by default 0.5 to fine-tune, and 4 from scratch.
        batch_scale: scales the examples in each step. By default 1 on the CPU, and 24 on another device.
        only: the one stage of ``start`` to train again: ``"pairs"``, ``"site-check"``, ``"dating"``,
            ``"sizes"`` or ``"threading"``. Each stage learns the errors of those before it. By default all
            are trained in turn, except that fine-tuning leaves threading as it is.
        without: parts to leave out, to measure their worth.
        random_seed: the seed of all the training. By default one is drawn, and recorded.
        device: the torch device to train on. By default, the CPU.
        num_threads: local cores on which to make the examples. By default, all.
        executor: a ``concurrent.futures.Executor`` to make them on instead.
        checkpoint: a folder from which a repeated call goes on where this one stopped.
        progress: whether to show progress bars.

    Returns:
        A ``Mainspring``, whose ``info`` holds the settings and the measured error.

    Example:
        >>> train_mainspring(graph="model.yaml", samples={"A": 20, "B": 16}).save("tuned.safetensors")
    """
    graph, samples = resolve_target(graph, samples)
    fine_tuning = graph is not None or start is not None
    if fine_tuning and without:
        raise InputError("parts can be left out only when training from scratch")
    if only is not None and (only not in STAGES or start is None):
        raise InputError(f"only must be one of {', '.join(STAGES)}, and needs weights to start from")
    device = resolve_device(device)
    if batch_scale is None:
        batch_scale = 1 if device.type == "cpu" else GPU_BATCH_SCALE
    if whole_number("batch_scale", batch_scale) > MAX_BATCH_SCALE:
        raise InputError(f"batch_scale is over the limit of {MAX_BATCH_SCALE}")
    usual_effort = FINE_TUNING_EFFORT if fine_tuning else SCRATCH_EFFORT
    effort = resolve_effort(effort, 1 if only == "threading" else usual_effort)
    seed = job_seed(random_seed, None if checkpoint is None else Checkpoint(checkpoint, KIND))
    if fine_tuning:
        model = copy.deepcopy(start).cpu() if isinstance(start, Mainspring) else Mainspring.load(start)
    else:
        model = Mainspring(without=without, random_seed=seed)
    plan = {name: max(round(count * effort), 2) for name, count in PLAN.items()}
    plan["test_examples"] = PLAN["test_examples"]  # so that the errors of any two runs can be compared
    origin: dict[str, Any] = {"start": None}
    if fine_tuning:
        origin = {"start": model.weights().checksum, "start_settings": model.info.get("settings")}
    parallel = {"executor": executor, "num_threads": num_threads, "progress": progress}
    # Small batches are noisy, and at the full rate would undo what the weights know.
    rate_scale = min(0.4 * batch_scale**0.3, 1.0) if fine_tuning else 1.0
    run = Run(model, plan, seed, device, checkpoint, parallel, rate_scale, batch_scale)

    if only == "threading":
        settings: dict[str, Any] = {name: count for name, count in plan.items() if name.startswith(only)}
        settings |= {
            "effort": effort,
            "random_seed": seed,
            "batch_scale": batch_scale,
            "start": origin["start"],
        }
        dataclasses.replace(run, rate_scale=1.0).train_threading()
        model.info = model.info | {"threading_settings": settings}
        return model
    simulations = [] if only == "sizes" else run.simulate(plan["simulations"], seed, graph, samples)
    trainers = run.train_pairs, run.train_site_check, run.train_dating, run.train_sizes
    for stage, trainer in zip(STAGES, trainers, strict=False):
        if only in (None, stage):
            trainer(simulations)
    if not fine_tuning:
        run.train_threading()
    tests = run.simulate(plan["test_examples"], seed + 1, graph, samples)
    model.info = model.info | {
        "reads_people": model.reads_people or only in (None, "pairs"),
        "settings": plan
        | {"effort": effort, "random_seed": seed, "without": sorted(model.without)}
        | origin
        | {"batch_scale": batch_scale, "only": only}
        | {"device": device.type, "bfloat16": has_fast_bfloat16(device)},
        "domain": {
            "graph": None if graph is None else demes.dumps(graph),
            "samples": samples,
            "haplotypes": [2, min(SAMPLE_SIZES[-1][-1], sum(samples.values()) if samples else np.inf)],
            "size_history_haplotypes": [2, MAX_HAPLOTYPES],
            "recombination_per_mutation": RATIO_RANGE,
        },
        "error": run.measure(tests),
        "sign_shrinkage": run.measure_shrinkage(tests),
    }
    return model


@dataclasses.dataclass
class Run:
    """One training run. Between stages the model is on the CPU, where the examples are made."""

    model: Mainspring
    plan: dict[str, int]
    seed: int
    device: torch.device
    folder: PathLike | None
    parallel: dict[str, Any]
    rate_scale: float
    batch_scale: int
    corpus: Any = None  # JSON data that names the simulations

    def simulate(
        self, count: int, seed: int, graph: demes.Graph | None, samples: dict[str, int] | None
    ) -> list[Simulation]:
        self.corpus = [count, seed, None if graph is None else demes.dumps(graph), samples]
        return simulate_corpus(count, seed, graph, samples, checkpoint=self._saved("corpus"), **self.parallel)

    def train_pairs(self, simulations: list[Simulation]) -> None:
        sample_sizes = np.array([simulation.num_haplotypes for simulation in simulations])
        draw = functools.partial(draw_windows, simulations, sample_sizes, self.batch_scale)
        loss = functools.partial(pair_loss, self.model.pairs)
        self._train(
            self.model.pairs, loss, draw, "pair_steps", 4e-3, sorted(self.model.without), bfloat16=True
        )

    def train_site_check(self, simulations: list[Simulation]) -> None:
        sites = _stacked(self._label(labellers.site_example, simulations, "site_examples"))
        draw = functools.partial(draw_sites, sites, self.batch_scale)
        loss = functools.partial(site_loss, self.model.site_check)
        self._train(self.model.site_check, loss, draw, "site_steps", 6e-3, self._state())

    def train_dating(self, simulations: list[Simulation]) -> None:
        graphs = self._label(labellers.dating_example, simulations, "dating_examples")
        draw = functools.partial(draw_graphs, graphs, self.batch_scale)
        spectrum_weight = 0.0 if "spectrum-loss" in self.model.without else SPECTRUM_WEIGHT
        loss = functools.partial(dating_loss, self.model.dating, spectrum_weight)
        self._train(self.model.dating, loss, draw, "dating_steps", 5e-3, self._state())

    def train_sizes(self, _: list[Simulation]) -> None:
        pieces = _stacked(self._label(labellers.size_piece, [None], "size_pieces"))
        counts = self.plan["size_histories"], self.plan["response_steps"]
        bank = sizes.fill_bank(pieces, *counts, self.seed, **self.parallel)
        draw = functools.partial(sizes.draw_summaries, bank, self.batch_scale)
        loss = functools.partial(sizes.size_loss, self.model.sizes)
        self._train(self.model.sizes, loss, draw, "size_steps", 3e-3, self._state())

    def train_threading(self) -> None:
        """Afresh, on random demographies."""
        with seeded_torch(self.seed):
            networks = self.model.threading = ThreadingNetworks()
        examples = self._label(threading.thread_example, [None], "threading_examples")
        for name in threading.LESSONS:
            network = getattr(networks, name)
            lessons = threading.prepare(networks, name, examples)
            draw = functools.partial(threading.draw_lessons, lessons, self.batch_scale)
            loss = functools.partial(threading.perceptron_loss, network)
            self._train(network, loss, draw, "threading_steps", 8e-3, self._state())

    def measure(self, simulations: list[Simulation]) -> dict[str, float]:
        """The mean squared error of ln pair times, and the coverage of their 95% intervals."""
        scores = _stacked(self._label(labellers.scored_example, simulations, "test_examples"))
        return {name: round(float(values.mean()), 4) for name, values in scores.items()}

    def measure_shrinkage(self, simulations: list[Simulation]) -> float:
        """The share of a true excess of recombination per mutation that the pair network reports."""
        signs = _stacked(self._label(labellers.thinned_example, simulations, "test_examples"))
        return round(max(float(signs["seen"].sum() / signs["true"].sum()), MIN_SHRINKAGE), 3)

    def _state(self) -> str:
        return self.model.weights().checksum

    def _saved(self, stage: str, *identity: object) -> Checkpoint | None:
        return None if self.folder is None else Checkpoint(self.folder, stage, self.corpus, *identity)

    def _train(
        self,
        module: torch.nn.Module,
        loss: Callable,
        draw: Draw,
        steps: str,
        rate: float,
        state: object,
        bfloat16: bool = False,
    ) -> None:
        train(
            module,
            loss,
            num_steps=self.plan[steps],
            random_seed=self.seed,
            draw=draw,
            # On the CPU a step takes longer than its batch, and uses the cores itself.
            num_workers=0 if self.device.type == "cpu" else resolve_threads(self.parallel["num_threads"]) - 1,
            learning_rate=rate * self.rate_scale,
            device=self.device,
            bfloat16=bfloat16,
            checkpoint=self.folder,
            identity=[self.corpus, self.batch_scale, state],
            progress=self.parallel["progress"],
            description=steps.replace("_", " "),
        )
        module.cpu()

    def _label(self, labeller: Labeller, simulations: list[Any], stage: str) -> list[Arrays]:
        count = self.plan[stage]
        chosen = [simulations[index % len(simulations)] for index in range(count)]
        tasks = [
            (
                labeller,
                self.model,
                chosen[first : first + EXAMPLES_PER_TASK],
                (self.seed, list(PLAN).index(stage), first),
            )
            for first in range(0, count, EXAMPLES_PER_TASK)
        ]
        saved = self._saved(stage, count, self._state(), labeller.__name__)
        description = stage.replace("_", " ")
        logger.info("making %d %s", count, description)
        batches = map_tasks(
            _label_batch, tasks, holds_gil=True, description=description, checkpoint=saved, **self.parallel
        )
        examples: dict[tuple[int, str], Arrays] = {}
        for task, batch in enumerate(batches):
            for key, array in batch.items():
                index, name = key.split("-")
                examples.setdefault((task, index), {})[name] = array
        return list(examples.values())


def _label_batch(task: tuple[Labeller, Mainspring, list[Simulation], tuple[int, ...]]) -> Arrays:
    labeller, model, simulations, seed = task
    rng = np.random.default_rng(seed)
    examples = (labeller(model, simulation, rng) for simulation in simulations)
    return {
        f"{index}-{name}": array for index, arrays in enumerate(examples) for name, array in arrays.items()
    }


def _stacked(examples: list[Arrays]) -> Arrays:
    return {name: np.concatenate([example[name] for example in examples]) for name in examples[0]}
