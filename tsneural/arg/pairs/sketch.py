"""The pair track of a large sample, in which the listed pairs stand in for the rest."""

import numpy as np
import torch
from torch import Tensor

from tsneural.arg.pairs.landmarks import Choice
from tsneural.arg.pairs.layers import NUM_VALUES, take
from tsneural.jit import jit

CLOSE_DONOR = 0.03  # a donor with less of the attention than this is read through its landmark
MAX_LOGIT = 70.0  # sums of the exponentials must fit in float32


class Sketch:
    """A ``PairList`` for one window, without gradients."""

    def __init__(self, choice: Choice, device: torch.device) -> None:
        self.choice = choice
        members, between = choice.members, choice.between.ravel()
        stood_for = np.bincount(
            choice.between[choice.cluster].ravel().clip(0), choice.unlisted.ravel(), len(members)
        )
        # In an (n, clusters) table, each member with the other's cluster.
        cells = members * len(choice.landmarks) + choice.cluster[members[:, ::-1]]
        self.members, self.cells, self.between, self.lone, self.counts = (
            torch.from_numpy(np.ascontiguousarray(array)).to(device)
            for array in (members.T, cells.T, between.clip(0), np.flatnonzero(between < 0), 1 + stood_for / 2)
        )

    def sum_of_members(self, haplotypes: Tensor) -> Tensor:
        return haplotypes.index_select(-2, self.members[0]).add_(haplotypes.index_select(-2, self.members[1]))

    def shares(self, track: Tensor) -> Tensor:
        return (self.counts / self.counts.sum()).to(track)

    def greatest_of_members(self, values: Tensor) -> Tensor:
        greatest = _greatest(values.float().cpu().numpy(), self.choice.members, len(self.choice.number))
        return torch.from_numpy(greatest).to(values)

    def ends(self) -> tuple[Tensor, Tensor]:
        return self.members[0], self.members[1]

    def place_of(self, first: Tensor, second: Tensor) -> Tensor:
        choice, i, j = self.choice, first.cpu().numpy(), second.cpu().numpy()
        stand_ins = choice.between[choice.cluster[i], choice.cluster[j]].clip(0)
        return torch.from_numpy(np.where(choice.number[i, j] >= 0, choice.number[i, j], stand_ins)).to(first)

    def read_donors(self, values: Tensor, scores: Tensor, temperature: float | None, noisy: bool) -> Tensor:
        odds = (scores[..., 0].float() / (temperature or 1.0)).clamp_(-MAX_LOGIT, MAX_LOGIT).exp_()
        arrays = _read_close(values.float().contiguous().cpu().numpy(), odds.cpu().numpy(), self.choice)
        close, weights = (torch.from_numpy(array).to(values) for array in arrays)
        square = take(values, self.between).index_fill_(1, self.lone, 0)
        far = torch.bmm(weights, square.view(len(values), weights.shape[2], -1))
        far = far.view(len(values), -1, NUM_VALUES)
        return close.add_(take(far, self.cells[0])).add_(take(far, self.cells[1]))


@jit(fastmath=True)
def _greatest(values: np.ndarray, members: np.ndarray, n: int) -> np.ndarray:
    result = np.zeros((len(values), n, NUM_VALUES), np.float32)
    for row in range(len(values)):
        for pair in range(len(members)):
            for i in members[pair]:
                for channel in range(NUM_VALUES):
                    result[row, i, channel] = max(result[row, i, channel], values[row, pair, channel])
    return result


