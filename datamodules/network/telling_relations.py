"""Finds a relation that leads from each node to its class, as `memberOf` does to a group."""

from collections.abc import Iterator

import numpy as np

from datamodules.core import pieces
from datamodules.core.edge_types import MAX_RELATIONS
from datamodules.core.graph import Graph

_EVIDENCE = 20
_NEARLY_ALL = 0.95


def telling_relations(graph: Graph, classes: np.ndarray, train: np.ndarray) -> list[str]:
    """Only the training nodes' labels are read."""
    labels = np.full(graph.num_nodes, -1)
    labels[train] = classes[train]
    sizes = np.bincount(labels[labels >= 0])
    if graph.edge_type is None or sizes.sum() - sizes.max(initial=0) < _EVIDENCE:
        return []
    narrow, ends = _narrow_relations(graph, labels, len(sizes) + 1)
    if not len(ends):
        return []
    own, other, types = np.hstack([p[:, np.isin(p[1], ends)] for p in _links(graph, labels)])
    found = []
    for relation in narrow[np.bincount(types)[narrow] >= _NEARLY_ALL * sizes.sum()]:
        hubs = np.unique(other[types == relation])
        # Edges of any relation count, since a class node is linked to few others than its own.
        near = np.isin(other, hubs)
        counts = np.zeros((len(hubs), len(sizes)))
        np.add.at(counts, (hubs.searchsorted(other[near]), labels[own[near]]), 1)
        class_of, mine = counts.argmax(1), types == relation
        told = own[mine][class_of[hubs.searchsorted(other[mine])] == labels[own[mine]]]
        pure = counts.max(1).sum() >= 0.9 * counts.sum()
        if pure and len(np.unique(told)) >= _NEARLY_ALL * sizes.sum():
            found.append((graph.relation_names or [])[relation])
    return found


def _links(graph: Graph, labels: np.ndarray) -> Iterator[np.ndarray]:
    """In pieces: the labelled end of each edge, either way round, its other end and its type."""
    assert graph.edge_type is not None
    for rows in pieces.slices(len(graph.edge_type)):
        links = np.vstack([graph.edges[:, rows], graph.edge_type[rows]], dtype=np.int64)
        links = np.hstack([links, links[[1, 0, 2]]])
        yield links[:, labels[links[0]] >= 0]


def _narrow_relations(graph: Graph, labels: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Those that lead from labelled nodes to at most so many others, and those others."""
    size, pairs = graph.num_nodes, np.zeros(0, np.int64)
    wide = np.zeros(MAX_RELATIONS, bool)
    for _, other, types in _links(graph, labels):
        pairs = np.union1d(pairs, (types.astype(np.int64) * size + other)[~wide[types]])
        wide |= np.bincount(pairs // size, minlength=len(wide)) > most
        pairs = pairs[~wide[pairs // size]]
    return np.unique(pairs // size), np.unique(pairs % size)
