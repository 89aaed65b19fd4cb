"""PyG's layers and its sparse product."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import GATConv, GCNConv, SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.peers.cuts import Hop
from benchmarks.peers.network import copied, own


class Matrix:
    def __init__(self, places: Tensor, values: Tensor, shape: tuple[int, int]) -> None:
        self.index = EdgeIndex(places.contiguous(), sparse_size=shape, sort_order="row")
        self.index.fill_cache_()
        self.values = values

    def __matmul__(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return self.index.matmul(x, self.values)
        with torch.autocast("cpu", enabled=False):  # torch's CSR product has no bfloat16.
            return self.index.matmul(x.float(), self.values)


class GCN(nn.Module):
    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        # The edges bring the weights of the whole graph's degrees.
        self.conv = GCNConv(*ours.linear.weight.shape, normalize=False)
        self.conv.lin.weight, self.conv.bias = own(ours.linear.weight.t()), own(ours.linear.bias)

    def forward(self, sources: Tensor, _: Tensor, graph: tuple) -> Tensor:
        return self.conv(sources, *graph)


class GraphSAGE(nn.Module):
    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        self.conv = SAGEConv(*ours.root.weight.shape)
        copied(self.conv.lin_l, ours.neighbours)
        copied(self.conv.lin_r, ours.root)

    def forward(self, sources: Tensor, destinations: Tensor, graph: tuple) -> Tensor:
        return self.conv((sources, destinations), *graph)


class GAT(nn.Module):
    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        heads, width = ours.source.shape
        self.conv = GATConv(1, width, heads, concat=ours.join, add_self_loops=False)
        # Given sources and destinations, GATConv would multiply the destinations twice.
        self.weight, self.conv.lin = own(ours.linear.weight), nn.Identity()
        self.conv.att_src, self.conv.att_dst = own(ours.source[None]), own(ours.destination[None])
        self.conv.bias = own(ours.bias)

    def forward(self, sources: Any, _: Any, graph: tuple[Tensor, int]) -> Tensor:
        h, (edges, height) = sources @ self.weight, graph
        return self.conv(h if height == len(h) else (h, h[:height]), edges)


class PyG:
    name = "PyG"

    def edges(self, kind: str) -> tuple[str, ...]:
        # Given a matrix, GATConv only turns it back into a list of edges.
        return ("edge_index",) if kind == "GAT" else ("edge_index", "CSR")

    def graph(self, kind: str, hop: Hop, form: str) -> tuple:
        if kind == "GAT":
            return hop.edges, hop.shape[0]
        weight = hop.weight if kind == "GCN" else None
        if form == "CSR":
            return (to_torch_csr_tensor(hop.edges.flip(0), weight, hop.shape),)
        return hop.edges, weight

    def layer(self, kind: str, ours: nn.Module) -> nn.Module:
        return {"GCN": GCN, "GraphSAGE": GraphSAGE, "GAT": GAT}[kind](ours)

    def propagation(self, hop: Hop) -> Matrix:
        return Matrix(hop.edges.flip(0), hop.weight, hop.shape)

    def matrix(self, x: Tensor) -> Matrix:
        return Matrix(x.nonzero().t(), x[x != 0], tuple(x.shape))
