"""GRAND's work on a strip of constant feature columns, in few passes over a CPU's cache."""

from functools import cache
from typing import Any

import torch
from numpy import intp, ndarray, uintp
from torch import Tensor

from zoo.ops import threads
from zoo.ops.lanes import add_to, load, store, uniform
from zoo.ops.operator import SparseOperator

# Sums over rows are taken for so many at a time, which keeps them exact enough in float32.
_CHUNK = 128
_MIN_ROWS = 4096


@cache
def _kernels(width: int) -> tuple[Any, Any, Any]:
    compiled = threads.shared(variant=(width,))

    @compiled
    def hop(
        part: int, parts: int, matrix: tuple[ndarray, ...], h: ndarray, x: ndarray, out: ndarray
    ) -> None:
        """`x + matrix @ h`."""
        indptr, cols, values = matrix[0], matrix[1], matrix[2]
        first, last = threads.share(indptr, part, parts)
        for row in range(first, last):
            total = load(x, row * width, width)
            for e in range(intp(indptr[row]), intp(indptr[row + 1])):
                total += load(h, cols[uintp(e)] * width, width) * values[uintp(e)]
            store(out, row * width, total)

    @compiled
    def forward(
        part: int, parts: int, x: ndarray, columns: ndarray, seed: int, rate: float, out: ndarray
    ) -> None:
        """`columns` has a row each for the mean, the factor and the bias."""
        for row in range(len(x) * part // parts, len(x) * (part + 1) // parts):
            value = load(x, row * width, width) - load(columns, 0, width)
            value = value * load(columns, width, width) + load(columns, 2 * width, width)
            store(out, row * width, value * (uniform(seed, row * width, width) > rate))

    @compiled
    def backward(
        part: int, parts: int, inputs: tuple[ndarray, ...], seed: int, rate: float, sums: ndarray
    ) -> None:
        """Each chunk's gradients of the factor and the bias."""
        x, mean, gradient = inputs
        for chunk in range(len(sums) * part // parts, len(sums) * (part + 1) // parts):
            for row in range(chunk * _CHUNK, min(len(x), (chunk + 1) * _CHUNK)):
                at, into = row * width, 2 * chunk * width
                passed = load(gradient, at, width) * (uniform(seed, at, width) > rate)
                add_to(sums, into, passed * (load(x, at, width) - load(mean, 0, width)))
                add_to(sums, into + width, passed)

    return hop, forward, backward


def suits(x: Tensor) -> bool:
    """Whether the functions here take this strip, and are worth compiling for it."""
    fits = x.dtype is torch.float32 and not x.requires_grad
    return fits and threads.suits_kernels(x) and len(x) >= _MIN_ROWS


def sum_of_hops(operator: SparseOperator, x: Tensor, steps: int) -> Tensor:
    """`x + A x + ... + Aᴷ x` by Horner's rule, for a square operator with values."""
    pattern, h = operator.pattern, x
    threads.check_shape(x, pattern.shape[0], x.shape[1])
    threads.check_shape(x, pattern.shape[1], x.shape[1])
    matrix = pattern.indptr, pattern.cols, operator.values
    parts = threads.parts_for(len(pattern.cols) * x.shape[1])
    turns = x.new_empty(x.shape), x.new_empty(x.shape)
    for step in range(steps):
        threads.run(_kernels(x.shape[1])[0], parts, matrix, h, x, turns[step % 2])
        h = turns[step % 2]
    return h


def scale_and_drop(x: Tensor, mean: Tensor, factor: Tensor, bias: Tensor, rate: float) -> Tensor:
    """`dropout((x - mean) * factor + bias, rate)`. Only `factor` and `bias` get gradients."""
    return _ScaledAndDropped.apply(x, mean, factor / (1 - rate), bias / (1 - rate), rate)


class _ScaledAndDropped(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, mean: Tensor, factor: Tensor, bias: Tensor, rate: float
    ) -> Tensor:
        # A draw may be 0, which a rate of 0 must keep too.
        ctx.dropout = threads.draw_seed(rate), float(rate or -1)
        ctx.parts, out = threads.parts_for(8 * x.numel()), x.new_empty(x.shape)
        columns = torch.stack([mean, factor, bias])
        threads.run(_kernels(x.shape[1])[1], ctx.parts, x, columns, *ctx.dropout, out)
        ctx.save_for_backward(x, mean)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, mean = ctx.saved_tensors
        sums = x.new_zeros(-(-len(x) // _CHUNK), 2, x.shape[1])
        threads.run(_kernels(x.shape[1])[2], ctx.parts, (x, mean, gradient), *ctx.dropout, sums)
        return None, None, *sums.sum(0), None
