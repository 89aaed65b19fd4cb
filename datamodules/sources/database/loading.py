"""The first stage of relational data: from a schema to tables with their links and times."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from datamodules.core.spec import Relation
from datamodules.errors import UsageError
from datamodules.relational.tables import BEFORE_ALL, Links
from datamodules.sources.database.order import Order
from datamodules.sources.database.relations import relate, visible_times
from datamodules.sources.database.rows import Rows, read_rows
from datamodules.sources.database.schema import Edges, Schema
from datamodules.sources.database.times import settle_times
from datamodules.tables.columns.times import read_times
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column

#: The value of `until` with which rows without a time see every other row.
ALL = "all"


@dataclass
class RawDatabase:
    """Attributes:
    target: The table whose rows are predicted.
    end: The time from which the other tables' rows are hidden.
    appear: When each row of each table appears, or NaN if it never does.
    links: Each relation's links.
    ranks: For each table, each row's place in an order that its file does not decide.
    cap: The time that any later link has been given in place of its own.
    """

    tables: dict[str, Rows]
    target: Rows
    end: float
    appear: dict[str, np.ndarray]
    relations: list[Relation]
    links: list[Links]
    ranks: dict[str, np.ndarray]
    order: Order | None
    edges: tuple[Edges, ...]
    cap: float = np.inf

    @property
    def timed(self) -> dict[str, str]:
        return _timed(self.tables)

    @property
    def dates(self) -> bool:
        return "dates" in self.timed.values()

    @property
    def latest(self) -> float:
        """The time of the last row that any other sees."""
        return max((x.times.max(initial=BEFORE_ALL) for x in self.links), default=BEFORE_ALL)

    def end_of(self, *names: str, until: float = np.inf) -> float:
        """Just after these tables' latest row up to `until`. A plain date lasts all day."""
        times = (self.tables[name].times for name in names)
        return end_after(each[each <= until] for each in times if each is not None)

    def is_daily(self, links: Links) -> bool:
        return self.dates and bool((np.floor(links.times) == links.times).all())

    def in_order(self, table: str, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self.ranks[table][rows])]

    def count_from(self, time: float) -> int:
        """How many rows of the other tables are from this time or later."""
        others = (rows for rows in self.tables.values() if rows is not self.target)
        return sum(int((rows.times >= time).sum()) for rows in others if rows.times is not None)


def end_after(tables: Iterable[np.ndarray]) -> float:
    """Just after the latest of some tables' times."""
    ends = (x.max() + (1.0 if (x % 1 == 0).all() else 1 / 86400) for x in tables if len(x))
    return float(max(ends, default=BEFORE_ALL))


def read_tables(schema: Schema, as_dates: bool = False) -> dict[str, Rows]:
    # Sorted, so that the order of the tables does not change training.
    tables = dict(sorted(read_rows(schema).items()))
    settle_times(tables, as_dates)
    return tables


def link(
    tables: dict[str, Rows], schema: Schema, target: str, until: str | None, order: Order | None
) -> RawDatabase:
    end = np.inf if until in (None, ALL) else time_of("--data.until", str(until), tables, schema)
    appear = {
        name: visible_times(rows, np.inf if name == target else end)
        for name, rows in tables.items()
    }
    relations, links = relate(tables, schema.edges, appear, end, order)
    ranks = order.ranks if order else {name: np.arange(rows.size) for name, rows in tables.items()}
    return RawDatabase(
        tables, tables[target], end, appear, relations, links, ranks, order, schema.edges
    )


def _timed(tables: dict[str, Rows]) -> dict[str, str]:
    timed = (rows for rows in tables.values() if rows.times is not None)
    return {rows.name: "dates" if rows.dates else "numbers" for rows in timed}


def time_of(flag: str, text: str, tables: dict[str, Rows], schema: Schema) -> float:
    """A flag's value on the scale of the tables' times."""
    kinds = set(_timed(tables).values()) or {"numbers" for e in schema.edges if e.times is not None}
    if not kinds:
        raise UsageError(f"{flag} needs a table with a `time`.")
    cell = Column("time", pa.chunked_array([[text]]), flag, np.ones(1, np.int64))
    try:
        (time,), dates = read_times(cell, Notation())
    except UsageError:
        time, dates = np.nan, True
    if np.isnan(time) or dates != ("dates" in kinds):
        wanted = "a date such as 2024-12-31" if "dates" in kinds else "a number, as the times are"
        raise UsageError(f"{flag} must be {wanted}, not {text!r}.")
    return float(time)
