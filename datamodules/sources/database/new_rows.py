"""A request's rows, read and linked as if they stood at the end of their tables' files."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.relational.growth import Inserted
from datamodules.sources.database.calendars import days_of
from datamodules.sources.database.loading import RawDatabase
from datamodules.sources.database.rows import Rows, unresolved
from datamodules.sources.database.schema import Edges
from datamodules.sources.database.times import take_linked_times
from datamodules.tables.columns.ids import node_ids
from datamodules.tables.columns.times import read_times
from datamodules.tables.encoder import TableEncoder
from datamodules.tables.files.table import Column, Table, as_mask, quoted
from datamodules.tables.id_index import IdIndex

# From 1970 to the year 10000.
_MAX_DAYS = 2_932_897


class Known:
    """What a new row needs to know of a table.

    Attributes:
        names: Its columns, without the keys that are made of several.
        links: The links that are columns. A question may have added others, as chains of those.
        needed: The places of the columns that a new row must have.
        last: The latest time, and then one with a time of day if there is any.
        dates: Whether the user writes its times as dates.
        grows: Whether the table only lists the ids that other tables name.
    """

    def __init__(self, rows: Rows, encoder: TableEncoder, raw: RawDatabase) -> None:
        self.rows, self._raw = rows, raw
        table, schema = rows.table, rows.schema
        self.names = (table.names or [])[: len(table.columns) - len(schema.composites)]
        self.links = {c: o for c, o in schema.links.items() if rows.has(c) or c.isdecimal()}
        keys = filter(None, (schema.id, schema.time, *self.links))
        names = [name for key in keys for name in schema.composites.get(key, [key])]
        names += [column.name for column in encoder.columns]
        self.needed = sorted({table.locate(name, "a new row") for name in names})
        times = np.zeros(0) if rows.times is None else rows.times[~np.isnan(rows.times)]
        self.last = np.append(times.max(), times[times % 1 > 0][:1]) if len(times) else times
        self.dates = rows.times is not None and (rows.dates or schema.in_days)
        self.grows = isinstance(schema.source, Table) and table.names == [schema.id]

    @cached_property
    def index(self) -> IdIndex:
        return IdIndex(self.rows.ids, self.rows.size)

    @cached_property
    def awaited(self) -> IdIndex:
        """The ids that it lacks, though other rows link to them."""
        chunks = []
        for other in self._raw.tables.values():
            for name in (c for c in other.strays if other.schema.links[c] == self.rows.name):
                chunks += other.key(name, "").text.filter(other.links[name] < 0).chunks
        return IdIndex(pa.chunked_array(chunks, pa.string()).unique().drop_null())

    def read(self, given: Table) -> Rows:
        """With their ids and their own times, and with the columns where the table has them."""
        old, schema, names = self.rows, self.rows.schema, self.names
        if missing := [names[n] for n in self.needed if given.find(names[n]) is None]:
            raise UsageError(
                f"The new rows of {old.name} need the column {', '.join(map(quoted, missing))}."
            )
        empty = pa.chunked_array([pa.nulls(len(given), pa.string())])
        columns = [empty if n is None else given.columns[n] for n in map(given.find, names)]
        origin, role = f"The new rows of {old.name}", old.table.role
        table = Table(origin, names, columns, given.rows, role=role, decimal=old.table.decimal)
        notation = replace(old.notation, habits=dict(old.notation.habits))  # Reading adds some.
        rows = unresolved(old.name, replace(schema, source=None, notation=notation), table)
        rows.first, rows.dates = old.size, old.dates
        if schema.id is not None:
            rows.ids = node_ids(column := rows.key(schema.id, "id"))
            ids = rows.ids.to_pylist()
            column.refuse(self.index.find(ids) >= 0, "is known already. Leave the row out.")
            column.refuse(
                self.awaited.find(ids) >= 0,
                "is an id that old rows link to. Add this row to the data, and load that again.",
            )
        if schema.time is not None:
            rows.times = self._times(rows.key(schema.time, "time"), rows)
        return rows

    def _times(self, column: Column, rows: Rows) -> np.ndarray:
        old, stamped = self.rows, len(self.last) > 1
        times, dates = read_times(column, rows.notation, stamped=stamped)
        if not dates:
            times = times * (old.schema.time_scale or 1)
            times, dates = (days_of(times, old.calendar), True) if old.calendar else (times, False)
        wanted = "date" if self.dates else "number"
        unlike = ~(abs(times) < (_MAX_DAYS if dates else np.inf)) | (dates != self.dates)
        column.refuse(unlike, f"is no {wanted}, as the others are.")
        # In a file, it would move every plain date to the end of its day.
        column.refuse((times % 1 > 0) & dates & (not stamped), "must be a date without a time.")
        return times


class NewRows:
    """Attributes:
    tables: The new rows of the tables that have any. Their links number them after the old.
    edges: The new links of each kind that has no table.
    whole: Every table, with the times and the links of both its old and its new rows.
    """

    def __init__(self, raw: RawDatabase, known: dict[str, Known], given: dict[str, Table]) -> None:
        self.raw, self.known = raw, known
        self.tables = {name: known[name].read(given[name]) for name in known if name in given}
        self.whole: dict[str, Any] = dict(raw.tables)
        edges = [(each, given[each.name]) for each in raw.edges if each.name in given]
        cells = [
            (rows, name, other, rows.key(name, f"link to {other}"))
            for rows in self.tables.values()
            for name, other in known[rows.name].links.items()
        ]
        for name in (name for name in known if known[name].grows and name not in given):
            self._grow(name, [column for _, _, other, column in cells if other == name])
        for rows, name, other, column in cells:
            text = rows.notation.text(column)
            rows.links[name] = self._linked(replace(column, values=text), other)
        self.edges = tuple(self._edges(*each) for each in edges)
        for name in self.tables:
            self._complete(name)
        for rows in self.tables.values():
            for chain in rows.schema.links.keys() - rows.links.keys():
                rows.links[chain] = self._follow(
                    rows.name, chain, np.arange(rows.size) + rows.first
                )
            links = {c: Inserted(x, rows.links[c]) for c, x in raw.tables[rows.name].links.items()}
            self.whole[rows.name].links = links

    def find(self, name: str, ids: list[str]) -> np.ndarray:
        """The old or new row of this table that has each id, or -1."""
        index, new = self.known[name].index, self.tables.get(name)
        if new is None:
            return index.find(ids)
        if new.ids is None:
            return IdIndex(None, new.first + new.size).find(ids)
        return index.find(ids, new.ids.to_pylist())

    def ids(self, name: str, rows: np.ndarray) -> pa.Array:
        """Those of some sorted rows."""
        old, new = self.raw.tables[name], rows[rows >= self.raw.tables[name].size]
        if old.ids is None:
            return pa.array(rows)
        later = [pc.take(self.tables[name].ids, new - old.size)] if len(new) else []
        return pa.concat_arrays([old.ids.take(rows[: len(rows) - len(new)]), *later])

    def _grow(self, name: str, columns: list[Column]) -> None:
        known = self.known[name]
        ids = [each for column in columns for each in column.text.drop_null().unique().to_pylist()]
        if new := sorted({ids[place] for place in np.flatnonzero(known.index.find(ids) < 0)}):
            cells, numbers = [pa.chunked_array([new])], np.arange(len(new)) + 1
            self.tables[name] = known.read(Table("", known.rows.table.names, cells, numbers))

    def _linked(self, column: Column, other: str) -> np.ndarray:
        filled, found = as_mask(column.text.is_valid()), np.full(len(column.rows), -1)
        found[filled] = self.find(other, column.text.drop_null().to_pylist())
        column.refuse(filled & (found < 0), f"is no id of {other}. Correct it, or add that row.")
        return found

    def _edges(self, old: Edges, table: Table) -> Edges:
        """The first two columns are the ends."""
        sides = enumerate((old.source, old.destination))
        return old._replace(ends=np.stack([self._linked(table.column(n), x) for n, x in sides]))

    def _complete(self, name: str) -> None:
        """Gives the new rows the times of those that they link to, which may be new too."""
        if (old := self.raw.tables[name]) is self.whole[name] and (rows := self.tables.get(name)):
            for column in rows.links if old.schema.joins else filter(None, [old.schema.time_from]):
                self._complete(old.schema.links[column])
            take_linked_times(rows, self.whole)
            times: Any = None if old.times is None else Inserted(old.times, rows.times)
            self.whole[name] = replace(old, times=times)

    def _follow(self, name: str, chain: str, rows: np.ndarray) -> np.ndarray:
        """Where a chain such as `order_id.customer_id` leads from these rows, or -1."""
        while chain:
            links, new = self.known[name].links, self.tables.get(name)
            column = next(each for each in links if f"{chain}.".startswith(f"{each}."))
            old: Any = self.raw.tables[name].links[column]
            rows = np.where(rows < 0, -1, (Inserted(old, new.links[column]) if new else old)[rows])
            name, chain = links[column], chain[len(column) + 1 :]
        return rows
