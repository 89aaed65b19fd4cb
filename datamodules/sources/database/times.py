"""Puts all tables' times on one scale, and gives a row without one that of the row it links to."""

import numpy as np

from datamodules.errors import UsageError
from datamodules.questions import ask
from datamodules.sources.database.calendars import calendar_of, days_of
from datamodules.sources.database.rows import Rows


def settle_times(tables: dict[str, Rows], as_dates: bool = False) -> None:
    """Numbers that can only be dates become dates, if any others are or `as_dates` asks."""
    timed = [rows for rows in tables.values() if rows.times is not None]
    numbered = [rows for rows in timed if not rows.dates]
    for rows in numbered:
        if rows.times is not None and rows.schema.time_scale:
            rows.times = rows.times * rows.schema.time_scale
    calendars = {rows.name: calendar_of(rows.times) for rows in numbered}
    if as_dates or len(numbered) < len(timed) or len(set(calendars.values())) > 1:
        if all(calendars.values()):
            for rows in numbered:
                _to_dates(rows, calendars[rows.name])
        elif dated := next((r.name for r in timed if r.dates or calendars[r.name]), None):
            other = next(name for name, calendar in calendars.items() if not calendar)
            if len(numbered) < len(timed):
                raise UsageError(
                    f"The times of {dated} are dates and those of {other} are numbers, so they "
                    "cannot be compared. Write both alike, or give the numbers a `date_format`."
                )
    for rows in tables.values():
        take_linked_times(rows, tables)


def take_linked_times(rows: Rows, tables: dict[str, Rows]) -> None:
    _borrow_time(rows, tables)
    if rows.schema.joins:
        _time_of_later_end(rows, tables)


def _to_dates(rows: Rows, calendar: str) -> None:
    assert rows.times is not None
    rows.times, rows.dates, rows.calendar = days_of(rows.times, calendar), True, calendar
    rows.notes.append(f"  its times are {calendar}")


def ask_about_scales(tables: dict[str, Rows]) -> None:
    """Numbers have no unit. Rows that mostly precede what they point to show that theirs differ."""
    for rows in tables.values():
        for column, name in rows.schema.links.items():
            other, linked = tables[name], rows.links[column]
            if rows.times is None or other.times is None or rows.dates or not rows.schema.time:
                continue
            if rows.schema.time_scale or other.schema.time_scale:
                continue
            if (rows.times < other.times[linked])[linked >= 0].mean() > 0.5:
                ask(
                    f"Most rows of {rows.name} are earlier than the row of {name} that they link "
                    f"to, so the two tables' times may be on different scales. Give {rows.name} "
                    f"the `time_scale` that brings them to the unit of {name}, or 1 if they are."
                )
    numbered = [rows for rows in tables.values() if rows.schema.time and not rows.dates]
    if any(rows.schema.time_scale for rows in numbered) or len(numbered) < 2:
        return
    latest = {r.name: np.nanmax(np.append(r.times, 0)) for r in numbered if r.times is not None}
    small, large = min(latest, key=latest.__getitem__), max(latest, key=latest.__getitem__)
    if 0 < 20 * latest[small] < latest[large]:
        ask(
            f"The times of {small} reach {latest[small]:.6g} and those of {large} "
            f"{latest[large]:.6g}, so they may be on different scales. Give {small} the "
            f"`time_scale` that brings them to the unit of {large}, or 1 if they are."
        )


def _borrow_time(rows: Rows, found: dict[str, Rows]) -> None:
    if (column := rows.schema.time_from) is not None and rows.times is None:
        _borrow_time(other := found[rows.schema.links[column]], found)
        assert other.times is not None
        linked = rows.links[column]
        rows.times, rows.dates = np.where(linked >= 0, other.times[linked], np.nan), other.dates
        if rows.schema.is_part:
            rows.notes.append(f"  each row comes with its row of {other.name}, which sees it")
        else:
            rows.notes.append(
                f"  its time is that of {other.name}, so a row there does not see its own; if "
                f"they come with it, as an order's lines do, write `time: {{with: {column}}}`"
            )


def end_times(rows: Rows, found: dict[str, Rows]) -> dict[str, np.ndarray]:
    """For each column of links to a table with a time, the time of each row's linked row."""
    times = {column: found[other].times for column, other in rows.schema.links.items()}
    return {column: each[rows.links[column]] for column, each in times.items() if each is not None}


def _time_of_later_end(rows: Rows, found: dict[str, Rows]) -> None:
    rows.own_times = rows.times
    if ends := list(end_times(rows, found).values()):
        rows.times = np.max(ends + ([] if rows.times is None else [rows.times]), axis=0)
        rows.dates = all(found[other].dates for other in rows.schema.links.values())
