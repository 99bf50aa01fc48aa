"""The Poisson likelihood of ``sfs.likelihood`` as a torch layer without weights."""

from functools import partial

import torch
from torch import Tensor, nn

from tsneural.data import Observed
from tsneural.errors import InputError, positive_number
from tsneural.sfs.likelihood import PoissonLikelihood


class LogLikelihood(nn.Module):
    """Scores spectra per unit ``uL`` as moments' ``ll`` does or, without ``uL``, as its ``ll_multinom``."""

    def __init__(self, data: Observed, uL: float | None = None) -> None:
        super().__init__()
        self.shape, self._likelihood = data.values.shape, PoissonLikelihood(data)
        self.uL = None if uL is None else positive_number("uL", uL)

    def forward(self, spectra: Tensor) -> Tensor:
        if spectra.shape[-len(self.shape) :] != self.shape:
            raise InputError(
                f"the data have the shape {self.shape}, unlike the spectra; sample as the data do"
            )
        likelihood = self._likelihood.converted(partial(torch.tensor, device=spectra.device), torch.log)
        expected = likelihood.visible(spectra.double().flatten(-len(self.shape)))
        return likelihood(self.uL * expected if self.uL else likelihood.scaled(expected))
