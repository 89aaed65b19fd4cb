"""Compiled loops over edges."""

import numpy as np

from datamodules.core.compiling import kernel


def frozen(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that arrays and memory maps share one compiled version."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel()
def _sort_row(cols: np.ndarray, weight: np.ndarray, start: int, stop: int) -> None:
    """Shell sort: in place, quick on short rows, and good enough on hubs."""
    weighted = len(weight) > 0
    gap = 1
    while gap < (stop - start) // 9:
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(start + gap, stop):
            col = cols[i]
            value = weight[i] if weighted else np.float32(0)
            j = i
            while j - gap >= start and cols[j - gap] > col:
                cols[j] = cols[j - gap]
                if weighted:
                    weight[j] = weight[j - gap]
                j -= gap
            cols[j] = col
            if weighted:
                weight[j] = value
        gap //= 3


@kernel()
def group_edges(
    src: np.ndarray, dst: np.ndarray, weight: np.ndarray, num_nodes: int, undirected: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR arrays by destination, with sorted rows. An empty `weight` stays empty."""
    weighted = len(weight) > 0
    indptr = np.zeros(num_nodes + 1, np.int64)
    for e in range(len(src)):
        indptr[dst[e]] += 1
        if undirected:
            indptr[src[e]] += 1
    for v in range(num_nodes):
        indptr[v + 1] += indptr[v]
    cols = np.empty(indptr[num_nodes], np.int32)
    values = np.empty(len(cols) if weighted else 0, np.float32)
    # Each row fills from its end, which leaves indptr at the rows' starts.
    for e in range(len(src)):
        u, v = src[e], dst[e]
        for _ in range(2 if undirected else 1):
            indptr[v] -= 1
            cols[indptr[v]] = u
            if weighted:
                values[indptr[v]] = weight[e]
            u, v = v, u
    kept = 0
    for v in range(num_nodes):
        start, stop = indptr[v], indptr[v + 1]
        _sort_row(cols, values, start, stop)
        indptr[v] = kept
        for e in range(start, stop):
            if undirected and e > start and cols[e] == cols[kept - 1]:
                if weighted:
                    values[kept - 1] = max(values[kept - 1], values[e])
                continue
            cols[kept] = cols[e]
            if weighted:
                values[kept] = values[e]
            kept += 1
    indptr[num_nodes] = kept
    return indptr, cols[:kept], values[:kept]


@kernel()
def degrees(indptr: np.ndarray, cols: np.ndarray, weight: np.ndarray) -> np.ndarray:
    num_nodes = len(indptr) - 1
    result = np.zeros((num_nodes, 3), np.float32)
    outgoing = np.zeros(num_nodes, np.float64)
    for v in range(num_nodes):
        incoming = 0.0
        for e in range(indptr[v], indptr[v + 1]):
            value = weight[e] if len(weight) else np.float32(1)
            if cols[e] == v:
                result[v, 2] = max(result[v, 2], value)
            else:
                incoming += float(value)
                outgoing[cols[e]] += value
        result[v, 0] = incoming
    for v in range(num_nodes):
        result[v, 1] = outgoing[v]
    return result


@kernel()
def mark_neighbours(
    indptr: np.ndarray, cols: np.ndarray, nodes: np.ndarray, marked: np.ndarray
) -> None:
    for v in nodes:
        for e in range(indptr[v], indptr[v + 1]):
            marked[cols[e]] = True
