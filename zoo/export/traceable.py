"""A trained model as a function of plain tensors, which `torch.export` can trace."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from datamodules.batching.batch import Subgraph
from zoo.module import GraphModule
from zoo.nn.foreign import copy_of
from zoo.nn.whole import Scaling, block_of, directed, with_degrees

# A trace must not depend on values, and assumes sizes of at least 2. So spare nodes and edges are
# added: they keep tiny graphs above that size, and edges to be dropped are moved onto them.
_SPARE = 2


class Traceable(nn.Module):
    """Takes unscaled features and the edges as listed, and gives the task's predictions."""

    def __init__(self, model: GraphModule) -> None:
        super().__init__()
        assert model.spec is not None
        self.encoder, self.task = copy_of(model.encoder), copy.deepcopy(model.task)
        self.direction, self.scaling = model.spec.direction, Scaling(model.spec)
        self.to("cpu", torch.float32).eval().requires_grad_(False)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        num_nodes = x.shape[0]
        x = pad(self.scaling(x), (0, 0, 0, _SPARE))
        needs, size = self.encoder.needs, x.shape[0]
        spare = edge_index.new_zeros(2, _SPARE) + num_nodes
        src, dst = torch.cat([edge_index, spare], 1).unbind()
        weight = None if edge_weight is None else pad(edge_weight, (0, _SPARE), value=1.0)
        src, dst, weight = directed(src, dst, weight, self.direction, size)
        x = with_degrees(x, src, dst, weight, needs)
        block = block_of(src, dst, weight, size)
        if needs.both_directions:
            block.reverse = block_of(dst, src, weight, size)
        nodes = torch.arange(size, device=x.device)
        output = self.encoder(Subgraph(nodes, x, [block] * needs.hops))
        return self.task.predictions(output).index_select(0, nodes[:num_nodes])
