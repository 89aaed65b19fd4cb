"""Dense and sparse products on a CPU, each with what follows it in a layer, and no gradients.

A layer's matrices are long and thin. BLAS spends much of its time on packing those, and torch's
uses only half of an AMD processor's vector unit. These loops read the rows where they lie.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import intp, ndarray, uintp
from torch import Tensor

from datamodules.core.compiling import kernel
from zoo.ops import threads
from zoo.ops.lanes import (
    add_pair_products,
    cpu_has,
    full,
    lane,
    larger,
    load,
    load_some,
    on_stack,
    only_where,
    paired,
    prefetch,
    store,
    store_some,
    uniform,
)
from zoo.ops.launch import NO_ROWS, NO_VALUES
from zoo.ops.pattern import Pattern

# The sums of this many rows of a tile stay in registers.
_ROWS = 6
# A long sum is taken in blocks, which stay in the nearest cache and keep it exact enough.
_BLOCK = 128
# Threads take whole slabs of a long sum. Their number is the same for any number of threads, and
# so is the result.
_SLAB, _MAX_SLABS, _MAX_SLAB_VALUES = 1024, 64, 2**18


class Finish(NamedTuple):
    """`dropout(relu(product + bias + plus))`. `plus` may have fewer rows than the product."""

    bias: Tensor | None = None
    plus: Tensor | None = None
    relu: bool = False
    rate: float = 0.0

    def arguments(self) -> tuple[Any, ...]:
        bias = NO_VALUES if self.bias is None else self.bias
        plus, floor = NO_ROWS if self.plus is None else self.plus, 0.0 if self.relu else -np.inf
        return bias, plus, floor, threads.draw_seed(self.rate), float(self.rate)


def has_kernels() -> bool:
    """They need masked loads. Other processors keep torch's products."""
    return cpu_has("avx2")


@cache
def tiling(width: int, least: int = 16) -> tuple[int, bool]:
    """How many columns to take at once, and whether they always come out even."""
    tile = min(max(least, 1 << (width - 1).bit_length()), 64 if cpu_has("avx512f") else 16)
    return tile, width % tile == 0


@kernel(inline="always")
def _finish(value: Any, finish: Any, out: ndarray, where: tuple[int, int, int], tile: int) -> None:
    (bias, plus, floor, seed, rate), (row, column, valid) = finish, where
    at, total = row * out.shape[1] + column, value
    if len(bias):
        total = total + load_some(bias, column, valid, tile)
    if row < len(plus):
        total = total + load_some(plus, at, valid, tile)
    total = larger(total, full(floor, tile))
    if rate:
        total = total * ((uniform(seed, at, tile) > rate) * (1 / (1 - rate)))
    store_some(out, at, valid, total)


@kernel(inline="always")
def _step(total: Any, a: ndarray, at: int, row: Any, tile: int, pairs: bool) -> Any:
    value = full(lane(load(a, at, 1)), tile)
    return add_pair_products(total, value, row) if pairs else total + value * row


@kernel(inline="always")
def _tile(left: Any, right: Any, length: int, sums: ndarray, tile: int, pairs: bool) -> None:
    """Six rows of a product into `sums`.

    Args:
        left: The array, its first place, how many rows are left, and the steps between rows and
            along the sum. Past the last row, that one is repeated.
        right: The array, its first place, how many columns are left, and the step along the sum.
    """
    a, a0, rows, apart, along = left
    b, at, valid, down = right
    last = a0 + (rows - 1) * apart
    a1, a2, a3 = min(a0 + apart, last), min(a0 + 2 * apart, last), min(a0 + 3 * apart, last)
    a4, a5 = min(a0 + 4 * apart, last), min(a0 + 5 * apart, last)
    s0 = s1 = s2 = s3 = s4 = s5 = full(0, tile)
    for k in range(length):
        row, on = load_some(b, at + k * down, valid, tile), k * along
        s0, s1 = _step(s0, a, a0 + on, row, tile, pairs), _step(s1, a, a1 + on, row, tile, pairs)
        s2, s3 = _step(s2, a, a2 + on, row, tile, pairs), _step(s3, a, a3 + on, row, tile, pairs)
        s4, s5 = _step(s4, a, a4 + on, row, tile, pairs), _step(s5, a, a5 + on, row, tile, pairs)
    store(sums, 0, s0)
    store(sums, tile, s1)
    store(sums, 2 * tile, s2)
    store(sums, 3 * tile, s3)
    store(sums, 4 * tile, s4)
    store(sums, 5 * tile, s5)


@kernel(inline="always")
def _term(
    matrix: Any, e: int, x: ndarray, column: int, valid: int, tile: int, weighted: bool
) -> Any:
    source = load_some(x, matrix[1][uintp(e)] * x.shape[1] + column, valid, tile)
    return source * matrix[2][uintp(e)] if weighted else source


