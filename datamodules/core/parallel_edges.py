"""Which of the edges as read each entry of an adjacency stands for, so that it can fetch theirs."""

from dataclasses import replace

import numpy as np

from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Graph
from datamodules.core.input_hashes import mixed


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
    size, (src, dst) = graph.num_nodes, graph.edges.astype(np.int64)
    # Parallel edges stand in the order of their digests, so that the order of rows changes nothing.
    digest = _digests(graph, direction)
    if direction != "undirected":
        keys = dst * size + src if direction == "forward" else src * size + dst
        listed, starts = np.lexsort((digest, keys)), np.arange(len(keys))
        stops = starts + 1
    else:
        pairs = _pairs(graph.edges, size)
        listed = _without_mirrors(pairs, digest, src > dst)
        pairs, entries = pairs[listed], _pairs(adjacency.edges(), size)
        starts, stops = pairs.searchsorted(entries), pairs.searchsorted(entries, "right")
    dtype = np.int32 if len(src) < 2**31 else np.int64
    spans = np.stack([starts, stops], axis=1, dtype=dtype)
    return replace(adjacency, listed=listed.astype(dtype), spans=spans)


def _pairs(edges: np.ndarray, size: int) -> np.ndarray:
    return edges.min(axis=0).astype(np.int64) * size + edges.max(axis=0).astype(np.int64)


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
