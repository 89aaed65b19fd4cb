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


def end_ranges(graph: Graph) -> tuple[range, range]:
    """The nodes at which a link can start, and those at which it can end."""
    if graph.num_sources is None:
        return range(graph.num_nodes), range(graph.num_nodes)
    return range(graph.num_sources), range(graph.num_sources, graph.num_nodes)


def kinds_of(graph: Graph) -> dict[str, range]:
    """As `Rows.kinds`."""
    if graph.node_type is not None and "widths" in graph.kinds:
        starts = graph.node_type.searchsorted(np.arange(len(graph.kinds["names"]) + 1)).tolist()
        return dict(zip(graph.kinds["names"], map(range, starts, starts[1:]), strict=True))
    return {} if graph.num_sources is None else dict(zip(KINDS, end_ranges(graph), strict=True))
