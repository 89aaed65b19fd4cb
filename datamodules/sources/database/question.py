"""A question about each entity's next window of time, and the times at which it is asked."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.record import Record
from datamodules.errors import UsageError, did_you_mean
from datamodules.sources.database.rows import Rows
from datamodules.sources.database.schema import TableSchema
from datamodules.tables.columns.ids import find_ids
from datamodules.tables.columns.times import shown_time
from datamodules.tables.files.table import Table, folded, quoted

MAX_TIMES = 10_000
PARTS = ("Training", "Validation", "Test")
_DAYS = {"h": 1 / 24, "d": 1.0, "w": 7.0, "y": 365.0}
# Validation and test each take about this share of the history, and at least one window.
_HELD_OUT = 0.1
# At most one row in this many, at either end of a history, can be a stray.
_STRAYS = 50


class Question(Record):
    """As the flags of these names say. Spans are in days, or in the unit of the tables' times."""

    for_each: str
    target: str
    within: float
    every: float
    active: float | None = None

    def times(self, start: float, end: float, borders: list[float]) -> list[np.ndarray]:
        """Those of training, validation and test, for events from `start` until `end`."""
        (val_from, test_from), within = borders, self.within

        def windows(first: float, stop: float) -> np.ndarray:
            return first + within * np.arange(_fitting(min(stop, end) - first, within))

        last = val_from - within
        train = last - self.every * np.arange(_fitting(last - start, self.every) + (last > start))
        train = train[(train > start) & (train + within <= end)][::-1]
        # Less than a window of history would teach little, unless that is all there is.
        seasoned = train[train - within >= start]
        train = seasoned if len(seasoned) else train
        return [train, windows(val_from, test_from), windows(test_from, end)]

    def whole_until(self, end: float, dates: bool) -> float:
        """Where the last whole window ends, for events until `end`."""
        return float(np.floor(end) if dates and self.within % 1 == 0 else end)

    def borders(
        self,
        start: float,
        end: float,
        val_from: float | None,
        test_from: float | None,
        dates: bool,
        most: float = np.inf,
    ) -> list[float]:
        """Where validation and test begin. Each of the three parts must hold a window."""
        within = self.within
        held = within * max(1, int(min(most, _HELD_OUT * (end - start) / within)))
        if test_from is None:
            test_from = self.whole_until(end, dates) - held
            test_from = test_from if val_from is None else max(test_from, val_from + within)
        borders = [float(test_from - held if val_from is None else val_from), float(test_from)]
        first, val, test, last = (shown_time(each, dates) for each in (start, *borders, end))
        faults = (
            f"ends before validation begins on {val}",
            f"fits between the start of validation on {val} and that of the test on {test}",
            f"fits between the start of the test on {test} and the end of the data",
        )
        for times, fault in zip(self.times(start, end, borders), faults, strict=True):
            if len(times) == 0:
                raise UsageError(
                    f"The rows run from {first} until {last}, so no window of "
                    f"{shown_span(within, dates)} {fault}. Shorten --data.within, or move "
                    "--data.val_from and --data.test_from."
                )
        return borders

    def sentence(self, entity: str, dates: bool, is_comparison: bool) -> str:
        which = f" with a row in the last {shown_span(self.active, dates)}" if self.active else ""
        asks = f"will {self.target} hold" if is_comparison else f"what will {self.target} be"
        span = shown_span(self.within, dates)
        return f"For each {entity}{which}, {asks} over the next {span}?"


class Moments(NamedTuple):
    """Attributes:
    start, end: Of the events, without any strays.
    now: The time of a prediction.
    parts: The times of training, validation and test, unless only a prediction is wanted.
    """

    start: float
    end: float
    now: float
    parts: list[np.ndarray]

    @property
    def asked(self) -> np.ndarray:
        return np.concatenate(self.parts) if self.parts else np.array([self.now])


