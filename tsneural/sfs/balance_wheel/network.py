"""The general network as one torch module."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tsneural.data import load_observed
from tsneural.demography import Slice, Timeline
from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.nn import Weights, load_weights, save_weights
from tsneural.nn.devices import Device, resolve_device, seeded_torch
from tsneural.sfs.balance_wheel import domain, size_paths
from tsneural.sfs.balance_wheel.graph_network import GraphNetwork, pass_messages
from tsneural.sfs.balance_wheel.likelihood import LogLikelihood
from tsneural.sfs.balance_wheel.one_deme import OneDemeNetwork, Steps, to_steps
from tsneural.sfs.balance_wheel.predictor import Mixture
from tsneural.sfs.balance_wheel.stages import Histories, to_histories
from tsneural.sfs.solver import FLOOR

KIND = "balance-wheel"
SHIPPED_WEIGHTS = Path(__file__).with_name("balance_wheel.safetensors")
ROWS_AT_ONCE = 2048  # passing messages takes many small operations, which a large batch shares
CACHED_ROWS = {1: 256, 2: 256, 3: 16}  # by axes: the rows whose working arrays stay in a CPU's cache
CACHED_STEPS = 16_384


def _without_autocast(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A surrounding network may use half precision, which is too coarse for a spectrum."""

    @functools.wraps(method)
    def exact(self: BalanceWheel, *arguments: Any, **keywords: Any) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return method(self, *arguments, **keywords)

    return exact


