"""The one file format for networks and their checkpoints: safetensors with a described, checked header."""

import dataclasses
import functools
import hashlib
import json
import os
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from tsneural.errors import InputError
from tsneural.files import PathLike, atomic_path
from tsneural.version import __version__

if TYPE_CHECKING:
    import torch

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**30


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    """The arrays of a network of one ``kind``.

    ``info`` is JSON data. By convention it holds ``settings`` (how to build and train the network),
    ``domain`` (what it was trained on) and ``error`` (what was measured on held-out cases).
    """

    kind: str
    arrays: dict[str, np.ndarray]
    info: dict[str, Any]

    @functools.cached_property
    def checksum(self) -> str:
        """The SHA-256 of the kind, the info and the arrays."""
        return self._digest(json.dumps([self.kind, self.info], sort_keys=True))

    @functools.cached_property
    def arrays_checksum(self) -> str:
        """The SHA-256 of the arrays alone, which are all that the network's answers depend on."""
        return self._digest("")

    def _digest(self, preamble: str) -> str:
        digest = hashlib.sha256(preamble.encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.dtype}{array.shape}".encode())
            digest.update(array.tobytes())
        return digest.hexdigest()

    @classmethod
    def from_module(cls, kind: str, module: torch.nn.Module, info: dict[str, Any]) -> Self:
        """Copy the state of a torch module."""
        arrays = {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}
        return cls(kind, arrays, json.loads(json.dumps(info)))

    def copy_to(self, module: torch.nn.Module, *, grown: bool = False) -> None:
        """Set the state of a torch module.

        If it has ``grown`` since, its new layers stay as they are, and new rows and columns are zeros.
        """
        import torch

        state = {name: torch.tensor(array) for name, array in self.arrays.items()}
        for name, own in module.state_dict().items() if grown else ():
            old = state.setdefault(name, own)
            if old.ndim == own.ndim and all(np.less_equal(old.shape, own.shape)):
                state[name] = torch.zeros_like(own)
                state[name][tuple(map(slice, old.shape))] = old
        try:
            module.load_state_dict(state)
        except RuntimeError:
            raise InputError(f"the arrays do not fit a {self.kind} network; train it again") from None


def save_weights(path: PathLike, weights: Weights) -> None:
    """Write a weights file, whole or not at all."""
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "kind": weights.kind,
        "info": weights.info,
        "checksum": weights.checksum,
    }
    arrays = {name: np.asarray(array, order="C") for name, array in weights.arrays.items()}
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {"tsneural": json.dumps(header)}))


def load_weights(path: PathLike, *, kind: str) -> Weights:
    """Read a weights file, refusing one that is damaged, too new or of another ``kind``."""
    damaged = f"{path} is damaged or is not a tsneural weights file; copy it again, or train it again"
    try:
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes for weights")
        with safetensors.safe_open(os.fspath(path), "numpy") as stream:
            header = json.loads(stream.metadata()["tsneural"])
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer tsneural; upgrade tsneural to read it")
            arrays = {name: stream.get_tensor(name) for name in stream.keys()}  # noqa: SIM118
        weights = Weights(header["kind"], arrays, header["info"])
        intact = weights.checksum == header["checksum"]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError:
        raise InputError(damaged) from None
    if not intact:
        raise InputError(damaged)
    if weights.kind != kind:
        raise InputError(f"{path} holds {weights.kind} weights; give a file of {kind} weights")
    return weights
