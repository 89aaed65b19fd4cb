"""A trained model as a function of plain tensors, which `torch.export` can trace."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from datamodules.batching.batch import Subgraph
from zoo.module import GraphModule
from zoo.nn.foreign import copy_of
from zoo.nn.whole import Scaling, block_of, directed, listed_edges, with_degrees

# A trace must not depend on values, and assumes sizes of at least 2. So spare nodes and edges are
# added: they keep tiny graphs above that size, and edges to be dropped are moved onto them.
_SPARE = 2


class Traceable(nn.Module):
    """Takes unscaled features and the edges as listed, and gives the task's predictions."""

    def __init__(self, model: GraphModule) -> None:
        super().__init__()
        assert model.spec is not None
        self.encoder, self.task = copy_of(model.encoder), copy.deepcopy(model.task)
        spec, self.shape = model.spec, model.data_shape
        self.direction, self.scaling = spec.direction, Scaling(spec.scaling, spec.num_features)
        if model.encoder.needs.edge_features:
            self.edge_scaling = Scaling(spec.edge_scaling, spec.num_edge_features)
        self.to("cpu", torch.float32).eval().requires_grad_(False)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return self.predictions(x, edge_index, None, edge_weight)

    def predictions(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None, edge_weight: Tensor | None
    ) -> Tensor:
        num_nodes = x.shape[0]
        x = pad(self.scaling(x), (0, 0, 0, _SPARE))
        needs, size = self.encoder.needs, x.shape[0]
        spare = edge_index.new_zeros(2, _SPARE) + num_nodes
        given = torch.cat([edge_index, spare], 1)
        weights = None if edge_weight is None else pad(edge_weight, (0, _SPARE), value=1.0)
        src, dst, weight = directed(given[0], given[1], weights, self.direction, size)
        x = with_degrees(x, src, dst, weight, needs)
        block = block_of(src, dst, weight, size)
        if needs.both_directions:
            block.reverse = block_of(dst, src, weight, size)
        if edge_attr is not None:
            rows = pad(edge_attr, (0, 0, 0, _SPARE))
            src, dst, numbers = listed_edges(
                given[0], given[1], rows, weights, self.direction, size
            )
            weight = None if weights is None else weights.index_select(0, numbers)
            rows = self.edge_scaling(rows).index_select(0, numbers)
            for side, ends in ((block, (src, dst)), (block.reverse, (dst, src))):
                if side is not None:
                    side.listed = block_of(*ends, weight, size)
                    side.listed.degrees, side.listed.edge_attr = side.degrees, rows
        nodes = torch.arange(size, device=x.device)
        graph = Subgraph(nodes, x, [block] * needs.hops)
        graph = self.shape.plain_batch(graph, (nodes >= num_nodes).long(), 2)
        output = self.task.predictions(self.encoder(graph))
        return self.shape.plain_output(output, nodes[:num_nodes])


class TraceableWithEdgeFeatures(Traceable):
    """A file's inputs go by position, and it has no optional ones."""

    def forward(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        return self.predictions(x, edge_index, edge_attr, edge_weight)
