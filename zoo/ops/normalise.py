"""A block's edges as a normalised sparse operator."""

from collections.abc import Callable

import torch
from torch import Tensor

from datamodules.batching.batch import Block
from zoo.ops.operator import SparseOperator
from zoo.ops.pattern import Pattern


def propagation(block: Block, kind: str, self_loops: bool = False) -> SparseOperator:
    """The operator that carries source rows to destinations, cached on the block.

    Args:
        kind: `sum` or `mean` over the edges, or a division by whole-graph degrees: `row` (the
            destination's), `column` (the source's outgoing), `symmetric` (the root of both
            nodes' incoming) or `directed` (the root of `row` times `column`).
        self_loops: Give weight 1 to the self-loop of each node that has none. This and the
            divisions by degree read `block.degrees`, and count a repeated self-loop once.
    """
    operator = block.cached((kind, self_loops), lambda: _build(block, kind, self_loops))
    operator.constant = block.reused
    return operator


def _build(block: Block, kind: str, self_loops: bool) -> SparseOperator:
    dtype = torch.float64 if block.dtype == torch.float64 else torch.float32
    rows = block.rows if block.indptr is None else None
    shape = (block.num_dst, block.num_src)
    pattern = block.cached(
        "pattern", lambda: Pattern(block.indptr, block.cols, shape, rows, block.host_indptr)
    )
    values = None if block.weight is None else block.weight.to(dtype)
    if kind == "mean" and not self_loops:
        totals = _row_totals(block, values, dtype)
        return SparseOperator(pattern, _times(values, _inverse(totals).index_select(0, block.rows)))
    if block.scale is not None:
        # Sampled neighbours stand in for all of them, which keeps a sum unbiased.
        values = _times(values, block.scale.to(dtype).index_select(0, block.rows))
    if kind == "sum" and not self_loops:
        return SparseOperator(pattern, values)

    assert block.degrees is not None, "a layer that normalises by degree must set uses_degrees"
    incoming, outgoing, loop = block.degrees.to(dtype).unbind(1)
    if self_loops:
        loop = torch.where(loop > 0, loop, 1)
    values = _times(values, (block.cols != block.rows).to(dtype))
    loop, incoming, outgoing = loop[: block.num_dst], incoming + loop, outgoing + loop
    power = 0.5 if kind in ("symmetric", "directed") else 1
    if kind not in ("sum", "column"):
        factor = _inverse(incoming[: block.num_dst]) ** power
        values, loop = values * factor.index_select(0, block.rows), loop * factor
    if kind in ("column", "symmetric", "directed"):
        factor = _inverse(incoming if kind == "symmetric" else outgoing) ** power
        values, loop = values * factor.index_select(0, block.cols), loop * factor[: block.num_dst]
    return _with_diagonal(block, values, loop)


def _with_diagonal(block: Block, values: Tensor, diagonal: Tensor) -> SparseOperator:
    shape = (block.num_dst, block.num_src)
    own = torch.arange(block.num_dst, device=values.device)
    merged = loop_merger(block)
    if block.indptr is None:
        pattern = Pattern(None, merged(block.cols.long(), own), shape, merged(block.rows, own))
    else:
        shifts = torch.arange(block.num_dst + 1, device=own.device, dtype=torch.int32)
        pattern = Pattern(block.indptr + shifts, merged(block.cols, own.int()), shape)
        if block.host_indptr is not None:
            pattern.host_indptr = block.host_indptr + torch.arange(block.num_dst + 1)
    return SparseOperator(pattern, merged(values, diagonal))


def loop_merger(block: Block) -> Callable[[Tensor, Tensor], Tensor]:
    """Puts the edges' rows and the loops' in the order of an operator that has self-loops."""
    if block.indptr is None:
        return lambda of_edges, of_loops: torch.cat([of_edges, of_loops])
    # Each row gains one entry at its end, which shifts an edge by its row number.
    edge_places = torch.arange(len(block.cols), device=block.cols.device) + block.rows
    loop_places = torch.arange(block.num_dst, device=block.cols.device) + block.indptr[1:]

    def merged(of_edges: Tensor, of_loops: Tensor) -> Tensor:
        result = of_edges.new_empty(len(of_edges) + len(of_loops), *of_edges.shape[1:])
        return result.index_copy_(0, edge_places, of_edges).index_copy_(0, loop_places, of_loops)

    return merged


def _row_totals(block: Block, values: Tensor | None, dtype: torch.dtype) -> Tensor:
    if values is None:
        if block.indptr is not None:
            return block.indptr.diff().to(dtype)
        values = torch.ones_like(block.cols, dtype=dtype)
    return values.new_zeros(block.num_dst).scatter_add(0, block.rows, values)


def _times(values: Tensor | None, factor: Tensor) -> Tensor:
    return factor if values is None else values * factor


def _inverse(degree: Tensor) -> Tensor:
    return torch.where(degree > 0, 1 / degree, 0)
