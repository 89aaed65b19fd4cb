"""The layer of GCN and VanillaGNN."""

from torch import Tensor

from datamodules.batching.batch import Block
from zoo.nn.layer import Layer, Linear
from zoo.ops import Rows, propagation
from zoo.ops.affine import Terms, affine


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
        return affine(x, self.terms(block))

    def terms(self, block: Block) -> Terms:
        linear, operator = self.linear, propagation(block, self.kind, self.self_loops)
        return Terms(operator, linear.weight, bias=linear.bias)
