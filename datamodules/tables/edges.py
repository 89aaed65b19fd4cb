"""The edge table: which row is its header, and which columns are its endpoints and weight."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.table import Column, Table, as_mask, counted, folded, quoted
from datamodules.tables.values import Notation

_HEADER_WORD = re.compile(
    r"(^|[^a-z])(source|src|from|start|head|origin|sender|parent|follower|citing|caller|payer"
    r"|target|tgt|dst|dest|destination|to|end|tail|receiver|recipient|child|followee|followed"
    r"|cited|callee|payee|node|vertex|id|user|item|customer|account|person|name|friend)"
    r"(node)?(id)?($|[^a-z])"
)
_SAMPLE = 1000


@dataclass(frozen=True)
class EdgeColumns:
    """Names, or positions counted from 1. `None` is the default place, and no weight."""

    source: str | None = None
    destination: str | None = None
    weight: str | None = None


@dataclass(frozen=True)
class EdgeList:
    source: Column
    destination: Column
    weight: np.ndarray | None
    columns: EdgeColumns
    notes: list[str]


def edge_list(
    table: Table,
    wanted: EdgeColumns,
    remembered: EdgeColumns,
    header: bool | None,
    ids: pa.Array | None,
    notation: Notation,
) -> EdgeList:
    """`remembered` are a trained model's columns, and `ids` those of the node table."""
    if len(table.columns) < 2:
        raise UsageError(
            f"{table.origin} has one column, but an edge needs two. "
            "If its cells are separated in an unusual way, set --data.delimiter."
        )
    if table.names is None:
        table = _named(table, wanted, remembered, header, ids)
    if table.names is None:
        named, notes = False, ["  no header: the first row is an edge"]
    else:
        named, notes = True, []

    def locate(name: str, flag: str) -> int:
        if table.find(name) is None and name.isdecimal() and 0 < int(name) <= len(table.columns):
            return int(name) - 1
        if not named:
            raise UsageError(
                f"{table.origin} has no header, so it has no column {quoted(name)}. "
                f"Give {flag} a position from 1 to {len(table.columns)}."
            )
        return table.require(name, flag)

    ends = (remembered.source or "", remembered.destination or "")
    if all(name and (table.find(name) is not None if named else name.isdecimal()) for name in ends):
        wanted = replace(
            wanted,
            source=wanted.source or remembered.source,
            destination=wanted.destination or remembered.destination,
        )
    wanted = replace(wanted, weight=wanted.weight or remembered.weight)
    given = {
        role: locate(name, f"--data.{role}_column") for role, name in vars(wanted).items() if name
    }
    free = [index for index in range(len(table.columns)) if index not in given.values()]
    if table.names and table.names[0] == "" and len(table.columns) > 2 and 0 in free:
        free.remove(0)  # The index that pandas writes.
    for role in ("source", "destination"):
        if role not in given and free:
            given[role] = free.pop(0)
    if len(set(given.values())) < 2 + bool(wanted.weight):
        raise UsageError(
            f"The endpoints and the weight in {table.origin} need a column each. "
            "Check --data.source_column, --data.destination_column and --data.weight_column."
        )

    table = _without_comments(table, ids)
    if len(table) == 0:
        raise UsageError(f"{table.origin} is empty below its header. It needs at least one edge.")
    columns = {role: table.column(index) for role, index in given.items()}
    source, destination = (_endpoints(columns[role]) for role in ("source", "destination"))
    notes.append(f"  from column {quoted(source.name)} to column {quoted(destination.name)}")
    weight = None
    if "weight" in columns:
        weight = _weights(columns["weight"], notation)
        notes.append(f"  weighted by column {quoted(columns['weight'].name)}")
    if free:
        unused = ", ".join(quoted(table.column(index).name) for index in free[:10])
        notes.append(f"  not used: {unused} (--data.weight_column names a weight)")
    if ids is None and (tags := pc.sum(pc.starts_with(source.values, "#")).as_py()):
        notes.append(f"  kept {counted(tags, 'edge')} starting with '#'; comments start with '# '")
    names = EdgeColumns(**{role: column.name for role, column in columns.items()})
    return EdgeList(source, destination, weight, names, notes + table.skipped())


