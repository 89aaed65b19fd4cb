"""The steps that the kernels of `trees.py` take with a few rows, `tile` columns at a time.

With `back`, a step runs backward. Its `z` then holds a gradient, and its addresses are those of
the weights' gradients, which it adds to.
"""

from typing import Any

from numba import carray, types
from numpy import float32, int32, int64, ndarray, sqrt

from datamodules.core.compiling import kernel
from zoo.ops.lanes import (
    add_to,
    compiled_in,
    full,
    lane,
    larger,
    load,
    only_where,
    store,
    totals,
    uniform,
)

#: For what only kernels call.
inner = kernel(error_model="numpy", no_cpython_wrapper=True)
_ENDLESS = 2**40


@compiled_in
def _pointer(_: Any, address: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), write


@inner
def matrix_at(address: int, rows: int, width: int) -> ndarray:
    return carray(_pointer(address), (rows, width), float32)


@inner
def floats_at(address: int) -> ndarray:
    return carray(_pointer(address), _ENDLESS, float32)


@inner
def ints_at(address: int) -> ndarray:
    return carray(_pointer(address), _ENDLESS, int32)


@inner
def linear(z: ndarray, x: ndarray, weight: int, back: bool, tile: int) -> None:
    """`z += x W`."""
    matrix, width = matrix_at(weight, x.shape[1], z.shape[1]), z.shape[1]
    out, right, down, along = (matrix, z, 1, x.shape[1]) if back else (z, matrix, x.shape[1], 1)
    for r0 in range(0, len(out), 4):
        # Past the last row, that one is repeated.
        last = len(out) - 1
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        for k in range(0, width, tile):
            s0, s1 = load(out, r0 * width + k, tile), load(out, r1 * width + k, tile)
            s2, s3 = load(out, r2 * width + k, tile), load(out, r3 * width + k, tile)
            for n in range(len(right)):
                row, at = load(right, n * width + k, tile), n * along
                s0 += row * lane(load(x, r0 * down + at, 1))
                s1 += row * lane(load(x, r1 * down + at, 1))
                s2 += row * lane(load(x, r2 * down + at, 1))
                s3 += row * lane(load(x, r3 * down + at, 1))
            store(out, r0 * width + k, s0)
            store(out, r1 * width + k, s1)
            store(out, r2 * width + k, s2)
            store(out, r3 * width + k, s3)


@inner
def add_bias(z: ndarray, address: int, back: bool, tile: int) -> None:
    bias, width = floats_at(address), z.shape[1]
    for k in range(0, width, tile):
        total = load(bias, k, tile)
        for row in range(len(z)):
            if back:
                total += load(z, row * width + k, tile)
            else:
                add_to(z, row * width + k, total)
        if back:
            store(bias, k, total)


@inner
def read(z: ndarray, path: Any, first: int, address: int, back: bool, tile: int) -> None:
    """`z = x W`, for the features of a path's rows from the `first` on."""
    width, index = z.shape[1], carray(_pointer(path.index), path.rows, int64)
    x, weight, dense = floats_at(path.x), floats_at(address), path.starts == 0
    starts, cols = ints_at(path.starts), ints_at(path.cols)
    for row in range(len(z)):
        own = index[first + row]
        start = own * path.width if dense else starts[own]
        stop = start + path.width if dense else starts[own + 1]
        for k in range(0, width, tile):
            total = load(z, row * width + k, tile) if back else full(0, tile)
            for entry in range(start, stop):
                place = (entry - start if dense else cols[entry]) * width + k
                if back:
                    add_to(weight, place, total * lane(load(x, entry, 1)))
                else:
                    total += load(weight, place, tile) * lane(load(x, entry, 1))
            if not back:
                store(z, row * width + k, total)


@inner
def copy(out: ndarray, x: ndarray, factor: float, tile: int) -> None:
    """With a factor of 0, `x` is not read."""
    for k in range(0, out.size, tile):
        store(out, k, load(x, k, tile) * factor if factor else full(0, tile))


