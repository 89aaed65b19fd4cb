"""The layers of GPS: messages along the edges, beside attention within each graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from datamodules.batching.batch import Block, Needs, Subgraph
from datamodules.errors import UsageError
from zoo.nn.buckets import degree_buckets
from zoo.nn.dropout import dropout
from zoo.nn.encoder import Encoder, State
from zoo.nn.layer import Layer, Linear
from zoo.ops.backends import gather

#: Attention takes time by the square of a graph's nodes.
MAX_NODES = 50_000


class GraphAttention(nn.Module):
    """Each node attends to all nodes of its own graph."""

    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.heads, self.rate = heads, rate
        self.asking, self.answering = Linear(width, 3 * width), Linear(width, width)

    def forward(self, x: Tensor, members: Block | None) -> Tensor:
        rows = self.asking(x)
        if members is None:
            _check_size(x.shape[0])
            heard = self._attend(rows[None], None)[0]
        elif members.indptr is None:  # An exported model knows no sizes.
            heard = self._attend(rows[None], (members.rows[:, None] == members.rows)[None, None])[0]
        else:
            groups, places = members.cached("groups", lambda: _groups_by_size(members))
            padded = gather(rows, torch.cat([nodes.flatten() for nodes, _ in groups]))
            parts = zip(padded.split([nodes.numel() for nodes, _ in groups]), groups, strict=True)
            of_groups = [
                self._attend(part.unflatten(0, nodes.shape), real[:, None, None]).flatten(0, 1)
                for part, (nodes, real) in parts
            ]
            heard = gather(torch.cat(of_groups), places)
        return self.answering(heard.to(x.dtype))

    def _attend(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = rows.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        rate = self.rate if self.training else 0.0
        heard = scaled_dot_product_attention(query, key, value, mask, rate)
        return heard.transpose(1, 2).flatten(2)


def _groups_by_size(members: Block) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Graphs are padded among those of about their size, so one large graph slows no other.

    Returns:
        For each group, its graphs' nodes with padding, and which are real. Then each node's place
        among all of these.
    """
    buckets = degree_buckets(members, padded=True)
    _check_size(buckets[0].neighbours.shape[1])
    nodes = torch.cat([bucket.neighbours.flatten() for bucket in buckets])
    # Padding repeats a node, so its first place is the real one.
    places = nodes.new_zeros(members.num_src).scatter_reduce(
        0, nodes, torch.arange(len(nodes), device=nodes.device), "amin", include_self=False
    )
    return [(bucket.neighbours, bucket.real()) for bucket in buckets], places


def _check_size(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise UsageError(
            f"GPS compares all pairs of a graph's nodes, so it takes at most {MAX_NODES:,}, and "
            f"not {nodes:,}. Use GIN or GraphSAGE."
        )


class GPSLayer(nn.Module):
    """`h = norm(x + local(x)) + norm(x + attention(x))`, and then `norm(h + MLP(h))`."""

    def __init__(
        self,
        local: Layer,
        attention: GraphAttention,
        width: int,
        norm: Callable[[int], nn.Module],
        activation: nn.Module,
        rate: float,
    ) -> None:
        super().__init__()
        self.local, self.attention, self.activation, self.rate = local, attention, activation, rate
        self.first, self.second = Linear(width, 2 * width), Linear(2 * width, width)
        self.norms = nn.ModuleList(norm(width) for _ in range(3))

    def forward(self, x: Tensor, block: Block) -> Tensor:
        h = self.norms[0](x + self._dropped(self.local(x, block)))
        h = h + self.norms[1](x + self._dropped(self.attention(x, block.members)))
        inner = self._dropped(self.activation(self.first(h)))
        return self.norms[2](h + self._dropped(self.second(inner)))

    def _dropped(self, h: Tensor) -> Tensor:
        return dropout(h, self.rate) if self.training else h


class Transformer(Encoder):
    """A linear map to the layers' width, the layers, and a head if the task wants scores."""

    why_whole = "each node attends to all others"

    def __init__(
        self, in_width: int, width: int, out_width: int | None, layers: list[GPSLayer]
    ) -> None:
        super().__init__()
        self.first, self.layers = Linear(in_width, width), nn.ModuleList(layers)
        self.head = None if out_width is None else Linear(width, out_width)
        self.out_width = out_width or width
        self.needs = Needs(len(layers), edge_features=layers[0].local.uses_edge_features)

    def begin(self, graph: Subgraph) -> State:
        return self.first(self.features(graph)), None

    def step(self, hop: int, h: Any, carry: Tensor | None, block: Block) -> State:
        return self.layers[hop](h, block), None

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        return h if embed or self.head is None else self.head(h)
