"""The `sum` aggregator."""

from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from datamodules.batching.batch import Block
from zoo.ops import propagation


class Sum(Aggregation):
    """The neighbours' sum, weighted by the edges."""

    uses_edge_weights = True

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        return self.reduce(x, index, ptr, dim_size, dim, reduce="sum")

    def over_block(self, x: Tensor, block: Block) -> Tensor:
        return propagation(block, "sum") @ x
