"""The parts that layers are made of."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block
from zoo.ops import Rows
from zoo.ops.affine import Terms, affine


class Linear(nn.Module):
    """`x W + b` for dense or sparse rows. `weight` is (in, out), as the sparse kernel reads it."""

    def __init__(self, in_width: int, out_width: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_width, out_width)))
        self.bias = nn.Parameter(torch.zeros(out_width)) if bias else None

    def forward(self, x: Rows) -> Tensor:
        return affine(x, self.terms())

    def terms(self) -> Terms:
        return Terms(root=self.weight, bias=self.bias)

    def add_bias(self, product: Tensor) -> Tensor:
        """Adds in place, so `product` must be a fresh result."""
        return product if self.bias is None else product.add_(self.bias)


def is_affine(module: nn.Module) -> bool:
    """Whether its `terms` may stand in for calling it.

    A plug-in's `terms` may mean anything, and a hook may watch the module or prune its weights.
    """
    own = type(module).__module__.startswith("zoo.") and "terms" in vars(type(module))
    return own and not (module._forward_hooks or module._forward_pre_hooks)


class Layer(nn.Module):
    """One round of message passing: source rows in, `block.num_dst` destination rows out.

    Attributes:
        uses_degrees: Whether it reads `block.degrees`, as `propagation` does to normalise.
        uses_edge_features: Whether it reads `block.listed`, whose edges have `edge_attr`.
        uses_edge_types: Whether it reads the `edge_type` or the `node_type` of `block.listed`.
        prunable: Declares whether a pruned batch gives what the whole graph does. By default a
            probe finds out.
    """

    uses_degrees: ClassVar[bool] = False
    uses_edge_features = False
    uses_edge_types = False
    prunable: bool | None = None

    def forward(self, x: Rows, block: Block) -> Tensor:
        raise NotImplementedError


class BothDirections(Layer):
    """Dir-GNN: the mean of one layer along the edges and another against them."""

    def __init__(self, along: nn.Module, against: nn.Module) -> None:
        super().__init__()
        self.along, self.against = along, against

    def forward(self, x: Rows, block: Block) -> Tensor:
        return (self.along(x, block) + self.against(x, block.reverse)) / 2
