"""The `sum` aggregator."""

from torch import Tensor
from torch_geometric.nn.aggr import SumAggregation

from datamodules.batching.batch import Block
from zoo.ops import propagation


class Sum(SumAggregation):
    """The neighbours' sum, weighted by the edges."""

    uses_edge_weights = True

    def over_block(self, x: Tensor, block: Block) -> Tensor:
        return propagation(block, "sum") @ x
