"""The parts that layers are made of."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block
from zoo.ops import Rows, SparseOperator, narrow, threads
from zoo.ops.operator import is_constant

# How many dense multiply-adds take the time of a sparse one, roughly.
_SPARSE_COST = 6
# The most values of features whose propagation is kept, and which may be briefly dense for that.
_MAX_KEPT = 2**24


class Linear(nn.Module):
    """`x W + b` for dense or sparse rows. `weight` is (in, out), as the sparse kernel reads it."""

    def __init__(self, in_width: int, out_width: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_width, out_width)))
        self.bias = nn.Parameter(torch.zeros(out_width)) if bias else None

    def forward(self, x: Rows) -> Tensor:
        if (
            isinstance(x, Tensor)
            and self.bias is not None
            and not narrow.suits_dense(x, self.weight)
        ):
            return torch.addmm(self.bias, x, self.weight)
        return self.add_bias(self.product(x))

    def product(self, x: Rows) -> Tensor:
        """Without the bias."""
        if isinstance(x, Tensor) and narrow.suits_dense(x, self.weight):
            return narrow.dense_product(x, self.weight)
        return x @ self.weight

    def add_product(self, total: Tensor, x: Rows) -> Tensor:
        """`total + x W`, which may overwrite `total`."""
        if isinstance(x, Tensor) and threads.suits_kernels(total, x, self.weight):
            return total.addmm_(x, self.weight)
        return total + self.product(x)

    def add_bias(self, product: Tensor) -> Tensor:
        """Adds in place, so `product` must be a fresh result."""
        return product if self.bias is None else product.add_(self.bias)


def propagate_linear(operator: SparseOperator, x: Rows, linear: Linear) -> Tensor:
    """`operator @ x @ W + b`, multiplied in the cheaper order."""
    in_width, out_width = linear.weight.shape
    # Without dropout the features are the same in every step, and so is their propagation.
    if operator.constant and is_constant(x) and _keeping_pays(operator, x):
        return linear(operator.dense_product(x))
    if isinstance(x, Tensor):
        if operator.pattern.indptr is None:
            propagate_first = in_width < out_width
        else:
            num_dst, num_src = operator.shape
            extra_sparse = _SPARSE_COST * len(operator.pattern.cols) * (in_width - out_width)
            propagate_first = extra_sparse <= (num_src - num_dst) * in_width * out_width
        if propagate_first:
            return linear(operator @ x)
    return linear.add_bias(operator @ linear.product(x))


def _keeping_pays(operator: SparseOperator, x: Rows) -> bool:
    if x.shape[0] * x.shape[1] > _MAX_KEPT:
        return False
    if isinstance(x, Tensor):
        return True
    sparse_cost = _SPARSE_COST * (x.pattern.cols.numel() + operator.pattern.cols.numel())
    return operator.shape[0] * x.shape[1] < sparse_cost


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
