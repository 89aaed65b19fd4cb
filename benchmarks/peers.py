"""The zoo's models written with PyG's layers, starting from the same weights."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, SAGEConv
from torch_geometric.utils import add_remaining_self_loops, to_torch_csr_tensor

from datamodules import GraphDataModule
from datamodules.graphs.scaling import apply_scaling
from zoo.module import GraphModule
from zoo.nn import Linear

FORMS = ("edge_index", "CSR", "CSR, sparse features")


def to_pyg(data: GraphDataModule) -> Data:
    """The graph as the zoo's model sees it: in its direction, with scaled, dense features."""
    x = apply_scaling(data.spec.scaling, data.graph.features)
    return Data(
        x=torch.tensor(x.toarray() if data.spec.sparse_features else x),
        edge_index=torch.tensor(data.adjacency.edges()).long(),
        y=torch.tensor(data.graph.target),
        train=torch.tensor(data.parts.train),
        val=torch.tensor(data.parts.val),
    )


def inputs(graph: Data, kind: str, form: str) -> tuple[Tensor, Tensor, Tensor]:
    """Dense features, the features in this form, and the edges in this form."""
    edges = graph.edge_index
    if kind == "VanillaGNN":
        edges, _ = add_remaining_self_loops(edges, num_nodes=graph.num_nodes)
    if form != "edge_index":
        if kind == "GCN":
            # Given a matrix, GCNConv would add a second self-loop to nodes that have one.
            edges = edges[:, edges[0] != edges[1]]
        edges = to_torch_csr_tensor(edges.flip(0), size=graph.num_nodes)
    return graph.x, graph.x.to_sparse_csr() if "sparse" in form else graph.x, edges


def copied(target: nn.Module, source: Linear) -> nn.Module:
    target.weight.data = source.weight.data.t().clone(memory_format=torch.contiguous_format)
    if getattr(target, "bias", None) is not None:
        target.bias.data = source.bias.data.clone()
    return target


class PeerLayer(nn.Module):
    def __init__(self, kind: str, ours: nn.Module) -> None:
        super().__init__()
        self.kind = kind
        if kind in ("GCN", "VanillaGNN"):
            normalise, bias = kind == "GCN", ours.linear.bias is not None
            self.conv = GCNConv(
                *ours.linear.weight.shape, cached=True, normalize=normalise, bias=bias
            )
            copied(self.conv.lin, ours.linear)
            if bias:
                self.conv.bias.data = ours.linear.bias.data.clone()
            return
        widths = (ours.neighbours.weight.shape[0], ours.root.weight.shape[0])
        self.conv = SAGEConv(widths, ours.root.weight.shape[1], "max" if "pool" in kind else "mean")
        copied(self.conv.lin_l, ours.neighbours)
        copied(self.conv.lin_r, ours.root)
        if "pool" in kind:
            # SAGEConv's own `project` keeps the input's width, which would be far slower.
            (transform,) = (part for part in ours.aggregate.modules() if isinstance(part, Linear))
            self.transform = copied(nn.Linear(*transform.weight.shape), transform)

    def forward(self, dense: Tensor, x: Tensor, edges: Tensor) -> Tensor:
        if self.kind in ("GCN", "VanillaGNN"):
            return self.conv(x, edges)
        # SAGEConv cannot aggregate sparse features, but its other products can take them.
        return self.conv((self.transform(x).relu() if "pool" in self.kind else dense, x), edges)


class Peer(nn.Module):
    def __init__(self, kind: str, model: GraphModule, dropout: float = 0.0) -> None:
        super().__init__()
        head, self.dropout = model.encoder.head, dropout
        self.layers = nn.ModuleList(PeerLayer(kind, stage.layer) for stage in model.encoder.stages)
        self.head = None if head is None else copied(nn.Linear(*head.weight.shape), head)

    def forward(self, dense: Tensor, x: Tensor, edges: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(dense, x, edges)
            if layer is not self.layers[-1] or self.head is not None:
                x = nn.functional.dropout(x.relu(), self.dropout, self.training)
            dense = x
        return x if self.head is None else self.head(x)
