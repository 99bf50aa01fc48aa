"""Training the general network on the solver's spectra, one part after another."""

import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tsneural.files import PathLike
from tsneural.nn.devices import Device, resolve_device
from tsneural.nn.training import Step, resolve_effort, train
from tsneural.parallel import Checkpoint, job_seed, map_tasks
from tsneural.sfs.balance_wheel import domain, examples
from tsneural.sfs.balance_wheel.evaluation import measure_error
from tsneural.sfs.balance_wheel.graph_network import Messages, TupleLayer, summarise
from tsneural.sfs.balance_wheel.network import KIND, BalanceWheel
from tsneural.sfs.balance_wheel.one_deme import Steps
from tsneural.sfs.balance_wheel.predictor import Mixture

# The work at an effort of 1.
PLAN = {
    "two_deme_examples": 48 * 2048,
    "three_deme_examples": 64 * 256,
    "one_deme_examples": 8 * 2048,  # for each encoder
    "pair_steps": 15_000,
    "triple_steps": 8_000,
    "single_steps": 1_500,
    "one_deme_steps": 2_500,
    "test_structures": 100,
}
EXAMPLES_PER_TASK = {1: 2048, 2: 2048, 3: 256}
BATCH_SIZES = {1: 64, 2: 128, 3: 48}
WHITENING_EXAMPLES = 16_384
GHOST_PERIOD = 16  # each such step shows the pairs a third deme that is not sampled


def train_balance_wheel(
    *,
    effort: float | None = None,
    random_seed: int | None = None,
    device: Device | None = None,
    num_threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = False,
) -> BalanceWheel:
    """Return a network trained from scratch on the solver's spectra, with its error on fresh graphs.

    Args:
        effort: scales the training examples and the steps. The default is 1; 4 made the shipped weights.
        random_seed: by default one is drawn, and recorded in ``info``.
        device: the torch device that trains; by default the CPU.
        num_threads: processes that solve the examples; by default one for each core.
        executor: any ``concurrent.futures.Executor``, to solve them on instead.
        checkpoint: a folder for finished work. A run that is given the same one goes on where it stopped.
        progress: whether to show progress bars.

    Returns:
        A ``BalanceWheel`` with frozen weights, whose ``info["error"]`` holds the measured errors.

    Example:
        >>> train_balance_wheel(effort=0.1, random_seed=1).save("mine.safetensors")
    """
    effort = resolve_effort(effort)
    seed = job_seed(random_seed, None if checkpoint is None else Checkpoint(checkpoint, KIND))
    plan = {name: math.ceil(count * effort) for name, count in PLAN.items()}
    plan["test_structures"] = min(plan["test_structures"], 10 * PLAN["test_structures"])
    wheel = BalanceWheel(random_seed=seed)
    parallel = {"executor": executor, "num_threads": num_threads}
    run = _Run(plan, effort, seed, resolve_device(device), checkpoint, progress, parallel)
    run.train_graph_network(wheel)
    run.train_one_deme(wheel)
    wheel.info = {
        "settings": plan | {"effort": effort, "random_seed": seed, "device": run.device.type},
        "domain": domain.DESCRIPTION,
        "error": measure_error(wheel, (seed, 0), plan["test_structures"]),
    }
    return wheel.requires_grad_(False)


def spectrum_loss(mixture: Mixture, truth: Tensor, fraction: float) -> Tensor:
    """Return a mean of ``rms_error`` that leans to the worst cases, and at first forgives empty entries."""
    predicted = mixture.spectrum([length - 1 for length in truth.shape[1:]]).flatten(1)[:, 1:-1]
    truth = truth.flatten(1)[:, 1:-1]
    total = truth.sum(1)
    softened = torch.add(truth + 1e-9 * total[:, None], predicted.detach(), alpha=0.02 + 0.3 * (1 - fraction))
    return ((((predicted - truth).square() / softened).sum(1) / total + 1e-10) ** 0.6).mean()


class _GraphExamples(NamedTuple):
    ages: Tensor
    lengths: Tensor
    totals: Tensor
    roots: Tensor

    def messages(self, rows: Any, num_axes: int) -> Messages:
        """Return the messages that reach the first ``num_axes`` demes."""
        everyone = Messages(self.ages[rows], self.lengths[rows])
        period = math.perm(everyone.num_axes, num_axes)
        return Messages(*(part[::period] for part in everyone.of_tuples(num_axes)))

    def batch(self, step: Step, num_axes: int) -> tuple[Messages, Tensor]:
        rows = torch.from_numpy(step.rng.integers(len(self.totals), size=BATCH_SIZES[num_axes]))
        ages, lengths = self.messages(rows, num_axes)
        spectra = self.roots[rows].float().square_()
        if spectra.ndim > 1 + num_axes:
            spectra = spectra.flatten(1 + num_axes).sum(-1)
        spectra *= self.totals[rows].view(-1, *[1] * num_axes)
        # These ages are the solver's. A trace of another history stands in for the error of passing them.
        trace = step.rng.normal(size=(len(rows), 1)) * 10 ** step.rng.uniform(-6, -3.3, (len(rows), 1))
        other = ages.roll(1, 0)
        ages = ages + torch.from_numpy(trace) * other * (ages.mean(1) / other.mean(1))[:, None]
        return Messages(ages.to(step.device), lengths.to(step.device)), spectra.to(step.device)


