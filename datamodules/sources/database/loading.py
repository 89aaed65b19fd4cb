"""The first stage of relational data: from a schema to tables with their links and times."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from datamodules.core.spec import Relation
from datamodules.errors import UsageError
from datamodules.relational.tables import BEFORE_ALL, Links
from datamodules.sources.database.relations import relate, visible_times
from datamodules.sources.database.rows import Rows, read_rows
from datamodules.sources.database.schema import Schema
from datamodules.tables.columns.times import read_times
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column


@dataclass
class RawDatabase:
    """Attributes:
    target: The table whose rows are predicted.
    end: The time from which the other tables' rows are hidden.
    appear: When each row of each table appears, or NaN if it never does.
    links: Each relation's links.
    """

    tables: dict[str, Rows]
    target: Rows
    end: float
    appear: dict[str, np.ndarray]
    relations: list[Relation]
    links: list[Links]
    warnings: tuple[str, ...]

    @property
    def timed(self) -> dict[str, str]:
        return _timed(self.tables)

    def horizons(self) -> np.ndarray:
        """For each row to predict, the time that it sees up to."""
        if self.target.times is not None:
            return np.nan_to_num(self.target.times, nan=BEFORE_ALL)
        latest = max((x.times.max(initial=BEFORE_ALL) for x in self.links), default=BEFORE_ALL)
        now = self.end if self.end < np.inf else np.nextafter(latest, np.inf)
        return np.full(self.target.size, now)


def load(schema: Schema, target: str, until: str | None) -> RawDatabase:
    # Sorted, so that the order of the tables does not change training.
    tables = dict(sorted(read_rows(schema).items()))
    end = _end(until, tables, schema)
    appear = {
        name: visible_times(rows, np.inf if name == target else end)
        for name, rows in tables.items()
    }
    relations, links = relate(tables, schema.edges, appear, end)
    return RawDatabase(tables, tables[target], end, appear, relations, links, schema.warnings)


def _timed(tables: dict[str, Rows]) -> dict[str, str]:
    timed = (rows for rows in tables.values() if rows.times is not None)
    return {rows.name: "dates" if rows.dates else "numbers" for rows in timed}


def _end(until: str | None, tables: dict[str, Rows], schema: Schema) -> float:
    if until is None:
        return np.inf
    kinds = set(_timed(tables).values()) or {"numbers" for e in schema.edges if e.times is not None}
    if not kinds:
        raise UsageError("--data.until needs a table with a `time`.")
    cell = Column("until", pa.chunked_array([[until]]), "--data.until", np.ones(1, np.int64))
    try:
        (time,), dates = read_times(cell, Notation())
    except UsageError:
        time, dates = np.nan, True
    if np.isnan(time) or dates != ("dates" in kinds):
        wanted = "a date such as 2024-12-31" if "dates" in kinds else "a number, as the times are"
        raise UsageError(f"--data.until must be {wanted}, not {until!r}.")
    return float(time)
