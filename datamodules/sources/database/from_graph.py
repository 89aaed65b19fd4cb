"""A graph's edge and node tables as linked tables, for a target on edges or nodes with a time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.sources.database.schema import Edges, Schema, TableSchema
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Table, quoted

EDGES, NODES = "edges", "nodes"
_ID, _ENDS, _TIME = "(id)", ("(source)", "(destination)"), "(time)"


def schema_of_graph(data: Any, found: Any, choice: Choice, notation: Notation) -> Schema:
    """`data` is a `TableGraph`, and `found` what it has read."""
    if data.tokens is not None:
        raise UsageError(
            "--data.tokens does not go with --data.edge_target or a time of nodes. Put the words "
            "in a node column, and name it in --data.text."
        )
    numbering = found.numbering
    if found.sides:
        ids = pc.replace_substring_regex(numbering.ids, "^[a-z]+:", "", max_replacements=1)
        first = found.sides[0].size
        kinds = {
            f"{side.kind}s": _with_ids(side.table, side.taken, own)
            for side, own in zip(found.sides, (ids[:first], ids[first:]), strict=True)
        }
    else:
        ids, kinds = numbering.ids, {NODES: _with_ids(found.nodes, found.taken, numbering.ids)}
    columns = {column.name: column.values for column in found.of_edges.columns}
    known = [*kinds.values(), Table("", list(columns), list(columns.values()), np.zeros(0))]
    for name in (*(choice.features or ()), *choice.ignore, *choice.categorical, *choice.text):
        if data.fitted is None and all(table.find(name) is None for table in known):
            raise UsageError(
                f"No node table has a column {quoted(name)}, nor is it an edge feature."
            )

    def described(table: Table, features: list[str] | None, **more: Any) -> TableSchema:
        def own(names: list[str]) -> list[str]:
            return [name for name in names if table.find(name) is not None]

        more |= {key: own(getattr(choice, key)) for key in ("ignore", "categorical", "text")}
        features = None if features is None else own(features)
        return TableSchema(table, notation=notation, features=features, **more)

    tables = {name: described(table, choice.features, id=_ID) for name, table in kinds.items()}
    if not data.edge_target:
        return _with_timed_nodes(data, found, tables)
    ends = {
        name: pa.chunked_array([ids.take(end)])
        for name, end in zip(_ENDS, numbering.edges, strict=True)
    }
    for name, values in (("(weight)", numbering.weight), (_TIME, found.edge_time)):
        if values is not None:
            columns[name] = pa.chunked_array([values])
    columns, names = ends | columns, list(kinds)
    origin, rows = "the edges", np.arange(numbering.edges.shape[1])
    for column in found.of_edges.columns[:1]:
        origin, rows = column.origin, column.rows
    tables[EDGES] = described(
        Table(origin, list(columns), list(columns.values()), rows),
        None,
        links={_ENDS[0]: names[0], _ENDS[1]: names[-1]},
        time=_TIME if _TIME in columns else None,
    )
    return Schema(tables)


def _with_timed_nodes(data: Any, found: Any, tables: dict[str, TableSchema]) -> Schema:
    if found.sides or found.of_edges.columns or found.numbering.weight is not None:
        raise UsageError(
            "A time of nodes does not go with two kinds of node, edge features or weights. "
            "Describe such tables in the schema of a Database."
        )
    if tables[NODES].source.find(data.time_column) is None:
        raise UsageError(
            f"With --data.target, --data.time_column must name a node column, and there is none "
            f"called {quoted(data.time_column)}. A time of edges goes with --data.edge_target, or "
            "with --data.task link or ranking."
        )
    nodes = replace(tables[NODES], time=data.time_column)
    return Schema({NODES: nodes}, (Edges(EDGES, NODES, NODES, found.numbering.edges),))


def _with_ids(table: Table | None, taken: dict[int, str], ids: pa.Array) -> Table:
    """The table's own column of ids lacks the nodes that only the edges name."""
    if table is None:
        return Table("the edges", [_ID], [pa.chunked_array([ids])], np.arange(len(ids)))
    others = [index for index in range(len(table.columns)) if index not in taken]
    names = [_ID, *(table.column(index).name for index in others)]
    columns = [pa.chunked_array([ids]), *(table.columns[index] for index in others)]
    return replace(table, names=names, columns=columns)
