"""Does in torch what a data module does in NumPy: scaling, direction and degrees."""

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block, Needs, Subgraph
from datamodules.collection.sampler import CollectionBatch
from datamodules.core import spec
from datamodules.core.tamed_scaling import tame, tame_degrees, terms_of


class Scaling(nn.Module):
    """The feature scaling that a model was trained with."""

    mean: Tensor
    std: Tensor
    terms: Tensor

    def __init__(self, scaling: spec.Scaling, width: int) -> None:
        super().__init__()
        self.method = scaling["method"]
        self.register_buffer("mean", torch.tensor(scaling.get("mean") or [0.0]))
        self.register_buffer("std", torch.tensor(scaling.get("std") or [1.0]))
        if self.method == "tamed":
            self.register_buffer("terms", terms_of(scaling, width).float())

    def forward(self, x: Tensor) -> Tensor:
        if self.method == "none":
            return x
        if self.method == "tamed":
            return tame(x, self.terms)
        if self.method == "standard":
            return (x - self.mean) / self.std
        size = x.abs().sum(1) if self.method == "row" else x.square().sum(1)
        # The root comes last, or its gradient at an all-zero row would be NaN.
        size = torch.where(size > 0, size, 1.0)
        return x / (size if self.method == "row" else size.sqrt())[:, None]


def directed(
    src: Tensor, dst: Tensor, weight: Tensor | None, direction: str, size: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The edges that messages take, as in `Adjacency.build`.

    Undirected, each pair is joined once each way, and repeats become loops of node `size - 1`.
    """
    if direction != "undirected":
        return (dst, src, weight) if direction == "reverse" else (src, dst, weight)
    src, dst = torch.cat([src, dst]), torch.cat([dst, src])
    keys, order = (dst * size + src).sort()
    first = keys != torch.cat([keys[:1] - 1, keys[:-1]])
    if weight is not None:
        pair, zeros = first.long().cumsum(0) - 1, torch.zeros_like(weight)
        listed, mirrored = (
            torch.cat([zeros, zeros]).scatter_add(0, pair, torch.cat(halves).index_select(0, order))
            for halves in ([weight, zeros], [zeros, weight])
        )
        weight = torch.maximum(listed, mirrored).index_select(0, pair)
    last = torch.zeros_like(src) + (size - 1)
    src, dst = (torch.where(first, end.index_select(0, order), last) for end in (src, dst))
    return src, dst, weight


def listed_edges(
    src: Tensor, dst: Tensor, edge_attr: Tensor, weight: Tensor | None, direction: str, size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The ends of the edges of `Block.listed`, and the number of the given edge behind each.

    Undirected, an edge is mirrored unless an equal one is listed against it. Those mirrors become
    loops of node `size - 1`.
    """
    numbers = torch.arange(src.shape[0], device=src.device)
    if direction != "undirected":
        return (dst, src, numbers) if direction == "reverse" else (src, dst, numbers)
    # Random factors give different rows different sums, which one sort can then group.
    columns = [*edge_attr.unbind(1), *([] if weight is None else [weight])]
    digest = torch.zeros_like(src, dtype=torch.float64)
    factors = np.random.default_rng(0).uniform(1, 2, len(columns)).tolist()
    for column, factor in zip(columns, factors, strict=True):
        digest = digest + factor * column.detach().double()
    pair = _ranks(torch.minimum(src, dst) * size + torch.maximum(src, dst))
    group, down = _ranks(pair * src.shape[0] + _ranks(digest)), (src > dst).long()
    own, ones = 2 * group + down, torch.ones_like(src)
    counts = torch.cat([ones, ones]).mul(0).scatter_add(0, own, ones)
    places = torch.zeros_like(src).scatter(0, own.sort()[1], numbers)
    earlier = places - (counts.cumsum(0) - counts).index_select(0, own)
    mirrored = (earlier >= counts.index_select(0, 2 * group + 1 - down)) & (src != dst)
    back = [torch.where(mirrored, end, ones * (size - 1)) for end in (dst, src)]
    return torch.cat([src, back[0]]), torch.cat([dst, back[1]]), torch.cat([numbers, numbers])


def _ranks(values: Tensor) -> Tensor:
    """For each value, how many different ones are smaller."""
    ordered, order = values.sort()
    steps = (ordered != torch.cat([ordered[:1], ordered[:-1]])).long()
    return torch.zeros_like(order).scatter(0, order, steps.cumsum(0))


def with_degrees(
    x: Tensor, src: Tensor, dst: Tensor, weight: Tensor | None, needs: Needs
) -> Tensor:
    """`x`, followed by the degrees that the model sees."""
    if not needs.degree_inputs:
        return x
    counts = (src != dst).to(x.dtype)
    weights = counts if weight is None else counts * weight.to(x.dtype)
    zeros = x.new_zeros(x.shape[0])
    table = [zeros.scatter_add(0, end, each) for each in (counts, weights) for end in (dst, src)]
    return torch.cat([x, tame_degrees(torch.stack(table, 1), needs.degree_inputs)], 1)


def with_walks(x: Tensor, src: Tensor, dst: Tensor, weight: Tensor | None, needs: Needs) -> Tensor:
    """`x`, followed by the return probabilities that the model sees. It takes nodes × nodes."""
    if not needs.walk_steps:
        return x
    size, weight = x.shape[0], torch.ones_like(src).to(x.dtype) if weight is None else weight
    step = x.new_zeros(size * size).scatter_add(0, dst * size + src, weight).view(size, size)
    totals = step.sum(1, keepdim=True)
    walk = step = step / torch.where(totals > 0, totals, 1.0)
    columns, own = [x], torch.arange(size, device=x.device)[:, None]
    for _ in range(needs.walk_steps):
        columns.append(walk.gather(1, own))
        walk = walk @ step
    return torch.cat(columns, 1)


def block_of(src: Tensor, dst: Tensor, weight: Tensor | None, size: int) -> Block:
    """A whole graph's block, whose edges may be in any order."""
    values = torch.ones_like(src, dtype=torch.float32) if weight is None else weight
    of_loops = values * (src == dst).to(values.dtype)
    of_others, zeros = values - of_loops, values.new_zeros(size)
    degrees = [
        zeros.scatter_add(0, dst, of_others),
        zeros.scatter_add(0, src, of_others),
        zeros.scatter_reduce(0, dst, of_loops, "amax"),
    ]
    block = Block(None, src, size, size, weight, torch.stack(degrees, 1))
    block.rows = dst
    return block


def as_graphs(inner: Subgraph, graph_of_node: Tensor, count: int) -> CollectionBatch:
    """The batch of `count` graphs without columns of their own, whose nodes stand in order."""
    members = Block(None, inner.nodes, count, inner.nodes.shape[0])
    members.rows = graph_of_node
    numbers = torch.arange(count + 1, device=graph_of_node.device)
    if not torch.compiler.is_compiling():
        members.indptr = torch.searchsorted(graph_of_node, numbers, out_int32=True)
        members.cols = members.cols.int()
    return CollectionBatch(Subgraph(numbers[:count], numbers[:count, None], []), inner, members)
