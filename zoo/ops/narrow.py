"""Products with few columns on a CPU, as in a last layer, which torch is slow at."""

from functools import cache
from typing import Any

import torch
from numpy import intp, ndarray, uintp
from torch import Tensor

from datamodules.core.compiling import kernel
from zoo.ops import threads
from zoo.ops.lanes import full, load, store
from zoo.ops.pattern import Pattern

_MAX_WIDTH = 16
# Below these, compiling a kernel or turning a product does not pay.
_MIN_ENTRIES, _MIN_DENSE_ROWS = 4096, 2048


@cache
def _sparse_kernel(width: int, weighted: bool) -> Any:
    @kernel(variant=(width, weighted))
    def product(
        part: int,
        parts: int,
        indptr: ndarray,
        cols: ndarray,
        values: ndarray,
        x: ndarray,
        result: ndarray,
    ) -> None:
        first, last = threads.share(indptr, part, parts)
        for row in range(first, last):
            e, stop, total = intp(indptr[row]), intp(indptr[row + 1]), full(0, width)
            # A single sum would wait for each addition before it starts the next.
            while e + 4 <= stop:
                four = full(-0.0, width)
                for k in range(4):
                    source = load(x, cols[uintp(e + k)] * width, width)
                    four += source * values[uintp(e + k)] if weighted else source
                total, e = total + four, e + 4
            while e < stop:
                source = load(x, cols[uintp(e)] * width, width)
                total += source * values[uintp(e)] if weighted else source
                e += 1
            store(result, row * width, total)

    return product


def suits_sparse(pattern: Pattern, x: Tensor) -> bool:
    # Torch reports too few rows, which the kernel would read past.
    fits = 0 < x.shape[1] <= _MAX_WIDTH and len(x) >= pattern.shape[1]
    return fits and threads.suits_kernels(x) and len(pattern.cols) >= _MIN_ENTRIES


def sparse_product(pattern: Pattern, values: Tensor | None, x: Tensor) -> Tensor:
    """Without gradients."""
    result = x.new_empty(pattern.shape[0], x.shape[1])
    compiled = _sparse_kernel(x.shape[1], values is not None)
    parts = threads.parts_for(len(pattern.cols) * _MAX_WIDTH)
    threads.run(compiled, parts, pattern.indptr, pattern.cols, values, x, result)
    return result


def suits_dense(x: Tensor, weight: Tensor) -> bool:
    narrow = weight.shape[1] < min(_MAX_WIDTH, weight.shape[0]) and x.dim() == 2
    return narrow and threads.suits_kernels(x, weight) and len(x) >= _MIN_DENSE_ROWS


def dense_product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight`, turned so that BLAS runs along the long side, in the backward pass too."""
    return _Turned.apply(x, weight)


class _Turned(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        turned = weight.t().contiguous() @ x.t()
        return turned.new_empty(len(x), len(turned)).copy_(turned.t())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        (x, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        return gradient @ weight.t() if ctx.needs_input_grad[0] else None, (gradient.t() @ x).t()
