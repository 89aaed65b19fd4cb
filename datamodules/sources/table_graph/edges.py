"""The edge table: which columns are its endpoints, weight, time and features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.questions import ask
from datamodules.sources.table_graph.endpoints import likely_order
from datamodules.sources.table_graph.header import counts_its_columns, with_any_header
from datamodules.tables.columns.times import read_times, shown_time
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.spool import by_piece
from datamodules.tables.files.table import (
    Column,
    Table,
    among,
    as_mask,
    counted,
    matches,
    quoted,
    starting,
)

_SAMPLE = 1000
_TRIPLES = (("head", "relation", "tail"), ("subject", "predicate", "object"))
_SPREADSHEET_ERRORS = ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"]


@dataclass(frozen=True)
class EdgeColumns:
    """Names, or positions counted from 1. `None` is the default place, and no weight or time."""

    source: str | None = None
    destination: str | None = None
    weight: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class EdgeList:
    """The ends are text, or whole numbers if the table holds them so."""

    source: Column
    destination: Column
    weight: np.ndarray | None
    columns: EdgeColumns
    notes: list[str]
    unused: list[Column]
    bipartite: bool
    time: np.ndarray | None = None
    features: Sequence[Column] = ()
    dated: bool = False
    relation: Column | None = None


def edge_list(
    table: Table,
    wanted: EdgeColumns,
    remembered: EdgeColumns,
    header: bool | None,
    ids: pa.Array | None,
    notation: Notation,
    features: Sequence[str] = (),
    relation: str | None = None,
    if_empty: str | None = None,
) -> EdgeList:
    """`remembered` are a trained model's columns, and `ids` those of the node table.

    If a trained model's `features` are not all there, none is read: it may not need them.
    `if_empty` is `--data.unknown_nodes`, where that may drop the rows that lack an endpoint.
    """
    if len(table.columns) < 2:
        raise UsageError(
            f"{table.origin} has one column, but an edge needs two. "
            "If its cells are separated in an unusual way, set --data.delimiter."
        )
    if table.names is None:
        asked = [*vars(wanted).values(), *vars(remembered).values(), *features, relation]
        table = with_any_header(table, asked, header, ids)
    if table.names is None:
        named, notes = False, ["  no header: the first row is an edge"]
    else:
        named, notes = True, []
    if not named and header is None and counts_its_columns(table) and not remembered.source:
        doubt = "pandas writes such a header, so set --data.edge_header to true or false"
        if table.row(1)[0] in ("0", "1") and table.row(1) != table.row(0) and _has_zero(table, ids):
            notes[0] += f" ({doubt})"  # It is in order among the edges.
        else:
            first = quoted(",".join(table.row(0)))
            ask(f"{table.origin}: the first row, {first}, may be an edge. But {doubt}.")

    def locate(name: str, flag: str) -> int:
        if not named and table.numbered(name) is None:
            raise UsageError(
                f"{table.origin} has no header, so it has no column {quoted(name)}. "
                f"Give {flag} a position from 1 to {len(table.columns)}."
            )
        return table.locate(name, flag)

    wanted = replace(wanted, weight=wanted.weight or remembered.weight)
    if wanted.time and remembered.time and table.find(wanted.time) is None:
        # Only a split reads the times, so a trained model can predict from edges without any.
        wanted = wanted if table.numbered(wanted.time) is not None else replace(wanted, time=None)
    remembered = replace(remembered, time=None)
    roles = vars(wanted) | {"relation": relation}
    given = {role: locate(name, f"--data.{role}_column") for role, name in roles.items() if name}
    # An endpoint keeps its trained role wherever its name survives, even if the other's does not.
    for role, name in vars(remembered).items():
        if (
            role not in given
            and name
            and (table.find(name) is not None if named else name.isdecimal())
        ):
            index = locate(name, f"--data.{role}_column")
            if index not in given.values():
                given[role] = index
    free = [index for index in range(len(table.columns)) if index not in given.values()]
    ends = [given.get("source"), given.get("destination")]
    if None in ends:
        likely = likely_order(table, free, ends, ids)[: ends.count(None)]
        free = likely + [i for i in free if i not in likely and table.column(i).name]
    for role in ("source", "destination"):
        if role not in given and free:
            given[role] = free.pop(0)
    if len(set(given.values())) < 2 + bool(wanted.weight) + bool(wanted.time) + bool(relation):
        role = "relation" if relation else "time" if wanted.time else "weight"
        raise UsageError(
            f"The endpoints and the {role} in {table.origin} need a column each. "
            f"Check --data.source_column, --data.destination_column and --data.{role}_column."
        )

    if 0 in (given["source"], given["destination"]):
        table = _without_comments(table, ids)
    if if_empty == "drop":
        table = _with_both_ends(table, (given["source"], given["destination"]), notes)
    if len(table) == 0:
        raise UsageError(f"{table.origin} is empty below its header. It needs at least one edge.")
    columns = {role: table.column(index) for role, index in given.items()}
    source, destination = (_endpoints(columns[end], if_empty) for end in ("source", "destination"))
    notes.append(f"  from column {quoted(source.name)} to column {quoted(destination.name)}")
    weight = None
    if "weight" in columns:
        weight = _weights(columns["weight"], notation)
        notes.append(f"  weighted by column {quoted(columns['weight'].name)}")
    time, dated = None, False
    if "time" in columns:
        time, dated = read_times(columns["time"], notation)
        span = " to ".join(shown_time(end, dated) for end in (time.min(), time.max()))
        notes.append(f"  timed by column {quoted(columns['time'].name)}, from {span}")
    if (relations := columns.pop("relation", None)) is not None:
        relations = _relations(relations, notation)
        notes.append(f"  typed by column {quoted(relations.name)}")
    if remembered.source and any(table.find(n) is table.numbered(n) is None for n in features):
        features = ()
    chosen = [locate(name, "--data.edge_features") for name in features]
    _check_features(table, chosen, (given["source"], given["destination"]))
    if unused := [table.column(index) for index in free if index not in chosen]:
        shown = ", ".join(quoted(column.name) for column in unused[:10])
        flags = "--data.weight_column, --data.relation_column and --data.edge_features"
        notes.append(f"  not used: {shown} (see {flags})")
    if ids is None:
        notes += _comments_in_ids(source, destination)
    names = EdgeColumns(**{role: column.name for role, column in columns.items()})
    notes += table.skipped()
    inputs = [table.column(index) for index in chosen]
    more = time, inputs, dated, relations
    return EdgeList(source, destination, weight, names, notes, unused, table.bipartite, *more)


def relation_of_triples(table: Table) -> str | None:
    """The middle column's name, if the table is one of triples, as N-Triples are."""
    names = table.names or table.row(0)
    return names[1] if tuple(str(name).lower() for name in names) in _TRIPLES else None


