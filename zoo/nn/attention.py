"""The layers of GAT and GATv2."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from datamodules.batching.batch import Block
from zoo.nn.dropout import dropout
from zoo.nn.layer import Layer, Linear
from zoo.ops import Rows, SparseOperator, first_rows, propagation
from zoo.ops.attention import SLOPE, attend, can_attend
from zoo.ops.backends import gather, widened
from zoo.ops.dynamic_attention import attend_dynamically
from zoo.ops.normalise import loop_merger


class GraphAttention(Layer):
    """Heads of `head_width` each, joined or averaged. An edge's weight multiplies its attention."""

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
        operator, h = propagation(block, "sum", self_loops=True), self.linear(x)
        rate = self.attention_dropout if self.training else 0.0
        if can_attend(operator, self.source.shape[1], h, self.source):
            output = attend(operator, h, self.source, self.destination, rate)
        else:
            output = self._by_edge(operator, h.unflatten(1, (self.heads, -1)), rate)
        return _joined(output, self.heads, self.join) + self.bias

    def _by_edge(self, operator: SparseOperator, h: Tensor, rate: float) -> Tensor:
        """Only the attention, edges × heads, is held. Messages go through the sparse operator."""
        rows, cols = operator.pattern.rows, operator.pattern.cols
        sent = gather((h * self.source).sum(2), cols)
        received = gather((h[: operator.shape[0]] * self.destination).sum(2), rows)
        attention = dropout(_attention(leaky_relu(sent + received, SLOPE), operator), rate)
        heads = zip(attention.t().contiguous(), h.unbind(1), strict=True)
        return torch.cat([operator.with_values(weights) @ each for weights, each in heads], 1)


class DynamicAttention(Layer):
    """As `GraphAttention`, but a score bends the sum of both nodes' and the edge's vectors.

    A self-loop has the mean features of its node's other edges.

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
        operator = propagation(block, "sum", self_loops=True)
        sent, received = self.source(x), self.destination(first_rows(x, block.num_dst))
        rate, edges = self.attention_dropout if self.training else 0.0, None
        if self.edge is not None:
            edges = block.cached("with loops", lambda: _edge_features(block)), self.edge.weight
        heads, head_width = self.score.shape
        learned = edges is not None and edges[0].requires_grad
        if not learned and can_attend(operator, head_width, sent, self.score, *(edges or ())):
            inputs = (sent, received, self.score, rate, edges, self.edge_messages)
            output = attend_dynamically(operator, *inputs)
        else:
            output = self._by_edge(operator, sent, received, rate, edges)
        return _joined(output, heads, self.join).to(sent.dtype) + self.bias

    def _by_edge(
        self,
        operator: SparseOperator,
        sent: Tensor,
        received: Tensor,
        rate: float,
        edges: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        """Holds a vector for each edge."""
        rows, heads = operator.pattern.rows, self.score.shape
        messages = gather(sent, operator.pattern.cols)
        sent = messages if edges is None else messages + edges[0] @ edges[1]
        messages = (sent if self.edge_messages else messages).unflatten(1, heads)
        bent = leaky_relu(sent + gather(received, rows), SLOPE).unflatten(1, heads)
        attention = dropout(_attention((bent * self.score).sum(2), operator), rate)
        return sum_rows((messages * attention[:, :, None]).flatten(1), rows, operator.shape[0])


def _joined(output: Tensor, heads: int, join: bool) -> Tensor:
    return output if join or heads == 1 else output.unflatten(1, (heads, -1)).mean(1)


def _edge_features(block: Block) -> Tensor:
    """For each entry of the operator. Listed loops stay in it, with no weight."""
    assert block.edge_attr is not None
    dtype = torch.promote_types(block.edge_attr.dtype, torch.float32)
    proper = (block.rows != block.cols).to(dtype)[:, None]
    totals = sum_rows(block.edge_attr * proper, block.rows, block.num_dst)
    means = totals / sum_rows(proper, block.rows, block.num_dst).clamp(min=1)
    return loop_merger(block)(block.edge_attr, means.to(block.edge_attr.dtype))


def sum_rows(values: Tensor, rows: Tensor, count: int) -> Tensor:
    zeros = values.new_zeros(count, values.shape[1])
    return zeros.scatter_add(0, rows[:, None].expand_as(values), values)


def softmax_by_row(score: Tensor, weight: Tensor | None, rows: Tensor, count: int) -> Tensor:
    """The softmax over the edges of each of `count` rows. An edge's weight multiplies its term."""
    score = widened(score)  # A hub's sum of exponentials would lose its small terms.
    if weight is not None:
        weight = weight.to(score.dtype)[:, None]
        # The first choice keeps the gradient of an explainer's mask finite at 0.
        logs = torch.where(weight > 0, weight, 1).log()
        score = score + torch.where(weight > 0, logs, -torch.inf)
    lowest = score.new_zeros(count, score.shape[1]) + torch.finfo(score.dtype).min
    peak = lowest.scatter_reduce(0, rows[:, None].expand_as(score), score.detach(), "amax")
    terms = (score - peak.index_select(0, rows)).exp()
    totals = sum_rows(terms, rows, count)
    return terms / torch.where(totals > 0, totals, 1).index_select(0, rows)


def _attention(score: Tensor, operator: SparseOperator) -> Tensor:
    return softmax_by_row(score, operator.values, operator.pattern.rows, operator.shape[0])