def _named(
    table: Table,
    wanted: EdgeColumns,
    remembered: EdgeColumns,
    header: bool | None,
    ids: pa.Array | None,
) -> Table:
    """The table with its header, if it has one."""
    for title in table.titles:
        if all(title[:2]) and _known(title[:2], table, ids).all():
            raise UsageError(
                f"{table.origin}: the edge {quoted(', '.join(title[:2]))} at the top has fewer "
                "cells than the rows below it. Give every row the same number."
            )
    if header is None and len(table) > 2:
        # A title with as many cells as the table, such as `Exported,2024-12-31`.
        above, below = table.row(0), table.row(1)
        if (
            _header_words(below[:2]) == 2
            and _header_words(above[:2]) < 2
            and not _known(above[:2] + below[:2], table, ids, start=2).any()
            and not _shaped_like_ids(below[:2], table, start=2)
        ):
            rest = table.keeping(np.arange(len(table)) > 0)
            table = replace(rest, titles=[*table.titles, above])
    if header is None:
        names = [*vars(wanted).values(), *vars(remembered).values()]
        expected = {folded(name) for name in names if name and not name.isdecimal()}
        header = bool(expected & set(map(folded, table.row(0)))) or _has_header(table, ids)
    return table.with_header() if header else table


def _has_header(table: Table, ids: pa.Array | None) -> bool:
    """Whether the first row names columns. A wrong guess would lose an edge or invent one."""
    first = table.row(0)
    pair = first[:2]
    if not pair[0]:
        return True
    known, words = _known(pair, table, ids), _header_words(pair)
    if known.all():
        return False
    if words == 2 and ids is not None:
        return True
    if _shaped_like_ids(pair, table) or all(map(_is_number, pair)):
        return False
    if words == 2 or known.any():
        return words == 2
    if words or ids is not None or {folded(cell) for cell in pair} in ({"u", "v"}, {"i", "j"}):
        return True
    for cell, column in zip(first, table.columns, strict=True):
        below = pc.match_substring_regex(column[1:_SAMPLE], r"\d")
        if pc.all(below).as_py() and not re.search(r"\d", cell):
            return True
        if _is_number(cell):
            return False
    if all(all(map(_is_number, table.row(row)[:2])) for row in range(1, min(len(table), 20))):
        return len(table) > 1
    raise UsageError(
        f"{table.origin}: the first row, {quoted(', '.join(first))}, could be a header or an "
        "edge. Set --data.edge_header to true or false."
    )


def _known(cells: list[str], table: Table, ids: pa.Array | None, start: int = 1) -> np.ndarray:
    """Whether each cell is in the node table or, without one, in the edges from `start` on."""
    places = [column[start:] for column in table.columns[:2]] if ids is None else [ids]
    return np.array([any(pc.index(place, cell).as_py() >= 0 for place in places) for cell in cells])


def _shaped_like_ids(cells: list[str], table: Table, start: int = 1) -> bool:
    """Whether a cell differs from the ids below it only in its digits."""
    below = [cell for column in table.columns[:2] for cell in column[start:_SAMPLE].to_pylist()]
    shapes = {re.sub(r"\d+", "0", cell) for cell in below if cell and re.search(r"\d", cell)}
    return any(re.sub(r"\d+", "0", cell) in shapes for cell in cells)


def _header_words(cells: list[str]) -> int:
    return sum(bool(_HEADER_WORD.search(cell.lower())) for cell in cells)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+", cell))


def _without_comments(table: Table, ids: pa.Array | None) -> Table:
    """Drop rows such as `#a,b` if the node table shows that no id starts with `#`."""
    first = table.columns[0]
    if ids is None or first.type != pa.string() or pc.any(pc.starts_with(ids, "#")).as_py():
        return table
    comment = as_mask(pc.starts_with(first, "#"))
    return replace(table.keeping(~comment), comments=table.comments + int(comment.sum()))


def _endpoints(column: Column) -> Column:
    column = replace(column, values=column.text)
    column.refuse(as_mask(column.values.is_null()), "is empty. Name a node, or remove the row.")
    return column


def _weights(column: Column, notation: Notation) -> np.ndarray:
    weight = notation.numbers(column)
    column.refuse(np.isnan(weight), "gives no weight. Fill it in, or remove the row.")
    column.refuse(weight < 0, "is a negative weight. Make it 0 or more, or remove the row.")
    return weight.astype(np.float32)
