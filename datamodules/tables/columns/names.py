"""The column that tells a reader what a row is, such as a product's title."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.tables.files.table import Column
from datamodules.tables.raw import RawTable

_NAMES = ("title", "name", "description")
_PATTERNS = (*(f"^{name}$" for name in _NAMES), *(f"{name}$" for name in _NAMES))


def naming_columns(columns: Iterable[Column]) -> list[Column]:
    """First those that are called just so, and then those that end so, such as `ProductName`."""
    plain = {each.name: each for each in columns if not pa.types.is_nested(each.values.type)}
    found = (name for end in _PATTERNS for name in plain if re.search(end, name, re.IGNORECASE))
    return [plain[name] for name in dict.fromkeys(found)]


def free_columns(raw: RawTable) -> list[Column]:
    """Those that have no role, such as the id."""
    if raw.table is None:
        return []
    return [raw.table.column(i) for i in range(len(raw.table.columns)) if i not in raw.taken]


def names_of(raw: RawTable) -> pa.Array | None:
    return next((each.text.combine_chunks() for each in naming_columns(free_columns(raw))), None)


def names_in_events(columns: Iterable[Column], items: np.ndarray, count: int) -> pa.Array | None:
    """Each of `count` items' commonest name. `items` has each event's item, or -1 to skip it."""
    for column in naming_columns(columns):
        events = pa.table({"item": pa.array(items, mask=items < 0), "name": column.text})
        pairs = events.drop_null().group_by(["item", "name"]).aggregate([([], "count_all")])
        pairs = pairs.sort_by([("count_all", "descending"), ("name", "ascending")])
        best = pairs.take(pc.index_in(np.arange(count), pairs["item"].cast(pa.int64())))
        agreeing, total = (pc.sum(each["count_all"], min_count=0).as_py() for each in (best, pairs))
        # A customer's name varies within an item, and a shop's is the same for many.
        if agreeing > 0.8 * total and 2 * len(best["name"].unique()) > len(best.drop_null()):
            return best["name"].combine_chunks()
    return None
