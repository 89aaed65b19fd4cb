"""A virtual node, which is joined to all nodes of its graph (Gilmer et al., 2017)."""

from torch import Tensor, nn

from datamodules.batching.batch import Block
from zoo.nn.layer import Linear
from zoo.ops import propagation
from zoo.ops.backends import gather


class VirtualNode(nn.Module):
    """Adds to each node what a small network makes of the mean over its graph."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Linear(width, width), Linear(width, width)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor, members: Block) -> Tensor:
        heard = self.second(self.first(propagation(members, "mean") @ x).relu())
        return x + gather(heard, members.rows)
