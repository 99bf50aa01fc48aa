"""Builds a surrogate: examples, a basis, a perceptron, a correction at the optimum, and a measured error."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from tsneural.errors import InputError
from tsneural.nn import Weights
from tsneural.sfs.likelihood import PoissonLikelihood
from tsneural.sfs.spectra import rms_error
from tsneural.sfs.swap.surrogate import examples, optimum, perceptron
from tsneural.sfs.swap.surrogate.examples import Focus, Teacher, Workers
from tsneural.sfs.swap.surrogate.network import KIND, Surrogate, allowed_error, correction_terms

MAX_ENTRIES = 200_000
MAX_STORED = 120_000_000  # examples times entries
MAX_PARAMETERS = 30
RANK = 64
BOX_SHARE = 0.3  # of the examples, when the others gather round an optimum
HELD_OUT_SHARE, MAX_HELD_OUT = 0.12, 1500
CORRECTION_RADIUS = 0.04
ERROR_BINS = 12


@dataclasses.dataclass(frozen=True)
class SurrogateSettings:
    num_lessons: int
    num_steps: int
    num_starts: int
    tolerance: float  # on the 95th percentile of the error, for a surrogate without data
    random_seed: int


def build_surrogate(
    teacher: Teacher,
    settings: SurrogateSettings,
    workers: Workers,
    *,
    likelihood: PoissonLikelihood | None = None,
    focus: Focus | None = None,
    device: Any = None,
) -> Surrogate:
    """Train across the teacher's box and, given a ``likelihood``, round its optimum (``focus``, if known)."""
    box, entries = teacher.box, int(np.count_nonzero(~teacher.mask))
    if entries > MAX_ENTRIES or not 0 < box.free.sum() <= MAX_PARAMETERS:
        raise InputError(
            f"a network takes 1 to {MAX_PARAMETERS} free parameters and up to {MAX_ENTRIES:,} entries, not "
            f"{box.free.sum()} and {entries:,}; project to smaller samples, or use the solver"
        )
    rng = np.random.default_rng(settings.random_seed)
    count = min(settings.num_lessons, MAX_STORED // entries)
    points = examples.across_box(box, int(BOX_SHARE * count) if likelihood else count, rng)
    logs = teacher.examples(points, 0.0, workers, "spectra across the bounds")
    solved = np.flatnonzero(~np.isnan(logs[:, 0]))
    if len(solved) < 10:
        raise InputError("the model fails nearly everywhere within these bounds; narrow them")
    if likelihood is None:
        sample = logs[solved[: perceptron.MAX_ROWS_FOR_BASIS]].astype(float)
        centre, reference = (box.low + box.high) / 2, sample.mean(axis=0)
        logs -= reference.astype(np.float32)
        metric = _Metric((np.exp(sample) / np.exp(sample).sum(axis=1, keepdims=True)).mean(axis=0), None)
        near = np.empty((0, len(centre)))
    else:
        if focus is None:
            costs = [np.sum(optimum.deviances(likelihood, teacher.mask, logs[row]) ** 2) for row in solved]
            starts = points[solved[np.argsort(costs)[: settings.num_starts]]]
            focus = optimum.find_optimum(teacher, likelihood, starts, workers)
        centre, reference = focus.centre, teacher.log_spectrum(focus.centre)
        near = examples.next_to_optimum(box, centre, CORRECTION_RADIUS, rng)
        local = np.vstack([examples.round_optimum(box, focus, count - len(points), rng), near])
        points = np.vstack([points, local])
        logs -= reference.astype(np.float32)
        logs = np.vstack([logs, teacher.examples(local, reference, workers, "spectra round the optimum")])
        metric = _data_metric(likelihood, teacher.mask, reference)

    order = rng.permutation(len(points) - len(near))
    held_out, training = np.split(order, [min(int(HELD_OUT_SHARE * len(order)), MAX_HELD_OUT)])
    held_out = held_out[~np.isnan(logs[held_out, 0])]
    nearest = np.arange(len(order), len(points))
    offsets = points - centre
    axes = _choose_axes(logs, offsets, np.concatenate([nearest, training]), metric, settings.random_seed)
    basis = axes / np.sqrt(metric.weights)
    targets = np.vstack([chunk @ (basis * metric.weights).T for chunk in np.array_split(logs, 32)])
    misfit = metric.misfit_matrix(basis)
    tolerances = np.ones(len(targets))
    if misfit is not None:
        tolerances = np.nan_to_num(
            allowed_error(np.sqrt(abs((targets @ misfit * targets).sum(axis=1)))), nan=1
        )
    layers = perceptron.train_perceptron(
        offsets[training],
        targets[training],
        np.sqrt(tolerances[training]),
        num_steps=settings.num_steps,
        random_seed=settings.random_seed,
        device=device,
        progress=workers.progress,
    )
    arrays = {
        "lower": box.lower,
        "upper": box.upper,
        "mask": teacher.mask,
        "centre": centre,
        "reference": reference,
    }
    arrays["basis"] = basis.astype(np.float32, order="C")
    for i, (matrix, bias) in enumerate(layers):
        arrays[f"matrix{i}"], arrays[f"bias{i}"] = np.ascontiguousarray(matrix), bias
    info: dict[str, Any] = {
        "settings": dataclasses.asdict(settings) | {"num_layers": len(layers), "num_lessons": count}
    }
    if misfit is not None:
        arrays["misfit"] = np.pad(misfit, (0, 1))
        arrays["correction"] = _correction(
            Surrogate(Weights(KIND, arrays, info)), offsets[nearest], targets[nearest]
        )

    draft = Surrogate(Weights(KIND, arrays, info))
    predicted = draft.log_spectra(draft.outputs(offsets[held_out]))
    truth = reference + logs[held_out]
    errors = rms_error(np.exp(predicted), np.exp(truth))
    in_box = held_out < (int(BOX_SHARE * count) if likelihood else count)
    info["error"] = {"across_bounds": _quantiles(errors[in_box])}
    info["error"]["usable"] = (
        likelihood is not None or info["error"]["across_bounds"]["95%"] <= settings.tolerance
    )
    if likelihood is not None:
        radii = np.linalg.norm(offsets[held_out], axis=1)
        deviations = np.sqrt(likelihood.total * (predicted - truth) ** 2 @ metric.weights)
        arrays["radii"], arrays["errors"] = _envelope(radii, deviations)
        info["error"]["near_optimum"] = _quantiles(errors[np.argsort(radii)[: max(len(radii) // 8, 1)]])
    return Surrogate(Weights(KIND, arrays, info))


class _Metric(NamedTuple):
    """``weights`` say how much each log entry matters. ``view`` is set when there are data."""

    weights: np.ndarray
    view: tuple[PoissonLikelihood, np.ndarray, np.ndarray] | None

    def misfit_matrix(self, basis: np.ndarray) -> np.ndarray | None:
        """Return the form that turns amplitudes into squared standard deviations from the optimum."""
        if self.view is None:
            return None
        likelihood, mask, entries = self.view
        expected = optimum.seen_by(likelihood, mask, entries)
        shares = expected / expected.sum()
        jacobian = optimum.seen_by(likelihood, mask, basis * entries) / expected
        jacobian -= (jacobian @ shares)[:, None]
        return likelihood.total * (jacobian * shares) @ jacobian.T


def _data_metric(likelihood: PoissonLikelihood, mask: np.ndarray, reference: np.ndarray) -> _Metric:
    """An entry matters as much as the model or the data put there, whichever is more."""
    entries = np.exp(reference)
    expected = optimum.seen_by(likelihood, mask, entries)
    excess = np.ones(mask.size)
    excess[likelihood.entries] = np.maximum(
        likelihood.counts / expected * expected.sum() / likelihood.total, 1
    )
    if likelihood.folds:
        excess = np.maximum(excess, excess[::-1])
    return _Metric(excess[~mask.ravel()] * entries / entries.sum() + 1e-9, (likelihood, mask, entries))


def _choose_axes(
    logs: np.ndarray, offsets: np.ndarray, rows: np.ndarray, metric: _Metric, random_seed: int
) -> np.ndarray:
    rows = rows[~np.isnan(logs[rows, 0])][: perceptron.MAX_ROWS_FOR_BASIS]
    weighted = logs[rows] * np.sqrt(metric.weights)
    if metric.view is not None:  # small departures from the optimum must be spanned as well as large ones
        sizes = np.linalg.norm(weighted, axis=1) * math.sqrt(metric.view[0].total)
        weighted /= (allowed_error(sizes) * np.clip(np.linalg.norm(offsets[rows], axis=1), 0.02, 1))[:, None]
    return perceptron.principal_axes(weighted, RANK, random_seed)


def _correction(surrogate: Surrogate, offsets: np.ndarray, targets: np.ndarray) -> np.ndarray:
    solved = ~np.isnan(targets[:, 0])
    residuals = targets[solved] - surrogate.outputs(offsets[solved])[:, :-1]
    correction = np.linalg.lstsq(correction_terms(offsets[solved]), residuals, rcond=1e-9)[0]
    return np.pad(correction, ((0, 0), (0, 1)))


def _envelope(radii: np.ndarray, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a rising curve that nine in ten errors lie under, by distance from the optimum."""
    bins = np.array_split(np.argsort(radii), max(min(ERROR_BINS, len(radii) // 10), 1))
    heights = np.maximum.accumulate([np.quantile(deviations[rows], 0.9) for rows in bins])
    return np.array([0, *(np.median(radii[rows]) for rows in bins)]), np.append(0, heights)


def _quantiles(errors: np.ndarray) -> dict[str, float]:
    median, high = np.quantile(errors, [0.5, 0.95]) if len(errors) else (1.0, 1.0)
    return {"median": float(median), "95%": float(high)}
