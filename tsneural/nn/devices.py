"""Choosing where and how torch computes, without leaving any setting changed."""

import contextlib
from collections.abc import Iterator

import torch

from tsneural.errors import InputError

Device = str | torch.device


def resolve_device(device: Device | None) -> torch.device:
    """Return the device named (by default the CPU), refusing one that this machine lacks."""
    try:
        chosen = torch.device("cpu" if device is None else device)
        torch.zeros(1, device=chosen).cpu()
    except RuntimeError, AssertionError, TypeError, ImportError:
        raise InputError(f"torch cannot use the device {device!r} here; use 'cpu'") from None
    return chosen


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Run a block with ``count`` threads for each torch operation."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def seeded_torch(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Run a block, such as the building of a network, on random numbers of its own."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
