"""The layers of GAT and GATv2."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from datamodules.batching.batch import Block
from zoo.nn.dropout import dropout
from zoo.nn.layer import Layer, Linear
from zoo.ops import Rows, first_rows, propagation


class GraphAttention(Layer):
    """Heads of `head_width` each, joined or averaged. An edge's weight multiplies its attention.

    Only the attention, edges × heads, is held per edge. Messages go through the sparse operator.
    """

    uses_degrees = True

    def __init__(
        self, in_width: int, head_width: int, heads: int, join: bool, attention_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.heads, self.join, self.attention_dropout = heads, join, attention_dropout
        self.linear = Linear(in_width, heads * head_width, bias=False)
        self.source = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, head_width)))
        self.destination = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, head_width)))
        self.bias = nn.Parameter(torch.zeros(heads * head_width if join else head_width))

    def forward(self, x: Rows, block: Block) -> Tensor:
        operator = propagation(block, "sum", self_loops=True)
        assert operator.values is not None
        rows, cols = operator.pattern.rows, operator.pattern.cols.long()
        h = self.linear(x).unflatten(1, (self.heads, -1))
        sent = (h * self.source).sum(2).index_select(0, cols)
        received = (h[: block.num_dst] * self.destination).sum(2).index_select(0, rows)
        # In half precision a hub's sum of exponentials would lose its small terms.
        score = leaky_relu(sent + received, 0.2).to(operator.values.dtype)
        attention = _softmax(score + operator.values.log()[:, None], rows, block.num_dst)
        if self.training:
            attention = dropout(attention, self.attention_dropout)
        outputs = [
            operator.with_values(weights) @ messages
            for weights, messages in zip(attention.t().contiguous(), h.unbind(1), strict=True)
        ]
        return (torch.cat(outputs, 1) if self.join else torch.stack(outputs).mean(0)) + self.bias


class DynamicAttention(Layer):
    """As `GraphAttention`, but a score bends the sum of both nodes' and the edge's vectors.

    That takes a vector for each edge. A self-loop has the mean features of its node's other edges.

    Args:
        edge_width: The number of edge features, or 0.
        edge_messages: Whether an edge's vector is part of its message, and not only of its score.
    """

    uses_degrees = True

    def __init__(
        self,
        in_width: int,
        head_width: int,
        heads: int,
        join: bool,
        attention_dropout: float,
        edge_width: int,
        edge_messages: bool,
    ) -> None:
        super().__init__()
        self.join, self.attention_dropout, width = join, attention_dropout, heads * head_width
        self.uses_edge_features, self.edge_messages = edge_width > 0, edge_messages
        self.source, self.destination = Linear(in_width, width), Linear(in_width, width)
        self.edge = Linear(edge_width, width, bias=False) if edge_width else None
        self.score = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, head_width)))
        self.bias = nn.Parameter(torch.zeros(width if join else head_width))

    def forward(self, x: Rows, block: Block) -> Tensor:
        block = (self.edge and block.listed) or block
        rows, cols, log_weight, edge_attr = block.cached("with loops", lambda: _with_loops(block))
        messages = self.source(x).index_select(0, cols)
        sent = messages if self.edge is None else messages + self.edge(edge_attr)
        messages = (sent if self.edge_messages else messages).unflatten(1, self.score.shape)
        received = self.destination(first_rows(x, block.num_dst)).index_select(0, rows)
        score = (leaky_relu(sent + received, 0.2).unflatten(1, self.score.shape) * self.score).sum(
            2
        )
        attention = _softmax(score.to(log_weight.dtype) + log_weight, rows, block.num_dst)
        if self.training:
            attention = dropout(attention, self.attention_dropout)
        output = _sum((messages * attention[:, :, None]).flatten(1), rows, block.num_dst)
        output = output if self.join else output.unflatten(1, self.score.shape).mean(1)
        return output.to(messages.dtype) + self.bias


def _with_loops(block: Block) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Destinations, sources, log weights and features of the edges, and then of a loop per node."""
    assert block.degrees is not None
    dtype = torch.float64 if block.dtype == torch.float64 else torch.float32
    rows, cols, count = block.rows, block.cols.long(), block.num_dst
    # Listed loops stay, with no weight, since a trace must not depend on how many there are.
    proper = (rows != cols).to(dtype)
    weight = proper if block.weight is None else proper * block.weight.to(dtype)
    if block.scale is not None:
        weight = weight * block.scale.to(dtype).index_select(0, rows)
    loop = block.degrees[:count, 2].to(dtype)
    weight = torch.cat([weight, torch.where(loop > 0, loop, 1)])[:, None]
    # The inner choice keeps the gradient of an explainer's mask finite at 0.
    log_weight = torch.where(weight > 0, torch.where(weight > 0, weight, 1).log(), -torch.inf)
    if (edge_attr := block.edge_attr) is not None:
        totals = _sum(edge_attr * proper[:, None], rows, count)
        means = totals / _sum(proper[:, None], rows, count).clamp(min=1)
        edge_attr = torch.cat([edge_attr, means.to(edge_attr.dtype)])
    own = torch.arange(count, device=rows.device)
    return torch.cat([rows, own]), torch.cat([cols, own]), log_weight, edge_attr


def _sum(values: Tensor, rows: Tensor, count: int) -> Tensor:
    zeros = values.new_zeros(count, values.shape[1])
    return zeros.scatter_add(0, rows[:, None].expand_as(values), values)


def _softmax(score: Tensor, rows: Tensor, count: int) -> Tensor:
    """Over each destination's edges."""
    lowest = score.new_zeros(count, score.shape[1]) - torch.inf
    peak = lowest.scatter_reduce(0, rows[:, None].expand_as(score), score.detach(), "amax")
    attention = (score - peak.index_select(0, rows)).exp()
    return attention / _sum(attention, rows, count).index_select(0, rows)