@jit(fastmath=True)
def _read_close(values: np.ndarray, odds: np.ndarray, choice: Choice) -> tuple[np.ndarray, np.ndarray]:
    """Return what each pair reads through close donors, and each haplotype's other attention by cluster."""
    number, cluster, between, unlisted = choice.number, choice.cluster, choice.between, choice.unlisted
    n, num_clusters = unlisted.shape
    starts = np.concatenate((np.zeros(1, np.int64), np.cumsum((number >= 0).sum(axis=1))))
    # Each haplotype's partners, their pairs and their clusters. Unsigned indices need no check of the sign.
    partners = np.nonzero(number >= 0)[1].astype(np.uint32)
    pairs = number.ravel()[number.ravel() >= 0].astype(np.uint32)
    homes, stand_ins = cluster[partners].astype(np.uint32), np.maximum(between, 0).astype(np.uint32)
    read, weights = np.zeros_like(values), np.empty((len(values), n, num_clusters), np.float32)
    cluster_odds = np.empty(between.shape, np.float32)
    for row in range(len(values)):
        for a in range(num_clusters):
            for b in range(num_clusters):
                cluster_odds[a, b] = odds[row, stand_ins[a, b]]
        for i in range(n):
            listed = range(np.uint32(starts[i]), np.uint32(starts[i + 1]))
            home, total = cluster[i], np.float32(0)
            for a in range(num_clusters):
                total += unlisted[i, a] * cluster_odds[home, a]
            for donor in listed:
                total += odds[row, pairs[donor]]
            scale = np.float32(1) / total
            for a in range(num_clusters):
                weights[row, i, a] = scale * unlisted[i, a] * cluster_odds[home, a]
            for donor in listed:
                weight = scale * odds[row, pairs[donor]]
                if weight < CLOSE_DONOR:
                    weights[row, i, homes[donor]] += weight
                    continue
                for other in listed:
                    if other != donor:
                        own, target = number[partners[donor], partners[other]], pairs[other]
                        source = np.uint32(own) if own >= 0 else stand_ins[homes[donor], homes[other]]
                        for channel in range(NUM_VALUES):
                            read[row, target, channel] += weight * values[row, source, channel]
    return read, weights


@jit
def complete(known: np.ndarray, choice: Choice, whole: np.ndarray, first_block: int) -> None:
    """Fill blocks of ``whole`` for all pairs. Both arrays are (fields, blocks, pairs), with ln time first.

    A pair that is not listed meets at the oldest of three steps: from each member to the landmark that is
    nearest in that block, and between those landmarks.
    """
    n, members = len(choice.number), choice.members
    places = members[:, 0] * (2 * n - members[:, 0] - 3) // 2 + members[:, 1] - 1
    onward = np.empty((len(known), len(choice.landmarks), n), np.float32)
    for block in range(known.shape[1]):
        # The last pair is the step from a landmark to itself.
        steps = np.full((len(known), len(members) + 1), -np.inf, np.float32)
        steps[:, :-1] = known[:, block]
        nearest, own = _nearest_landmarks(steps[0], choice)
        for a, landmark in enumerate(choice.landmarks):
            for j in range(n):
                step = choice.number[landmark, choice.landmarks[nearest[j]]]
                step = step if steps[0, step] > steps[0, own[j]] else own[j]
                for field in range(len(known)):
                    onward[field, a, j] = steps[field, step]
        for field in range(len(known)):
            result, start = whole[field, first_block + block], 0
            for i in range(n - 1):
                times, rest = onward[0, nearest[i], i + 1 :], onward[field, nearest[i], i + 1 :]
                row, time, value = result[start : start + len(rest)], steps[0, own[i]], steps[field, own[i]]
                for j in range(len(rest)):
                    row[j] = value if time > times[j] else rest[j]
                start += len(rest)
            for pair, place in enumerate(places):
                result[place] = steps[field, pair]


@jit
def _nearest_landmarks(log_time: np.ndarray, choice: Choice) -> tuple[np.ndarray, np.ndarray]:
    """For each haplotype, the landmark that it meets first, and their pair; a landmark has itself and -1."""
    n = len(choice.number)
    nearest, pairs = choice.cluster.copy(), np.empty(n, np.int64)
    for i in range(n):
        pairs[i] = choice.number[i, choice.landmarks[nearest[i]]]
    for a, landmark in enumerate(choice.landmarks):
        for i, pair in enumerate(choice.number[landmark]):
            if pair >= 0 and log_time[pair] < log_time[pairs[i]]:
                nearest[i], pairs[i] = a, pair
    return nearest, pairs
