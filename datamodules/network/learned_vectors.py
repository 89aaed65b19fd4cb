"""Gives each featureless node of a typed graph a feature of its own, whose weights are its vector.

A model records whose those features are, so it finds them by id in later data. A node that it has
never met has none, and is known by its edges alone.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from datamodules.core import drift, identities
from datamodules.core.graph import Graph
from datamodules.core.input_hashes import mixed, sketch
from datamodules.core.spec import GraphSpec, Vectors

#: Past this many, the nodes with the most edges get them.
MAX_VECTORS = 2**18
#: Nodes that have only numbers are taken for those of training if this share of its edges remains.
_SAME_EDGES = 0.25


def with_vectors(graph: Graph, fitted: GraphSpec | None, for_links: bool, all_new: bool) -> Graph:
    if not (fitted.vectors if fitted else graph.featureless is not None):
        return graph
    ids, count, warnings = graph.node_ids, graph.num_nodes, graph.warnings
    hashes = identities.of_numbers(np.arange(count)) if ids is None else identities.of_texts(ids)
    numbered = ids is None or "widths" in graph.kinds
    edges = mixed(3 * hashes[graph.edges[0]] + hashes[graph.edges[1]]) if numbered else hashes[:0]
    if fitted:
        vectors = fitted.vectors
    elif len(chosen := _chosen(graph, for_links)):
        record = identities.recorded(hashes[chosen])
        vectors = Vectors(count=len(chosen), ids=record, edges=sketch(edges)["least"])
    else:
        return graph
    nodes = np.flatnonzero(identities.among(vectors["ids"], hashes[None]))
    remaining = np.isin(np.array(vectors["edges"], np.uint64), edges >> np.uint64(11))
    if numbered and (all_new or remaining.sum() < _SAME_EDGES * len(remaining)):
        nodes = nodes[:0]
        warnings = [*warnings, "This is another graph, so its nodes have no learned vectors."]
    columns = identities.read(vectors["ids"]).searchsorted(hashes[nodes])
    entries = np.ones(len(nodes), np.float32), (nodes, columns)
    own = scipy.sparse.csr_array(entries, (count, vectors["count"]))
    sources = graph.feature_sources or [f"x{i}" for i in range(graph.features.shape[1])]
    note = f"Learned vectors: for {len(nodes):,} nodes that have no features"
    return replace(
        graph,
        features=scipy.sparse.hstack([scipy.sparse.csr_array(graph.features), own], "csr"),
        feature_sources=sources + ["learned vector"] * vectors["count"],
        summaries=drift.of_inputs(graph),
        vectors=vectors,
        notes=graph.notes and [*graph.notes, note],
        warnings=warnings,
    )


def _chosen(graph: Graph, for_links: bool) -> np.ndarray:
    """With one edge, a node's vector could only learn its neighbour's label by heart."""
    assert graph.featureless is not None
    degrees = np.bincount(graph.edges.ravel(), minlength=graph.num_nodes)
    nodes = np.flatnonzero(graph.featureless & (for_links | (degrees > 1)))
    return nodes[np.argsort(-degrees[nodes], kind="stable")[:MAX_VECTORS]]
