"""The `lstm` aggregator."""

import torch
from torch import Tensor, nn
from torch_geometric.nn.aggr import Aggregation

from datamodules.batching.batch import Block
from zoo.nn.buckets import block_of_messages, read_sequences


class LSTM(Aggregation):
    """An LSTM's state after a node's last neighbour. Training reshuffles the neighbours."""

    order_invariant = False

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(in_channels, out_channels, batch_first=True)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        self.assert_two_dimensional_input(x, dim)
        if index is None:
            assert ptr is not None
            index = torch.repeat_interleave(ptr.diff())
        return self.over_block(x, block_of_messages(index, dim_size or 0))

    def over_block(self, x: Tensor, block: Block) -> Tensor:
        return read_sequences(self.lstm, x, block)
