"""The row of totals that spreadsheets and reports put under a table."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.files.spool import by_piece
from datamodules.tables.files.table import NO_TEXT, Table, among, matches, quoted

TOTALS = re.compile(
    r"(?i)((grand |sub)?total(s|e|es)?|sum(me|a)?|gesamt(summe)?|totaal|合计|合計):?"
)
_NUMBER = r"^[-+]?\d[\d,.]*$"
_MIN_ROWS = 4


def without_totals(table: Table) -> Table:
    """The last row goes if it holds sums, and no word but one such as `Total`."""
    if len(table) < _MIN_ROWS:
        return table
    last = [column[-1].as_py() for column in table.columns]
    cells = {place: str(cell) for place, cell in enumerate(last) if cell is not None}
    words = [place for place, cell in cells.items() if not re.match(_NUMBER, cell)]
    if words:
        label, above = cells[words[0]], table.columns[words[0]][:-1]
        if len(words) > 1 or not TOTALS.fullmatch(label) or among(above, [label]).any():
            return table
    elif 0 in cells:
        return table
    sums = (_is_sum(table.columns[place]) for place in cells.keys() - words)
    if any(sums):
        rest = table.within(slice(-1))
        return replace(rest, remarks=(*table.remarks, "skipped the last row, which holds totals"))
    if words and words[0] == min(cells) and len(cells) < len(last):
        raise UsageError(
            f"The last row of {table.origin}, {quoted(label)}, looks like totals. Remove it, or "
            "move it up if it is a row like the others."
        )
    return table


def _is_sum(column: pa.ChunkedArray) -> bool:
    """Whether the last cell is the sum of several above it, with either decimal mark."""
    for thousands in ",.":
        with suppress(pa.ArrowInvalid):
            values = by_piece(partial(_amounts, thousands), column)
            if np.count_nonzero(values) > 2 and np.isclose(values[:-1].sum(), values[-1], 1e-3):
                return True
    return False


def _amounts(thousands: str, column: pa.ChunkedArray) -> np.ndarray:
    text = column.cast(pa.string())
    text = pc.if_else(matches(text, _NUMBER), text, NO_TEXT)
    plain = pc.replace_substring(pc.replace_substring(text, thousands, ""), ",", ".")
    return np.nan_to_num(plain.cast(pa.float64()).to_numpy())
