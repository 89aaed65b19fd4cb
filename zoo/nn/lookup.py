"""The shallow encoder."""

import torch
from torch import nn

from datamodules.batching.batch import Needs, Subgraph
from zoo.nn.encoder import Encoder, State


class Lookup(Encoder):
    """One learned vector per node. With `sparse`, a gradient holds only the batch's rows."""

    def __init__(self, num_nodes: int, width: int, needs: Needs, sparse: bool) -> None:
        super().__init__()
        # An nn.Embedding, because that is how DDP knows to expect sparse gradients.
        self.vectors = nn.Embedding.from_pretrained(
            torch.empty(num_nodes, width).uniform_(-1 / width, 1 / width),
            freeze=False,
            sparse=sparse,
        )
        self.needs, self.out_width = needs, width

    def begin(self, graph: Subgraph) -> State:
        return self.vectors(graph.nodes), None
