"""The column of the edge table that says which links train, validate and test."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from datamodules.errors import UsageError
from datamodules.questions import ask
from datamodules.sources.table_graph.raw import RawGraph
from datamodules.tables import split_column
from datamodules.tables.files.table import Table, folded, quoted
from datamodules.tables.raw import RawTable


def column_of(options: Any, table: Table, features: Sequence[str], learnt: str | None) -> list[str]:
    """The one that the user named or, unless they chose another split, one that is there."""
    if not options.finds_links or (options.split != "column" and options._split_given):
        return []
    if name := options.split_column or learnt:
        if folded(name) in map(folded, table.names or table.row(0)) or table.numbered(name):
            return [name]
        if options.time_column and not options._split_given:
            raise UsageError(
                f"{table.origin} has no column {quoted(name)}. If that splits the nodes, and the "
                "links go by time, set --data.split time."
            )
    if name or options.fitted:
        return []
    # Below any header, and by position: only later is it known whether there is one.
    names = table.names or table.row(0)
    taken = [str(i + 1) for i, each in enumerate(names) if folded(each) in map(folded, features)]
    below = replace(table, names=[str(i + 1) for i in range(len(names))])
    below = below.within(slice(int(table.names is None), None))
    found = split_column.find(RawTable(table=below, notation=options.notation), taken)
    sizes = (getattr(options, size) != options.default(size) for size in ("val_size", "test_size"))
    if len(found) > 1 or (found and (options.time_column or options.split_index or any(sizes))):
        listed = " and in ".join(quoted(names[int(place) - 1]) for place in found)
        ask(
            f"A split is in column {listed}. Name the one to use with --data.split_column, or "
            f"choose another with --data.split {options.split}."
        )
    return found[:1]


def with_parts(raw: RawGraph) -> RawGraph:
    """Loading has read the column as the last of the edges' features."""
    table = raw.edges.table
    assert table is not None and table.names is not None
    column = table.column(len(table.columns) - 1)
    split, _ = split_column.split_from_column(column, None, raw.edges.notation)
    parts = np.full(len(table), -1, np.int8)
    parts[np.concatenate(split)] = np.repeat([0, 1, 2], list(map(len, split)))
    rest = replace(table, names=table.names[:-1], columns=table.columns[:-1])
    note = split_column.describe(split, f"of the edges, column {quoted(column.name)}", 0)
    edges = replace(raw.edges, table=rest if rest.columns else None)
    return replace(raw, edges=edges, edge_part=parts, notes=[*raw.notes, note])