@kernel(inline="always")
def _prefetch_rows(x: ndarray, start: int, count: int) -> None:
    for at in range(start * x.shape[1], (start + count) * x.shape[1], 64 // x.itemsize):
        prefetch(x, at)


@kernel(**threads.BARE)
def _pair_rows(x: ndarray, start: int, stop: int, out: ndarray) -> None:
    """Each two of these rows as one row of `out`."""
    width = x.shape[1]
    for row in range(start, stop, 2):
        for column in range(0, width, 16):
            at, valid = row * width + column, width - column
            second = load_some(x, at + width, valid * (row + 1 < stop), 16)
            both = paired(load_some(x, at, valid, 16), second)
            store_some(out, (row - start) // 2 * width + column, valid, both)


@cache
def _dense_kernel(tile: int, even: bool, pairs: bool) -> Any:
    size = _ROWS * tile

    @threads.shared((tile, even, pairs), **threads.BARE)
    def product(part: int, parts: int, inputs: Any, finish: Any, out: ndarray) -> None:
        (a, b, rooms), sums = inputs, on_stack(size)
        (count, length), width, right = a.shape, b.shape[1], b
        if pairs:
            right = rooms[part]
            _pair_rows(b, 0, len(b), right)
        first, last = count * part // parts, count * (part + 1) // parts
        for start in range(first, last, 8 * _ROWS):
            for column in range(0, width, tile):
                valid = tile if even else width - column
                for row in range(start, min(start + 8 * _ROWS, last), _ROWS):
                    left = (a, row * length, last - row, length, 1)
                    _tile(left, (right, column, valid, width), length, sums, tile, pairs)
                    for n in range(min(_ROWS, last - row)):
                        where = (row + n, column, valid)
                        _finish(load(sums, n * tile, tile), finish, out, where, tile)

    return product


@cache
def _crossed_kernel(tile: int, even: bool, pairs: bool) -> Any:
    size = _ROWS * tile

    @threads.shared((tile, even, pairs), **threads.BARE)
    def product(part: int, parts: int, inputs: Any, rooms: Any, out: ndarray) -> None:
        (a, b), (slabs, height, width), sums = inputs, out.shape, on_stack(size)
        left, right = (rooms[0][part], rooms[1][part]) if pairs else inputs
        # The parts divide the rows of all slabs' results.
        first, last = slabs * height * part // parts, slabs * height * (part + 1) // parts
        for slab in range(first // height, -(-last // height)):
            top, bottom = max(first - slab * height, 0), min(last - slab * height, height)
            begin, end = len(a) * slab // slabs, len(a) * (slab + 1) // slabs
            for start in range(begin, end, _BLOCK):
                offset, length = start, min(_BLOCK, end - start)
                if pairs:
                    _pair_rows(a, start, start + length, left)
                    _pair_rows(b, start, start + length, right)
                    offset, length = 0, (length + 1) // 2
                for column in range(0, width, tile):
                    valid = tile if even else width - column
                    for row in range(top, bottom, _ROWS):
                        rows = (left, offset * height + row, bottom - row, 1, height)
                        columns = (right, offset * width + column, valid, width)
                        if column == 0 and slabs > 1:
                            # No processor foresees reads down a column, so ask for the next block.
                            soon = start + _BLOCK + (row - top) * _BLOCK // (bottom - top)
                            count = _ROWS * _BLOCK // (bottom - top) + 1
                            _prefetch_rows(a, soon, count)
                            _prefetch_rows(b, soon, count)
                        _tile(rows, columns, length, sums, tile, pairs)
                        for n in range(min(_ROWS, bottom - row)):
                            at = (slab * height + row + n) * width + column
                            total = load(sums, n * tile, tile)
                            if start > begin:
                                total += load_some(out, at, valid, tile)
                            store_some(out, at, valid, total)

    return product


@cache
def _sparse_kernel(tile: int, even: bool, weighted: bool) -> Any:
    @threads.shared((tile, even, weighted), **threads.BARE)
    def product(part: int, parts: int, matrix: Any, x: ndarray, finish: Any, out: ndarray) -> None:
        indptr, width = matrix[0], x.shape[1]
        first, last = threads.share(indptr, part, parts)
        for row in range(uintp(first), uintp(last)):
            start, stop, column = intp(indptr[row]), intp(indptr[row + uintp(1)]), 0
            while column < width:
                e, total, valid = start, full(0, tile), tile if even else width - column
                # One short sum would wait for each addition before it starts the next.
                while e + 4 <= stop:
                    first_two = _term(matrix, e, x, column, valid, tile, weighted)
                    first_two += _term(matrix, e + 1, x, column, valid, tile, weighted)
                    last_two = _term(matrix, e + 2, x, column, valid, tile, weighted)
                    last_two += _term(matrix, e + 3, x, column, valid, tile, weighted)
                    total, e = total + (first_two + last_two), e + 4
                while e < stop:
                    total += _term(matrix, e, x, column, valid, tile, weighted)
                    e += 1
                _finish(total, finish, out, (intp(row), column, valid), tile)
                column += tile

    return product


@cache
def _passing_kernel(tile: int, even: bool) -> Any:
    @threads.shared((tile, even), **threads.BARE)
    def passing(part: int, parts: int, inputs: Any, passed: ndarray, sums: ndarray) -> None:
        (gradient, output, scale), (slabs, width) = inputs, sums.shape
        for slab in range(slabs * part // parts, slabs * (part + 1) // parts):
            for column in range(0, width, tile):
                total, valid = full(0, tile), tile if even else width - column
                for row in range(slab * _BLOCK, min((slab + 1) * _BLOCK, len(gradient))):
                    value = load_some(gradient, row * width + column, valid, tile)
                    if scale:
                        is_open = load_some(output, row * width + column, valid, tile)
                        value = only_where(value * scale, is_open)
                        store_some(passed, row * width + column, valid, value)
                    total += value
                store_some(sums, slab * width + column, valid, total)

    return passing


def dense(a: Tensor, b: Tensor, finish: Finish, out: Tensor) -> Tensor:
    """`a @ b` into `out`, which may be `finish.plus`. Given bfloat16 in `a`, it rounds `b` too."""
    length, width = b.shape
    threads.check_shape(a, out.shape[0], length)
    pairs = a.dtype is torch.bfloat16 and length % 2 == 0
    parts = _parts(out.shape[0], length, width)
    if pairs:
        a, b = a.contiguous().view(torch.float32), b.bfloat16()
    inputs = a, b, _room(pairs, parts, length // 2, width)
    threads.run(_dense_kernel(*tiling(width), pairs), parts, inputs, finish.arguments(), out)
    return out


def crossed(a: Tensor, b: Tensor) -> Tensor:
    """`a.T @ b` in float32."""
    (count, height), width = a.shape, b.shape[1]
    threads.check_shape(b, count, width)
    if _padded(width, height) * 3 < _padded(height, width) * 2:
        return crossed(b, a).t()
    slabs = max(1, min(count // _SLAB, _MAX_SLABS, _MAX_SLAB_VALUES // (height * width)))
    out = torch.empty(slabs, height, width, dtype=torch.float32, device="cpu")
    pairs = a.dtype is b.dtype is torch.bfloat16
    parts = _parts(count, height, width)
    rooms = _room(pairs, parts, _BLOCK // 2, height), _room(pairs, parts, _BLOCK // 2, width)
    threads.run(_crossed_kernel(*tiling(width), pairs), parts, (a, b), rooms, out)
    return threads.joined(out) if count else out[0].zero_()


def _parts(count: int, length: int, width: int) -> int:
    work = count * length * max(width, 16) // 4
    return max(threads.parts_for(work), threads.parts_for_rows(count, max(length, width)))


def _room(needed: bool, *shape: int) -> Tensor | None:
    """Where each part pairs its rows."""
    return torch.empty(shape, dtype=torch.float32, device="cpu") if needed else None


def _padded(height: int, width: int) -> int:
    tile, _ = tiling(width)
    return -(-height // _ROWS) * _ROWS * -(-width // tile) * tile


def sparse(
    pattern: Pattern, values: Tensor | None, x: Tensor, finish: Finish, out: Tensor
) -> Tensor:
    """As `dense`, for a sparse matrix with values in float32, or none for all ones."""
    if x.shape[0] < pattern.shape[1]:
        threads.check_shape(x, pattern.shape[1], x.shape[1])
    width = x.shape[1]
    matrix = pattern.indptr, pattern.cols, NO_VALUES if values is None else values
    compiled = _sparse_kernel(*tiling(width, 1), values is not None)
    work = pattern.cols.shape[0] * (width + 32)
    parts = max(threads.parts_for(work), threads.parts_for_rows(pattern.shape[0], width))
    threads.run(compiled, parts, matrix, x, finish.arguments(), out)
    return out


def passed_back(gradient: Tensor, output: Tensor | None, rate: float) -> tuple[Tensor, Tensor]:
    """What gets back through the ReLU and dropout of `output`, if any, and its column sums."""
    count, width = gradient.shape
    sums = torch.empty(-(-count // _BLOCK), width, dtype=torch.float32, device="cpu")
    if output is None:
        passed, inputs = gradient, (gradient, gradient, 0.0)
    else:
        passed, inputs = torch.empty_like(output), (gradient, output, 1 / (1 - rate))
    parts = threads.parts_for_rows(count, width)
    threads.run(_passing_kernel(*tiling(width)), parts, inputs, passed, sums)
    return passed, threads.joined(sums)
