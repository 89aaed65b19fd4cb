"""The GraphSAGE layer."""

from typing import Any

from torch import Tensor

from datamodules.batching.batch import Block
from zoo.aggregators import Mean, Sum
from zoo.aggregators.adapter import Adapter, build, has_fast_path
from zoo.nn import Layer, Linear
from zoo.ops import SparseOperator, dense, first_rows, propagation
from zoo.ops.affine import Terms, affine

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
        if terms := self.terms(block):
            return affine(x, terms)
        own = self.root(first_rows(x, block.num_dst))
        if self.project is not None:
            x = self.project(x)
        elif not self.takes_wide_input:
            x = dense(x)
        return own + self.neighbours(self.aggregate(x, block))

    def terms(self, block: Block) -> Terms | None:
        if self.kind is None:
            return None
        neighbours, operator = self.neighbours, propagation(block, self.kind)
        return Terms(operator, neighbours.weight, self.root.weight, neighbours.bias)
