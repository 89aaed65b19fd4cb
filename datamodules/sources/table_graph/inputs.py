"""The edge table and the node table, from two sources or from one that holds both."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.sources.table_graph.endpoints import named_pairs
from datamodules.tables.files.formats import (
    MATRICES,
    NETWORKS,
    format_suffix,
    read_matrix,
    read_network,
)
from datamodules.tables.files.networkx_graphs import frames_from_networkx
from datamodules.tables.files.reader import Dialect, existing_file, read_table
from datamodules.tables.files.table import Table, among, as_mask, is_number, matches, quoted

_SAMPLE = 1000
_MIN_ITEMS = 4
_ZERO = r"^0+([.,]0*)?$"
_ZERO_OR_ONE = r"^[01](\.0*(e\+00)?)?$"


def read_tables(
    edges: Any, nodes: Any, dialect: Dialect, bipartite: bool = False
) -> tuple[Table, Table | None, list[str]]:
    """The two tables, and warnings. A given node table replaces any that `edges` holds."""
    path, own = None, None
    if isinstance(edges, str | os.PathLike):
        path = existing_file(edges, "--data.edges")
    suffix = format_suffix(path) if path else ""
    if path and suffix in NETWORKS:
        edges = read_network(path, dialect.encoding)
    if path and suffix in MATRICES:
        edges, own = read_matrix(path)
    elif hasattr(edges, "is_multigraph"):
        edges, own = frames_from_networkx(edges)
    if path and own is not None and len(edges) == 0:
        raise UsageError(f"{path} has no edges. It needs at least one.")

    node_table = None if nodes is None else _node_table(nodes, dialect)
    edge_table = read_table(edges, "edges", dialect)
    own_table = None if own is None else read_table(own, "nodes", dialect)
    if path and own_table:
        edge_table, own_table = (replace(t, origin=str(path)) for t in (edge_table, own_table))
    elif edge_table.names is None and {"_id", "_labels", "_start", "_end"} <= {*edge_table.row(0)}:
        edge_table, own_table = _apart(edge_table.with_header())
    elif own is None and (matrix := _as_matrix(edge_table, bipartite)) is not None:
        edge_table, own_table = _entries(matrix)
        own_table = None if bipartite else own_table
    if node_table is None:
        return edge_table, own_table, []
    if _laid_out_with_spaces(node_table, edge_table):
        node_table = _node_table(nodes, replace(dialect, delimiter=" "))
    if own_table and suffix in MATRICES:
        _check_numbering(node_table, own_table, MATRICES[suffix][1])
    names = node_table.names or node_table.row(0)
    own_names = (own_table and own_table.names) or []
    if lost := ", ".join(quoted(name) for name in own_names[1:] if name not in names):
        return (
            edge_table,
            node_table,
            [f"--data.nodes replaces the graph's own {lost}, which are not used."],
        )
    return edge_table, node_table, []


def read_bipartite_tables(
    edges: Any, nodes: Any, destinations: Any, dialect: Dialect
) -> tuple[Table, list[Table | None]]:
    """The edge table, and any node table of its sources and of its destinations."""
    edge_table, own, _ = read_tables(edges, None, dialect, bipartite=True)
    if own is not None:
        raise UsageError(
            f"{edge_table.origin} is a whole graph, whose nodes share one set of ids. "
            "--data.bipartite needs an edge table with a column for each kind of node."
        )
    tables: list[Table | None] = []
    for source, role in ((nodes, "nodes"), (destinations, "destination_nodes")):
        table = None if source is None else _node_table(source, dialect, role)
        if table is not None and _laid_out_with_spaces(table, edge_table):
            table = _node_table(source, replace(dialect, delimiter=" "), role)
        tables.append(table)
    return edge_table, tables


def _apart(table: Table) -> tuple[Table, Table]:
    """Neo4j's export of a whole graph has the nodes on the left and the edges on the right."""
    start = table.require("_start", "the edges")
    is_edge = as_mask(table.columns[start].is_valid())
    edges, nodes = (
        replace(table, names=(table.names or [])[side], columns=table.columns[side]).keeping(rows)
        for side, rows in ((slice(start, None), is_edge), (slice(start), ~is_edge))
    )
    return edges, nodes


