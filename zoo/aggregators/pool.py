"""The `pool` aggregator."""

from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from datamodules.batching.batch import Block
from datamodules.errors import check_choice
from zoo.nn import Linear
from zoo.ops import SparseOperator, propagation


class Pool(Aggregation):
    """The element-wise `max` or `mean` of `relu(W h + b)` over the neighbours."""

    # Its own transform narrows each node's features, so it needs no projection before it.
    takes_wide_input = True

    def __init__(self, in_channels: int, out_channels: int, reduce: str = "max") -> None:
        super().__init__()
        self.pooling = check_choice("reduce", reduce, ("max", "mean"))
        self.uses_edge_weights = self.pooling == "mean"
        self.transform = Linear(in_channels, out_channels)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        return self.reduce(self.transform(x).relu(), index, ptr, dim_size, dim, self.pooling)

    def over_block(self, x: Tensor | SparseOperator, block: Block) -> Tensor:
        if self.pooling == "mean":
            return propagation(block, "mean") @ self.transform(x).relu()
        # ReLU commutes with the maximum, and there are fewer destinations than sources.
        return propagation(block, "sum").max(self.transform(x)).relu()
