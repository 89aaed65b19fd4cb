"""Dot products of pairs of vectors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.core.compiling import kernel
from zoo.ops.backends import widened

# How many numbers an accelerator gathers at once for each end of the pairs.
CHUNK_VALUES = 2**24


def pair_dots(vectors: Tensor, pairs: Tensor) -> Tensor:
    """`vectors[u] · vectors[v]` for each row `(u, v)` of `pairs`, in float32 or better."""
    vectors = widened(vectors)
    if vectors.device.type == "cpu":
        return _PairDots.apply(vectors.contiguous(), pairs.long().contiguous())
    return ChunkedDots.apply(vectors, pairs)


class ChunkedDots(torch.autograd.Function):
    """For any device. It gathers vectors for a few pairs at a time, and keeps none."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(vectors, pairs)
        ctx.step = max(1, CHUNK_VALUES // max(1, vectors.shape[1]))
        dots = [
            vectors.index_select(0, some[:, 0]).mul_(vectors.index_select(0, some[:, 1])).sum(1)
            for some in pairs.split(ctx.step)
        ]
        return torch.cat(dots)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        vectors, pairs = ctx.saved_tensors
        total = torch.zeros_like(vectors)
        for some, scale in zip(pairs.split(ctx.step), grad[:, None].split(ctx.step), strict=True):
            for into, other in ((some[:, 0], some[:, 1]), (some[:, 1], some[:, 0])):
                total.index_add_(0, into, vectors.index_select(0, other).mul_(scale))
        return total, None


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
