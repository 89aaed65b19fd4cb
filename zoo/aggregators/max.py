"""The `max` aggregator."""

from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from datamodules.batching.batch import Block
from zoo.ops import propagation


class Max(Aggregation):
    """The neighbours' element-wise maximum."""

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        return self.reduce(x, index, ptr, dim_size, dim, reduce="max")

    def over_block(self, x: Tensor, block: Block) -> Tensor:
        return propagation(block, "sum").max(x)
