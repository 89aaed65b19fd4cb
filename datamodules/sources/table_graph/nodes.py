"""Numbers the nodes in the order of their ids, so that the order of rows changes nothing."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import kernels, pieces
from datamodules.errors import UsageError
from datamodules.questions import ask
from datamodules.sources.table_graph.edges import EdgeList
from datamodules.sources.table_graph.endpoints import refuse_second_header
from datamodules.tables.columns.codes import coded
from datamodules.tables.columns.ids import find_ids, is_unique, merge_spellings, share_among
from datamodules.tables.files.reader import connect, fetch
from datamodules.tables.files.table import (
    ROW_NUMBERS,
    Column,
    Table,
    among,
    counted,
    is_number,
    quoted,
)
from datamodules.tables.files.totals import TOTALS
from datamodules.tables.raw import NO_HEADER

UNKNOWN_NODES = ("error", "add", "drop")


@dataclass(frozen=True)
class Numbering:
    """Attributes:
    ids: Sorted, within each kind of node.
    input_order: The node number of each row of the node table, then of each added node.
    kept: Which rows of the edge table are among `edges`, if not all.
    added: How many nodes the node table lacks.
    """

    ids: pa.Array
    input_order: np.ndarray
    edges: np.ndarray
    weight: np.ndarray | None
    notes: list[str]
    kept: np.ndarray | None = None
    added: int = 0

    @cached_property
    def degrees(self) -> np.ndarray:
        """How many edges start at each node, and how many end there."""
        count = partial(kernels.tally, size=len(self.ids))
        return np.stack(list(pieces.in_order(count, map(kernels.frozen, self.edges))))

    def of_kept(self, values: np.ndarray | None) -> np.ndarray | None:
        """A value for each row of the edge table, as one for each of `edges`."""
        return values if values is None or self.kept is None else values[self.kept]

    def aligned(self, table: Table) -> Table:
        """The node table by node number."""
        row = np.argsort(self.input_order)
        return table.taking(np.where(row < len(table), row, -1))


def id_index(
    table: Table, wanted: str | None, remembered: str | None, edges: Table, repeats: bool = False
) -> int:
    """`repeats`: whether an id may stand in several rows, as in several graphs."""
    if wanted is not None:
        return table.locate(wanted, "--data.id_column")
    if (index := table.find(remembered)) is not None:
        return index
    for index, name in enumerate(table.names or []):
        if re.search(r":ID(\(.*\))?$", name):  # Neo4j's mark.
            return index
    # pandas writes its row numbers first, in a column without a name.
    usual = ["id", "node_id", "node"] if table.column(0).name == "" else []
    index = next((index for index in map(table.find, usual) if index is not None), None)
    if index is None and usual and _second_column_may_hold_the_ids(table):
        raise UsageError(
            f"{table.origin} starts with a column that has no name, and the ids could be those "
            f"numbers or column {quoted(table.column(1).name)}. Set --data.id_column to 1 or 2."
        )
    if index is not None:
        return index
    first = _share_of_ends(table, 0, edges)
    counts_rows = ROW_NUMBERS.fullmatch(table.column(0).name)
    likely = first > (0.9 if counts_rows else 0.5)
    if likely and (repeats or is_unique(table.columns[0])):
        rivals = [i for i in map(table.find, ("id", "node_id")) if i and not repeats]
        rivals = [i for i in rivals if not table.columns[i].equals(table.columns[0])]
        found = [0, *(i for i in rivals if _holds_ends(table, i, edges))]
    else:
        found = [i for i in range(1, len(table.columns)) if _holds_ends(table, i, edges, repeats)]
        found = [1] if counts_rows and 1 in found else found
    if len(found) > 1:
        one, other = (quoted(table.column(each).name) for each in found[:2])
        ask(
            f"{table.origin}: the edges' ids could be in column {one} or {other}. "
            "Set --data.id_column."
        )
    return found[0] if found else 0


def _holds_ends(table: Table, index: int, edges: Table, repeats: bool = False) -> bool:
    unique = repeats or is_unique(table.columns[index])
    return unique and _share_of_ends(table, index, edges) > 0.9


def _share_of_ends(table: Table, index: int, edges: Table) -> float:
    """How far two columns of the edges, or their only one, draw on this column."""
    if pa.types.is_nested(table.columns[index].type):
        return 0.0
    ids = table.column(index).text.drop_null().combine_chunks()
    shares: list[float] = []
    for side in range(len(edges.columns[:20])):
        if shares.count(1) < 2:  # Looking for other spellings of a cell takes a pass over the ids.
            shares.append(share_among(edges, side, ids))
    return sorted(shares)[-2:][0]


def _second_column_may_hold_the_ids(table: Table) -> bool:
    """If its values are not the row numbers' too, edges that use them are refused as unknown."""
    if len(table.columns) < 2 or pa.types.is_nested(table.columns[1].type):
        return False
    first, second = (table.column(index).text.combine_chunks() for index in (0, 1))
    distinct = len(pc.unique(second)) == len(second)
    return distinct and not first.equals(second) and among(second, first).mean() > 0.5


