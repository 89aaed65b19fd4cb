"""Which graph each node and edge of a `TableGraph` belongs to."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.sources.table_graph.edges import EdgeList
from datamodules.sources.table_graph.nodes import Numbering
from datamodules.tables.columns.ids import find_ids, node_ids, plain
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, Table, as_mask, quoted
from datamodules.tables.raw import RawTable

FLAG = "--data.graph_column"


@dataclass(kw_only=True)
class RawGraphs(RawTable):
    """The graphs in the order of their ids, with each node's graph and each table row's."""

    ids: pa.Array
    of_node: np.ndarray
    input_order: np.ndarray | None = None

    def checksum(self) -> str:
        """Of the table's cells, in the user's order."""
        assert self.table is not None and self.input_order is not None
        cells = (str(c.to_pylist()).encode() for c in self.table.taking(self.input_order).columns)
        return f"{zlib.crc32(b''.join(cells)):08x}"


@dataclass
class Membership:
    """Attributes:
    of_nodes, of_edges: The graph column of each table that has one.
    local: Whether each graph has its own node ids, which are then written GRAPH/ID.
    """

    of_nodes: Column | None
    of_edges: Column | None
    local: bool = False

    @classmethod
    def of(cls, name: str, edges: Table, nodes: Table | None) -> "Membership":
        if edges.names is None and replace(edges, names=edges.row(0)).find(name) is not None:
            edges = edges.with_header()
        in_edges = nodes is None or edges.find(name) is not None
        found = [
            table.column(table.require(name, FLAG)) if table else None
            for table in (nodes, edges if in_edges else None)
        ]
        for column in filter(None, found):
            column.refuse(as_mask(column.values.is_null()), "is empty. Name the row's graph.")
        return cls(found[0], found[1], local=nodes is None)

    def node_ids(self, column: Column) -> pa.Array:
        assert self.of_nodes is not None
        if len(pc.unique(column.text)) < len(column.values):
            if self.of_edges is None:
                raise UsageError(
                    f"{column.origin} repeats ids in column {quoted(column.name)}. If each graph "
                    f"numbers its own nodes, give the edges the column "
                    f"{quoted(self.of_nodes.name)} too. Otherwise check --data.id_column."
                )
            self.local, column = True, _within(self.of_nodes, column)
        return node_ids(column)

    def edges(self, edges: EdgeList) -> EdgeList:
        if not self.local:
            return edges
        assert self.of_edges is not None
        ends = [_within(self.of_edges, end) for end in (edges.source, edges.destination)]
        return replace(edges, source=ends[0], destination=ends[1])

    def graph_of_nodes(self, numbering: Numbering, edges: EdgeList) -> pa.Array:
        """Each node's graph id, by node number. It refuses an edge between two graphs."""
        listed = [] if self.of_nodes is None else [plain(self.of_nodes.text.combine_chunks())]
        if self.of_edges is not None:
            listed.append(plain(_beside(self.of_edges, edges.source)))
        coded = pc.dictionary_encode(pa.concat_arrays(listed))
        codes, names = coded.indices.to_numpy(), coded.dictionary
        rows = 0 if self.of_nodes is None else len(self.of_nodes.values)
        graph, (sources, destinations) = np.full(len(numbering.ids), -1), numbering.edges
        of_edges = None if self.of_edges is None else numbering.of_kept(codes[rows:])
        if of_edges is not None:
            graph[sources], graph[destinations] = of_edges, of_edges
        graph[numbering.input_order[:rows]] = codes[:rows]
        if (graph < 0).any():
            raise UsageError(
                f"The node {quoted(numbering.ids[int(graph.argmin())])} is in no graph, since the "
                "node table lacks it. Add it there, or set --data.unknown_nodes to drop."
            )
        sides = [graph[sources], graph[destinations], *([] if of_edges is None else [of_edges])]
        if (across := np.ptp(sides, axis=0) > 0).any():
            first, kept = int(across.argmax()), numbering.of_kept(edges.source.rows)
            assert kept is not None
            one, other = (quoted(names[code]) for code in np.unique([s[first] for s in sides])[:2])
            ends = " to ".join(quoted(numbering.ids[end]) for end in numbering.edges[:, first])
            more = f" (and {across.sum() - 1:,} more)" if across.sum() > 1 else ""
            raise UsageError(
                f"{edges.source.origin}, row {kept[first]}{more}: the edge from {ends} joins the "
                f"graphs {one} and {other}. An edge must stay within one graph. Check {FLAG}."
            )
        return names.take(graph)


def with_last(table: Table, name: str) -> Table:
    """The graph column often stands first, where an id or an edge's end is looked for."""
    named = table if table.names is not None else replace(table, names=table.row(0))
    if (index := named.find(name)) is None:
        return table
    table = table if table.names is not None else table.with_header()
    order = [*(place for place in range(len(table.columns)) if place != index), index]
    names = [(table.names or [])[place] for place in order]
    return replace(table, names=names, columns=[table.columns[place] for place in order])


def number_graphs(
    of_nodes: pa.Array, table: Table | None, name: str, notation: Notation
) -> RawGraphs:
    if table is None:
        ids = pc.unique(of_nodes).sort()
        return RawGraphs(table=None, ids=ids, of_node=find_ids(of_nodes, ids))
    index = table.find(name) or 0
    column = table.column(index)
    column.refuse(as_mask(column.values.is_null()), "is empty. Give the graph an id.")
    listed = column.text.combine_chunks()
    repeats = find_ids(listed, listed) != np.arange(len(listed))
    column.refuse(repeats, f"is the id of another row too. Name the ids' column {quoted(name)}.")
    order = pc.sort_indices(listed).to_numpy().astype(np.int64)
    ids = listed.take(order)
    if ((graphs := find_ids(of_nodes, ids)) < 0).any():
        raise UsageError(
            f"The graph {quoted(of_nodes[int(graphs.argmin())])} is not in column "
            f"{quoted(column.name)} of {table.origin}. Add it there. For new graphs without "
            "columns of their own, a trained model also takes --data.graphs null."
        )
    return RawGraphs(
        table=table.taking(order),
        notation=notation,
        taken={index: "id"},
        ids=ids,
        of_node=graphs,
        input_order=np.argsort(order),
    )


def _beside(graphs: Column, column: Column) -> pa.Array:
    """The graph of each of the column's rows, which may be fewer than the table's."""
    return graphs.text.take(np.searchsorted(graphs.rows, column.rows)).combine_chunks()


def _within(graphs: Column, ids: Column) -> Column:
    parts = plain(_beside(graphs, ids)), plain(ids.text.combine_chunks())
    return replace(ids, values=pa.chunked_array([pc.binary_join_element_wise(*parts, "/")]))