def _has_zero(table: Table, ids: pa.Array | None) -> bool:
    """Whether `0` is a node, apart from the first row."""
    places = [column[1:] for column in table.columns[:2]] if ids is None else [ids]
    return any(among(place, ["0"]).any() for place in places)


def _check_features(table: Table, chosen: list[int], ends: tuple[int, int]) -> None:
    for index in chosen:
        name = quoted(table.column(index).name)
        if index in ends:
            raise UsageError(
                f"Column {name} of {table.origin} is an endpoint, so it cannot be an edge feature. "
                "Check --data.edge_features, --data.source_column and --data.destination_column."
            )
        if chosen.count(index) > 1:
            raise UsageError(f"--data.edge_features names the column {name} twice.")


def _without_comments(table: Table, ids: pa.Array | None) -> Table:
    """Drop rows such as `#a,b` and `%a,b` if the node table shows that no id starts so."""
    first = table.columns[0]
    if ids is None or first.type != pa.string():
        return table
    comment = np.zeros(len(table), bool)
    for mark in "#%":
        if not pc.any(pc.starts_with(ids, mark)).as_py():
            comment |= starting(first, mark)
    if comment.any():
        comment &= ~among(first, _SPREADSHEET_ERRORS)
    return replace(table.keeping(~comment), comments=table.comments + int(comment.sum()))


def _with_both_ends(table: Table, ends: tuple[int, int], notes: list[str]) -> Table:
    empty = np.logical_or(*(as_mask(_as_ids(table.column(end)).is_null()) for end in ends))
    if empty.all() or not empty.any():
        return table
    notes.append(f"  dropped {counted(int(empty.sum()), 'row')} with an empty endpoint")
    return table.keeping(~empty)


def _comments_in_ids(source: Column, destination: Column) -> list[str]:

    def ends_in_one(text: pa.ChunkedArray) -> np.ndarray:
        marked = as_mask(pc.match_substring(text, " #"))
        return matches(text, r" # |^\d+ +#") if marked.any() else marked

    if destination.values.type == pa.string():
        destination.refuse(
            by_piece(ends_in_one, destination.values),
            "seems to end in a comment. Give it a row of its own or, if it is part of the id, list "
            "the nodes in --data.nodes.",
        )
    if source.values.type != pa.string() or not (tags := int(starting(source.values, "#").sum())):
        return []
    return [f"  kept {counted(tags, 'edge')} starting with '#'; comments start with '# '"]


def _as_ids(column: Column) -> pa.ChunkedArray:
    return column.values if pa.types.is_integer(column.values.type) else column.text


def _endpoints(column: Column, if_empty: str | None) -> Column:
    column = replace(column, values=_as_ids(column))
    remedy = "set --data.unknown_nodes to drop" if if_empty == "error" else "remove the row"
    column.refuse(as_mask(column.values.is_null()), f"is empty. Name a node, or {remedy}.")
    column.refuse(
        matches(column.values[:_SAMPLE].cast(pa.string()), r"\s\{'"),
        "holds NetworkX attributes. Save nx.to_pandas_edgelist(graph) as CSV instead.",
    )
    return column


def _relations(column: Column, notation: Notation) -> Column:
    def named(text: pa.ChunkedArray) -> pa.ChunkedArray:
        few = pc.dictionary_encode(text.combine_chunks())
        labels = notation.labels(replace(column, values=pa.chunked_array([few.dictionary])))
        return pc.replace_substring(labels, "\N{NO-BREAK SPACE}", " ").take(few.indices)

    column = replace(column, values=by_piece(named, column.text))
    column.refuse(as_mask(column.values.is_null()), "is empty. Name a relation.")
    return column


def _weights(column: Column, notation: Notation) -> np.ndarray:
    weight = notation.numbers(column)
    column.refuse(np.isnan(weight), "gives no weight. Fill it in, or remove the row.")
    column.refuse(weight < 0, "is a negative weight. Make it 0 or more, or remove the row.")
    return weight.astype(np.float32)
