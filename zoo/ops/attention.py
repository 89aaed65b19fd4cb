"""GAT's attention on a CPU, fused so that nothing is held per edge.

The backward pass computes each attention again, and draws its dropout again from the same seed.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from numpy import inf, intp, ndarray, uintp
from torch import Tensor

from zoo.ops import threads
from zoo.ops.lanes import add_to, exp, full, larger, load, repeat, store, totals, uniform
from zoo.ops.operator import SparseOperator

SLOPE = 0.2
# So many sums fit in the registers. Wider layers take a few heads at a time.
_TILE = 64
_MAX_HEAD_WIDTH = 512
# What is kept for each destination and head: its own score, its edges' highest score, the inverse
# sum of their exponentials, and the dot product of the output and its gradient.
_OWN, _PEAK, _INVERSE, _DOT = range(4)


def can_attend(operator: SparseOperator, head_width: int, *tensors: Tensor) -> bool:
    """Whether the fused kernels take these inputs."""
    weights = operator.values
    if operator.pattern.indptr is None or weights is None or weights.requires_grad:
        return False
    fits = head_width <= _MAX_HEAD_WIDTH and weights.dtype is torch.float32
    return fits and threads.suits_kernels(weights, *tensors)


def heads_at_once(heads: int, head_width: int) -> int:
    fitting = (n for n in range(heads, 1, -1) if heads % n == 0 and n * head_width <= _TILE)
    return next(fitting, 1)


class _Kernels(NamedTuple):
    dots: Any
    forward: Any
    backward: Any
    through_scores: Any


@cache
def _kernels(group: int, size: int) -> _Kernels:
    """For `group` heads at a time, each `size` wide."""
    tile, compiled = group * size, threads.shared(variant=(group, size))

    @compiled
    def dots(part: int, parts: int, h: ndarray, other: ndarray, out: ndarray, slot: int) -> None:
        """Each head's dot product with the same row of `other`, or with its only row."""
        (count, slots, heads), width = out.shape, h.shape[1]
        stride = width if len(other) > 1 else 0
        for node in range(count * part // parts, count * (part + 1) // parts):
            for head in range(0, heads, group):
                left = load(h, node * width + head * size, tile)
                right = load(other, node * stride + head * size, tile)
                store(out, (node * slots + slot) * heads + head, totals(left * right, group))

    @compiled
    def forward(
        part: int,
        parts: int,
        edges: tuple[ndarray, ndarray, ndarray],
        seed: int,
        rate: float,
        h: ndarray,
        sent: ndarray,
        kept: ndarray,
        out: ndarray,
    ) -> None:
        (indptr, cols, weights), heads, width = edges, kept.shape[2], h.shape[1]
        first, last = threads.share(indptr, part, parts)
        for row in range(first, last):
            for head in range(0, heads, group):
                at = row * 4 * heads + head
                own, peak = load(kept, at + _OWN * heads, group), full(-inf, group)
                for e in range(uintp(indptr[row]), uintp(indptr[row + 1])):
                    if weights[e] > 0:
                        peak = larger(load(sent, cols[e] * heads + head, group), peak)
                peak = larger(peak + own, (peak + own) * SLOPE)
                total, heard = full(0, group), full(0, tile)
                for e in range(uintp(indptr[row]), uintp(indptr[row + 1])):
                    if weights[e] > 0:
                        score = load(sent, cols[e] * heads + head, group) + own
                        share = exp(larger(score, score * SLOPE) - peak) * weights[e]
                        total += share
                        if rate:
                            share *= uniform(seed, intp(e) * heads + head, group) > rate
                        heard += repeat(share, size) * load(h, cols[e] * width + head * size, tile)
                inverse = 1 / total
                store(kept, at + _PEAK * heads, peak)
                store(kept, at + _INVERSE * heads, inverse)
                store(out, row * width + head * size, heard * repeat(inverse / (1 - rate), size))

    @compiled
    def backward(
        part: int,
        parts: int,
        turned: tuple[ndarray, ndarray, ndarray, ndarray],
        seed: int,
        rate: float,
        h: ndarray,
        sent: ndarray,
        kept: ndarray,
        gradient: ndarray,
        results: tuple[ndarray, ndarray, ndarray],
    ) -> None:
        """Source by source, so that threads share only the destinations' scores."""
        (indptr, rows, weights, places), (of_h, of_sent, of_own) = turned, results
        heads, width, mine, scale = kept.shape[2], h.shape[1], of_own[part], 1 / (1 - rate)
        first, last = threads.share(indptr, part, parts)
        for node in range(first, last):
            for head in range(0, heads, group):
                source, column = load(sent, node * heads + head, group), head * size
                of_score, of_message = full(0, group), full(0, tile)
                for e in range(uintp(indptr[node]), uintp(indptr[node + 1])):
                    if weights[e] > 0:
                        row, at = rows[e], rows[e] * 4 * heads + head
                        score = source + load(kept, at + _OWN * heads, group)
                        below = larger(score, score * SLOPE) - load(kept, at + _PEAK * heads, group)
                        share = exp(below) * (load(kept, at + _INVERSE * heads, group) * weights[e])
                        passed = share
                        if rate:
                            draw = uniform(seed, places[e] * heads + head, group)
                            passed = share * ((draw > rate) * scale)
                        wanted = load(gradient, row * width + column, tile)
                        of_message += repeat(passed, size) * wanted
                        gain = totals(wanted * load(h, node * width + column, tile), group)
                        change = passed * gain - share * load(kept, at + _DOT * heads, group)
                        change *= (score > 0) * (1 - SLOPE) + SLOPE
                        of_score += change
                        add_to(mine, row * heads + head, change)
                store(of_h, node * width + column, of_message)
                store(of_sent, node * heads + head, of_score)

    @compiled
    def through_scores(
        part: int,
        parts: int,
        h: ndarray,
        vector: ndarray,
        of_scores: ndarray,
        of_h: ndarray,
        of_vector: ndarray,
    ) -> None:
        """The backward pass of `dots` with one vector."""
        (count, heads), width = of_scores.shape, h.shape[1]
        for head in range(0, heads, group):
            total, column = full(0, tile), head * size
            for node in range(count * part // parts, count * (part + 1) // parts):
                change = repeat(load(of_scores, node * heads + head, group), size)
                add_to(of_h, node * width + column, change * load(vector, column, tile))
                total += change * load(h, node * width + column, tile)
            store(of_vector, part * width + column, total)

    return _Kernels(dots, forward, backward, through_scores)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        source: Tensor,
        destination: Tensor,
        operator: SparseOperator,
        rate: float,
    ) -> Tensor:
        (heads, size), count, pattern = source.shape, operator.shape[0], operator.pattern
        ctx.kernels = kernels = _kernels(heads_at_once(heads, size), size)
        ctx.operator, ctx.dropout = operator, (threads.draw_seed(rate), float(rate))
        sent, kept = source.new_empty(len(h), 1, heads), source.new_empty(count, 4, heads)
        for vector, scores in ((source, sent), (destination, kept)):
            parts = threads.parts_for(4 * len(scores) * h.shape[1])
            threads.run(kernels.dots, parts, h, vector.reshape(1, -1), scores, _OWN)
        out = h.new_empty(count, h.shape[1])
        ctx.parts = threads.parts_for(len(pattern.cols) * (h.shape[1] + _TILE))
        edges = (pattern.indptr, pattern.cols, operator.values)
        threads.run(kernels.forward, ctx.parts, edges, *ctx.dropout, h, sent, kept, out)
        ctx.save_for_backward(h, source, destination, sent, kept, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        h, source, destination, sent, kept, out = ctx.saved_tensors
        kernels, (heads, size), gradient = ctx.kernels, source.shape, gradient.contiguous()
        threads.run(kernels.dots, threads.parts_for(4 * out.numel()), out, gradient, kept, _DOT)
        # Each thread has its own sums for the destinations.
        parts = min(ctx.parts, 2 * size + 8)
        of_h, of_sent = torch.empty_like(h), sent.new_empty(len(h), heads)
        of_own = sent.new_zeros(parts, len(out), heads)
        pattern, places = ctx.operator.pattern.transposed
        turned = (pattern.indptr, pattern.cols, ctx.operator.transposed.values, places)
        inputs = (turned, *ctx.dropout, h, sent, kept, gradient)
        threads.run(kernels.backward, parts, *inputs, (of_h, of_sent, of_own))
        of_vectors = []
        for vector, of_scores in ((source, of_sent), (destination, threads.joined(of_own))):
            parts = threads.parts_for(4 * len(of_scores) * h.shape[1])
            of_vector = sent.new_empty(parts, heads, size)
            threads.run(kernels.through_scores, parts, h, vector, of_scores, of_h, of_vector)
            of_vectors.append(threads.joined(of_vector))
        return of_h, *of_vectors, None, None


def attend(
    operator: SparseOperator, h: Tensor, source: Tensor, destination: Tensor, rate: float
) -> Tensor:
    """Each destination's mean of the rows of `h`, head by head, weighted by attention.

    Args:
        operator: Its values multiply the attention. Each row needs a positive one.
        source: Each head's vector that scores a source. `destination` likewise.
        rate: The attention's dropout rate.
    """
    threads.check_shape(h, operator.shape[1], source.numel())
    return _Attention.apply(h.contiguous(), source.float(), destination.float(), operator, rate)
