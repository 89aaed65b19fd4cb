"""Graphs with two kinds of node: the sources of edges, numbered first, and their destinations.

A source and a destination may have the same id, so `Graph.node_ids` has the kind before each.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.graph import Graph

KINDS = ("source", "destination")


def with_kind(ids: pa.Array, kind: str) -> pa.Array:
    return pc.utf8_replace_slice(ids, 0, 0, f"{kind}:")


def own_ids(graph: Graph) -> pa.Array:
    """Each node's id as the user writes it."""
    if graph.node_ids is None:
        return pa.array(np.arange(graph.num_nodes))
    if graph.num_sources is None:
        return graph.node_ids
    return pc.replace_substring_regex(graph.node_ids, "^[a-z]+:", "", max_replacements=1)


def node_kinds(graph: Graph) -> pa.Array:
    assert graph.num_sources is not None
    return pa.array(KINDS).take((np.arange(graph.num_nodes) >= graph.num_sources).astype(np.int8))


def end_ranges(graph: Graph) -> tuple[range, range]:
    """The nodes at which a link can start, and those at which it can end."""
    if graph.num_sources is None:
        return range(graph.num_nodes), range(graph.num_nodes)
    return range(graph.num_sources), range(graph.num_sources, graph.num_nodes)
