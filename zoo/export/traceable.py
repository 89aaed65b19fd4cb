"""A trained model as a function of plain tensors, which `torch.export` can trace."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from datamodules.batching.batch import Block, Subgraph
from zoo.module import GraphModule

# A trace must not depend on values, and assumes sizes of at least 2. So spare nodes and edges are
# added: they keep tiny graphs above that size, and edges to be dropped are moved onto them.
_SPARE = 2


class Traceable(nn.Module):
    """Does in torch what the data module does in NumPy: scaling, direction and degrees."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: GraphModule) -> None:
        super().__init__()
        assert model.spec is not None
        self.encoder, self.task = copy.deepcopy(model.encoder), copy.deepcopy(model.task)
        self.direction, scaling = model.spec.direction, model.spec.scaling
        self.scaling = scaling["method"]
        self.register_buffer("mean", torch.tensor(scaling.get("mean") or [0.0]))
        self.register_buffer("std", torch.tensor(scaling.get("std") or [1.0]))
        self.to("cpu", torch.float32).eval().requires_grad_(False)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        num_nodes = x.shape[0]
        x = pad(self._scaled(x), (0, 0, 0, _SPARE))
        needs, size = self.encoder.needs, x.shape[0]
        spare = edge_index.new_zeros(2, _SPARE) + num_nodes
        src, dst = torch.cat([edge_index, spare], 1).unbind()
        weight = None if edge_weight is None else pad(edge_weight, (0, _SPARE), value=1.0)
        if self.direction == "reverse":
            src, dst = dst, src
        elif self.direction == "undirected":
            src, dst, weight = _undirected(src, dst, weight, size)
        block = _block(src, dst, weight, size)
        if needs.both_directions:
            block.reverse = _block(dst, src, weight, size)
        nodes = torch.arange(size, device=x.device)
        output = self.encoder(Subgraph(nodes, x, [block] * needs.hops))
        return self.task.predictions(output).index_select(0, nodes[:num_nodes])

    def _scaled(self, x: Tensor) -> Tensor:
        if self.scaling == "none":
            return x
        if self.scaling == "standard":
            return (x - self.mean) / self.std
        size = x.abs().sum(1) if self.scaling == "row" else x.square().sum(1).sqrt()
        return x / torch.where(size > 0, size, 1.0)[:, None]


def _undirected(
    src: Tensor, dst: Tensor, weight: Tensor | None, size: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each pair joined once each way, as in `Adjacency.build`. Repeats go to the last node."""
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


def _block(src: Tensor, dst: Tensor, weight: Tensor | None, size: int) -> Block:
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