@inner
def pool(z: ndarray, rows: ndarray, indptr: ndarray, mean: bool, back: bool, tile: int) -> None:
    """Each parent's mean or sum of its rows. Going back, it adds to the gradients in `rows`."""
    width = rows.shape[1]
    for parent in range(len(z)):
        start, stop = indptr[parent] - indptr[0], indptr[parent + 1] - indptr[0]
        share = 1 / max(stop - start, 1) if mean else 1.0
        for k in range(0, width, tile):
            total = load(z, parent * width + k, tile) * share if back else full(0, tile)
            for row in range(start, stop):
                if back:
                    add_to(rows, row * width + k, total)
                else:
                    total += load(rows, row * width + k, tile)
            if not back:
                store(z, parent * width + k, total * share)


@inner
def finish(state: Any, norm: Any, eps: float, dropout: Any, tile: int) -> None:
    """Layer norm, ReLU and dropout. `z` is left standardised."""
    (out, z, inverse, _), (seed, rate, first), width = state, dropout, state[0].shape[1]
    for row in range(len(z)):
        total = squares = full(0, tile)
        for k in range(0, width, tile):
            total += load(z, row * width + k, tile)
        mean = lane(totals(total, 1) * (1 / width))
        for k in range(0, width, tile):
            off = load(z, row * width + k, tile) - mean
            store(z, row * width + k, off)
            squares += off * off
        inverse[row] = 1 / sqrt(lane(totals(squares, 1) * (1 / width) + eps))
    for row in range(len(z)):
        for k in range(0, width, tile):
            value = load(z, row * width + k, tile) * inverse[row]
            store(z, row * width + k, value)
            value = larger(value * load(norm[0], k, tile) + load(norm[1], k, tile), full(0, tile))
            if rate:
                value *= (uniform(seed, (first + row) * width + k, tile) > rate) * (1 / (1 - rate))
            store(out, row * width + k, value)


@inner
def finish_back(g: ndarray, state: Any, norm: ndarray, sums: Any, rate: float, tile: int) -> None:
    """Turns the gradient of the output of `finish` into that of its input."""
    (out, z, inverse, _), width = state, g.shape[1]
    for row in range(len(g)):
        total = along = full(0, tile)
        for k in range(0, width, tile):
            at = row * width + k
            passed = only_where(load(g, at, tile) * (1 / (1 - rate)), load(out, at, tile))
            add_to(sums[0], k, passed * load(z, at, tile))
            add_to(sums[1], k, passed)
            passed *= load(norm, k, tile) * inverse[row]
            store(g, at, passed)
            total += passed
            along += passed * load(z, at, tile)
        mean = lane(totals(total, 1) * (-1 / width))
        slope = lane(totals(along, 1) * (-1 / width))
        for k in range(0, width, tile):
            add_to(g, row * width + k, load(z, row * width + k, tile) * slope + mean)


@inner
def score(out: ndarray, h: ndarray, head: ndarray, bias: ndarray, tile: int) -> None:
    """`out = h head.T + bias`, for few outputs."""
    width = h.shape[1]
    for row in range(len(h)):
        for column in range(len(head)):
            total = full(0, tile)
            for k in range(0, width, tile):
                total += load(h, row * width + k, tile) * load(head, column * width + k, tile)
            out[row, column] = lane(totals(total, 1)) + bias[column]


@inner
def score_back(g: ndarray, h: ndarray, head: ndarray, given: ndarray, at: Any, tile: int) -> None:
    """Sets `g`, the gradient of `h`, from the `given` one of the scores."""
    # A literal would make numba compile `linear` again.
    back, bias = len(head) > 0, floats_at(at[1])
    copy(g, g, 0.0, tile)
    linear(g, given, int64(head.ctypes.data), not back, tile)
    linear(h, given, at[0], back, tile)
    for row in range(len(given)):
        for column in range(len(head)):
            bias[column] += given[row, column]