def _join(distinct: pa.Array, ids: pa.Array, origin: str) -> np.ndarray:
    """`positions` among unique ids, but quicker once they outgrow the CPU's cache."""
    found = coded([pa.chunked_array([each]) for each in (ids, distinct)], origin)[0][len(ids) :]
    return np.where(found < len(ids), found, -1)


def _sorting(ids: pa.Array) -> np.ndarray:
    """The order of the ids' bytes. DuckDB is several times as quick, once it has started."""
    if len(ids) <= pieces.ROWS:
        return pc.sort_indices(ids).to_numpy()
    with connect() as connection:
        connection.register("ids", pa.table({"id": ids, "place": np.arange(len(ids))}))
        return fetch(connection, "SELECT place FROM ids ORDER BY id", {})[0].to_numpy()


def _first_met(ends: np.ndarray, count: int) -> np.ndarray:
    """Where a reader first meets each of `count` numbers: row by row, not column by column."""
    met, sides = np.full(count, ends.size), len(ends)
    for rows in pieces.slices(ends.shape[1]):
        places = np.arange(sides * rows.start, sides * rows.stop)
        np.minimum.at(met, ends[:, rows].T.ravel(), places)
    return met


def _renumber(ends: np.ndarray, number: np.ndarray) -> None:
    def renumber(rows: slice) -> None:
        ends[:, rows] = number.take(ends[:, rows])

    pieces.each(renumber, pieces.slices(ends.shape[1]))


def number_nodes(
    edges: EdgeList, listed: pa.Array | None, origin: str, unknown_nodes: str, heading: str = ""
) -> Numbering:
    """`listed` are the ids of the node table `origin`. Without them, the edges list the nodes.

    `heading` is the cell above those ids, unless the user has said that it is a header.
    """
    ends = number_ends([edges.source, edges.destination], listed, origin, unknown_nodes, heading)
    return without_unknown(replace(ends, weight=edges.weight))


def without_unknown(numbering: Numbering) -> Numbering:
    """Drop the edges that have -1 at an end."""
    if numbering.edges.min() >= 0:
        return numbering
    keep = (numbering.edges[0] >= 0) & (numbering.edges[1] >= 0)
    if not keep.any():
        raise UsageError(
            "No edge joins two listed nodes. Check the node tables and --data.id_column, or set "
            "--data.unknown_nodes to add."
        )
    note = f"  dropped {counted(len(keep) - keep.sum(), 'edge')} to unknown nodes"
    fewer = replace(numbering, edges=pieces.kept(numbering.edges, keep), kept=keep)
    return replace(fewer, weight=fewer.of_kept(fewer.weight), notes=[*fewer.notes, note])


