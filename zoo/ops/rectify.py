"""Norm, ReLU and dropout as one operation on a CPU, which reads the rows fewer times."""

from functools import cache
from math import gcd
from typing import Any

import torch
from numpy import ndarray, sqrt
from torch import Tensor, nn

from datamodules.core.compiling import kernel
from zoo.ops import threads
from zoo.ops.lanes import (
    add_to,
    cpu_has,
    full,
    lane,
    larger,
    load,
    only_where,
    store,
    totals,
    uniform,
)

# For fewer, compiling the kernels does not pay.
_MIN_VALUES = 2**17
# Sums over rows are taken for so many at a time, which keeps them exact enough in float32.
_CHUNK = 128
_NONE, _BATCH, _LAYER = range(3)


@kernel()
def _chunks(count: int, part: int, parts: int) -> tuple[int, int]:
    """The first row of this part and of the next, in whole chunks."""
    chunks = -(-count // _CHUNK)
    return chunks * part // parts * _CHUNK, min(count, chunks * (part + 1) // parts * _CHUNK)


@threads.shared(**threads.BARE)
def _join_moments(
    part: int, parts: int, moments: ndarray, count: int, eps: float, scaling: ndarray
) -> None:
    """The columns' means, inverse deviations and unbiased variances, summed in float64."""
    for k in range(moments.shape[2]):
        mean = squares = 0.0
        for n in range(len(moments)):
            mean += moments[n, 0, k] * (min(_CHUNK, count - n * _CHUNK) / count)
        for n in range(len(moments)):
            off = moments[n, 0, k] - mean
            squares += moments[n, 1, k] + min(_CHUNK, count - n * _CHUNK) * off * off
        scaling[0, k], scaling[1, k] = mean, 1 / sqrt(squares / count + eps)
        scaling[2, k] = squares / (count - 1)


@kernel(inline="always")
def _standard(z: ndarray, scaling: ndarray, row: int, k: int, norm: int, lanes: int) -> Any:
    """`scaling` starts with the mean and inverse deviation of each column, or of each row."""
    value, width = load(z, row * z.shape[1] + k, lanes), z.shape[1]
    if norm == _BATCH:
        return (value - load(scaling, k, lanes)) * load(scaling, width + k, lanes)
    return (value - scaling[0, row]) * scaling[1, row]


@kernel(inline="always")
def _passed(saved: Any, row: int, k: int, norm: int, lanes: int) -> Any:
    """The gradient that gets through dropout and ReLU, and the standardised input.

    With a norm, finding out again what they stopped is faster than reading the output.
    """
    (z, scaling, weight, bias), seed, rate, gradient = saved
    at = row * z.shape[1] + k
    passed = load(gradient, at, lanes) * (1 / (1 - rate))
    if norm == _NONE:
        return only_where(passed, load(z, at, lanes)), passed
    standard = _standard(z, scaling, row, k, norm, lanes)
    is_open = standard * load(weight, k, lanes) + load(bias, k, lanes) > 0
    if rate:
        is_open *= uniform(seed, at, lanes) > rate
    return only_where(passed, is_open), standard


@cache
def _kernels(norm: int, lanes: int) -> tuple[Any, Any, Any, Any]:
    compiled = threads.shared((norm, lanes), **threads.BARE)

    @compiled
    def column_moments(part: int, parts: int, z: ndarray, moments: ndarray) -> None:
        """Each chunk's means, and sums of squared differences from them."""
        (first, last), width = _chunks(len(z), part, parts), z.shape[1]
        for start in range(first, last, _CHUNK):
            stop, at = min(start + _CHUNK, last), start // _CHUNK * 2 * width
            for k in range(0, width, lanes):
                total = squares = full(0, lanes)
                for row in range(start, stop):
                    total += load(z, row * width + k, lanes)
                mean = total / (stop - start)
                for row in range(start, stop):
                    off = load(z, row * width + k, lanes) - mean
                    squares += off * off
                store(moments, at + k, mean)
                store(moments, at + width + k, squares)

    @compiled
    def forward(
        part: int,
        parts: int,
        inputs: tuple[ndarray, ndarray, ndarray, ndarray],
        eps: float,
        seed: int,
        rate: float,
        out: ndarray,
    ) -> None:
        (z, scaling, weight, bias), width, scale = inputs, out.shape[1], 1 / (1 - rate)
        first, last = _chunks(len(z), part, parts)
        for row in range(first, last):
            if norm == _LAYER:
                total = squares = full(0, lanes)
                for k in range(0, width, lanes):
                    total += load(z, row * width + k, lanes)
                scaling[0, row] = mean = lane(totals(total, 1) / width)
                for k in range(0, width, lanes):
                    off = load(z, row * width + k, lanes) - mean
                    squares += off * off
                scaling[1, row] = 1 / sqrt(lane(totals(squares, 1) / width + eps))
            for k in range(0, width, lanes):
                value = load(z, row * width + k, lanes)
                if norm != _NONE:
                    value = _standard(z, scaling, row, k, norm, lanes) * load(weight, k, lanes)
                    value += load(bias, k, lanes)
                value = larger(value, full(0, lanes))
                if rate:
                    value *= (uniform(seed, row * width + k, lanes) > rate) * scale
                store(out, row * width + k, value)

    @compiled
    def of_parameters(part: int, parts: int, saved: Any, sums: ndarray) -> None:
        """Each chunk's gradients of the norm's weight and bias."""
        count, width = saved[3].shape
        first, last = _chunks(count, part, parts)
        for start in range(first, last, _CHUNK):
            for k in range(0, width, lanes):
                of_weight = of_bias = full(0, lanes)
                for row in range(start, min(start + _CHUNK, last)):
                    passed, standard = _passed(saved, row, k, norm, lanes)
                    of_weight += passed * standard
                    of_bias += passed
                store(sums, start // _CHUNK * 2 * width + k, of_weight)
                store(sums, (start // _CHUNK * 2 + 1) * width + k, of_bias)

    @compiled
    def of_rows(part: int, parts: int, saved: Any, means: ndarray, result: ndarray) -> None:
        """`means` are the parameters' gradients over the number of rows."""
        (z, scaling, weight, _), width = saved[0], result.shape[1]
        first, last = _chunks(len(z), part, parts)
        for row in range(first, last):
            total = along = full(0, lanes)
            for k in range(0, width, lanes):
                passed, standard = _passed(saved, row, k, norm, lanes)
                if norm == _BATCH:
                    passed -= standard * load(means, k, lanes) + load(means, width + k, lanes)
                    passed *= load(weight, k, lanes) * load(scaling, width + k, lanes)
                if norm == _LAYER:
                    passed *= load(weight, k, lanes) * scaling[1, row]
                    total += passed
                    along += passed * standard
                store(result, row * width + k, passed)
            if norm == _LAYER:
                mean, slope = lane(totals(total, 1) / width), lane(totals(along, 1) / width)
                for k in range(0, width, lanes):
                    shift = _standard(z, scaling, row, k, norm, lanes) * -slope - mean
                    add_to(result, row * width + k, shift)

    return column_moments, forward, of_parameters, of_rows


def _lanes(width: int) -> int:
    return gcd(width, 64 if cpu_has("avx512f") else 16)


def _kind(norm: nn.Module | None) -> int:
    return _NONE if norm is None else _LAYER if isinstance(norm, nn.LayerNorm) else _BATCH


def _chunk_sums(z: Tensor) -> Tensor:
    return z.new_empty(-(-z.shape[0] // _CHUNK), 2, z.shape[1], dtype=torch.float32)


def _batch_scaling(z: Tensor, norm: Any, parts: int) -> Tensor:
    """In training it also moves the running statistics, as the module itself would."""
    mean, variance = norm.running_mean, norm.running_var
    if not norm.training:
        return torch.stack([mean, (variance + norm.eps).rsqrt()])
    moments, scaling = _chunk_sums(z), mean.new_empty(3, z.shape[1])
    threads.run(_kernels(_BATCH, _lanes(z.shape[1]))[0], parts, z, moments)
    threads.run(_join_moments, 1, moments, z.shape[0], float(norm.eps), scaling)
    mean.lerp_(scaling[0], norm.momentum)
    variance.lerp_(scaling[2], norm.momentum)
    norm.num_batches_tracked.add_(1)
    return scaling


class _Rectified(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: Any, rate: float, z: Tensor, *affine: Tensor) -> Tensor:
        ctx.kind = _kind(norm)
        ctx.eps, ctx.parts = float(norm.eps if affine else 0), threads.parts_for_rows(*z.shape)
        if ctx.kind == _BATCH:
            scaling = _batch_scaling(z, norm, ctx.parts)
        else:
            scaling = z.new_empty(2, len(z) * (ctx.kind == _LAYER), dtype=torch.float32)
        ctx.dropout = threads.draw_seed(rate), float(rate)
        out = _output(ctx, z, scaling, *affine)
        # Without a norm, the zeros of the output tell what ReLU and dropout stopped.
        ctx.save_for_backward(z if affine else out, scaling, *affine)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        z, scaling, *affine = ctx.saved_tensors
        if torch.is_grad_enabled():
            is_open = (_output(ctx, z, scaling, *affine) if affine else z) != 0
            passed = gradient * is_open / (1 - ctx.dropout[1])
            return None, None, *_differentiable(ctx, passed, z, affine)
        *_, of_parameters, of_rows = _kernels(ctx.kind, _lanes(z.shape[1]))
        saved = (_inputs(z, scaling, *affine), *ctx.dropout, gradient.contiguous())
        result = torch.empty_like(z)
        if not affine:
            threads.run(of_rows, ctx.parts, saved, scaling, result)
            return None, None, result
        threads.run(of_parameters, ctx.parts, saved, sums := _chunk_sums(z))
        sums = sums.sum(0)
        threads.run(of_rows, ctx.parts, saved, sums / len(z), result)
        return None, None, result, sums[0], sums[1]


def _inputs(z: Tensor, scaling: Tensor, *affine: Tensor) -> tuple[Tensor, ...]:
    return z, scaling, *(affine or (scaling, scaling))


def _output(ctx: Any, z: Tensor, *more: Tensor) -> Tensor:
    out = torch.empty_like(z)
    _, forward, *_ = _kernels(ctx.kind, _lanes(z.shape[1]))
    threads.run(forward, ctx.parts, _inputs(z, *more), ctx.eps, *ctx.dropout, out)
    return out


def _differentiable(ctx: Any, passed: Tensor, z: Tensor, affine: list[Tensor]) -> list[Tensor]:
    """The same gradients through torch, for a loss that holds gradients itself."""
    if not affine:
        return [passed]
    z, passed = z.float(), passed.float()
    axis = 0 if ctx.kind == _BATCH else 1
    inverse = (z.var(axis, correction=0, keepdim=True) + ctx.eps).rsqrt()
    standard, scaled = (z - z.mean(axis, keepdim=True)) * inverse, passed * affine[0]
    along = standard * (scaled * standard).mean(axis, keepdim=True)
    of_z = (scaled - scaled.mean(axis, keepdim=True) - along) * inverse
    return [of_z, (passed * standard).sum(0), passed.sum(0)]


def can_rectify(z: Tensor, norm: Any) -> bool:
    """Whether `rectify` takes these inputs, and is worth compiling for them."""
    affine = () if norm is None else (norm.weight, norm.bias)
    if any(each is None for each in affine) or not threads.suits_kernels(z, *affine):
        return False
    if z.dim() != 2 or not draws_in_kernel(*z.shape):
        return False
    if _kind(norm) == _BATCH:
        # The backward kernels are those of a batch's own statistics.
        fixed = not norm.training and torch.is_grad_enabled()
        if fixed or not (norm.momentum and norm.track_running_stats):
            return False
    return all(each.shape == z.shape[1:] and each.dtype is torch.float32 for each in affine)


def draws_in_kernel(count: int, width: int) -> bool:
    """Whether the dropout of so many rows is a kernel's, which draws other numbers than torch."""
    return width % 8 == 0 and count > 1 and count * width >= _MIN_VALUES


def rectify(z: Tensor, norm: Any, rate: float) -> Tensor:
    """`dropout(relu(norm(z)), rate)`, for a batch norm, a layer norm or `None`."""
    affine = () if norm is None else (norm.weight, norm.bias)
    return _Rectified.apply(norm, rate, z.contiguous(), *affine)
