"""The layers of RGCN and HGT, which have weights for each type of message."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.batching.batch import Block
from zoo.nn.attention import softmax_by_row, sum_rows
from zoo.nn.layer import Layer, Linear
from zoo.ops import Rows, dense, first_rows, propagation
from zoo.ops.backends import gather, widened
from zoo.ops.groups import Groups, OneGroup, Tiles, groups_of
from zoo.ops.operator import is_constant


def _matrices(*shape: int) -> nn.Parameter:
    """Glorot's initialisation, for each matrix in the last two dimensions."""
    bound = (6 / (shape[-2] + shape[-1])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def _product(layout: Groups | OneGroup | Tiles, rows: Tensor, weights: Tensor) -> Tensor:
    """The gradient of a type's weights is a scattered sum over its tiles, so it needs `widened`."""
    if weights.requires_grad and weights.element_size() < 4:
        return layout.product(widened(rows), widened(weights)).to(weights.dtype)
    return layout.product(rows, weights)


class RelationalConv(Layer):
    """`Σ_r AGG(neighbours by r) W_r + self W + b`. With `bases`, each `W_r` is a mix of so many.

    Args:
        types: How many types of message there are, or 0 if the edges have none.
        aggregate: Gives a row of `width` for each destination of a block.
        reduction: `mean` or `sum` if `aggregate` does just that, so its result can be kept.
    """

    def __init__(
        self,
        in_width: int,
        out_width: int,
        types: int,
        bases: int | None,
        aggregate: nn.Module,
        width: int,
        reduction: str | None,
    ) -> None:
        super().__init__()
        self.aggregate, self.reduction, self.uses_edge_types = aggregate, reduction, types > 0
        self.weight = _matrices(bases or types or 1, width, out_width)
        self.mix = nn.Parameter(torch.randn(types or 1, bases) / bases**0.5) if bases else None
        self.root = Linear(in_width, out_width)

    def forward(self, x: Rows, block: Block) -> Tensor:
        x, groups = dense(x), groups_of(block, self.uses_edge_types)
        weight: Tensor = self.weight
        if self.mix is not None:
            weight = (self.mix @ weight.flatten(1)).view(-1, *weight.shape[1:])
        if self.reduction and block.reused and is_constant(x):
            heard = propagation(groups.block, self.reduction).dense_product(x)
        else:
            heard = self.aggregate(x, groups.block)
        total = groups.total(_product(groups, heard, weight))
        return total + self.root(first_rows(x, block.num_dst))


class KindLinear(nn.Module):
    """A linear map for each kind of node."""

    def __init__(self, kinds: int, in_width: int, out_width: int) -> None:
        super().__init__()
        self.weight = _matrices(kinds, in_width, out_width)
        self.bias = nn.Parameter(torch.zeros(kinds, out_width))

    def forward(self, x: Tensor, block: Any) -> Tensor:
        """`x` has the first rows of the block's sources."""
        if len(self.weight) == 1:
            return torch.addmm(self.bias[0], x, self.weight[0])
        kinds = block.listed.node_type[: len(x)]
        tiles = block.listed.cached(("kinds", len(x)), lambda: Tiles(kinds))
        laid_out = x.new_zeros(tiles.size, x.shape[1]).index_copy(0, tiles.slots, x)
        output = gather(_product(tiles, laid_out, self.weight), tiles.slots)
        return output + gather(self.bias, kinds)


class TypedAttention(Layer):
    """Attention whose keys and values depend on the sender's kind and the message's type.

    An edge's weight multiplies its attention. If both widths agree, a gate mixes the input back in.
    """

    def __init__(self, in_width: int, out_width: int, heads: int, types: int, kinds: int) -> None:
        super().__init__()
        self.uses_edge_types, self.out_width, width = types > 0, out_width, out_width // heads
        self.sent = KindLinear(kinds, in_width, 2 * out_width)
        self.query = KindLinear(kinds, in_width, out_width)
        self.key, self.value = (_matrices(types or 1, heads, width, width) for _ in range(2))
        self.prior = nn.Parameter(torch.ones(types or 1, heads, 1, 1))
        self.output = KindLinear(kinds, out_width, out_width)
        self.gate = nn.Parameter(torch.zeros(kinds, 1)) if in_width == out_width else None
        if self.gate is not None:
            # With few labels, it learns best if it starts by passing vectors on unchanged.
            for each in (self.sent.weight[:, :, out_width:], self.value, self.output.weight):
                each.data[:] = torch.eye(each.shape[-1])

    def forward(self, x: Rows, block: Block) -> Tensor:
        x, groups, by_head = dense(x), groups_of(block, self.uses_edge_types), self.key.shape[1:3]
        own, edges = first_rows(x, block.num_dst), groups.block
        # A type's matrices act on each group's query and on its sum, and not on each edge.
        to_keys = self.key.transpose(2, 3) * self.prior / by_head[1] ** 0.5
        query = _product(groups, groups.of_destinations(self.query(own, block)), to_keys)
        key, value = gather(self.sent(x, block), edges.cols).unflatten(1, (2, *by_head)).unbind(1)
        score = widened(gather(query, edges.rows).unflatten(1, by_head) * key).sum(2)
        receivers = groups.of_destinations(torch.arange(block.num_dst, device=x.device))
        share = softmax_by_row(score, edges.weight, receivers[edges.rows], block.num_dst)
        sums = sum_rows((share[:, :, None] * value).flatten(1), edges.rows, edges.num_dst)
        heard = groups.total(_product(groups, sums.to(x.dtype), self.value))
        output = self.output(functional.gelu(heard), block)
        if self.gate is None:
            return output
        gate = self.gate.sigmoid()
        if len(gate) > 1:
            assert block.listed is not None and block.listed.node_type is not None
            gate = gather(gate, block.listed.node_type[: block.num_dst])
        return gate * output + (1 - gate) * own
