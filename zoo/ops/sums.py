"""GIN's sum over a node and its neighbours on a CPU, in one pass that holds nothing per edge."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from datamodules.batching.batch import Block
from datamodules.core.compiling import kernel

# With more edge features than this, a matrix product beats the kernels' plain loops.
_MAX_EDGE_WIDTH = 32
# Sums may be reordered, which lets them be vectorised. NaN keeps its meaning.
_REORDERED = {"reassoc", "contract"}


@kernel(fastmath=_REORDERED, inline="always")
def _message(source: ndarray, features: ndarray, table: ndarray, message: ndarray) -> None:
    """Before its ReLU. The last row of `table` is the bias."""
    for k in range(len(message)):
        message[k] = source[k] + table[len(features), k]
    for column in range(len(features)):
        value = features[column]
        if value != 0:
            for k in range(len(message)):
                message[k] += value * table[column, k]


@kernel(fastmath=_REORDERED)
def _forward(
    indptr: ndarray, cols: ndarray, edges: ndarray, x: ndarray, own: ndarray, table: ndarray
) -> ndarray:
    width, zero, factor = x.shape[1], np.float32(0), own[0]
    result, message = np.empty((len(indptr) - 1, width), np.float32), np.empty(width, np.float32)
    for row in range(len(result)):
        for k in range(width):
            result[row, k] = factor * x[row, k]
        for e in range(indptr[row], indptr[row + 1]):
            col = np.uint32(cols[e])
            if len(table):
                _message(x[col], edges[e], table, message)
                for k in range(width):
                    result[row, k] += zero if message[k] <= zero else message[k]
            else:
                for k in range(width):
                    result[row, k] += x[col, k]
    return result


@kernel(fastmath=_REORDERED)
def _backward(
    indptr: ndarray,
    cols: ndarray,
    edges: ndarray,
    x: ndarray,
    own: ndarray,
    table: ndarray,
    gradient: ndarray,
) -> tuple[ndarray, ndarray, ndarray]:
    width, zero, factor = x.shape[1], np.float32(0), own[0]
    of_x, of_own, of_table = np.zeros_like(x), 0.0, np.zeros_like(table)
    message = np.empty(width, np.float32)
    for row in range(len(gradient)):
        product = zero
        for k in range(width):
            product += gradient[row, k] * x[row, k]
            of_x[row, k] += factor * gradient[row, k]
        of_own += float(product)
        for e in range(indptr[row], indptr[row + 1]):
            col = np.uint32(cols[e])
            if not len(table):
                for k in range(width):
                    of_x[col, k] += gradient[row, k]
                continue
            _message(x[col], edges[e], table, message)
            for k in range(width):
                passed = gradient[row, k]
                message[k] = zero if message[k] <= zero else passed
            for k in range(width):
                of_x[col, k] += message[k]
            for column in range(len(table)):
                value = edges[e, column] if column < edges.shape[1] else np.float32(1)
                if value != 0:
                    for k in range(width):
                        of_table[column, k] += value * message[k]
    return of_x, np.full(1, of_own, np.float32), of_table


def _arrays(*tensors: Tensor) -> list[ndarray]:
    return [each.detach().contiguous().numpy() for each in tensors]


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return torch.from_numpy(_forward(*_arrays(*inputs)))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients = _backward(*_arrays(*ctx.saved_tensors, gradient))
        return None, None, None, *map(torch.from_numpy, gradients)


def can_sum(block: Block, x: Tensor) -> bool:
    """Whether `sum_with_own` takes these inputs."""
    edges = block.edge_attr
    return (
        block.indptr is not None
        and block.weight is None
        and block.scale is None
        and (edges is None or (edges.shape[1] <= _MAX_EDGE_WIDTH and not edges.requires_grad))
        and x.is_cpu
        and x.dtype == torch.float32
        and not torch.compiler.is_compiling()
    )


def sum_with_own(block: Block, x: Tensor, own: Tensor, table: Tensor | None = None) -> Tensor:
    """`own` times each destination's row, plus its messages.

    A message is the source's row or, given a `table`, `relu(row + [edge_attr, 1] @ table)`.
    """
    nothing = x.new_empty(0, 0)
    edges, table = (nothing, nothing) if table is None else (block.edge_attr, table)
    return _Sum.apply(block.indptr, block.cols, edges, x, own, table)
