"""A weighted sum of several encoders' scores."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Needs, SparseRows, Subgraph
from zoo.nn.encoder import Encoder
from zoo.nn.offset import Offset
from zoo.ops.backends import widened


class Mixture(Offset):
    """`offset + Σ weight · (member − offset)`. Its embeddings are its scores.

    Attributes:
        weights: Each member's weight. One of 0 is not run.
    """

    def __init__(self, width: int, members: Sequence[Encoder], weights: Sequence[float]) -> None:
        super().__init__(width)
        self.members, self.weights = nn.ModuleList(members).requires_grad_(False), list(weights)
        everyone = [self.needs, *(member.needs for member in members)]
        asked = {each.name: [getattr(n, each.name) for n in everyone] for each in fields(Needs)}
        self.needs = replace(
            self.needs, **{name: max(values) for name, values in asked.items() if any(values)}
        )
        self.differentiable = all(member.differentiable for member in members)
        self.typed = any(member.typed for member in members)

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        count = _last_hops(graph, 0).nodes.shape[0]

        def run(member: Encoder, embed: bool) -> Tensor:
            unwanted = len(self.needs.degree_inputs) - len(member.needs.degree_inputs)
            return member(_without_last_columns(_last_hops(graph, member.needs.hops), unwanted))

        return self.mix(run, count, embed)

    def mix(self, run: Callable[[Any, bool], Tensor], count: int, embed: bool) -> Tensor:
        """The mixture's output for `count` nodes, given a way to get a member's."""
        offset = widened(self.offset)
        total = offset.expand(count, -1)
        for member, weight in zip(self.members, self.weights, strict=True):
            if weight:
                total = total + weight * (run(member, False).to(offset) - offset)
        return total


class Ensemble(Mixture):
    """The mean of encoders that differ only in their weights. Its embeddings are all theirs."""

    def __init__(self, members: Sequence[Encoder]) -> None:
        first = members[0]
        super().__init__(first.out_width, members, [1 / len(members)] * len(members))
        self.needs, self.foreign, self.why_whole = first.needs, first.foreign, first.why_whole
        self.tied_to_nodes = first.tied_to_nodes

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        return self.mix(lambda member, embed: member(graph, embed), 0, embed)

    def mix(self, run: Callable[[Any, bool], Tensor], count: int, embed: bool) -> Tensor:
        outputs = [widened(run(member, embed)) for member in self.members]
        return torch.cat(outputs, 1) if embed else torch.stack(outputs, -1).mean(-1)


def _without_last_columns(graph: Subgraph, count: int) -> Subgraph:
    if count == 0:
        return graph
    if isinstance(x := graph.x, Tensor):
        return Subgraph(graph.nodes, x[:, :-count], graph.blocks)
    kept = x.cols < x.width - count
    indptr = nn.functional.pad(kept.cumsum(0), (1, 0))[x.indptr].to(x.indptr.dtype)
    x = SparseRows(indptr, x.cols[kept], x.values[kept], x.width - count)
    return Subgraph(graph.nodes, x, graph.blocks)


def _last_hops(graph: Subgraph, hops: int) -> Subgraph:
    """The part of `graph` that a shallower member needs for the same outputs."""
    if hops == len(graph.blocks) or not graph.blocks:
        return graph
    blocks = graph.blocks[len(graph.blocks) - hops :]
    count, x = blocks[0].num_src if hops else graph.blocks[-1].num_dst, graph.x
    if isinstance(x, SparseRows):
        size = int(x.indptr[count])
        x = SparseRows(x.indptr[: count + 1], x.cols[:size], x.values[:size], x.width)
    return Subgraph(graph.nodes[:count], x[:count] if isinstance(x, Tensor) else x, blocks)