def _as_matrix(table: Table, bipartite: bool) -> Table | None:
    """With its header, if that names nodes, as in a matrix of Gephi, R or `pandas.crosstab`."""
    if len(table.columns) < 3 or any(pa.types.is_nested(each.type) for each in table.columns):
        return None
    corner, *names = table.names or table.row(0)
    _refuse_bare_matrix(table)
    if is_number(corner):
        return None
    head = table.taking(np.arange(table.names is None, min(len(table), _SAMPLE)))
    rows = head.column(0).text
    square = len(table) - (table.names is None) == len(names) and (
        sorted(names)
        == sorted(table.column(0).text[table.names is None :].fill_null("").to_pylist())
    )
    if not square:
        if (
            len(names) < _MIN_ITEMS
            or named_pairs([corner, *names])
            or len(pc.unique(rows)) < len(rows)
        ):
            return None
        cells = [head.column(index).text.fill_null("0") for index in range(1, len(names) + 1)]
        sparse = matches(cells[0], _ZERO).mean() > 0.3
        if not (sparse or all(map(is_number, names))) or not all(
            matches(c, r"^[\d.,]+$").all() for c in cells
        ):
            return None
        if not bipartite:
            raise UsageError(
                f"{table.origin} is a matrix whose rows and columns are different nodes, such as "
                "users and items. Set --data.bipartite true."
            )
    return table if table.names else table.with_header()


def _refuse_bare_matrix(table: Table) -> None:
    names = table.columns[1:]
    if table.names or len(table) - len(names) not in (1, 2):
        return
    if len(names) > 2 and all(matches(side[1:], _ZERO_OR_ONE).all() for side in table.columns):
        raise UsageError(
            f"{table.origin} looks like an adjacency matrix. Name its rows and columns, leaving "
            "the corner empty, or save it with scipy.io.mmwrite."
        )


def _entries(matrix: Table) -> tuple[Table, Table]:
    """An edge from row to column for each cell that is neither empty nor 0, and the nodes."""
    ids, *columns = (matrix.column(i).text.combine_chunks() for i in range(len(matrix.columns)))
    cells = pa.concat_arrays(columns)
    filled = np.flatnonzero(as_mask(cells.is_valid()) & ~matches(cells, _ZERO))
    column, row = np.divmod(filled, len(ids))
    targets = pa.array((matrix.names or [])[1:]).take(column)
    edges = pa.table({"source": ids.take(row), "target": targets, "weight": cells.take(filled)})
    return (
        Table(matrix.origin, edges.column_names, edges.columns, matrix.rows[row]),
        replace(matrix, names=["node"], columns=matrix.columns[:1]),
    )


def _node_table(source: Any, dialect: Dialect, role: str = "nodes") -> Table:
    if isinstance(source, str | os.PathLike):
        path = existing_file(source, f"--data.{role}")
        if format_suffix(path) in NETWORKS | MATRICES:
            raise UsageError(f"{path} is no table of nodes. Give a whole graph as --data.edges.")
    return read_table(source, role, dialect)


def _laid_out_with_spaces(nodes: Table, edges: Table) -> bool:
    """A single column with spaces in it is several, unless the edges show that ids hold them."""
    if nodes.names is not None or len(nodes.columns) > 1:
        return False
    lines = nodes.columns[0]
    ends = [column[:_SAMPLE] for column in edges.columns if column.type == pa.string()]
    spaced = matches(lines, r"\s").mean() > 0.5
    return bool(spaced) and not any(among(end, lines).any() for end in ends)


def _check_numbering(nodes: Table, rows: Table, first: int) -> None:
    """Ids that are all one off would give each node its neighbour's label."""
    last = first + len(rows) - 1
    beyond, lacking = (str(last + 1), str(first)) if first == 0 else ("0", str(last))
    ids = nodes.column(0).text
    if among(ids, [beyond]).any() and not among(ids, [lacking]).any():
        raise UsageError(
            f"{rows.origin} numbers its nodes from {first} to {last}, but {nodes.origin} has "
            f"{beyond} and lacks {lacking}. Number the nodes there from {first}."
        )
