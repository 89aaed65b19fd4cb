"""The layer of GIN."""

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block
from zoo.nn.layer import Layer, Linear
from zoo.ops import Rows, dense, first_rows, propagation


class GINLayer(Layer):
    """`MLP((1 + ε) x + Σ messages)`, where ε is learnt.

    A message is a neighbour's `x` or, with edge features `e`, `relu(x + e W + b)`.
    """

    def __init__(
        self, in_width: int, width: int, out_width: int, activation: nn.Module, edge_width: int = 0
    ) -> None:
        super().__init__()
        self.eps = nn.Parameter(torch.zeros(1))
        self.edges = Linear(edge_width, in_width) if edge_width else None
        self.first, self.second = Linear(in_width, width), Linear(width, out_width)
        self.activation, self.uses_edge_features = activation, edge_width > 0

    def forward(self, x: Rows, block: Block) -> Tensor:
        if self.edges is not None:
            x = dense(x)
            h = self.first(self._with_own(self._with_edges(x, block), x))
        elif isinstance(x, Tensor) and x.shape[1] <= self.first.weight.shape[1]:
            h = self.first(self._with_own(propagation(block, "sum") @ x, x))
        else:
            # The first weights commute with the sum, and make wide rows narrow.
            x = x @ self.first.weight
            h = self.first.add_bias(self._with_own(propagation(block, "sum") @ x, x))
        return self.second(self.activation(h))

    def _with_own(self, heard: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(heard, first_rows(x, heard.shape[0]), 1 + self.eps.to(x.dtype))

    def _with_edges(self, x: Tensor, block: Block) -> Tensor:
        listed = block.listed
        assert listed is not None and self.edges is not None
        messages = (self.edges(listed.edge_attr) + x.index_select(0, listed.cols)).relu_()
        if listed.weight is not None:
            messages = messages * listed.weight[:, None].to(messages.dtype)
        index = listed.rows[:, None].expand_as(messages)
        heard = messages.new_zeros(listed.num_dst, x.shape[1]).scatter_add(0, index, messages)
        return heard if listed.scale is None else heard * listed.scale[:, None].to(heard.dtype)