class BalanceWheel(nn.Module):
    """A torch module that gives the expected spectrum of one to three demes, in batches, with gradients.

    The constructor makes untrained weights; ``load`` gives trained ones. ``info`` holds their settings,
    domain and measured error.

    Args:
        random_seed: seeds the untrained weights.

    Example:
        >>> wheel = tsneural.BalanceWheel.load()
        >>> timeline = tsneural.demography.Timeline(model, {"A": 20, "B": 20})
        >>> spectrum = wheel(timeline)
    """

    def __init__(self, *, random_seed: int = 0) -> None:
        super().__init__()
        self.info: dict[str, Any] = {}
        with seeded_torch(random_seed):
            self.graph_network = GraphNetwork()
        with seeded_torch(random_seed):
            self.one_deme = OneDemeNetwork()
        self.float().eval()

    @classmethod
    def load(cls, path: PathLike | None = None, *, device: Device | None = None) -> Self:
        """Return a trained network, with its weights frozen.

        Args:
            path: a file from ``tsneural train balance-wheel`` or ``save``; by default the shipped weights.
            device: a torch device or its name; by default the CPU.

        Returns:
            A ``BalanceWheel``. ``requires_grad_()`` frees its weights.

        Example:
            >>> wheel = tsneural.BalanceWheel.load("mine.safetensors", device="cuda")
        """
        weights = load_weights(SHIPPED_WEIGHTS if path is None else path, kind=KIND)
        wheel = cls()
        weights.copy_to(wheel)
        wheel.info = weights.info
        return wheel.requires_grad_(False).to(resolve_device(device))

    def save(self, path: PathLike) -> None:
        """Write the weights and ``info`` as a safetensors file, whole or not at all.

        Args:
            path: the file to write, or to replace.

        Returns:
            None.

        Example:
            >>> wheel.save("mine.safetensors")
        """
        save_weights(path, self.weights())

    def weights(self) -> Weights:
        """Return a copy of the weights as NumPy arrays.

        Returns:
            A ``Weights`` with the ``arrays`` by name, ``info`` and their ``checksum``.

        Example:
            >>> wheel.weights().checksum
        """
        return Weights.from_module(KIND, self, self.info)

    @property
    def device(self) -> torch.device:
        """The torch device that holds the weights, and on which results lie."""
        return next(self.parameters()).device

    def forward(self, timeline: Timeline, values: Any = None) -> Tensor:
        """Return the expected spectra at a model's values. Calling the module does this.

        Rows may differ in their order of events. One outside the domain raises ``InputError``.

        Args:
            timeline: a graph or ``Model`` with its samples, counted in genomes.
            values: the model's parameters [..., parameter], in its order and units, or a dict of them by
                name. None takes the model's own.

        Returns:
            Positive float64 spectra [..., n_0 + 1, n_1 + 1, ...], per unit of mutation rate times length.
            Their two corners mean nothing.

        Example:
            >>> spectra = wheel(timeline, torch.tensor(model.values).repeat(100, 1))
        """
        return self._map(timeline, values, lambda spectra: spectra)

    def log_likelihood(
        self, timeline: Timeline, values: Any, data: Any, *, uL: float | None = None
    ) -> Tensor:
        """Return the log-likelihood of an observed spectrum at a model's values.

        Args:
            timeline: a graph or ``Model`` with its samples, counted in genomes.
            values: the model's parameters [..., parameter], in its order and units, or a dict of them by
                name. None takes the model's own.
            data: a spectrum or its file, which may be folded or masked. Named axes are matched by name.
            uL: mutation rate per base and generation, times the length in bases.

        Returns:
            A tensor [...] of moments' Poisson ``ll`` or, without ``uL``, of its ``ll_multinom``.

        Example:
            >>> values = torch.tensor(model.values, requires_grad=True)
            >>> wheel.log_likelihood(timeline, values, "two_demes.fs").backward()
        """
        observed = load_observed(data)
        if observed.pop_ids and set(observed.pop_ids) == set(timeline.sample_names):
            observed = load_observed(observed, pop_ids=timeline.sample_names)
        return self._map(timeline, values, LogLikelihood(observed, uL))

    def covers(self, timeline: Timeline, values: Any = None) -> np.ndarray:
        """Return which values give a valid graph inside the network's domain.

        Args:
            timeline: a graph or ``Model`` with its samples, counted in genomes.
            values: the model's parameters [..., parameter], in its order and units, or a dict of them by
                name. None takes the model's own.

        Returns:
            A NumPy array of booleans [...].

        Example:
            >>> spectra = wheel(timeline, values[wheel.covers(timeline, values)])
        """
        values = self._as_values(timeline, values).detach()
        rows = values.reshape(values.shape[:-1].numel(), values.shape[-1])
        inside = np.zeros(len(rows), bool)
        plain = rows.cpu().numpy()
        valid = np.flatnonzero(_is_valid(timeline, plain))
        numbers = _numbers(timeline, rows[valid])
        for group, example in _by_event_order(timeline, numbers):
            try:
                slices = _checked_slices(timeline, example)
            except InputError:
                continue
            inside[valid[group]] = domain.rows_inside(to_histories(slices, numbers[group])).cpu().numpy()
        return inside.reshape(values.shape[:-1])

    @_without_autocast
    def spectrum_of_sizes(
        self, size: Callable[[Tensor], Any], *, start_time: float, sample_size: int
    ) -> Tensor:
        """Return the spectrum of one deme whose size is any function of time.

        Args:
            size: maps a tensor of generations ago to sizes [..., time], in diploid individuals.
            start_time: generations ago, before which the size is constant.
            sample_size: genomes to draw, from 2 to 200.

        Returns:
            Spectra [..., sample_size + 1], per unit of mutation rate times length.

        Example:
            >>> wheel.spectrum_of_sizes(lambda time: 1e4 + time, start_time=5000, sample_size=100)
        """
        sample_size = whole_number("sample_size", sample_size, minimum=2)
        domain.check_sample_size(sample_size, 1)
        steps, root_size = size_paths.sample_path(size, start_time, self.device)
        mixtures = self._one_deme_mixtures(self.one_deme.ode, steps)
        spectra = torch.cat(list(_spectra(mixtures, [sample_size], root_size.flatten())))
        return spectra.view(*root_size.shape, sample_size + 1)

    def spectrum_of_knots(self, times: Any, sizes: Any, *, sample_size: int) -> Tensor:
        """Return the spectrum of one deme whose log size is a monotone cubic through some knots.

        Args:
            times: the knots, in generations ago, rising. Beyond the first and last the size is constant.
            sizes: diploid individuals at each knot [..., knot]. Gradients reach a tensor of them.
            sample_size: genomes to draw, from 2 to 200.

        Returns:
            Spectra [..., sample_size + 1], per unit of mutation rate times length.

        Example:
            >>> wheel.spectrum_of_knots([0, 800, 6000], [50_000, 2000, 12_000], sample_size=100)
        """
        times = size_paths.as_float64("times", times, self.device)
        spline = size_paths.log_spline(times, size_paths.as_float64("sizes", sizes, self.device))
        return self.spectrum_of_sizes(spline, start_time=times[-1].item(), sample_size=sample_size)

    def _spectra_of_slices(
        self, slices: Sequence[Slice], numbers: Tensor, sample_sizes: Sequence[int]
    ) -> Iterator[Tensor]:
        """Yield spectra, some rows at a time, for rows of numbers that share these slices."""
        for rows in numbers.split(ROWS_AT_ONCE):
            histories = to_histories(slices, rows)
            domain.refuse_any(domain.breaches(histories))
            yield from _spectra(self._mixtures(slices, histories), sample_sizes, histories.root_size)

    def _mixtures(self, slices: Sequence[Slice], histories: Histories) -> Iterator[Mixture]:
        if domain.demes_at_once(slices) > 1:
            messages = pass_messages(histories)
            return map(self.graph_network, self._pieces(messages, CACHED_ROWS[messages.num_axes]))
        constant = all(piece.epochs[0].constant for piece in slices)
        has_tokens = 1 <= len(histories.stages) <= domain.MAX_SLICES
        encoder = self.one_deme.transformer if constant and has_tokens else self.one_deme.ode
        return self._one_deme_mixtures(encoder, to_steps(histories, constant=constant))

    def _one_deme_mixtures(self, encoder: nn.Module, steps: Steps) -> Iterator[Mixture]:
        rows = min(CACHED_ROWS[1], 1 + CACHED_STEPS // steps.size.shape[1])
        return (self.one_deme(encoder(piece)) for piece in self._pieces(steps, rows))

    def _pieces(self, batch: Any, rows: int) -> Iterator[Any]:
        """Split a named tuple of tensors by rows."""
        parts = (part.split(rows if self.device.type == "cpu" else 32 * rows) for part in batch)
        return map(batch._make, zip(*parts, strict=True))

    @_without_autocast
    def _map(self, timeline: Timeline, values: Any, finish: Callable[[Tensor], Tensor]) -> Tensor:
        values = self._as_values(timeline, values)
        rows = values.reshape(values.shape[:-1].numel(), values.shape[-1])
        plain = rows.detach().cpu().numpy()
        for row in plain[~_is_valid(timeline, plain)]:
            timeline.numbers(row)  # raises, naming the rule that is broken
        numbers = _numbers(timeline, rows)
        empty = rows.new_ones(0, *(n + 1 for n in timeline.sample_sizes))
        results, order = [finish(empty)], []
        for group, example in _by_event_order(timeline, numbers):
            slices = _checked_slices(timeline, example)
            results += map(finish, self._spectra_of_slices(slices, numbers[group], timeline.sample_sizes))
            order += group
        result = torch.cat(results)[torch.as_tensor(np.argsort(order), device=self.device)]
        return result.view(values.shape[:-1] + result.shape[1:])

    def _as_values(self, timeline: Timeline, values: Any) -> Tensor:
        if not isinstance(timeline, Timeline):
            raise InputError("give the model and its samples as tsneural.demography.Timeline(model, samples)")
        if timeline.model is None and values is not None:
            raise InputError("a graph has no parameters to give values to; make a tsneural.Model of it")
        if values is None or isinstance(values, Mapping):
            values = timeline.model.as_vector(values) if timeline.model else []
        tensor = size_paths.as_float64("values", values, self.device)
        if tensor.shape[-1:] != timeline.matrix.shape[1:]:
            raise InputError(
                f"the last axis of values must hold the model's {timeline.matrix.shape[1]} parameters, "
                f"but their shape is {tuple(tensor.shape)}"
            )
        return tensor


def _is_valid(timeline: Timeline, rows: np.ndarray) -> np.ndarray:
    valid = np.isfinite(rows).all(axis=1)
    if timeline.model is not None:
        valid[valid] = ~timeline.model.validity.broken(rows[valid]).any(axis=1)
    return valid


def _numbers(timeline: Timeline, rows: Tensor) -> Tensor:
    return rows.new_tensor(timeline.offset) + rows @ rows.new_tensor(timeline.matrix.T)


def _by_event_order(timeline: Timeline, numbers: Tensor) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield the rows that share their slices, with the numbers of one of them."""
    plain = numbers.detach().cpu().numpy()
    groups = collections.defaultdict(list)
    for i, row in enumerate(plain):
        groups[timeline.order(row)].append(i)
    return ((group, plain[group[0]]) for group in groups.values())


def _checked_slices(timeline: Timeline, numbers: np.ndarray) -> tuple[Slice, ...]:
    slices = timeline.slices(numbers)
    domain.check_structure(slices, timeline.sample_sizes)
    return slices


def _spectra(mixtures: Iterator[Mixture], sample_sizes: Sequence[int], root_size: Tensor) -> Iterator[Tensor]:
    """Go from theta 1 to the solver's units, with its floor, which the corners take."""
    for mixture in mixtures:
        spectra = mixture.spectrum(sample_sizes)
        inner = spectra.flatten(1)[:, 1:-1] * (4 * root_size[: len(spectra), None])
        root_size = root_size[len(spectra) :]
        floor = FLOOR * inner.sum(1, keepdim=True)
        yield torch.cat([floor, inner + floor, floor], dim=1).view(spectra.shape)
