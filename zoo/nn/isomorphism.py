"""The layer of GIN."""

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block
from zoo.nn.layer import Layer, Linear, is_affine
from zoo.ops import Rows, dense, first_rows, propagation
from zoo.ops.affine import Terms, affine, can_fuse, fused
from zoo.ops.backends import widened
from zoo.ops.sums import can_sum, sum_with_own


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
        first, rectifies = self.first, type(self.activation) is nn.ReLU
        if self.edges is not None:
            assert block.listed is not None
            h = self._sum_with_edges(dense(x), block.listed, self.edges)
        elif isinstance(x, Tensor) and x.shape[1] <= first.weight.shape[1]:
            h = self._sum(x, block)
        else:
            # The first weights commute with the sum, and make wide rows narrow.
            h = first.add_bias(self._sum(affine(x, Terms(root=first.weight)), block))
            return self.second(self.activation(h))
        if rectifies and is_affine(first) and can_fuse(h, first.terms()):
            return self.second(fused(h, first.terms(), relu=True))
        return self.second(self.activation(first(h)))

    def _sum(self, x: Tensor, block: Block) -> Tensor:
        if can_sum(block, x):
            return sum_with_own(block, x, 1 + self.eps)
        return self._with_own(propagation(block, "sum") @ x, x)

    def _sum_with_edges(self, x: Tensor, listed: Block, edges: Linear) -> Tensor:
        if can_sum(listed, x):
            assert edges.bias is not None
            return sum_with_own(listed, x, 1 + self.eps, torch.vstack([edges.weight, edges.bias]))
        messages = (edges(listed.edge_attr) + widened(x).index_select(0, listed.cols)).relu_()
        if listed.weight is not None:
            messages = messages * listed.weight[:, None].to(messages.dtype)
        index = listed.rows[:, None].expand_as(messages)
        heard = messages.new_zeros(listed.num_dst, x.shape[1]).scatter_add(0, index, messages)
        if listed.scale is not None:
            heard = heard * listed.scale[:, None].to(heard.dtype)
        return self._with_own(heard.to(x.dtype), x)

    def _with_own(self, heard: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(heard, first_rows(x, heard.shape[0]), 1 + self.eps.to(x.dtype))
