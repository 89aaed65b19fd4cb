"""Tells a broken feed from a healthy one, by what each table's periods were like in training."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from datamodules.core.record import Record
from datamodules.sources.database.question import shown_span, without_strays
from datamodules.sources.database.rows import Rows
from datamodules.tables.columns.times import shown_time
from datamodules.tables.encoder import TableEncoder

_PERIODS = 24
# Fewer values than this say nothing of their column.
_ENOUGH = 10
# A period's amounts may be this many times those of training's most extreme one.
_FACTOR = 3
_KEPT_SHARE, _LEAST_RATE, _MORE_GAPS = 0.8, 0.6, 0.3


class Feed(Record):
    """A table with a time, in periods that count back from the `end` of the data.

    Attributes:
        counts: The rows in each period, the latest first, and then all earlier ones.
        silence: The longest time without a row.
        amounts: For each column, the greatest share of gaps in any period, and the least and the
            greatest typical size of a value.
    """

    end: float
    period: float
    counts: list[int]
    silence: float
    amounts: dict[str, tuple[float, float, float]]

    @classmethod
    def of(cls, rows: Rows, encoder: TableEncoder, end: float) -> "Feed":
        times, order = _in_time(rows, end)
        usual = times[times >= without_strays(times)[0]]
        span = end - usual[0]
        period = 30.0 if rows.dates and span >= 120 else float(span / 8)
        places = _places(times, end, period)
        amounts = {}
        for name in (each.name for each in encoder.columns if each.kind == "numeric"):
            parts = (order[start:stop] for stop, start in pairwise(places))
            if seen := [_amounts(rows, name, part) for part in parts if len(part) >= _ENOUGH]:
                gaps, sizes = np.array(seen).T
                sizes = sizes[~np.isnan(sizes)] if not np.isnan(sizes).all() else np.zeros(1)
                amounts[name] = (float(gaps.max()), float(sizes.min()), float(sizes.max()))
        silence = float(np.diff(usual, append=end).max())
        counts = (-np.diff(places)).tolist()
        return cls(end=end, period=period, counts=counts, silence=silence, amounts=amounts)

    def faults(self, rows: Rows, now: float, chosen: bool) -> Iterator[str]:
        """Of the rows before `now`, a time that the user has `chosen` or that follows the last."""
        (times, order), name, dates = _in_time(rows, now), rows.name, rows.dates
        recently = f"the last {shown_span(self.period, dates)}"
        if not chosen and now < self.end - self.period / 4:
            yield (
                f"The rows of {name} end on {shown_time(now, dates)}, and those of training went "
                f"on until {shown_time(self.end, dates)}. If that is meant, give the time as --at."
            )
        if len(times) and (silence := self.silent(rows, times[-1], now)):
            yield silence + " To predict for an earlier time, give it as --at." * (not chosen)
            return
        yield from self.lost_history(name, times, now)
        latest, *before = -np.diff(_places(times, now, self.period))[:7]
        usual = min(_LEAST_RATE, 0.9 * _worst_drop(np.array(self.counts))) * min(before)
        if now > self.end + self.period / 2 and _fewer(latest, usual):
            yield (
                f"{name} has {latest:,} rows in {recently}, and at least {min(before):,} in each "
                "of the six periods before."
            )
        for column, (most_gaps, least, greatest) in self.amounts.items():
            for part in (order[times >= now - self.period / share] for share in (1, 4)):
                gaps, size = _amounts(rows, column, part) if len(part) >= _ENOUGH else (0, np.nan)
                if gaps > most_gaps + _MORE_GAPS:
                    yield f"{name}.{column} is empty in {gaps:.0%} of the latest rows."
                    break
                if greatest and (size < least / _FACTOR or size > greatest * _FACTOR):
                    yield (
                        f"{name}.{column} is typically {size:,.4g} in the latest rows, and was "
                        f"{least:,.4g} to {greatest:,.4g} in training. Check its unit."
                    )
                    break

    def silent(self, rows: Rows, last: float, now: float) -> str:
        """A sentence, if the time from the `last` row until `now` is unlike any in training."""
        if now - last <= max(2 * self.silence, self.period / 4):
            return ""
        return (
            f"{rows.name} has no row since {shown_time(last, rows.dates)}, which is "
            f"{shown_span(now - last, rows.dates)} before the time of this prediction. In "
            f"training it was silent for at most {shown_span(self.silence, rows.dates)}."
        )

    def lost_history(self, name: str, times: np.ndarray, now: float) -> Iterator[str]:
        """Of a table's sorted times, in training's periods before `now`."""
        had, has = np.array(self.counts), -np.diff(_places(times, self.end, self.period))
        passed = self.end - self.period * np.arange(len(had)) <= now
        if (lost := passed & _fewer(has, _KEPT_SHARE * had)).any():
            yield (
                f"{name} has {has[lost].sum():,} rows in periods where training had "
                f"{had[lost].sum():,}. Supply its whole history, since the model holds none."
            )


def _in_time(rows: Rows, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The sorted times before `end`, and their rows."""
    assert rows.times is not None
    earlier = np.flatnonzero(rows.times < end)
    order = earlier[np.argsort(rows.times[earlier], kind="stable")]
    return rows.times[order], order


def _places(times: np.ndarray, end: float, period: float) -> np.ndarray:
    """Where each period starts among the sorted times, from `end` back to the first."""
    return np.append(np.searchsorted(times, end - period * np.arange(_PERIODS + 1)), 0)


def _amounts(rows: Rows, name: str, part: np.ndarray) -> tuple[float, float]:
    """The share of gaps among these rows, and the median size of the values other than 0."""
    column = rows.table.column(rows.table.require(name, "a feature"))
    values = rows.notation.numbers(
        replace(column, values=column.values.take(part), rows=column.rows[part])
    )
    sizes = abs(values[(values != 0) & ~np.isnan(values)])
    typical = float(np.median(sizes)) if len(sizes) >= _ENOUGH else np.nan
    return float(np.isnan(values).mean()), typical


def _fewer(count: np.ndarray, expected: np.ndarray | float) -> np.ndarray:
    """By more than chance would make them."""
    return count < expected - 2 * np.sqrt(expected)


def _worst_drop(counts: np.ndarray) -> float:
    """In the last twelve periods, the least ratio of one's rows to the fewest of the six before."""
    fewest = [counts[index + 1 : index + 7].min() for index in range(12)]
    return min(
        (count / low for count, low in zip(counts, fewest, strict=False) if low), default=1.0
    )
