"""The decoder that takes the place of the dot product for links in time."""

import torch
from torch import Tensor

from zoo.decoders.base import Decoder


class Signed(Decoder):
    """The dot product of the vectors' first halves, minus that of their second halves.

    Two alike vectors never have a negative dot product, but two quiet nodes are unlikely to link.
    """

    def score_pairs(self, sources: Tensor, destinations: Tensor) -> Tensor:
        return (_signed(sources) * destinations).sum(1)

    def score_all(self, sources: Tensor, destinations: Tensor) -> Tensor:
        return _signed(sources) @ destinations.T


def _signed(vectors: Tensor) -> Tensor:
    half = -(-vectors.shape[1] // 2)
    return torch.cat([vectors[:, :half], -vectors[:, half:]], dim=1)
