import torch

from zoo.models.stacked import StackedModel
from zoo.nn import Layer, Linear
from zoo.ops import propagation


class GINLayer(Layer):
    def __init__(self, in_width, out_width):
        super().__init__()
        width = max(out_width, 32)
        self.epsilon = torch.nn.Parameter(torch.zeros(()))
        self.first = Linear(in_width, width, bias=False)
        self.second = Linear(width, out_width)

    def forward(self, x, block):
        # The first weight commutes with the sum, and takes sparse features too.
        h = self.first(x)
        h = (1 + self.epsilon) * h[: block.num_dst] + propagation(block, "sum") @ h
        return self.second(h.relu())


class SimpleGIN(StackedModel):
    """The graph isomorphism network: an MLP of a node and the sum of its neighbours."""

    citation = "Xu, Hu, Leskovec and Jegelka, 2019"

    def build_layer(self, in_width, out_width, last):
        return GINLayer(in_width, out_width)
