"""The Poisson likelihood of ``sfs.likelihood`` as a torch layer without weights."""

import numpy as np
import torch
from torch import Tensor, nn

from tsneural.data import Observed
from tsneural.errors import InputError, positive_number
from tsneural.sfs.likelihood import PoissonLikelihood


class LogLikelihood(nn.Module):
    """Scores spectra per unit ``uL`` as moments' ``ll`` does or, without ``uL``, as its ``ll_multinom``."""

    entries: Tensor
    counts: Tensor
    shares: Tensor

    def __init__(self, data: Observed, uL: float | None = None) -> None:
        super().__init__()
        exact = PoissonLikelihood(data)
        self.shape, self.folds = data.values.shape, exact.folds
        self.uL = None if uL is None else positive_number("uL", uL)
        self.constant = float(exact(np.ones(len(exact.entries)))) + len(exact.entries)
        self.register_buffer("entries", torch.tensor(exact.entries))
        self.register_buffer("counts", torch.tensor(exact.counts))
        self.register_buffer("shares", torch.tensor(exact.visible(np.ones(data.values.size))))

    def forward(self, spectra: Tensor) -> Tensor:
        if spectra.shape[-len(self.shape) :] != self.shape:
            raise InputError(
                f"the data have the shape {self.shape}, unlike the spectra; sample as the data do"
            )
        flat = spectra.double().flatten(-len(self.shape))
        expected = ((flat + flat.flip(-1)) / 2 if self.folds else flat)[..., self.entries] * self.shares
        expected = expected * (self.uL or self.counts.sum() / expected.sum(-1, keepdim=True))
        return expected.log() @ self.counts - expected.sum(-1) + self.constant
