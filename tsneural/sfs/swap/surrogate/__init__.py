"""Small networks specialised to one model: from its parameters to its spectrum in microseconds.

Using one needs only NumPy; training one (``building``) loads torch.
"""

from tsneural.sfs.swap.surrogate.box import Box
from tsneural.sfs.swap.surrogate.network import Surrogate

__all__ = ["Box", "Surrogate"]
