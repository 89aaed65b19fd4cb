"""A model that belongs to one graph, as a function of that graph's node numbers."""

import copy

import torch
from torch import Tensor, nn

from zoo.decoders import Decoder, TripleDecoder
from zoo.models.label_propagation import Spreading
from zoo.module import GraphModule
from zoo.nn.lookup import Lookup


def is_tied(model: GraphModule) -> bool:
    """Whether it, or a member of it, runs on no graph but that of its training."""
    has_vectors = any(isinstance(part, Lookup) for part in model.encoder.modules())
    return has_vectors or not model.inductive or model.task.spec.has_made_up_columns


def spreaders_of(encoder: nn.Module) -> list[Spreading]:
    """The members that spread the training nodes' labels."""
    return [part for part in encoder.modules() if isinstance(part, Spreading)]


def needs_data(model: GraphModule) -> bool:
    """Whether its file names nodes, whose ids only the data has."""
    return is_tied(model) or bool(spreaders_of(model.encoder))


class Outputs(nn.Module):
    """Looks up each node's row of `table`.

    Attributes:
        takes: The input's name, and for each of its columns how many values it may have.
    """

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("table", table.float())
        self.takes = "nodes", [len(table)]

    def forward(self, *numbers: Tensor) -> Tensor:
        return self.table.index_select(0, numbers[0])

    def example(self, count: int) -> dict[str, Tensor]:
        (name, sizes), generator = self.takes, torch.Generator().manual_seed(0)
        columns = [torch.randint(size, (count,), generator=generator) for size in sizes]
        return {name: torch.stack(columns, 1).squeeze(1)}


class Scores(Outputs):
    """Scores pairs of nodes, or triples of head, relation and tail, from the nodes' vectors."""

    def __init__(self, vectors: Tensor, decoder: Decoder) -> None:
        super().__init__(vectors)
        self.decoder = copy.deepcopy(decoder).to("cpu", torch.float32).eval().requires_grad_(False)
        self.takes = "pairs", [len(vectors)] * 2
        if isinstance(decoder, TripleDecoder):
            self.takes = "triples", [len(vectors), len(decoder.relations) // 2, len(vectors)]

    def forward(self, *numbers: Tensor) -> Tensor:
        first, last = (self.table.index_select(0, numbers[0][:, end]) for end in (0, -1))
        if isinstance(self.decoder, TripleDecoder):
            first = self.decoder.ask(first, numbers[0][:, 1])
        return self.decoder.score_pairs(first, last).flatten()
