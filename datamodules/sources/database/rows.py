"""Reads each table of a schema, and resolves its ids, links and times."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.sources.database.fetching import cache_key, fetch, file_of, located
from datamodules.sources.database.keys import joined
from datamodules.sources.database.schema import Schema, TableSchema
from datamodules.storage.addresses import SqlTable
from datamodules.storage.mapped import Arrays, cached_arrays
from datamodules.tables.columns.ids import find_ids, node_ids
from datamodules.tables.columns.times import read_times, shown_time
from datamodules.tables.files.table import Column, Table, as_mask, counted, folded, quoted
from datamodules.tables.raw import RawTable, with_rows

#: What resolving adds to a table, apart from its arrays.
_RESOLVED = ("taken", "dates", "strays", "notes", "warnings")


@dataclass(kw_only=True)
class Rows(RawTable):
    """One table.

    Attributes:
        links: For each column of links, the linked row of each row, or -1.
        times: Days since 1970 or plain numbers, with NaN where unknown. `None` without a time.
        own_times: Of rows that join two others, the times in their own column.
        strays: For each column of links, the share of its cells that name no row.
        stamp: Of a table from large files, text that changes with any of them or the schema.
        calendar: How the numbers in its column of times spell dates, if they do.
        first: The number of its first row, if these rows follow others.
    """

    name: str
    schema: TableSchema
    table: Table
    links: dict[str, np.ndarray] = field(default_factory=dict)
    times: np.ndarray | None = None
    dates: bool = True
    own_times: np.ndarray | None = None
    strays: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stamp: str | None = None
    calendar: str = ""
    first: int = 0

    def key(self, name: str, role: str) -> Column:
        """The column of an id, a link or a time. One column may be several of those."""
        index = self.table.locate(name, f"its {role}")
        self.taken.setdefault(index, role)
        return self.table.column(index)

    def describe(self) -> Iterator[str]:
        span = ""
        if self.times is not None and not np.isnan(self.times).all():
            first, last = (shown_time(f(self.times), self.dates) for f in (np.nanmin, np.nanmax))
            span = f", {first} to {last}"
        count = counted(len(self.table), "row")
        yield f"Table {self.name}: {count}{span}, from {self.table.origin}"
        yield from (*self.table.skipped(), *self.notes)

    def roles(self) -> Iterator[str]:
        """The id, the time and the links, with their faults."""
        yield from (f"  {quoted(self.table.column(i).name)}: {r}" for i, r in self.taken.items())
        yield from (f"  {warning}" for warning in self.warnings)


def read_rows(schema: Schema) -> dict[str, Rows]:
    """With the times of their own columns only. `times.settle_times` does the rest."""
    stamp = _stamp(schema)
    tables = fetch({name: (each.source, each.dialect) for name, each in schema.tables.items()})
    found = {name: unresolved(name, each, tables[name]) for name, each in schema.tables.items()}
    stored = cached_arrays(stamp, lambda: _resolved(found))
    parts = iter(stored.parts)
    for rows, (values, habits) in zip(found.values(), stored.plain, strict=True):
        vars(rows).update(values, stamp=stamp)
        rows.notation.habits.update(habits)
        rows.links = {column: next(parts) for column in rows.schema.links}
        rows.times = None if rows.schema.time is None else next(parts)
        if rows.schema.id is not None:
            ids = next(parts)
            rows.ids = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
    return found


def _stamp(schema: Schema) -> str | None:
    if not (key := cache_key(each.source for each in schema.tables.values())):
        return None
    said = []
    for name, each in schema.tables.items():
        notation = replace(each.notation, habits=_habits(name, each))
        said.append((name, replace(each, source=located(each.source), notation=notation)))
    return f"rows {key} {said}"


def _habits(name: str, schema: TableSchema) -> dict[str, str]:
    """Those of its column of times."""
    column = f"{name}.{folded(schema.time or '')}"
    return {k: v for k, v in schema.notation.habits.items() if k in (column, f"{column} century")}


def _resolved(found: dict[str, Rows]) -> Arrays:
    for rows in found.values():
        _read_id_and_time(rows)
    parts, plain = [], []
    for rows in found.values():
        for column, other in rows.schema.links.items():
            _link(rows, column, found[other])
        for name, columns in rows.schema.composites.items():
            for column in columns:
                rows.key(column, f"part of {name}")
        parts += [each for each in (*rows.links.values(), rows.times, rows.ids) if each is not None]
        plain.append(({key: vars(rows)[key] for key in _RESOLVED}, _habits(rows.name, rows.schema)))
    return Arrays(parts, plain)


def read_table_of(name: str, schema: TableSchema) -> Rows:
    rows = unresolved(name, schema, fetch({name: (schema.source, schema.dialect)})[name])
    _read_id_and_time(rows)
    return rows


def unresolved(name: str, schema: TableSchema, table: Table) -> Rows:
    if table.names is not None and len(table) == 0:
        raise UsageError(f"{table.origin} is empty. It needs at least one row.")
    table = with_rows(table, schema.header)
    if schema.id and isinstance(schema.source, SqlTable) and not file_of(schema.source):
        # A server keeps its rows in no order, and moves them as they are updated.
        names = schema.composites.get(schema.id, [schema.id])
        ids = pa.table({n: table.columns[table.locate(n, "its id")] for n in names})
        table = table.taking(pc.sort_indices(ids, [(n, "ascending") for n in names]).to_numpy())
    for key, columns in schema.composites.items():
        cells = joined(table, columns, schema.notation)
        table = replace(table, names=[*(table.names or ()), key], columns=[*table.columns, cells])
    return Rows(name=name, schema=schema, table=table, notation=schema.notation)


def _read_id_and_time(rows: Rows) -> None:
    if rows.schema.id is not None:
        rows.ids = node_ids(rows.key(rows.schema.id, "id"))
    if rows.schema.time is not None:
        column = rows.key(rows.schema.time, "time")
        rows.times, rows.dates = read_times(column, rows.notation, gaps=True)


def _link(rows: Rows, name: str, other: Rows) -> None:
    column = rows.key(name, f"link to {other.name}")
    cells = rows.notation.text(column)
    rows.links[name] = found = find_ids(cells, other.ids)
    empty = as_mask(cells.is_null())
    if empty.any():
        rows.notes.append(f"  {quoted(name)} is empty in {counted(int(empty.sum()), 'row')}")
    if (missing := (found < 0) & ~empty).any():
        if (found < 0).all():
            column.refuse(missing, f"is no id of {other.name}. Check the link, and that `id`.")
        first, rows.strays[name] = int(missing.argmax()), float(missing.sum() / (~empty).sum())
        rows.warnings.append(
            f"{rows.name}.{name}: {counted(int(missing.sum()), 'link')} to a row that "
            f"{other.name} lacks, such as {quoted(cells[first])} in row {column.rows[first]}. "
            "Such rows are kept, without that link."
        )