def number_ends(
    columns: list[Column],
    listed: pa.Array | None,
    origin: str,
    unknown_nodes: str,
    heading: str = "",
    flag: str = "--data.nodes",
) -> Numbering:
    """For columns that hold one kind of node. `edges` has a row for each, and -1 to drop."""
    source, count, sides = columns[0], len(columns[0].values), len(columns)
    codes, distinct = coded([column.values for column in columns], source.origin)
    ends = codes.reshape(sides, count)
    ids = pa.array([], pa.string()) if listed is None else listed
    # The node table's row for each distinct id, so that nothing but `ends` grows with the edges.
    rows = np.full(len(distinct), -1) if listed is None else _join(distinct, listed, origin)
    notes = []
    if listed is not None and (missed := rows < 0).any():
        others = distinct.filter(missed)
        rows[missed] = found = find_ids(others, listed)
        if (found >= 0).any():
            first = int((found >= 0).argmax())
            notes.append(
                f"  read ids such as {quoted(others[first])} as {quoted(ids[found[first]])}"
            )
        # Data frames number their columns, and joined edge files repeat a header.
        doubtful = is_number(heading) or among(others, [source.name]).any()
        if not doubtful and among(others, [heading]).any():
            raise UsageError(
                f"{origin}: {quoted(heading)} in the first row is a node in {source.origin}. "
                f"{NO_HEADER}."
            )

    if len(ids) and TOTALS.fullmatch(str(ids[-1])) and not (rows == len(ids) - 1).any():
        raise UsageError(
            f"The last row of {origin}, {quoted(ids[-1])}, looks like totals and has no edge. "
            "Remove it, or move it up if it is a node."
        )
    unknown = rows < 0
    if unknown.any() and (listed is None or unknown_nodes == "add"):
        added, merged, remarks = merge_spellings(distinct.filter(unknown), source.origin)
        codes, notes = np.arange(len(added)) if merged is None else merged, notes + remarks
        met = np.full(len(added), ends.size)
        np.minimum.at(met, codes, _first_met(ends, len(distinct))[unknown])
        order, start = np.argsort(met), len(ids)
        rows[unknown] = start + np.argsort(order)[codes]
        ids = pa.concat_arrays([ids, added.take(order)])
        if sides == 2:
            refuse_second_header(source, columns[1], ends, ids[start:], rows - start)
        if listed is not None:
            notes.append(f"  added {counted(len(added), 'node')} that {origin} lacks")
    elif unknown.any():
        unknown = unknown[ends]
        keep = ~unknown.any(0)
        if unknown_nodes == "error" or not keep.any():
            side = int(unknown[:, keep.argmin()].argmax())
            remedy = "Add it there, or set --data.unknown_nodes to add or drop."
            if not keep.any():
                remedy = (
                    f"No edge {'joins two' if sides == 2 else 'has one'} of its ids, such as "
                    f"{quoted(ids[0])}: check {flag} and --data.id_column, or set "
                    "--data.unknown_nodes to add."
                )
            columns[side].refuse(unknown[side], f"is not a node in {origin}. {remedy}")

    by_id = _sorting(ids)
    number = np.full(len(ids) + 1, -1, np.int32)  # The last entry serves the unknown.
    number[by_id] = np.arange(len(ids), dtype=np.int32)
    _renumber(ends, number[rows])
    lacking = 0 if listed is None else len(ids) - len(listed)
    return Numbering(
        ids.take(by_id), number[:-1].astype(np.int64), ends, None, notes, None, lacking
    )


def with_isolated(numbering: Numbering, ids: pa.Array) -> Numbering:
    """Also number those of `ids` that no edge mentions. The edges are changed in place."""
    extra = ids.filter(find_ids(ids, numbering.ids) < 0)
    if len(extra) == 0:
        return numbering
    joined = pa.concat_arrays([numbering.ids, extra])
    by_id = _sorting(joined)
    number = np.argsort(by_id)
    order = np.concatenate([number[numbering.input_order], number[len(numbering.ids) :]])
    _renumber(numbering.edges, number.astype(np.int32))
    return replace(numbering, ids=joined.take(by_id), input_order=order)
