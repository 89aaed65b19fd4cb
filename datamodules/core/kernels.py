"""Compiled loops over edges."""

import numpy as np

from datamodules.core.compiling import kernel


def frozen(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that arrays and memory maps share one compiled version."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel()
def tally(numbers: np.ndarray, size: int) -> np.ndarray:
    """`np.bincount`, without its copy of the numbers in 64 bits."""
    counts = np.zeros(size, np.int64)
    for number in numbers:
        counts[number] += 1
    return counts


@kernel()
def kept_before(indptr: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """The `indptr` of the entries in the mask `keep`."""
    fewer = np.zeros(len(indptr), np.int64)
    for v in range(len(indptr) - 1):
        fewer[v + 1] = fewer[v] + np.count_nonzero(keep[indptr[v] : indptr[v + 1]])
    return fewer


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
