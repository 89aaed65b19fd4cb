"""Finds a relation that leads from each node to its class, as `memberOf` does to a group."""

import numpy as np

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
    own, other = np.hstack([graph.edges, graph.edges[::-1]])
    held = labels[own] >= 0
    own, other, types = own[held], other[held], np.tile(graph.edge_type, 2)[held]
    found = []
    for relation in np.flatnonzero(np.bincount(types) >= _NEARLY_ALL * sizes.sum()):
        hubs = np.unique(other[types == relation])
        if len(hubs) > len(sizes) + 1:
            continue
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
