"""Edges to CSR arrays, on several threads and with no second copy of the edges."""

from itertools import pairwise

import numpy as np

from datamodules.core import pieces
from datamodules.core.compiling import kernel
from datamodules.core.kernels import frozen, tally

_MAX_SHARES = 4  # Each holds a number for every node.


def group_edges(
    src: np.ndarray, dst: np.ndarray, weight: np.ndarray, num_nodes: int, undirected: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR arrays by destination, with sorted rows. An empty `weight` stays empty.

    Undirected, each pair is joined once, with the total weight of its heavier direction.
    """
    src, dst, weight = map(frozen, (src, dst, weight))
    indptr, cols, values = _scattered(src, dst, weight, num_nodes, undirected)
    sizes = np.zeros(num_nodes + 1, np.int64)

    def ordered(rows: slice) -> slice:
        bounds = indptr[rows.start : rows.stop + 1] - (start := indptr[rows.start])
        own = slice(start, indptr[rows.stop])
        if len(values):
            _sort_rows(bounds, cols[own], values[own])
        else:  # NumPy's sort uses vector instructions.
            (keys := _keys(bounds, cols[own])).sort()
            cols[own] = keys
        kept = _merge(bounds, cols[own], values[own], undirected, sizes[1:][rows])
        return slice(start, start + kept)

    size = 0
    for own in pieces.in_order(ordered, pieces.stretches(indptr)):
        place = slice(size, size := size + own.stop - own.start)
        cols[place], values[place] = cols[own], values[own]
    return sizes.cumsum(), cols[:size].view(np.int32), values[:size]


def _scattered(
    src: np.ndarray, dst: np.ndarray, weight: np.ndarray, num_nodes: int, undirected: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row has its edges from last to first, however many threads share them."""
    count = min(pieces.threads(), _MAX_SHARES, 1 + len(src) // pieces.ROWS)
    shares = [slice(*ends) for ends in pairwise(len(src) * n // count for n in range(count + 1))]

    def counted(share: slice) -> np.ndarray:
        sizes = tally(dst[share], num_nodes)
        return sizes + tally(src[share], num_nodes) if undirected else sizes

    counts = list(pieces.in_order(counted, shares))
    indptr = np.append(0, np.cumsum(sum(counts)))
    cols = np.empty(indptr[-1], np.uint32)
    values = np.empty(len(cols) if len(weight) else 0, weight.dtype)
    ends = [indptr[1:].copy()]
    while len(counts) > 1:
        ends.append(ends[-1] - counts.pop(0))

    def scatter(index: int) -> None:
        share = shares[index]
        _scatter(src[share], dst[share], weight[share], undirected, ends[index], cols, values)

    pieces.each(scatter, range(count))
    return indptr, cols, values


@kernel()
def _scatter(
    src: np.ndarray,
    dst: np.ndarray,
    weight: np.ndarray,
    undirected: bool,
    ends: np.ndarray,
    cols: np.ndarray,
    values: np.ndarray,
) -> None:
    """An entry is twice its source, and one more if it runs against its edge."""
    places = np.empty((2, 512), np.int64)
    sides = 2 if undirected else 1
    for start in range(0, len(src), 512):
        # Apart, each loop's accesses wait for memory together.
        size = min(512, len(src) - start)
        for i in range(size):
            for side in range(sides):
                node = src[start + i] if side else dst[start + i]
                ends[node] -= 1
                places[side, i] = ends[node]
        for side in range(sides):
            others = dst if side else src
            for i in range(size):
                cols[places[side, i]] = 2 * np.int64(others[start + i]) + side
            for i in range(size if len(weight) else 0):
                values[places[side, i]] = weight[start + i]


@kernel()
def _keys(bounds: np.ndarray, cols: np.ndarray) -> np.ndarray:
    keys = np.empty(len(cols), np.int64)
    for row in range(len(bounds) - 1):
        for e in range(bounds[row], bounds[row + 1]):
            keys[e] = (row << 32) + cols[e]
    return keys


@kernel()
def _sort_rows(bounds: np.ndarray, cols: np.ndarray, weight: np.ndarray) -> None:
    """Shell sort. The order in which it leaves parallel edges is part of stored runs' digests."""
    for row in range(len(bounds) - 1):
        start, stop, gap = bounds[row], bounds[row + 1], 1
        while gap < (stop - start) // 9:
            gap = 3 * gap + 1
        while gap > 0:
            for i in range(start + gap, stop):
                col, value, j = cols[i], weight[i], i
                while j - gap >= start and cols[j - gap] > col:
                    cols[j], weight[j] = cols[j - gap], weight[j - gap]
                    j -= gap
                cols[j], weight[j] = col, value
            gap //= 3


@kernel()
def _merge(
    bounds: np.ndarray, cols: np.ndarray, weight: np.ndarray, undirected: bool, sizes: np.ndarray
) -> int:
    """Move the entries that stay to the front, as node numbers, and count them."""
    kept, total = 0, 0.0
    for row in range(len(sizes)):
        first, before = kept, np.int64(-2)
        for e in range(bounds[row], bounds[row + 1]):
            entry = np.int64(cols[e])
            repeats = undirected and entry >> 1 == before >> 1
            kept += not repeats
            cols[kept - 1] = entry >> 1
            if len(weight):
                total = total + weight[e] if repeats and entry == before else weight[e]
                weight[kept - 1] = max(weight[kept - 1], total) if repeats else total
            before = entry
        sizes[row] = kept - first
    return kept
