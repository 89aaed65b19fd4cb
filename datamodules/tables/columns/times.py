"""A column that says when each row happened."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from datamodules.tables.columns.values import Notation
from datamodules.tables.files.spool import by_piece, taken
from datamodules.tables.files.table import Column, as_mask, first_places, matches


def read_times(
    column: Column, notation: Notation, gaps: bool = False, stamped: bool = False
) -> tuple[np.ndarray, bool]:
    """Each row's time, and whether those are dates (as days since 1970) and not plain numbers.

    `stamped` says that these rows join others, which have a time of day.
    """
    filled = first_places(as_mask(column.values.is_valid()), 1000)
    sample = replace(column, values=taken(column.values, filled))
    dated = notation.kind(sample) != "numeric"
    times = notation.days(column, "") if dated else notation.numbers(column)
    if dated and column.values.type == pa.string() and (stamped or (times > np.floor(times)).any()):
        times = by_piece(_at_the_days_end, column.values, times)
    if not gaps:
        column.refuse(np.isnan(times), "gives no time. Fill it in, or remove the row.")
    return times, dated


def _at_the_days_end(text: pa.ChunkedArray, times: np.ndarray) -> np.ndarray:
    """Among timestamps, a plain date is known at the end of its day."""
    midnights = np.flatnonzero(times % 1 == 0)
    plain = midnights[~matches(text.take(midnights), r"\d:\d")]
    return times + np.bincount(plain, minlength=len(times)) * (1 - 1 / 86400)


def shown_time(time: float, dated: bool) -> str:
    if not dated:
        return f"{time:.15g}"
    return str(np.datetime64(round(time * 86400), "s")).removesuffix("T00:00:00").replace("T", " ")
