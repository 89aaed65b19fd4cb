"""The encoder that knows nothing about a node."""

import torch
from torch import nn

from datamodules.batching.batch import Needs, Subgraph
from zoo.nn.encoder import Encoder, State


class Offset(Encoder):
    """The same scores for every node. Subclasses add to them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(width))
        self.needs, self.out_width = Needs(hops=0, features=False), width

    def begin(self, graph: Subgraph) -> State:
        return self.offset.repeat(graph.nodes.shape[0], 1), None