@dataclasses.dataclass(frozen=True)
class _Run:
    plan: dict[str, int]
    effort: float
    seed: int
    device: torch.device
    checkpoint: PathLike | None
    progress: bool
    parallel: dict[str, Any]

    def train_graph_network(self, wheel: BalanceWheel) -> None:
        two = _GraphExamples(**self._examples(examples.graph_examples, "two_deme_examples", 2))
        three = _GraphExamples(**self._examples(examples.graph_examples, "three_deme_examples", 3))
        network = wheel.graph_network

        def train_layer(layer: TupleLayer, steps: str, source: Callable[[Step], _GraphExamples]) -> None:
            def loss(step: Step) -> Tensor:
                messages, spectra = source(step).batch(step, layer.num_axes)
                return spectrum_loss(network(messages), spectra, step.fraction)

            usual = three if layer.num_axes == 3 else two
            messages = usual.messages(slice(WHITENING_EXAMPLES), layer.num_axes).of_tuples(layer.num_axes)
            layer.whiten.adapt(summarise(messages).features, floor=0.003)
            self._train(layer, loss, steps)

        train_layer(network.pairs, "pair_steps", lambda step: two if step.index % GHOST_PERIOD else three)
        train_layer(network.triples, "triple_steps", lambda step: three)
        train_layer(network.singles, "single_steps", lambda step: two if step.index % 3 else three)

    def train_one_deme(self, wheel: BalanceWheel) -> None:
        network = wheel.one_deme
        training_sets = [
            (encoder, self._examples(examples.one_deme_examples, "one_deme_examples", 1, constant=constant))
            for encoder, constant in ((network.transformer, True), (network.ode, False))
        ]

        def steps_of(arrays: dict[str, Tensor], rows: Any, device: Device) -> Steps:
            return Steps(*(arrays[name][rows].to(device, torch.float64) for name in ("durations", "sizes")))

        def loss(step: Step) -> Tensor:
            embeddings, spectra = [], []
            for encoder, arrays in training_sets:
                rows = torch.from_numpy(step.rng.integers(len(arrays["spectra"]), size=BATCH_SIZES[1] // 2))
                embeddings.append(encoder(steps_of(arrays, rows, step.device)))
                spectra.append(arrays["spectra"][rows].to(step.device))
            both = embeddings[0]._make(map(torch.cat, zip(*embeddings, strict=True)))
            return spectrum_loss(network(both), torch.cat(spectra), step.fraction)

        for encoder, _ in training_sets:
            encoder.adapt(steps_of(training_sets[0][1], slice(WHITENING_EXAMPLES), "cpu"))
        self._train(network, loss, "one_deme_steps")

    def _examples(
        self,
        draw: Callable[[examples.Task], dict[str, np.ndarray]],
        name: str,
        num_demes: int,
        constant: bool = False,
    ) -> dict[str, Tensor]:
        count = max(self.plan[name], 2 * examples.DRAWS_PER_STRUCTURE[num_demes])
        size = min(EXAMPLES_PER_TASK[num_demes], count)
        stream = (self.seed, num_demes + 10 * constant)
        tasks = [
            examples.Task((*stream, i), num_demes, size, constant) for i in range(math.ceil(count / size))
        ]
        store = None if self.checkpoint is None else Checkpoint(self.checkpoint, KIND, *stream, size)
        parts = map_tasks(
            draw,
            tasks,
            holds_gil=True,
            progress=self.progress,
            description=name.replace("_", " "),
            checkpoint=store,
            **self.parallel,
        )
        return {
            key: torch.from_numpy(np.concatenate([part.pop(key) for part in parts])) for key in list(parts[0])
        }

    def _train(
        self, module: nn.Module, loss: Callable[[Step], Tensor], steps: str, learning_rate: float = 2e-3
    ) -> None:
        train(
            module,
            loss,
            num_steps=self.plan[steps],
            random_seed=self.seed,
            learning_rate=learning_rate,
            device=self.device,
            checkpoint=self.checkpoint,
            identity=[KIND, steps, self.effort],
            progress=self.progress,
            description=steps.replace("_", " "),
        )
        module.requires_grad_(False)
