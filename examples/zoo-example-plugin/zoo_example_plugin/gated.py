import torch
from torch_geometric.nn.aggr import Aggregation


class GatedMean(Aggregation):
    def __init__(self, in_channels):
        super().__init__()
        self.gate = torch.nn.Linear(in_channels, 1)

    def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2):
        return self.reduce(x * self.gate(x).sigmoid(), index, ptr, dim_size, dim, reduce="mean")
