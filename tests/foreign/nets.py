"""Modules and plug-ins as their authors would write them."""

import torch
from torch import nn
from torch_geometric.nn import GCNConv, SAGEConv

from zoo.models import StackedModel
from zoo.nn import Layer
from zoo.ops import dense


class Net(nn.Module):
    def __init__(self, in_channels, out_channels, width=8, gain=1.0):
        super().__init__()
        self.first, self.second = GCNConv(in_channels, width), GCNConv(width, out_channels)
        self.gain = gain

    def forward(self, x, edge_index, edge_weight=None):
        x = self.first(x, edge_index, edge_weight).relu()
        return self.gain * self.second(x, edge_index, edge_weight)


class Lazy(nn.Module):
    """Lazy weights, unused ones, and an output of its own width."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = SAGEConv(-1, 6), SAGEConv(6, 6), nn.Linear(2, 2)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


class Wrapped(Layer):
    def __init__(self, in_width, out_width):
        super().__init__()
        self.conv = GCNConv(in_width, out_width, cached=True)

    def forward(self, x, block):
        return self.conv(dense(x), torch.stack([block.cols.long(), block.rows]))[: block.num_dst]


class WrapsGCNConv(StackedModel):
    tasks = ("classification",)
    layer = Wrapped

    def build_layer(self, in_width, out_width, last):
        return self.layer(in_width, out_width)
