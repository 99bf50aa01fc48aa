"""The encoder for several demes.

Messages pass along the descent, pulse and migration edges of every slice by fixed rules (``lineages`` and
``mean_field``), and end at the sampled demes. Learned layers then give a state to each sampled deme, ordered
pair or ordered triple, a triple reading the states of its pairs. Each state owns some of the mixture's
components.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tsneural.sfs.balance_wheel import lineages
from tsneural.sfs.balance_wheel.mean_field import LINEAGE_COUNTS, branch_lengths, lengths_to_rare_variants
from tsneural.sfs.balance_wheel.predictor import Mixture, Predictor, Whitening, to_mixture
from tsneural.sfs.balance_wheel.stages import Histories

# By number of axes, the small samples whose exact spectra are read. The mixture is matched to the first.
SMALL_SAMPLES: dict[int, list[tuple[int, ...]]] = {
    1: [(8,)],
    2: [(4, 4), (8, 0), (0, 8), (6, 2), (2, 6)],
    3: [(3, 3, 3)],
}
ORDERS = {num_axes: sum(samples[0]) for num_axes, samples in SMALL_SAMPLES.items()}


class Messages(NamedTuple):
    """What reaches the sampled demes: ``lineages.ancestor_ages`` and ``mean_field.branch_lengths``."""

    ages: Tensor
    lengths: Tensor

    @property
    def num_axes(self) -> int:
        return self.lengths.ndim - 1

    def of_tuples(self, size: int) -> Messages:
        """Return the messages of every ordered tuple of ``size`` axes; tuples run fastest in the batch."""
        ages, lengths = (
            torch.as_tensor(i, device=self.ages.device) for i in _tuple_indices(self.num_axes, size)
        )
        return Messages(self.ages[:, ages].flatten(0, 1), self.lengths.flatten(1)[:, lengths].flatten(0, 1))


def pass_messages(histories: Histories) -> Messages:
    lengths = branch_lengths(histories)
    return Messages(lineages.ancestor_ages(histories, ORDERS[lengths.ndim - 1]), lengths)


@functools.cache
def _tuple_indices(num_axes: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    position = lineages.configurations(num_axes, ORDERS[num_axes])
    grid = np.arange(len(LINEAGE_COUNTS) ** num_axes).reshape([len(LINEAGE_COUNTS)] * num_axes)
    ages, lengths = [], []
    for axes in itertools.permutations(range(num_axes), size):
        counts = (dict(zip(axes, c, strict=True)) for c in lineages.configurations(size, ORDERS[size]))
        ages.append([position[tuple(c.get(axis, 0) for axis in range(num_axes))] for c in counts])
        lengths.append(np.moveaxis(grid, axes, range(size)).reshape(*grid.shape[:size], -1)[..., 0])
    return np.array(ages), np.array(lengths)


@functools.cache
def _to_small_spectra(num_axes: int) -> np.ndarray:
    return np.hstack(
        [lineages.ages_to_spectrum(sizes, ORDERS[num_axes]) for sizes in SMALL_SAMPLES[num_axes]]
    )


class MessageFeatures(NamedTuple):
    """Messages without their ``scale``, which is the total of the small spectrum ``known``."""

    features: Tensor
    known: Tensor
    scale: Tensor


def summarise(messages: Messages) -> MessageFeatures:
    ages, lengths = messages
    spectra = (ages @ torch.as_tensor(_to_small_spectra(messages.num_axes), device=ages.device)).float()
    spectra = spectra.clamp(min=0)
    num_known = int(np.prod(np.add(SMALL_SAMPLES[messages.num_axes][0], 1))) - 2
    scale = spectra[:, :num_known].sum(1, keepdim=True)
    spectra = spectra / scale
    to_rare = torch.as_tensor(lengths_to_rare_variants(messages.num_axes), device=ages.device)
    rare = (lengths.flatten(1) @ to_rare / scale).clamp(min=0)
    return MessageFeatures(
        torch.cat([spectra + 1e-5, rare + 2e-3], dim=1).log(), spectra[:, :num_known], scale
    )


class TupleLayer(nn.Module):
    """The learned layers for ordered tuples of ``num_axes`` demes."""

    def __init__(
        self, num_axes: int, *, width: int, depth: int, num_components: int, pair_width: int = 0
    ) -> None:
        super().__init__()
        self.num_axes = num_axes
        ages = torch.ones(1, len(lineages.configurations(num_axes, ORDERS[num_axes])), dtype=torch.float64)
        num_features = summarise(
            Messages(ages, torch.ones(1, *[len(LINEAGE_COUNTS)] * num_axes))
        ).features.shape[1]
        self.whiten = Whitening(num_features)
        self.embed = nn.Linear(num_features, width)
        self.predictor = Predictor(num_axes=num_axes, width=width, depth=depth, num_components=num_components)
        if pair_width:
            self.embed_pairs = nn.Linear(3 * pair_width, width)
            with torch.no_grad():  # the first pair's components stand in for these rows
                self.predictor.output.bias[: 6 * num_components] = 0

    def forward(self, messages: Messages, pairs: TupleLayer | None = None) -> Mixture:
        """Return the mixture at theta 1. Triples need the layer of ``pairs``."""
        orders = list(itertools.permutations(range(self.num_axes)))
        summary = summarise(messages.of_tuples(self.num_axes))
        state = self.embed(self.whiten(summary.features))
        if pairs is None:
            raw = self.predictor(state)[1]
        else:
            raw = self._extend(state, summary, summarise(messages.of_tuples(2)), pairs)
        weights, *shapes = to_mixture(raw.unflatten(0, (-1, len(orders))))
        owners = list(range(len(orders)))
        places = np.argsort(orders).T.tolist()  # where each axis stands in each owner's order
        derived, ancestral = (
            torch.stack([shape.transpose(1, 2)[place, owners].transpose(0, 1).flatten(1) for place in places])
            for shape in shapes
        )
        known, scale = summary.known[:: len(orders)], summary.scale[:: len(orders)]
        mixture = Mixture(weights.flatten(1), derived, ancestral).matched(
            SMALL_SAMPLES[self.num_axes][0], known
        )
        return mixture._replace(weights=mixture.weights * scale)

    def _extend(
        self, state: Tensor, summary: MessageFeatures, of_pairs: MessageFeatures, pairs: TupleLayer
    ) -> Tensor:
        """Give the components of each triple's first pair a third axis, and amend them."""
        pair_state, pair_raw = pairs.predictor(pairs.embed(pairs.whiten(of_pairs.features)))
        index = list(itertools.permutations(range(3), 2)).index
        sides = [
            [index(side) for side in itertools.combinations(t, 2)] for t in itertools.permutations(range(3))
        ]
        pair_state = nn.functional.rms_norm(pair_state, pair_state.shape[-1:]).unflatten(0, (-1, 6))
        raw = self.predictor(state + self.embed_pairs(pair_state[:, sides].flatten(0, 1).flatten(1)))[1]
        # Ordered pairs and ordered triples of three come in the same order.
        share = (of_pairs.scale / (3 * summary.scale)).log()[:, None]
        inherited = torch.cat([pair_raw[:, :1] + share, pair_raw[:, 1:]], dim=1)
        return raw + nn.functional.pad(inherited, (0, 0, 0, raw.shape[1] - inherited.shape[1]))


class GraphNetwork(nn.Module):
    """From the messages that reach one, two or three sampled demes to a mixture over them."""

    def __init__(self, width: int = 160, num_components: int = 40) -> None:
        super().__init__()
        self.pairs = TupleLayer(2, width=width, depth=3, num_components=num_components)
        self.singles = TupleLayer(1, width=64, depth=2, num_components=20)
        self.triples = TupleLayer(3, width=128, depth=3, num_components=num_components, pair_width=width)

    def forward(self, messages: Messages) -> Mixture:
        if messages.num_axes == 3:
            return self.triples(messages, self.pairs)
        return self.pairs(messages) if messages.num_axes == 2 else self.singles(messages)
