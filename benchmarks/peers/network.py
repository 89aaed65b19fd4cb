"""A stack of a peer's layers that starts from the weights of a model of the zoo."""

from copy import deepcopy
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from benchmarks.peers.cuts import Cut, Hop
from zoo.module import GraphModule
from zoo.nn import Linear


class Library(Protocol):
    name: str

    def edges(self, kind: str) -> tuple[str, ...]:
        """The forms of edges that its layer takes."""

    def graph(self, kind: str, hop: Hop, form: str) -> Any:
        """The edges in that form."""

    def layer(self, kind: str, ours: nn.Module) -> nn.Module:
        """Its own layer, called as `ByHand` is."""

    def propagation(self, hop: Hop) -> Any:
        """The weighted edges, as something that takes `@`."""

    def matrix(self, x: Tensor) -> Any:
        """Sparse features, as something that takes `@`."""


class Inputs(NamedTuple):
    """The first layer's rows in the chosen form, and each layer's edges and output height."""

    sources: Any
    destinations: Any
    graphs: list[Any]
    heights: list[int]
    count: int

    @classmethod
    def prepare(cls, library: Library, kind: str, cut: Cut, edges: str, features: str) -> "Inputs":
        by_hand, heights = edges == "by hand", [hop.shape[0] for hop in cut.hops]
        graphs = [
            library.propagation(hop)
            if by_hand and kind != "GAT"
            else library.graph(kind, hop, edges)
            for hop in cut.hops
        ]
        sources, destinations = cut.x, cut.x[: heights[0]]
        if features == "sparse":
            sparse = library.matrix if by_hand else Tensor.to_sparse_csr
            sources, destinations = sparse(sources), sparse(destinations)
            if kind == "GraphSAGE" and library.name == "PyG" and not by_hand:
                sources = cut.x  # SAGEConv aggregates before it multiplies.
        if features == "propagated":
            sources, graphs[0] = graphs[0] @ sources, None
            if cut.sparse:
                destinations = library.matrix(destinations)
        return cls(sources, destinations, graphs, heights, cut.count)


def own(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().clone(memory_format=torch.contiguous_format))


def copied(target: nn.Module, source: Linear) -> None:
    """Into a module that holds its weight as torch's `Linear` does."""
    target.weight = own(source.weight.t())
    target.bias = None if source.bias is None else own(source.bias)


class ByHand(nn.Module):
    """GCN's or GraphSAGE's layer, which propagates on the narrower side."""

    def __init__(self, kind: str, ours: nn.Module) -> None:
        super().__init__()
        linear = ours.linear if kind == "GCN" else ours.neighbours
        self.weight, self.bias = own(linear.weight), own(linear.bias)
        self.root = None if kind == "GCN" else own(ours.root.weight)

    def forward(self, sources: Any, destinations: Any, graph: Any) -> Tensor:
        in_width, out_width = self.weight.shape
        if graph is None:
            h = torch.addmm(self.bias, sources, self.weight)
        elif isinstance(sources, Tensor) and in_width <= out_width:
            h = torch.addmm(self.bias, graph @ sources, self.weight)
        else:
            h = graph @ (sources @ self.weight) + self.bias
        return h if self.root is None else h + destinations @ self.root


class Network(nn.Module):
    def __init__(
        self, library: Library, kind: str, by_hand: bool, model: GraphModule, dropout: float
    ) -> None:
        super().__init__()
        stages, self.dropout = model.encoder.stages, dropout
        build = ByHand if by_hand and kind != "GAT" else library.layer
        self.layers = nn.ModuleList(build(kind, stage.layer) for stage in stages)
        self.residuals = nn.ModuleList(_residual(stage.residual) for stage in stages)
        self.afterwards = nn.ModuleList(
            nn.Sequential(*deepcopy([part for part in (stage.norm, stage.activation) if part]))
            for stage in stages
        )

    def forward(self, inputs: Inputs) -> Tensor:
        h, first = inputs.sources, inputs.destinations
        for hop, (graph, height) in enumerate(zip(inputs.graphs, inputs.heights, strict=True)):
            if hop:
                h = nn.functional.dropout(h, self.dropout, self.training)
                first = h if height == len(h) else h[:height]
            h, residual = self.layers[hop](h, first, graph), self.residuals[hop]
            h = self.afterwards[hop](h if residual is None else h + residual(first))
        return h if inputs.count == len(h) else h[: inputs.count]


def _residual(ours: nn.Module | None) -> nn.Module | None:
    if not isinstance(ours, Linear):
        return ours
    copied(linear := nn.Linear(*ours.weight.shape), ours)
    return linear
