"""Tables with two kinds of node. Each kind has its own ids, node table and features."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError, did_you_mean
from datamodules.network.bipartite import KINDS, with_kind
from datamodules.sources.table_graph.edges import EdgeList
from datamodules.sources.table_graph.nodes import (
    Numbering,
    id_index,
    number_ends,
    without_unknown,
)
from datamodules.tables.columns.ids import find_ids, node_ids
from datamodules.tables.columns.tokens import Tokens
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.limits import check_ids, text_bytes
from datamodules.tables.files.table import Table, folded, quoted
from datamodules.tables.raw import RawTable

FLAGS = ("--data.nodes", "--data.destination_nodes")


@dataclass(kw_only=True)
class NodeKind(RawTable):
    """One kind of node, numbered from 0.

    Attributes:
        start: The number of its first node in the whole graph.
        input_order: The number of each of the user's rows.
    """

    ids: pa.Array
    name: str
    start: int
    input_order: np.ndarray

    def padded(self, num_nodes: int) -> Table | None:
        """The table by the whole graph's numbers, with empty rows for the other kind."""
        rows = np.full(num_nodes, -1)
        rows[self.start : self.start + self.size] = np.arange(self.size)
        return self.table and self.table.taking(rows)


def number_kinds(
    edges: EdgeList,
    tables: list[Table | None],
    id_column: str | None,
    remembered: list[str | None],
    unknown_nodes: str,
    notation: Notation,
) -> tuple[Numbering, list[NodeKind]]:
    """`remembered` are the names of a trained model's id columns."""
    ends, kinds, numberings, start = (edges.source, edges.destination), [], [], 0
    if id_column and not id_column.isdecimal():
        require_in_any(tables, id_column, "--data.id_column")
    for place, (end, table) in enumerate(zip(ends, tables, strict=True)):
        ids, taken = None, {}
        if table is not None:
            own = id_column and (id_column.isdecimal() or table.find(id_column) is not None)
            used, known = (
                Table("", [""], [end.values], end.rows),
                remembered[place] or _named(end.name),
            )
            index = id_index(table, id_column if own else None, known, used)
            name, other = table.column(index).name, ends[1 - place].name
            if _named(other) and folded(name) == folded(other) != folded(end.name):
                raise UsageError(
                    f"{table.origin} lists the ids {quoted(name)}, which are the edges' "
                    f"{KINDS[1 - place]}s. Pass it as {FLAGS[1 - place]}, or set "
                    "--data.source_column and --data.destination_column."
                )
            ids, taken[index] = node_ids(table.column(index)), "id"
        origin = table.origin if table else ""
        numbering = number_ends([end], ids, origin, unknown_nodes, flag=FLAGS[place])
        kind = NodeKind(
            table=table and numbering.aligned(table),
            notation=notation,
            taken=taken,
            ids=numbering.ids,
            name=KINDS[place],
            start=start,
            input_order=numbering.input_order,
        )
        kinds.append(kind)
        numberings.append(numbering)
        start += kind.size
    numbers = np.concatenate([numbering.edges for numbering in numberings])
    np.add(numbers[1], kinds[1].start, out=numbers[1], where=numbers[1] >= 0)
    sizes = (text_bytes(kind.ids) + kind.size * (len(kind.name) + 1) for kind in kinds)
    check_ids(edges.source.origin, sum(sizes))
    whole = Numbering(
        pa.concat_arrays([with_kind(kind.ids, kind.name) for kind in kinds]),
        np.concatenate([kind.input_order + kind.start for kind in kinds]),
        numbers,
        edges.weight,
        [note for numbering in numberings for note in numbering.notes],
    )
    del numbering, numberings
    return without_unknown(whole), kinds


def _named(column: str) -> str | None:
    """Columns without a header are called by their positions, which say nothing of the ids."""
    return None if column.isdecimal() else column


def describe_kinds(kinds: list[NodeKind]) -> list[str]:
    parts = [
        f"{kind.size:,} {kind.name}s" + (f" from {kind.table.origin}" if kind.table else "")
        for kind in kinds
    ]
    skipped = [note for kind in kinds if kind.table for note in kind.table.skipped()]
    return [f"Nodes: {sum(kind.size for kind in kinds):,}, {' and '.join(parts)}", *skipped]


def kind_with(kinds: list[NodeKind], columns: list[str], flag: str) -> NodeKind:
    """The one kind of node whose table holds these columns."""
    for name in columns:
        require_in_any([kind.table for kind in kinds], name, flag)
    holders = [kind for kind in kinds if any(map(kind.has, columns))]
    if len(holders) > 1:
        raise UsageError(
            f"{flag} must name columns of one kind of node, but both {FLAGS[0]} and {FLAGS[1]} "
            f"have {' or '.join(map(quoted, columns))}. Rename the column in one table, or train "
            "a model for each kind."
        )
    return holders[0]


def require_in_any(tables: list[Table | None], name: str, flag: str) -> None:
    given = [table for table in tables if table is not None]
    if not given:
        raise UsageError(f"{flag} needs a node table. Pass {' or '.join(FLAGS)}.")
    if all(table.find(name) is None for table in given):
        known = [column for table in given for column in table.names or ()]
        origins = " or ".join(table.origin for table in given)
        remedy = did_you_mean(name, known)
        raise UsageError(f"There is no column {quoted(name)} for {flag} in {origins}. {remedy}")


def with_kinds(tokens: Tokens, kinds: list[NodeKind]) -> Tokens:
    """Each id with its kind before it, which the user must write if both kinds have that id."""
    of_source, of_destination = (find_ids(tokens.ids, kind.ids) for kind in kinds)
    if (both := (of_source >= 0) & (of_destination >= 0)).any():
        shared = tokens.ids[int(both.argmax())]
        raise UsageError(
            f"{tokens.origin} has the id {quoted(shared)}, which is both a source and a "
            f"destination. In --data.tokens, write it as source:{shared} or destination:{shared}."
        )
    ids = tokens.ids
    for kind, found in zip(kinds, (of_source, of_destination), strict=True):
        ids = pc.coalesce(with_kind(kind.ids.take(pa.array(found, mask=found < 0)), kind.name), ids)
    return replace(tokens, ids=ids)
