"""The maximum over neighbours on a CPU, where torch's kernel is not vectorised."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.core.compiling import kernel
from zoo.ops.pattern import Pattern


@kernel()
def _maximum(indptr: np.ndarray, cols: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's maxima, and the sources that they came from (-1 for an empty row)."""
    height, width = len(indptr) - 1, x.shape[1]
    greatest = np.zeros((height, width), np.float32)
    winner = np.full((height, width), -1, np.int32)
    for row in range(height):
        best, source = greatest[row], winner[row]
        for e in range(indptr[row], indptr[row + 1]):
            col, first = cols[e], e == indptr[row]
            candidate = x[col]
            for k in range(width):
                value, held, holder = candidate[k], best[k], source[k]
                wins = first | (value > held) | (value != value)
                best[k] = value if wins else held
                source[k] = col if wins else holder
    return greatest, winner


@kernel()
def _route_back(winner: np.ndarray, gradient: np.ndarray, num_src: int) -> np.ndarray:
    result = np.zeros((num_src, winner.shape[1]), np.float32)
    for row in range(len(winner)):
        if winner[row, 0] >= 0:
            for k in range(winner.shape[1]):
                result[np.uint32(winner[row, k]), k] += gradient[row, k]
    return result


class _RowMaximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, x: Tensor) -> Tensor:
        assert pattern.indptr is not None
        arrays = (part.detach().contiguous().numpy() for part in (pattern.indptr, pattern.cols, x))
        greatest, ctx.winner = _maximum(*arrays)
        ctx.num_src = len(x)
        return torch.from_numpy(greatest)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        routed = _route_back(ctx.winner, gradient.contiguous().numpy(), ctx.num_src)
        return None, torch.from_numpy(routed)


def row_maximum(pattern: Pattern, x: Tensor) -> Tensor:
    return _RowMaximum.apply(pattern, x)
