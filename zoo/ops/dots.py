"""Dot products of pairs of vectors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.graphs.compiling import kernel


def pair_dots(vectors: Tensor, pairs: Tensor) -> Tensor:
    """`vectors[u] · vectors[v]` for each row `(u, v)` of `pairs`, in float32 or better."""
    vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    if vectors.device.type == "cpu":
        return _PairDots.apply(vectors.contiguous(), pairs.long().contiguous())
    # The backward pass of index_select is index_add, which is far faster than indexing's.
    return (vectors.index_select(0, pairs[:, 0]) * vectors.index_select(0, pairs[:, 1])).sum(1)


class _PairDots(torch.autograd.Function):
    """Gathering would write, and keep for the backward pass, two vectors for every pair."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, pairs: Tensor) -> Tensor:
        if len(pairs) and not 0 <= pairs.min() <= pairs.max() < len(vectors):
            raise IndexError(f"A pair names a row outside the {len(vectors)} vectors.")
        ctx.save_for_backward(vectors, pairs)
        dots = vectors.new_empty(len(pairs))
        _dots(vectors.detach().numpy(), pairs.numpy(), dots.numpy())
        return dots

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        vectors, pairs = ctx.saved_tensors
        total = torch.zeros_like(vectors)
        _spread(vectors.detach().numpy(), pairs.numpy(), grad.contiguous().numpy(), total.numpy())
        return total, None


# Reordering the sum lets it vectorise. Full fast-math would also assume away NaN.
@kernel(fastmath={"reassoc", "contract"})
def _dots(vectors: np.ndarray, pairs: np.ndarray, dots: np.ndarray) -> None:
    for i in range(len(pairs)):
        left, right = vectors[pairs[i, 0]], vectors[pairs[i, 1]]
        total = vectors.dtype.type(0)
        for j in range(len(left)):
            total += left[j] * right[j]
        dots[i] = total


@kernel(fastmath={"contract"})
def _spread(vectors: np.ndarray, pairs: np.ndarray, grad: np.ndarray, total: np.ndarray) -> None:
    for i in range(len(pairs)):
        scale = grad[i]
        for side in range(2):
            into, other = total[pairs[i, side]], vectors[pairs[i, 1 - side]]
            for j in range(len(other)):
                into[j] += scale * other[j]
