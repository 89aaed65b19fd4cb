"""DGL's layers and its sparse products."""

from typing import Any

import dgl
from dgl.nn import GATConv, GraphConv, SAGEConv
from torch import Tensor, nn

from benchmarks.peers.cuts import Hop
from benchmarks.peers.network import own


def block(edges: Tensor, shape: tuple[int, int]) -> Any:
    graph = dgl.create_block(tuple(edges.int()), num_src_nodes=shape[1], num_dst_nodes=shape[0])
    graph.create_formats_()
    return graph


class Propagation:
    """Scales the nodes, since DGL sums much faster without a weight on each edge."""

    def __init__(self, hop: Hop) -> None:
        self.graph, self.inner = block(hop.edges, hop.shape), hop.inner[:, None]
        self.outer = None if (hop.outer == 1).all() else hop.outer[:, None]

    def __matmul__(self, x: Tensor) -> Tensor:
        scaled = x if self.outer is None else x * self.outer
        return dgl.ops.copy_u_sum(self.graph, scaled) * self.inner


class Matrix:
    def __init__(self, x: Tensor) -> None:
        self.graph, self.values = block(x.nonzero().t().flip(0), x.shape), x[x != 0][:, None]

    def __matmul__(self, x: Tensor) -> Tensor:
        return dgl.ops.u_mul_e_sum(self.graph, x, self.values)


class GCN(nn.Module):
    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        # GraphConv's own norm would read the degrees of the subgraph, and give other values.
        self.conv = GraphConv(
            *ours.linear.weight.shape, norm="none", bias=False, allow_zero_in_degree=True
        )
        self.conv.weight, self.bias = own(ours.linear.weight), own(ours.linear.bias)

    def forward(self, sources: Tensor, _: Tensor, graph: Propagation) -> Tensor:
        in_width, out_width = self.conv.weight.shape
        if in_width <= out_width:
            return self.conv(graph.graph, sources * graph.outer) * graph.inner + self.bias
        return graph @ (sources @ self.conv.weight) + self.bias


class GraphSAGE(nn.Module):
    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        self.conv = conv = SAGEConv(*ours.root.weight.shape, "mean")
        conv.fc_neigh.weight = own(ours.neighbours.weight.t())
        conv.fc_self.weight, conv.fc_self.bias = (
            own(ours.root.weight.t()),
            own(ours.neighbours.bias),
        )

    def forward(self, sources: Tensor, destinations: Tensor, graph: Propagation) -> Tensor:
        return self.conv(graph.graph, (sources, destinations))


class GAT(nn.Module):
    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        (heads, width), self.join = ours.source.shape, ours.join
        self.conv = GATConv(1, width, heads, allow_zero_in_degree=True, bias=False)
        self.weight, self.conv.fc = own(ours.linear.weight), nn.Identity()
        self.conv.attn_l, self.conv.attn_r = own(ours.source[None]), own(ours.destination[None])
        self.bias = own(ours.bias)

    def forward(self, sources: Any, _: Any, graph: Propagation) -> Tensor:
        heads = self.conv(graph.graph, sources @ self.weight)
        return (heads.flatten(1) if self.join else heads.mean(1)) + self.bias


class DGL:
    name = "DGL"

    def edges(self, kind: str) -> tuple[str, ...]:
        return ("graph",)

    def graph(self, kind: str, hop: Hop, form: str) -> Propagation:
        return Propagation(hop)

    def layer(self, kind: str, ours: nn.Module) -> nn.Module:
        return {"GCN": GCN, "GraphSAGE": GraphSAGE, "GAT": GAT}[kind](ours)

    def propagation(self, hop: Hop) -> Propagation:
        return Propagation(hop)

    def matrix(self, x: Tensor) -> Matrix:
        return Matrix(x)
