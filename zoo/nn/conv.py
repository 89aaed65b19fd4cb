"""The layer of GCN and VanillaGNN."""

from torch import Tensor

from datamodules.batching.batch import Block
from zoo.nn.layer import Layer, Linear, propagate_linear
from zoo.ops import Rows, propagation


class GraphConv(Layer):
    """`Â x W + b`, where `kind` and `self_loops` choose `Â` as in `zoo.ops.propagation`."""

    uses_degrees = True

    def __init__(
        self, in_width: int, out_width: int, kind: str, self_loops: bool = True, bias: bool = True
    ) -> None:
        super().__init__()
        self.kind, self.self_loops = kind, self_loops
        self.linear = Linear(in_width, out_width, bias)

    def forward(self, x: Rows, block: Block) -> Tensor:
        return propagate_linear(propagation(block, self.kind, self.self_loops), x, self.linear)
