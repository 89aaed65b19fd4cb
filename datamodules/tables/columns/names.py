"""The column that tells a reader what a row is, such as a product's title."""

import re

import pyarrow as pa

from datamodules.tables.raw import RawTable

_NAMES = ("title", "name", "description")


def names_of(raw: RawTable) -> pa.Array | None:
    """By preference a column called just so, and else one that ends so, such as `ProductName`."""
    if raw.table is None:
        return None
    columns = [raw.table.column(i) for i in range(len(raw.table.columns)) if i not in raw.taken]
    columns = [column for column in columns if not pa.types.is_nested(column.values.type)]
    for pattern in (*(f"^{name}$" for name in _NAMES), *(f"{name}$" for name in _NAMES)):
        for column in columns:
            if re.search(pattern, column.name, re.IGNORECASE):
                return column.text.combine_chunks()
    return None
