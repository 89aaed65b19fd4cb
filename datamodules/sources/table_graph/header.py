"""Whether an edge table's first row is a title, a header or an edge."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.sources.table_graph.endpoints import named_pairs
from datamodules.tables.columns.ids import plain
from datamodules.tables.files.table import UNNAMED, Table, among, folded, is_number, quoted, shape

_HEADER_WORD = re.compile(
    r"(?<![a-z])(source|src|from|start|head|origin|sender|parent|follower|citing|caller|payer"
    r"|target|tgt|dst|dest|destination|to|end|tail|receiver|recipient|child|followee|followed"
    r"|cited|callee|payee|node|vertex|id|user|item|customer|account|person|name|friend)"
    r"(?:[\W_]?node)?(?:[\W_]?id)?(?![a-z])"
)
_SAMPLE = 1000


def with_any_header(
    table: Table, names: list[str | None], header: bool | None, ids: pa.Array | None
) -> Table:
    """The table with its header, if it has one. `names` are the columns that are asked for."""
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
            rest = table.within(slice(1, None))
            table = replace(rest, titles=[*table.titles, above])
    if header is None and counts_its_columns(table) and _are_no_nodes(table, ids):
        # Columns keep their positions, which those numbers would shadow as names.
        return replace(table.keeping(~table.like_first_row()), titles=[*table.titles, table.row(0)])
    if header is None:
        expected = {folded(name) for name in names if name and not name.isdecimal()}
        header = bool(expected & set(map(folded, table.row(0)))) or _has_header(table, ids)
    return table.with_header() if header else table


def counts_its_columns(table: Table) -> bool:
    """Whether the first row is `0,1`, as pandas writes above columns without names."""
    return len(table) > 1 and table.row(0) == [str(place) for place in range(len(table.columns))]


def _are_no_nodes(table: Table, ids: pa.Array | None) -> bool:
    if ids is not None:
        return not _known(["0", "1"], table, ids).all()
    rest = table.keeping(~table.like_first_row())
    return len(rest) > 0 and not any(map(is_number, _ids_below(rest, start=0)))


def _has_header(table: Table, ids: pa.Array | None) -> bool:
    """Whether the first row names columns. A wrong guess would lose an edge or invent one."""
    first = table.row(0)
    pair = first[:2]
    if pair[0] in ("", UNNAMED):
        return True
    # Joined files repeat their header, which is no sign that its cells are nodes.
    repeats = table.like_first_row()
    repeats[0] = False
    table = table.keeping(~repeats)
    known = _known(pair, table, ids)
    if known.all():
        return False
    if _header_words(pair) == 2 and ids is not None and not known.any():
        return True
    if _shaped_like_ids(pair, table) or all(map(is_number, pair)):
        return False
    if named_pairs(first) and not known.any():
        return True
    if known.any():
        if not all(_HEADER_WORD.fullmatch(cell.lower()) for cell in pair):
            return False
        raise _undecided(table)
    # `user` says nothing about `user_alice` above a column of `user_bob`s.
    in_ids = _words(" ".join(_ids_below(table)))
    words = sum(bool(_words(cell) - in_ids) for cell in pair)
    bare = any(_HEADER_WORD.fullmatch(cell.lower()) for cell in pair)
    if words == 2 or bare or ids is not None:
        return True
    for cell, column in zip(first, table.columns, strict=True):
        below = pc.match_substring_regex(column[1:_SAMPLE], r"\d")
        if pc.all(below).as_py() and not re.search(r"\d", cell):
            return True
        if is_number(cell):
            return False
    if all(all(map(is_number, table.row(row)[:2])) for row in range(1, min(len(table), 20))):
        return len(table) > 1
    raise _undecided(table)


def _undecided(table: Table) -> UsageError:
    return UsageError(
        f"{table.origin}: the first row, {quoted(', '.join(table.row(0)))}, could be a header or "
        "an edge. Set --data.edge_header to true or false."
    )


def _known(cells: list[str], table: Table, ids: pa.Array | None, start: int = 1) -> np.ndarray:
    """Whether each cell is in the node table or, without one, in the edges from `start` on."""
    places = [column[start:] for column in table.columns[:2]]
    if ids is not None:
        places, cells = [plain(ids)], plain(pa.array(cells)).to_pylist()
    return np.array([any(among(place, [cell]).any() for place in places) for cell in cells])


def _shaped_like_ids(cells: list[str], table: Table, start: int = 1) -> bool:
    """Whether a cell differs from the ids below it only in its digits."""
    shapes = {shape(cell) for cell in _ids_below(table, start)}
    return any("0" in shape(cell) and shape(cell) in shapes for cell in cells)


def _ids_below(table: Table, start: int = 1) -> list[str]:
    columns = (column[start:_SAMPLE].drop_null().to_pylist() for column in table.columns[:2])
    return [cell for column in columns for cell in column]


def _words(text: str) -> set[str]:
    return set(_HEADER_WORD.findall(text.lower()))


def _header_words(cells: list[str]) -> int:
    return sum(bool(_words(cell)) for cell in cells)
