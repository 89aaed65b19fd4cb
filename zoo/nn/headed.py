"""A head for an encoder that was trained without one."""

from typing import Any

from torch import Tensor

from datamodules.batching.batch import Block, Subgraph
from zoo.nn.encoder import Encoder, State
from zoo.nn.layer import Linear

_TRAITS = ("needs", "passes_input_through", "prunable", "layerwise", "why_whole", "foreign")


class Headed(Encoder):
    """A linear map of another encoder's vectors, which stay its embeddings."""

    def __init__(self, body: Encoder, out_width: int) -> None:
        super().__init__()
        self.body, self.out_width = body, out_width
        self.added_head = Linear(body.out_width, out_width)
        vars(self).update({name: getattr(body, name) for name in (*_TRAITS, "tied_to_nodes")})

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        vectors = self.body(graph)
        return vectors if embed else self.added_head(vectors)

    def depth(self, embed: bool) -> int:
        return self.body.depth(False)

    def begin(self, graph: Subgraph) -> State:
        return self.body.begin(graph)

    def step(self, hop: int, h: Any, carry: Tensor | None, block: Block) -> State:
        return self.body.step(hop, h, carry, block)

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        vectors = self.body.end(h, carry, False)
        return vectors if embed else self.added_head(vectors)
