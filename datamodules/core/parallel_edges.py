"""Which of the edges as read each entry of an adjacency stands for, so that it can fetch theirs."""

from dataclasses import replace

import numpy as np

from datamodules.core import pieces
from datamodules.core.adjacency import Adjacency
from datamodules.core.compiling import kernel
from datamodules.core.graph import Graph
from datamodules.core.grouping import group_edges
from datamodules.core.input_hashes import mixed
from datamodules.core.kernels import frozen
from datamodules.errors import UsageError

MAX_LISTED = 2**31 - 1


def adjacency_of(graph: Graph, direction: str, only: np.ndarray | None = None) -> Adjacency:
    """The same entries with edge features or types as without, so that a model can ignore them.

    With `only`, it holds just the edges of these numbers.
    """
    if only is not None:
        part = adjacency_of(graph.with_edges(only), direction)
        if part.listed is None:
            return part
        return replace(part, listed=only[part.listed].astype(part.listed.dtype))
    adjacency = Adjacency.build(graph.edges, graph.num_nodes, graph.edge_weight, direction)
    if graph.edge_features is None and graph.edge_type is None:
        return adjacency
    if (count := graph.edges.shape[1]) > MAX_LISTED:
        raise UsageError(
            f"At most {MAX_LISTED:,} edges can have features or relations, not {count:,}."
        )
    indptr, listed, others = _listed(graph, direction)
    spans, degrees = np.empty((len(adjacency.cols), 2), np.int32), np.diff(adjacency.indptr)

    def find(rows: slice) -> None:
        own = slice(*adjacency.indptr[[rows.start, rows.stop]])
        if direction != "undirected":
            spans[own] = np.arange(own.start, own.stop)[:, None] + [0, 1]
            return
        nodes = np.arange(rows.start, rows.stop).repeat(degrees[rows])
        _find_pairs(nodes, frozen(adjacency.cols[own]), indptr, others, spans[own])

    pieces.each(find, pieces.stretches(adjacency.indptr))
    return replace(adjacency, listed=listed, spans=spans)


def _listed(graph: Graph, direction: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR arrays of the edges' numbers and other ends, by the receiving end or else the lesser."""
    edges, size, undirected = graph.edges, graph.num_nodes, direction == "undirected"
    major = edges.min(axis=0) if undirected else edges[int(direction == "forward")]
    numbers, no_weight = np.arange(edges.shape[1], dtype=np.int32), np.zeros(0, np.float32)
    indptr, listed, _ = group_edges(numbers, np.asarray(major, np.int32), no_weight, size, False)
    del numbers
    others, sizes = np.empty(len(listed) * undirected, np.int32), np.zeros(size + 1, np.int64)

    def ordered(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        own = listed[slice(*indptr[[rows.start, rows.stop]])]
        part, first = graph.with_edges(own), major[own].astype(np.int64)
        second = part.edges.sum(axis=0, dtype=np.int64) - first
        # Parallel edges stand in their digests' order, so that the order of rows changes nothing.
        pairs, digest = first * size + second, _digests(part, direction)
        if undirected:
            order = _without_mirrors(pairs, digest, part.edges[0] > part.edges[1])
        else:
            order = np.lexsort((digest, pairs))
        sizes[1:][rows] = np.bincount(first[order] - rows.start, minlength=rows.stop - rows.start)
        return own[order], second[order]

    count = 0
    for own, second in pieces.in_order(ordered, pieces.stretches(indptr)):
        place = slice(count, count := count + len(own))
        listed[place] = own
        if undirected:
            others[place] = second
    return sizes.cumsum(), listed[:count], others


@kernel()
def _find_pairs(
    nodes: np.ndarray, cols: np.ndarray, indptr: np.ndarray, others: np.ndarray, spans: np.ndarray
) -> None:
    for e in range(len(cols)):
        lesser, greater = min(nodes[e], cols[e]), max(nodes[e], cols[e])
        start, end = indptr[lesser], indptr[lesser + 1]
        stop = start = start + np.searchsorted(others[start:end], greater)
        while stop < end and others[stop] == greater:
            stop += 1
        spans[e, 0], spans[e, 1] = start, stop


def upward_types(graph: Graph, direction: str) -> np.ndarray | None:
    """Each edge's type. If undirected, that of its message from the lesser node to the greater."""
    if graph.edge_type is None or direction != "undirected":
        return graph.edge_type
    against = np.array(graph.inverse_types, np.int32)[graph.edge_type]
    return np.where(graph.edges[0] > graph.edges[1], against, graph.edge_type)


def _digests(graph: Graph, direction: str) -> np.ndarray:
    digest = np.zeros(graph.edges.shape[1], np.uint64)
    features = [] if graph.edge_features is None else list(graph.edge_features.T)
    more = [graph.edge_weight, upward_types(graph, direction)]
    for column in features + [each for each in more if each is not None]:
        # Adding 0 gives -0 the bits of 0.
        digest = mixed(digest + (column.astype(np.float64) + 0.0).view(np.uint64))
    return digest


def _without_mirrors(pairs: np.ndarray, digest: np.ndarray, downward: np.ndarray) -> np.ndarray:
    """The edges by pair. Of those with equal ends and values, only the commoner direction's."""
    order = np.lexsort((digest, pairs))
    pairs, digest, downward = pairs[order], digest[order], downward[order]
    first = np.ones(len(order), dtype=bool)
    first[1:] = (pairs[1:] != pairs[:-1]) | (digest[1:] != digest[:-1])
    group = np.cumsum(first) - 1
    return order[downward == (np.bincount(group, 2.0 * downward - 1) > 0)[group]]
