"""An id or a link of several columns, which becomes one column of text."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.tables.columns.ids import plain
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Table


def joined(table: Table, names: Sequence[str], notation: Notation) -> pa.ChunkedArray:
    """Such as `17|2`, and empty where any part is."""
    parts = [notation.text(table.column(table.locate(name, "its key"))) for name in names]
    if len(parts) == 1:
        return parts[0]
    escaped = (pc.replace_substring_regex(plain(part), r"[|\\]", r"\\\0") for part in parts)
    return pc.binary_join_element_wise(*escaped, "|")
