"""The default decoder, which has no weights."""

from torch import Tensor

from datamodules.batching.batch import Block
from zoo.decoders.base import Decoder
from zoo.ops.dots import pair_dots


class Dot(Decoder):
    """The dot product of the two nodes' vectors."""

    why_not_plain = ""

    def score_pairs(self, sources: Tensor, destinations: Tensor) -> Tensor:
        return (sources * destinations).sum(1)

    def score_all(self, sources: Tensor, destinations: Tensor) -> Tensor:
        return sources @ destinations.T

    def forward(self, vectors: Tensor, pairs: Tensor, common: Block | None = None) -> Tensor:
        return pair_dots(vectors, pairs)  # It gathers no vectors.
