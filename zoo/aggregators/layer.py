"""The GraphSAGE layer."""

from typing import Any

import torch
from torch import Tensor

from datamodules.batching.batch import Block
from zoo.aggregators import Mean, Sum
from zoo.aggregators.adapter import Adapter, build, has_fast_path
from zoo.nn import Layer, Linear, propagate_linear
from zoo.ops import Rows, SparseOperator, dense, first_rows, narrow, propagation
from zoo.ops.operator import is_constant

# An aggregator may hold edges × width values, so wider inputs are projected first.
WIDEST_INPUT = 256
# These commute with the weight, so the layer may multiply in whichever order is cheaper.
_LINEAR: dict[type, str] = {Mean: "mean", Sum: "sum"}


class SAGELayer(Layer):
    """`W · AGG(neighbours) + B · self + b`.

    Args:
        width: The aggregator's `out_channels`, and the width to which a wide input is projected.
    """

    def __init__(
        self,
        in_width: int,
        out_width: int,
        aggregator: type = Mean,
        aggregator_args: dict[str, Any] | None = None,
        width: int | None = None,
    ) -> None:
        super().__init__()
        width = width or in_width
        self.kind = _LINEAR.get(aggregator)
        self.takes_wide_input = self.kind is not None or (
            has_fast_path(aggregator) and getattr(aggregator, "takes_wide_input", False)
        )
        projects = not self.takes_wide_input and in_width > max(width, WIDEST_INPUT)
        self.project = Linear(in_width, width, bias=False) if projects else None
        message_width = width if projects else in_width
        self.aggregate = Adapter(build(aggregator, message_width, width, aggregator_args or {}))
        self.neighbours = Linear(self.aggregate.measure_width(message_width), out_width)
        self.root = Linear(in_width, out_width, bias=False)

    def forward(self, x: Tensor | SparseOperator, block: Block) -> Tensor:
        if self.kind is not None:
            return self._linear(x, propagation(block, self.kind))
        own = self.root(first_rows(x, block.num_dst))
        if self.project is not None:
            x = self.project(x)
        elif not self.takes_wide_input:
            x = dense(x)
        return own + self.neighbours(self.aggregate(x, block))

    def _linear(self, x: Rows, operator: SparseOperator) -> Tensor:
        count, width = operator.shape[0], self.root.weight.shape[1]
        if isinstance(x, Tensor) and not is_constant(x) and narrow.suits_dense(x, self.root.weight):
            # A narrow product takes as long as reading `x`, so one serves both weights.
            weights = torch.cat([self.neighbours.weight, self.root.weight], 1)
            sent, own = narrow.dense_product(x, weights).split(width, 1)
            return self.neighbours.add_bias(operator @ sent + own[:count])
        heard = propagate_linear(operator, x, self.neighbours)
        return self.root.add_product(heard, first_rows(x, count))
