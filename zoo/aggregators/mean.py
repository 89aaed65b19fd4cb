"""The `mean` aggregator."""

from torch import Tensor
from torch_geometric.nn.aggr import MeanAggregation

from datamodules.batching.batch import Block
from zoo.ops import propagation


class Mean(MeanAggregation):
    """The neighbours' mean, weighted by the edges."""

    uses_edge_weights = True

    def over_block(self, x: Tensor, block: Block) -> Tensor:
        return propagation(block, "mean") @ x
