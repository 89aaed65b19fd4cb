"""The shape of every encoder: a start per node, a step per hop, and an end per node."""

from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block, Needs, Subgraph
from zoo.nn.dropout import drop_edges, drop_nodes, dropout
from zoo.ops import Rows, as_rows, first_rows
from zoo.ops.operator import mark_constant

#: What neighbours read, and what only the node itself reads later.
State: TypeAlias = tuple[Any, Tensor | None]


class Noise(NamedTuple):
    """Dropout rates on an encoder's input, in training."""

    entries: float = 0.0
    nodes: float = 0.0
    edges: float = 0.0


class Encoder(nn.Module):
    """The three parts let the same weights run on a subgraph at once or layer by layer.

    Attributes:
        needs: What batches must hold.
        out_width: The width of the output.
        passes_input_through: Whether `begin` only returns the features, so that inference need
            not store its result.
        prunable: Declares whether a pruned batch gives what the whole graph does. By default a
            probe finds out, and sets the attributes below.
        layerwise: Whether `begin`, `step` and `end` compute what `forward` does.
        why_whole: Why it needs the whole graph, if it does.
        foreign: Whether it holds code that the zoo does not know.
        differentiable: Whether it computes with torch alone, so that it can be traced.
        tied_to_nodes: Whether it runs only on graphs with as many nodes as that of its training.
        typed: Whether it reads a `RelationalBatch` or a `CollectionBatch`.
    """

    needs: Needs
    out_width: int
    noise = Noise()
    passes_input_through = False
    prunable: bool | None = None
    layerwise = True
    why_whole = ""
    foreign = False
    differentiable = True
    tied_to_nodes = False
    typed = False

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        """The output nodes' scores or, with `embed`, their last hidden vectors."""
        h, carry = self.begin(graph)
        blocks = graph.blocks
        if self.training and self.noise.edges:
            thinned = {
                block: drop_edges(block, self.noise.edges) for block in dict.fromkeys(blocks)
            }
            blocks = [thinned[block] for block in blocks]
        for hop, block in enumerate(blocks[: self.depth(embed)]):
            carry = None if carry is None else first_rows(carry, block.num_dst)
            h, carry = self.step(hop, h, carry, block)
        output = self.end(h, carry, embed)
        return first_rows(output, blocks[-1].num_dst) if blocks else output

    def depth(self, embed: bool) -> int:
        """How many steps to run."""
        return self.needs.hops

    def features(self, graph: Subgraph) -> Rows:
        x = as_rows(graph.x)
        if graph.blocks and graph.blocks[0].reused and not torch.compiler.is_compiling():
            mark_constant(x)
        if self.training:
            x = dropout(drop_nodes(x, self.noise.nodes), self.noise.entries)
        return x

    def begin(self, graph: Subgraph) -> State:
        return self.features(graph), None

    def step(self, hop: int, h: Any, carry: Tensor | None, block: Block) -> State:
        """`h` has the block's source rows, and `carry` its destination rows."""
        raise NotImplementedError

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        return h
