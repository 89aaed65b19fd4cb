"""A column that says when each row happened."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, matches


def read_times(
    column: Column, notation: Notation, gaps: bool = False, stamped: bool = False
) -> tuple[np.ndarray, bool]:
    """Each row's time, and whether those are dates (as days since 1970) and not plain numbers.

    `stamped` says that these rows join others, which have a time of day.
    """
    sample = replace(column, values=column.values.drop_null()[:1000])
    dated = notation.kind(sample) != "numeric"
    times = notation.days(column, "") if dated else notation.numbers(column)
    if dated and ((timed := np.nan_to_num(times) % 1 > 0).any() or stamped):
        # Among timestamps, a plain date is known at the end of its day.
        midnights = np.flatnonzero(~timed & ~np.isnan(times))
        if pa.types.is_string(column.values.type) and len(midnights):
            plain = midnights[~matches(column.values.take(midnights), r"\d:\d")]
            times = times + np.bincount(plain, minlength=len(times)) * (1 - 1 / 86400)
    if not gaps:
        column.refuse(np.isnan(times), "gives no time. Fill it in, or remove the row.")
    return times, dated


def shown_time(time: float, dated: bool) -> str:
    if not dated:
        return f"{time:.15g}"
    return str(np.datetime64(round(time * 86400), "s")).removesuffix("T00:00:00").replace("T", " ")
