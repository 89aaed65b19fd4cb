"""GATv2's attention on a CPU, fused so that nothing is held per edge."""

from functools import cache
from typing import Any

import torch
from numpy import inf, intp, ndarray, uintp
from torch import Tensor

from datamodules.core.compiling import kernel
from zoo.ops import threads
from zoo.ops.attention import SLOPE, heads_at_once
from zoo.ops.lanes import add_to, exp, full, lane, larger, load, repeat, store, totals, uniform
from zoo.ops.operator import SparseOperator

#: The sources' and the destinations' vectors, the scoring vectors, and the edge features' weights.
_Inputs = tuple[ndarray, ndarray, ndarray, ndarray]


@kernel(inline="always")
def _with_edge(vector: Any, features: ndarray, e: int, table: ndarray, at: int, tile: int) -> Any:
    total = vector
    for k in range(features.shape[1]):
        if features[e, k] != 0:
            total = total + load(table, k * table.shape[1] + at, tile) * features[e, k]
    return total


@cache
def _kernels(group: int, size: int, featured: bool, in_messages: bool) -> tuple[Any, Any]:
    """For `group` heads at a time, each `size` wide."""
    tile, compiled = group * size, threads.shared(variant=(group, size, featured, in_messages))

    @compiled
    def forward(
        part: int,
        parts: int,
        edges: tuple[ndarray, ndarray, ndarray, ndarray],
        seed: int,
        rate: float,
        inputs: _Inputs,
        kept: ndarray,
        out: ndarray,
    ) -> None:
        """The sums shrink whenever a higher score turns up, so one pass is enough."""
        (indptr, cols, weights, features), (sent, received, scoring, table) = edges, inputs
        heads, width = kept.shape[2], out.shape[1]
        first, last = threads.share(indptr, part, parts)
        for row in range(first, last):
            for head in range(0, heads, group):
                peak, total, heard = full(-inf, group), full(0, group), full(0, tile)
                at = head * size
                for e in range(uintp(indptr[row]), uintp(indptr[row + 1])):
                    if weights[e] > 0:
                        plain = load(sent, cols[e] * width + at, tile)
                        both = (
                            _with_edge(plain, features, e, table, at, tile) if featured else plain
                        )
                        z = both + load(received, row * width + at, tile)
                        score = totals(larger(z, z * SLOPE) * load(scoring, at, tile), group)
                        if lane(totals(score > peak, 1)):
                            higher = larger(score, peak)
                            shrink, peak = exp(peak - higher), higher
                            total, heard = total * shrink, heard * repeat(shrink, size)
                        share = exp(score - peak) * weights[e]
                        total += share
                        if rate:
                            share *= uniform(seed, intp(e) * heads + head, group) > rate
                        heard += repeat(share, size) * (both if in_messages else plain)
                store(kept, 2 * row * heads + head, peak)
                store(kept, (2 * row + 1) * heads + head, 1 / total)
                store(out, row * width + at, heard * repeat(1 / total / (1 - rate), size))

    @compiled
    def backward(
        part: int,
        parts: int,
        edges: tuple[ndarray, ndarray, ndarray, ndarray],
        seed: int,
        rate: float,
        inputs: _Inputs,
        outputs: tuple[ndarray, ndarray, ndarray],
        results: _Inputs,
    ) -> None:
        (indptr, cols, weights, features), (sent, received, scoring, table) = edges, inputs
        (kept, out, gradient), (of_sent, of_received, of_scoring, of_table) = outputs, results
        heads, width, scale = kept.shape[2], out.shape[1], 1 / (1 - rate)
        first, last = threads.share(indptr, part, parts)
        for row in range(first, last):
            for head in range(0, heads, group):
                at = head * size
                peak = load(kept, 2 * row * heads + head, group)
                inverse = load(kept, (2 * row + 1) * heads + head, group)
                wanted = load(gradient, row * width + at, tile)
                usual = totals(wanted * load(out, row * width + at, tile), group)
                of_own, of_vector = full(0, tile), full(0, tile)
                for e in range(uintp(indptr[row]), uintp(indptr[row + 1])):
                    if weights[e] > 0:
                        plain = load(sent, cols[e] * width + at, tile)
                        both = (
                            _with_edge(plain, features, e, table, at, tile) if featured else plain
                        )
                        z = both + load(received, row * width + at, tile)
                        bent, vector = larger(z, z * SLOPE), load(scoring, at, tile)
                        # Rounding may differ from the forward pass's, and must not pass the peak.
                        below = 0 - larger(peak - totals(bent * vector, group), full(0, group))
                        share = passed = exp(below) * (inverse * weights[e])
                        if rate:
                            draw = uniform(seed, intp(e) * heads + head, group)
                            passed = share * ((draw > rate) * scale)
                        gain = totals(wanted * (both if in_messages else plain), group)
                        change = repeat(passed * gain - share * usual, size)
                        of_z = change * vector * ((z > 0) * (1 - SLOPE) + SLOPE)
                        of_own, of_vector = of_own + of_z, of_vector + change * bent
                        of_plain = of_z + repeat(passed, size) * wanted
                        add_to(of_sent, (part * len(sent) + cols[e]) * width + at, of_plain)
                        for k in range(len(table) if featured else 0):
                            if features[e, k] != 0:
                                term = (of_plain if in_messages else of_z) * features[e, k]
                                add_to(of_table, (part * len(table) + k) * width + at, term)
                store(of_received, row * width + at, of_own)
                add_to(of_scoring, part * width + at, of_vector)

    return forward, backward


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple, *inputs: Tensor) -> Tensor:
        operator, features, in_messages, rate = settings
        (heads, size), received, pattern = inputs[2].shape, inputs[1], operator.pattern
        featured = features.shape[1] > 0
        group = heads_at_once(heads, size)
        forward, ctx.kernel = _kernels(group, size, featured, featured and in_messages)
        edges = (pattern.indptr, pattern.cols, operator.values, features)
        ctx.arguments = (edges, threads.draw_seed(rate), float(rate))
        kept, out = received.new_empty(len(received), 2, heads), torch.empty_like(received)
        ctx.parts = threads.parts_for(4 * len(pattern.cols) * (heads * size + 16))
        threads.run(forward, ctx.parts, *ctx.arguments, inputs, kept, out)
        ctx.save_for_backward(*inputs, kept, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sent, received, scoring, table, kept, out = ctx.saved_tensors
        # Each thread has its own sums for the sources, which pay only with edges to match.
        degree = len(ctx.arguments[0][1]) // max(1, len(sent))
        parts = max(1, min(ctx.parts, degree // 2, 8))
        shared = [each.new_zeros(parts, *each.shape) for each in (sent, scoring, table)]
        of_received = torch.empty_like(received)
        inputs, results = (sent, received, scoring, table), (shared[0], of_received, *shared[1:])
        threads.run(ctx.kernel, parts, *ctx.arguments, inputs, (kept, out, gradient), results)
        of_sent, of_scoring, of_table = map(threads.joined, shared)
        return None, of_sent, of_received, of_scoring, of_table


def attend_dynamically(
    operator: SparseOperator,
    sent: Tensor,
    received: Tensor,
    scoring: Tensor,
    rate: float,
    edges: tuple[Tensor, Tensor] | None = None,
    in_messages: bool = False,
) -> Tensor:
    """As `attend`, with the score `scoring · leaky_relu(sent + received + edge)` for each head.

    Args:
        edges: The features of the operator's entries, and the weights that make `edge` of them.
        in_messages: Whether `edge` is part of the message too.
    """
    entries, width = len(operator.pattern.cols), scoring.numel()
    features, table = edges or (sent.new_empty(entries, 0), sent.new_empty(0, width))
    threads.check_shape(sent, operator.shape[1], width)
    threads.check_shape(received, operator.shape[0], width)
    threads.check_shape(features, entries, len(table))
    # The sources' gradients are summed in place, which takes single precision.
    inputs = (each.float() for each in (sent, received.contiguous(), scoring, table))
    return _Attention.apply((operator, features.float(), in_messages, rate), *inputs)
