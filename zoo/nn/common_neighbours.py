"""Scores a pair of nodes from their vectors and those of their common neighbours."""

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block
from zoo.nn.layer import Linear
from zoo.nn.stack import Stage
from zoo.ops import propagation

#: Pairs whose hidden layers are held at once, without gradients.
CHUNK_PAIRS = 2**13


class CommonNeighbourDecoder(nn.Module):
    """`MLP(f(zᵤ ⊙ zᵥ) + g(Σ z_w))`, where `w` runs over the neighbours of both `u` and `v`."""

    def __init__(self, width: int, hidden: int, rate: float) -> None:
        super().__init__()

        def stage(in_width: int) -> Stage:
            return Stage(
                Linear(in_width, hidden), None, nn.LayerNorm(hidden), nn.ReLU(), False, rate
            )

        self.ends, self.common, self.joint = stage(width), stage(width), stage(hidden)
        self.head = Linear(hidden, 1)

    def forward(self, vectors: Tensor, pairs: Tensor, common: Block) -> Tensor:
        """`common` leads from the rows of `vectors` to those of `pairs`."""
        weight = self.head.weight
        if len(pairs) > CHUNK_PAIRS and not torch.is_grad_enabled():
            vectors = vectors.to(weight.device)
            starts = range(0, len(pairs), CHUNK_PAIRS)
            return torch.cat(
                [self(vectors, pairs[i : i + CHUNK_PAIRS], _chunk(common, i)) for i in starts]
            )
        vectors, pairs = vectors.to(weight.device), pairs.to(weight.device)
        product = vectors.index_select(0, pairs[:, 0]) * vectors.index_select(0, pairs[:, 1])
        total = propagation(common.to(weight.device), "sum") @ vectors
        h = self.ends(product.to(weight.dtype), None) + self.common(total.to(weight.dtype), None)
        # Half precision would round many scores into ties, which cost a link its rank.
        return (self.joint(h, None).to(vectors.dtype) * weight[:, 0]).sum(1) + self.head.bias


def _chunk(block: Block, start: int) -> Block:
    assert block.indptr is not None
    indptr = block.indptr[start : start + CHUNK_PAIRS + 1]
    cols = block.cols[int(indptr[0]) : int(indptr[-1])]
    return Block(indptr - indptr[0], cols, len(indptr) - 1, block.num_src)
