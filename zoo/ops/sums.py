"""GIN's sum over a node and its neighbours on a CPU, in one pass that holds nothing per edge."""

from functools import cache
from typing import Any

import torch
from numpy import intp, ndarray, uintp
from torch import Tensor
from torch.nn.functional import pad

from datamodules.batching.batch import Block
from datamodules.core.compiling import kernel
from zoo.ops import products, threads
from zoo.ops.lanes import full, lane, larger, load_some, only_where, store_some, totals

# With more edge features than this, a matrix product beats the kernels' plain loops.
_MAX_EDGE_WIDTH = 32


@kernel(inline="always")
def _with_edge(source: Any, edges: Any, e: int, column: int, valid: int, tile: int) -> Any:
    """A message before its ReLU. The last row of the table is the bias."""
    features, table = edges
    count, width = features.shape[1], table.shape[1]
    total = source + load_some(table, count * width + column, valid, tile)
    for k in range(count):
        if features[e, k] != 0:
            total = total + load_some(table, k * width + column, valid, tile) * features[e, k]
    return total


@cache
def _kernels(tile: int, even: bool, featured: bool) -> tuple[Any, Any]:
    compiled = threads.shared((tile, even, featured), **threads.BARE)

    @compiled
    def forward(part: int, parts: int, matrix: Any, inputs: Any, out: ndarray) -> None:
        (indptr, cols), (x, own, edges), width = matrix, inputs, out.shape[1]
        first, last = threads.share(indptr, part, parts)
        for row in range(first, last):
            for column in range(0, width, tile):
                valid = tile if even else width - column
                total = load_some(x, row * width + column, valid, tile) * own[0]
                for e in range(intp(indptr[row]), intp(indptr[row + 1])):
                    message = load_some(x, cols[uintp(e)] * width + column, valid, tile)
                    if featured:
                        message = _with_edge(message, edges, e, column, valid, tile)
                        message = larger(message, full(0, tile))
                    total += message
                store_some(out, row * width + column, valid, total)

    @compiled
    def backward(
        part: int, parts: int, matrix: Any, inputs: Any, gradient: ndarray, results: Any
    ) -> None:
        """Each part sees all edges and takes those of its sources, so no transpose is needed."""
        (indptr, cols), (x, own, edges), (of_x, of_own, of_table) = matrix, inputs, results
        first, last, width = len(x) * part // parts, len(x) * (part + 1) // parts, x.shape[1]
        count, along = edges[0].shape[1], full(0, tile)
        of_x[first:last] = 0
        for row in range(len(gradient)):
            for column in range(0, width, tile):
                at, valid = row * width + column, tile if even else width - column
                if first <= row < last:
                    passed = load_some(gradient, at, valid, tile)
                    along += passed * load_some(x, at, valid, tile)
                    store_some(of_x, at, valid, load_some(of_x, at, valid, tile) + passed * own[0])
                for e in range(intp(indptr[row]), intp(indptr[row + 1])):
                    if not first <= cols[uintp(e)] < last:
                        continue
                    passed, to = load_some(gradient, at, valid, tile), cols[e] * width + column
                    if featured:
                        source = load_some(x, to, valid, tile)
                        message = _with_edge(source, edges, e, column, valid, tile)
                        passed = only_where(passed, message > 0)
                        for k in range(count + 1):
                            if (value := edges[0][e, k] if k < count else 1.0) != 0:
                                into = (part * (count + 1) + k) * width + column
                                held = load_some(of_table, into, valid, tile)
                                store_some(of_table, into, valid, held + passed * value)
                    store_some(of_x, to, valid, load_some(of_x, to, valid, tile) + passed)
        of_own[part, 0] = lane(totals(along, 1))

    return forward, backward


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, block: Block, x: Tensor, own: Tensor, *edges: Tensor) -> Tensor:
        ctx.save_for_backward(x, own, *edges)
        forward, ctx.kernel = _kernels(*products.tiling(x.shape[1]), edges[1].shape[0] > 0)
        ctx.block, ctx.matrix = block, (block.indptr, block.cols)
        ctx.parts = threads.parts_for_rows(*x.shape)
        out = x.new_empty(block.num_dst, x.shape[1])
        threads.run(forward, ctx.parts, ctx.matrix, (x, own, edges), out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return None, *_differentiable(ctx.block, gradient.float(), *ctx.saved_tensors)
        x, own, features, table = ctx.saved_tensors
        # Like `own`, these sums are in single precision.
        of_x, of_own = own.new_empty(x.shape), own.new_empty(ctx.parts, 1)
        of_table, inputs = own.new_zeros(ctx.parts, *table.shape), (x, own, (features, table))
        threads.run(ctx.kernel, ctx.parts, ctx.matrix, inputs, gradient, (of_x, of_own, of_table))
        of_edges = threads.joined(of_table) if ctx.needs_input_grad[4] else None
        return None, of_x, threads.joined(of_own), None, of_edges


def _differentiable(
    block: Block, gradient: Tensor, x: Tensor, own: Tensor, features: Tensor, table: Tensor
) -> tuple[Tensor | None, ...]:
    """The same gradients through torch, for a loss that holds gradients itself."""
    passed, of_table, count = gradient[block.rows], None, len(gradient)
    if len(table):
        features = pad(features, (0, 1), value=1)
        passed = passed * (x[block.cols] + features @ table > 0)
        of_table = features.T @ passed
    of_x = pad(gradient * own, (0, 0, 0, len(x) - count)).index_add(0, block.cols, passed)
    return of_x, (gradient * x[:count]).sum().view(1), None, of_table


def can_sum(block: Block, x: Tensor) -> bool:
    """Whether `sum_with_own` takes these inputs."""
    edges = block.edge_attr
    return (
        block.indptr is not None
        and block.weight is None
        and block.scale is None
        and (edges is None or (edges.shape[1] <= _MAX_EDGE_WIDTH and not edges.requires_grad))
        and threads.suits_kernels(x)
        and products.has_kernels()
    )


def sum_with_own(block: Block, x: Tensor, own: Tensor, table: Tensor | None = None) -> Tensor:
    """`own` times each destination's row, plus its messages.

    A message is the source's row or, given a `table`, `relu(row + [edge_attr, 1] @ table)`.
    """
    threads.check_shape(x, block.num_src, x.shape[1])
    if table is None or block.edge_attr is None:
        edges = (x.new_empty(0, 0, dtype=torch.float32),) * 2
    else:
        threads.check_shape(table, block.edge_attr.shape[1] + 1, x.shape[1])
        edges = block.edge_attr.float(), table.float()
    return _Sum.apply(block, x, own.float(), *edges)
