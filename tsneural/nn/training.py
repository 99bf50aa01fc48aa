"""The one training loop: Muon for matrices, AdamW for the rest, and a rate that decays to zero."""

import dataclasses
import itertools
import logging
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from tqdm.auto import tqdm

from tsneural.errors import InputError, positive_number, whole_number
from tsneural.files import PathLike
from tsneural.nn.batches import Batch, Draw, drawn_ahead
from tsneural.nn.devices import Device, has_fast_bfloat16, resolve_device, seeded_torch
from tsneural.nn.muon import StackedMuon
from tsneural.nn.weights import Weights, load_weights, save_weights

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0
MIN_MUON_WIDTH = 12  # orthogonal updates do not suit thin input and output layers
WARM_UP = 0.02
DECAY = 0.7
MAX_EFFORT = 20  # the examples are held in memory, about 1.5 GB for each unit


@dataclasses.dataclass(frozen=True)
class Step:
    """One step of training. ``rng``, like torch's generator, depends only on the seed and ``index``."""

    index: int
    fraction: float
    rng: np.random.Generator
    device: torch.device
    batch: Batch


def train(
    module: torch.nn.Module,
    loss_of_step: Callable[[Step], torch.Tensor],
    *,
    num_steps: int,
    random_seed: int,
    draw: Draw | None = None,
    num_workers: int = 0,
    learning_rate: float = 4e-3,
    weight_decay: float = 0.01,
    device: Device | None = None,
    bfloat16: bool = False,
    checkpoint: PathLike | None = None,
    identity: object = None,
    progress: bool = False,
    description: str = "training",
) -> np.ndarray:
    """Train ``module`` in place on ``device``, leave it in evaluation mode, and return each step's loss.

    ``draw`` makes each step's ``batch``, ahead of time if there are ``num_workers`` processes for it.
    ``bfloat16`` turns on autocast where the hardware has it. With a ``checkpoint`` folder, a run that was
    interrupted goes on exactly where it last saved. ``identity`` is JSON data for whatever else the
    losses depend on, so that another job's checkpoint is never taken for this one's.
    """
    num_steps = whole_number("num_steps", num_steps)
    learning_rate = positive_number("learning_rate", learning_rate)
    device = resolve_device(device)
    bfloat16 = bfloat16 and has_fast_bfloat16(device)
    module.to(device).train()
    optimisers = _optimisers(module, learning_rate, weight_decay)
    losses: list[float] = []
    path = None
    if checkpoint is not None:
        job = [num_steps, random_seed, learning_rate, weight_decay, identity]
        path = Path(checkpoint, Weights.from_module("job", module, {"job": job}).checksum[:20] + ".state")
        losses = _restore(path, module, optimisers)
    saved_at = time.monotonic()
    steps = range(len(losses), num_steps)
    batches = drawn_ahead(draw, steps, random_seed, device, num_workers) if draw else itertools.repeat({})
    indices = tqdm(steps, description, num_steps, initial=len(losses)) if progress else steps
    for index, batch in zip(indices, batches, strict=False):
        step = Step(index, index / num_steps, np.random.default_rng([random_seed, index]), device, batch)
        with (
            seeded_torch(int(step.rng.integers(2**62)), device),
            torch.autocast(device.type, torch.bfloat16, enabled=bfloat16),
        ):
            loss = loss_of_step(step)
        rate = min((index + 1) / (WARM_UP * num_steps), 1.0, (1 - step.fraction) / DECAY)
        _descend(module, optimisers, loss, learning_rate * rate)
        losses.append(loss.item())
        if len(losses) >= 20 and not np.isfinite(losses[-20:]).any():
            raise InputError(f"{description} diverged at step {index}; lower the learning rate")
        if time.monotonic() - saved_at >= CHECKPOINT_SECONDS or len(losses) == num_steps:
            logger.info("%s: step %d, loss %.4g", description, len(losses), np.mean(losses[-200:]))
            if path is not None:
                _save(path, module, optimisers, losses)
            saved_at = time.monotonic()
    module.eval().zero_grad()
    return np.array(losses)


def _optimisers(module: torch.nn.Module, rate: float, weight_decay: float) -> list[torch.optim.Optimizer]:
    matrices: list[torch.Tensor] = []
    others: list[torch.Tensor] = []
    for parameter in module.parameters():
        wide = parameter.ndim == 2 and min(parameter.shape) >= MIN_MUON_WIDTH
        (matrices if wide else others).append(parameter)
    optimisers: list[torch.optim.Optimizer] = []
    if matrices:
        muon = StackedMuon if matrices[0].is_cuda else torch.optim.Muon
        optimisers.append(muon(matrices, rate, weight_decay, adjust_lr_fn="match_rms_adamw"))
    if others:
        optimisers.append(torch.optim.AdamW(others, rate, betas=(0.9, 0.98), weight_decay=0.0, fused=True))
    return optimisers


def _descend(
    module: torch.nn.Module, optimisers: list[torch.optim.Optimizer], loss: torch.Tensor, rate: float
) -> None:
    module.zero_grad()
    loss.backward()
    if not torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True).isfinite():
        return  # one bad batch must not ruin the weights
    for optimiser in optimisers:
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()


def _save(
    path: Path, module: torch.nn.Module, optimisers: list[torch.optim.Optimizer], losses: list[float]
) -> None:
    arrays = {f"module/{name}": value.cpu().numpy() for name, value in module.state_dict().items()}
    for which, optimiser in enumerate(optimisers):
        for parameter, state in optimiser.state_dict()["state"].items():
            arrays |= {f"{which}/{parameter}/{name}": value.cpu().numpy() for name, value in state.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_weights(path, Weights("checkpoint", arrays | {"losses": np.array(losses)}, {}))


def _restore(path: Path, module: torch.nn.Module, optimisers: list[torch.optim.Optimizer]) -> list[float]:
    try:
        arrays = load_weights(path, kind="checkpoint").arrays
    except InputError:
        return []  # none yet, or damaged: start again
    module.load_state_dict({name: torch.tensor(arrays[f"module/{name}"]) for name in module.state_dict()})
    for which, optimiser in enumerate(optimisers):
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, array in arrays.items():
            if key.startswith(f"{which}/"):
                _, parameter, name = key.split("/")
                state.setdefault(int(parameter), {})[name] = torch.tensor(array)
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return arrays["losses"].tolist()


def resolve_effort(effort: float | None, default: float = 1) -> float:
    """Return the factor by which a training command scales its examples and steps."""
    effort = positive_number("effort", default if effort is None else effort)
    if effort > MAX_EFFORT:
        raise InputError(f"effort is over the limit of {MAX_EFFORT}")
    return effort
