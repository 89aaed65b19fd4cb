"""The stack of layers that most models share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.batching.batch import Block, Needs, Subgraph
from zoo.nn.dropout import dropout
from zoo.nn.encoder import Encoder, State
from zoo.nn.layer import Layer, Linear, is_affine
from zoo.ops import first_rows
from zoo.ops.affine import Terms, can_fuse, fused
from zoo.ops.rectify import can_rectify, draws_in_kernel, rectify

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,
    "prelu": nn.PReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "none": nn.Identity,
}


class BatchNorm(nn.BatchNorm1d):
    """Uses its running statistics for a batch of one node, which has no variance."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and len(input) < 2:
            statistics = (self.running_mean, self.running_var, self.weight, self.bias)
            return functional.batch_norm(input, *statistics, eps=self.eps)
        return super().forward(input)


NORMS: dict[str, Callable[[int], nn.Module]] = {"batch": BatchNorm, "layer": nn.LayerNorm}


class Stage(nn.Module):
    """A layer, then in order and each optional: residual, norm, activation, L2 step, dropout.

    Attributes:
        virtual_node: Acts on the input first, in a batch of whole graphs.
    """

    def __init__(
        self,
        layer: nn.Module,
        residual: nn.Module | None = None,
        norm: nn.Module | None = None,
        activation: nn.Module | None = None,
        l2: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.layer, self.residual, self.norm, self.activation = layer, residual, norm, activation
        self.l2, self.dropout = l2, dropout
        self.virtual_node: nn.Module | None = None

    def forward(self, x: Any, block: Block | None, *more: Any) -> Tensor:
        if self.virtual_node is not None and block is not None and block.members is not None:
            x = self.virtual_node(x, block.members)
        terms = None if more else self._terms(block)
        if terms is None or not can_fuse(x, terms):
            h = self.layer(x) if block is None else self.layer(x, block, *more)
            if self.residual is not None:
                h = h + self.residual(x if block is None else first_rows(x, block.num_dst))
        elif self.norm is None and self._fuses:
            rate = self.dropout if self.training else 0.0
            if draws_in_kernel(x.shape[0] if block is None else block.num_dst, terms.width):
                return fused(x, terms, relu=True, rate=rate)
            return dropout(fused(x, terms, relu=True), rate)
        else:
            h = fused(x, terms)
        if self._fuses and can_rectify(h, self.norm):
            return rectify(h, self.norm, self.dropout if self.training else 0.0)
        if self.norm is not None:
            h = self.norm(h)
        if self.activation is not None:
            h = self.activation(h)
        if self.l2:
            # The default epsilon is 0 in half precision, which would turn a zero row into NaN.
            h = functional.normalize(h, eps=max(1e-12, torch.finfo(h.dtype).tiny))
        return dropout(h, self.dropout) if self.training else h

    def _terms(self, block: Block | None) -> Terms | None:
        """The layer and the residual as one operation, if they are that and nothing watches."""
        layer: Any = self.layer
        if not is_affine(layer):
            return None
        terms, residual = layer.terms() if block is None else layer.terms(block), self.residual
        if terms is None or residual is None:
            return terms
        if type(residual) is nn.Identity:
            return terms._replace(own=True)
        if type(residual) is not Linear or residual.bias is not None or not is_affine(residual):
            return None
        root = residual.weight
        return terms._replace(root=root if terms.root is None else terms.root + root)

    @property
    def _fuses(self) -> bool:
        known = self.norm is None or type(self.norm) in NORMS.values()
        return known and type(self.activation) is nn.ReLU and not self.l2


class Stack(Encoder):
    """Stages of `Layer`s pass messages; stages of any other module see one node at a time.

    Args:
        jump: Feed the head the `max` or the `cat` of all stages' outputs.
        scores_last: Whether the last weights give scores, so that embeddings come before them.
        start: Maps the features to the vectors that the first layer reads.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        head: Linear | None,
        jump: str | None,
        needs: Needs,
        out_width: int,
        scores_last: bool,
        start: Stage | None = None,
    ) -> None:
        super().__init__()
        self.stages, self.head, self.jump = nn.ModuleList(stages), head, jump
        self.needs, self.out_width, self.scores_last = needs, out_width, scores_last
        self.start, self._passes_messages = start, isinstance(stages[0].layer, Layer)
        self.passes_input_through = self._passes_messages and start is None

    def depth(self, embed: bool) -> int:
        return self._num_stages(embed) if self._passes_messages else 0

    def step(self, hop: int, h: Any, carry: Tensor | None, block: Block | None) -> State:
        h = self.stages[hop](h, block)
        if self.jump is None:
            return h, None
        if carry is None:
            return h, h
        return h, torch.maximum(carry, h) if self.jump == "max" else torch.cat([carry, h], 1)

    def begin(self, graph: Subgraph) -> State:
        state = super().begin(graph)
        if self.start is not None:
            return self.start(state[0], None), None
        if not self._passes_messages:
            # The last stage waits for `end`, which knows whether embeddings or scores are wanted.
            for index in range(self._num_stages(embed=True)):
                state = self.step(index, *state, None)
        return state

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        if not self._passes_messages:
            for index in range(self._num_stages(embed=True), self._num_stages(embed)):
                h, carry = self.step(index, h, carry, None)
        h = h if carry is None else carry
        return h if self.head is None or (embed and self.scores_last) else self.head(h)

    def _num_stages(self, embed: bool) -> int:
        skip_last = embed and self.scores_last and self.head is None
        return max(1, len(self.stages) - skip_last)
