"""Reads each table of a schema, and resolves its ids, links and times."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from datamodules.sources.database.schema import Schema, TableSchema
from datamodules.tables.columns.ids import find_ids, node_ids
from datamodules.tables.columns.times import read_times, shown_time
from datamodules.tables.files.reader import read_table
from datamodules.tables.files.table import Column, Table, as_mask, counted, quoted
from datamodules.tables.raw import RawTable, with_rows


@dataclass(kw_only=True)
class Rows(RawTable):
    """One table.

    Attributes:
        links: For each column of links, the linked row of each row, or -1.
        times: Days since 1970 or plain numbers, with NaN where unknown. `None` without a time.
        own_times: Of rows that join two others, the times in their own column.
        strays: For each column of links, the share of its cells that name no row.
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
    found = {name: read_table_of(name, table) for name, table in schema.tables.items()}
    for rows in found.values():
        for column, other in rows.schema.links.items():
            _link(rows, column, found[other])
    return found


def read_table_of(name: str, schema: TableSchema) -> Rows:
    table = schema.source
    if not isinstance(table, Table):
        table = read_table(table, name, schema.dialect)
    rows = Rows(
        name=name, schema=schema, table=with_rows(table, schema.header), notation=schema.notation
    )
    if schema.id is not None:
        rows.ids = node_ids(rows.key(schema.id, "id"))
    if schema.time is not None:
        rows.times, rows.dates = read_times(
            rows.key(schema.time, "time"), schema.notation, gaps=True
        )
    return rows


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
        first, rows.strays[name] = int(missing.argmax()), missing.sum() / (~empty).sum()
        rows.warnings.append(
            f"{rows.name}.{name}: {counted(int(missing.sum()), 'link')} to a row that "
            f"{other.name} lacks, such as {quoted(cells[first])} in row {column.rows[first]}. "
            "Such rows are kept, without that link."
        )
