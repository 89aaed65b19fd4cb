"""The `max` aggregator."""

from torch import Tensor
from torch_geometric.nn.aggr import MaxAggregation

from datamodules.batching.batch import Block
from zoo.ops import propagation


class Max(MaxAggregation):
    """The neighbours' element-wise maximum."""

    def over_block(self, x: Tensor, block: Block) -> Tensor:
        return propagation(block, "sum").max(x)
