"""The layer of GAT."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from datamodules.batching.batch import Block
from zoo.nn.dropout import dropout
from zoo.nn.layer import Layer, Linear
from zoo.ops import Rows, propagation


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
        score = score + operator.values.log()[:, None]
        index = rows[:, None].expand_as(score)
        zeros = score.new_zeros(block.num_dst, self.heads)
        peak = (zeros - torch.inf).scatter_reduce(0, index, score.detach(), "amax")
        attention = (score - peak.index_select(0, rows)).exp()
        attention = attention / zeros.scatter_add(0, index, attention).index_select(0, rows)
        if self.training:
            attention = dropout(attention, self.attention_dropout)
        outputs = [
            operator.with_values(weights) @ messages
            for weights, messages in zip(attention.t().contiguous(), h.unbind(1), strict=True)
        ]
        return (torch.cat(outputs, 1) if self.join else torch.stack(outputs).mean(0)) + self.bias
