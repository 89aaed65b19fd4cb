"""The part of a graph that some nodes' scores depend on, cut without the zoo's help."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import add_remaining_self_loops, degree, sort_edge_index

from datamodules import GraphDataModule
from datamodules.core.scaling import apply_scaling
from zoo.nn.stack import Stage


class Whole(NamedTuple):
    """The graph as the zoo's model sees it: in its direction, and with scaled features."""

    x: Tensor
    sparse: bool
    edges: Tensor
    y: Tensor
    train: Tensor
    val: Tensor

    @classmethod
    def of(cls, data: GraphDataModule, device: torch.device) -> "Whole":
        x, sparse = apply_scaling(data.spec.scaling, data.graph.features), data.spec.sparse_features
        whole_numbers = (
            data.adjacency.edges(),
            data.graph.target,
            data.parts.train,
            data.parts.val,
        )
        return cls(
            torch.tensor(x.toarray() if sparse else x, device=device),
            sparse,
            *(torch.tensor(each, device=device).long() for each in whole_numbers),
        )


class Hop(NamedTuple):
    """One layer's edges, sorted by destination. The destinations are the first sources.

    An edge's weight is its source's `outer` times its destination's `inner`.
    """

    edges: Tensor
    outer: Tensor
    inner: Tensor

    @property
    def weight(self) -> Tensor:
        return self.outer[self.edges[0]] * self.inner[self.edges[1]]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.inner), len(self.outer)


class Cut(NamedTuple):
    """The scored nodes come first, `count` of them."""

    x: Tensor
    sparse: bool
    hops: list[Hop]
    count: int


def cut(whole: Whole, kind: str, nodes: Tensor, stages: Sequence[Stage], shrink: bool) -> Cut:
    """With `shrink`, each layer computes only the nodes that the next one reads."""
    edges, total = whole.edges, len(whole.x)
    if kind != "GraphSAGE":
        edges, _ = add_remaining_self_loops(edges, num_nodes=total)
    inverse = 1 / degree(edges[1], total).clamp(min=1)
    outer, inner = (inverse.sqrt(),) * 2 if kind == "GCN" else (torch.ones_like(inverse), inverse)
    order, sizes = nodes, [len(nodes)]
    for hop in reversed(range(len(stages))):
        known = torch.zeros(total, dtype=torch.bool, device=nodes.device).index_fill(0, order, True)
        wanted = torch.zeros_like(known).index_fill(0, edges[0, known[edges[1]]], True)
        if hop and stages[hop - 1].norm is not None:
            wanted[:] = True  # A batch norm's statistics are those of every node.
        order = torch.cat([order, (wanted & ~known).nonzero()[:, 0]])
        sizes.insert(0, len(order))
    place = torch.full((total,), total, device=nodes.device)
    place[order] = torch.arange(len(order), device=nodes.device)
    edges = sort_edge_index(place[edges], sort_by_row=False)

    def between(sources: int, destinations: int) -> Hop:
        kept = edges[:, (edges[0] < sources) & (edges[1] < destinations)].contiguous()
        return Hop(kept, outer[order[:sources]], inner[order[:destinations]])

    hops = [
        between(*(sizes[hop : hop + 2] if shrink else [len(order)] * 2))
        for hop in range(len(stages))
    ]
    return Cut(whole.x[order], whole.sparse, hops, len(nodes))
