"""A graph's tables as a database, for a target on edges or for nodes with a time."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from datamodules.errors import UsageError
from datamodules.sources.database.schema import Edges, Schema, TableSchema
from datamodules.sources.table_graph.raw import RawGraph
from datamodules.tables.columns.selection import Choice
from datamodules.tables.files.table import Table, quoted
from datamodules.tables.raw import RawTable

EDGES, NODES = "edges", "nodes"
ID, ENDS, TIME, WEIGHT = "(id)", ("(source)", "(destination)"), "(time)", "(weight)"


def check_names(raw: RawGraph, choice: Choice) -> None:
    for name in (*(choice.features or ()), *choice.ignore, *choice.categorical, *choice.text):
        if not (raw.nodes_have(name) or raw.edges.has(name)):
            raise UsageError(
                f"No node table has a column {quoted(name)}, nor is it an edge feature."
            )


def with_edges_as_rows(raw: RawGraph, choice: Choice) -> Schema:
    tables = _node_tables(raw, choice)
    return Schema(tables | {EDGES: _edge_table(raw, choice, list(tables))})


def with_timed_nodes(raw: RawGraph, choice: Choice, target: str, time: str | None) -> Schema:
    """`target` names the table whose rows are predicted."""
    tables = _node_tables(raw, choice)
    for name, table in tables.items():
        if table.source.find(time) is not None:
            tables[name] = replace(table, time=time)
    if tables[target].time is None:
        raise UsageError(
            f"With --data.target, --data.time_column must name a node column, and there is none "
            f"called {quoted(time)}. A time of edges goes with --data.edge_target, or "
            "with --data.task link or ranking."
        )
    names, ends = list(tables), raw.numbering.edges
    if raw.edges.table is not None or raw.numbering.weight is not None:
        return Schema(tables | {EDGES: replace(_edge_table(raw, choice, names), joins=True)})
    ends = ends - np.array([[kind.start] for kind in raw.kinds], ends.dtype) if raw.kinds else ends
    return Schema(tables, (Edges(EDGES, names[0], names[-1], ends),))


def _node_tables(raw: RawGraph, choice: Choice) -> dict[str, TableSchema]:
    kinds: dict[str, RawTable] = {f"{kind.name}s": kind for kind in raw.kinds}
    return {
        name: TableSchema(
            _with_ids(nodes),
            id=ID,
            static=True,
            notation=nodes.notation,
            choice=choice.only(nodes.has),
        )
        for name, nodes in (kinds or {NODES: raw.nodes}).items()
    }


def _edge_table(raw: RawGraph, choice: Choice, node_tables: list[str]) -> TableSchema:
    numbering = raw.numbering
    ids = pa.concat_arrays([kind.ids for kind in raw.kinds]) if raw.kinds else numbering.ids
    own = raw.edges.table or Table("the edges", [], [], np.arange(numbering.edges.shape[1]))
    columns = {
        name: pa.chunked_array([ids.take(end)])
        for name, end in zip(ENDS, numbering.edges, strict=True)
    }
    columns |= zip(own.names or (), own.columns, strict=True)
    for name, values in ((WEIGHT, numbering.weight), (TIME, raw.edge_time)):
        if values is not None:
            columns[name] = pa.chunked_array([values])
    return TableSchema(
        replace(own, names=list(columns), columns=list(columns.values())),
        time=TIME if TIME in columns else None,
        links={ENDS[0]: node_tables[0], ENDS[1]: node_tables[-1]},
        notation=raw.edges.notation,
        static=True,
        in_days=raw.edges_have_dates,
        labels=False,
        choice=replace(choice.only(raw.edges.has), features=None),
    )


def _with_ids(nodes: RawTable) -> Table:
    """The table's own column of ids lacks the nodes that only the edges name."""
    table = nodes.table or Table("the edges", [], [], np.arange(nodes.size))
    others = [index for index in range(len(table.columns)) if index not in nodes.taken]
    names = [ID, *(table.column(index).name for index in others)]
    columns = [pa.chunked_array([nodes.ids]), *(table.columns[index] for index in others)]
    return replace(table, names=names, columns=columns)