def without_strays(times: np.ndarray, within: float = 0.0) -> np.ndarray:
    """Sorted, and without the few far before or after the rest, such as a mistyped year."""
    times = np.sort(times[~np.isnan(times)])
    if (few := len(times) // _STRAYS) == 0 or (span := times[-few - 1] - times[few]) == 0:
        return times
    gaps = np.diff(times)
    far = max(3 * gaps[few:-few].max(), within / 4, span / _STRAYS)
    # A history often starts slowly.
    first = np.flatnonzero(gaps[:few] > max(far, span / 2)).max(initial=-1) + 1
    last = np.flatnonzero(gaps[-few:] > far).min(initial=few) + len(times) - few
    return times[first:last]


def on_the_second(times: np.ndarray | list[float], dates: bool) -> np.ndarray:
    """Hours are inexact in days, and their sums must equal the times of rows on the hour."""
    return np.round(np.multiply(times, 86400)) / 86400 if dates else np.asarray(times)


def _fitting(span: float, step: float) -> int:
    if (count := max(0, int(span / step + 1e-9))) > MAX_TIMES:
        raise UsageError(
            f"The question would be asked at {count:,} times, and the limit is {MAX_TIMES:,}. "
            "Lengthen --data.within or --data.every."
        )
    return count


def span_of(flag: str, given: str | float, dates: bool = True) -> float:
    """In days, unless it is a bare number."""
    found = re.fullmatch(
        r"(\d+\.?\d*) ?(?:(h)(?:ours?)?|(d)(?:ays?)?|(w)(?:eeks?)?|(y)(?:ears?)?)?",
        str(given).lower(),
    )
    if not found or not float(found[1]):
        raise UsageError(f"{flag} takes a span such as 90d, 12w, 36h or 1y, not {given!r}.")
    unit = next(filter(None, found.groups()[1:]), None)
    if unit and not dates:
        raise UsageError(f"The tables' times are plain numbers, so {flag} must be one too.")
    return float(found[1]) * _DAYS[unit or "d"]


def shown_span(span: float, dates: bool) -> str:
    if not dates:
        return f"{span:g} units of time"
    count, unit = (span, "day") if span >= 1 else (span * 24, "hour")
    return f"{count:,.4g} {unit}{'' if count == 1 else 's'}"


def shown_times(times: np.ndarray, dates: bool) -> str:
    first, last = (shown_time(each, dates) for each in times[[0, -1]])
    return first if len(times) == 1 else f"{len(times):,} times from {first} to {last}"


def find_entities(for_each: str, tables: dict[str, Rows]) -> tuple[str, str | None]:
    """The entities' table, and the column of links that `for_each` names, if it names one.

    For a column that links to no table, a table of its values is added.
    """
    if named := [name for name in tables if folded(name) == folded(for_each)]:
        return named[0], None
    table, _, column = for_each.rpartition(".")
    timed = [
        rows for rows in tables.values() if rows.times is not None and table in ("", rows.name)
    ]
    spellings = (column, f"{column}_id", f"{column.removesuffix('s')}_id", column.removesuffix("s"))
    if (column := next((c for c in spellings if any(rows.has(c) for rows in timed)), "")) == "":
        known = [*tables, *(name for rows in timed for name in rows.table.names or ())]
        raise UsageError(
            f"--data.for_each names a table, or a column of one that has a time, and there is no "
            f"{quoted(for_each)}. {did_you_mean(for_each, known)}"
        )
    holders = [rows for rows in timed if rows.has(column)]
    for rows in holders:
        for link, other in rows.schema.links.items():
            if folded(link) == folded(column):
                return other, link
    name = add_values(holders, column, tables)
    return name, name


def add_values(holders: list[Rows], column: str, tables: dict[str, Rows]) -> str:
    """Adds a table of a column's values. It has the name that is returned, as its links have."""
    cells = {rows.name: rows.key(column, "link to its entity") for rows in holders}
    if (name := cells[holders[0].name].name) in tables:
        raise UsageError(
            f"The column {quoted(name)} of {holders[0].name} has the name of a table. Add it to "
            "the `links` of its own table, or rename one of the two."
        )
    texts = {rows.name: rows.notation.text(cells[rows.name]) for rows in holders}
    ids = pc.unique(pa.chunked_array([c for t in texts.values() for c in t.chunks])).drop_null()
    source = Table(f"the values of {name}", [name], [pa.chunked_array([ids])], np.arange(len(ids)))
    schema = TableSchema(source, id=name)
    tables[name] = Rows(name=name, schema=schema, table=source, ids=ids, taken={0: "id"})
    for rows in holders:
        add_link(rows, name, name, find_ids(texts[rows.name], ids))
    return name


def entity_of_each(
    events: Rows, entity: str, via: str | None, tables: dict[str, Rows]
) -> np.ndarray:
    """For each event, the row that the shortest chain of links leads to, or -1.

    A longer chain is added as a link of its own, so that a model sees these events at once.
    """
    chains: list[tuple[list[str], Rows, np.ndarray]] = [([], events, np.arange(events.size))]
    for _ in tables:
        chains = [
            ([*chain, column], tables[other], np.where(found >= 0, rows.links[column][found], -1))
            for chain, rows, found in chains
            for column, other in rows.schema.links.items()
            if column not in chain
        ]
        ends = [c for c in chains if c[1].name == entity and via in (None, c[0][-1])]
        if len(ends) > 1:
            ways = " or ".join(chain[-1] for chain, _, _ in ends)
            raise UsageError(
                f"{events.name} links to {entity} in several ways. Name the column in "
                f"--data.for_each: {ways}."
            )
        for chain, _, found in ends:
            if len(chain) > 1:
                add_link(events, ".".join(chain), entity, found)
            return found
    raise UsageError(
        f"No chain of links leads from {events.name} to {entity}. Check their `links`."
    )


def add_link(rows: Rows, name: str, other: str, found: np.ndarray) -> None:
    rows.links[name] = found
    rows.schema = replace(rows.schema, links=rows.schema.links | {name: other})
