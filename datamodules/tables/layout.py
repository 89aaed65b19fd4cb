"""Finds the table among a file's rows: drops titles, comments and blanks, refuses ragged rows."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.table import NO_TEXT, Table, as_mask, counted, matches, quoted, tidy

_SAMPLE = 200
_MAX_TITLES = 10
_MAX_WORDS = 16


def table_from_cells(origin: str, cells: list[pa.ChunkedArray], split_spaces: bool) -> Table:
    """`cells` has '' for an empty cell and null past a row's end, and is tidied in place."""
    # For each row: its cells, those that hold something, and the place of the last that does.
    length, filled, reach = np.zeros((3, len(cells[0])), np.int16)
    for index in range(len(cells)):
        length += as_mask(cells[index].is_valid())
        cells[index] = tidy(cells[index])
        holds = as_mask(cells[index].is_valid())
        filled += holds
        reach[holds] = index + 1
    while len(cells) > 1 and cells[0].null_count == len(length):  # A sheet that starts in column B.
        cells, length, reach = cells[1:], (length - 1).clip(0), (reach - 1).clip(0)
    table = Table(origin, None, cells, np.arange(1, len(length) + 1))

    marked = as_mask(pc.starts_with(cells[0], "#"))
    sample = np.flatnonzero((filled > 0) & ~marked)[:_SAMPLE]
    if len(sample) < 2:
        sample = np.flatnonzero(filled)[:_SAMPLE]
    if len(sample) == 0:
        raise UsageError(f"{origin} is empty. It needs at least one row.")
    tally = Counter(length[sample].tolist())
    usual = max(tally, key=lambda count: (tally[count], count > 1))
    width = int(reach[sample][length[sample] == usual].max())
    if width == 1 and split_spaces:
        comment = matches(cells[0], r"^#(\s|$)")
        words = _words(pc.if_else(comment, NO_TEXT, cells[0]))
        table = table_from_cells(origin, words, split_spaces=False)
        return replace(table, comments=table.comments + int(comment.sum()))

    # `#tag,b` has the table's shape, so it may be a row about a node called `#tag`.
    comment = marked & ((length != usual) | (filled < min(2, width)))
    if marked.any():
        comment |= matches(cells[0], r"^#\s")
    keep = (filled > 0) & ~comment
    if not keep.any():
        raise UsageError(f"{origin} is empty but for comments. It needs at least one row.")

    def is_title(row: int, below: int) -> bool:
        if filled[row] == 1 and width > 1:
            return width > 2 or reach[row] == 1  # pandas leaves its index without a name.
        words_below = not any(re.fullmatch(r"[-+.,\d]+", cell) for cell in table.row(below))
        return reach[row] < width and filled[below] > filled[row] and words_below

    top = np.flatnonzero(keep)[: _MAX_TITLES + 1].tolist()
    titles = []
    while len(top) > 1:
        below = next((row for row in top[1:] if filled[row] >= width - 1), top[1])
        if not is_title(top[0], below):
            break
        titles.append(table.row(top[0]))
        keep[top.pop(0)] = False
    width = max(int(reach[top[0]]), min(width, int(length[top[0]])))

    ragged = keep & ((length < width) | (reach > width))
    if ragged.any():
        row = int(ragged.argmax())
        shown = quoted(", ".join(table.row(row)[: length[row]]))
        raise UsageError(
            f"{origin}, row {row + 1} has {counted(length[row], 'cell')}, but the first row has "
            f"{width}: {shown}. Give every row the same number, quote cells that hold the "
            "delimiter, or set --data.delimiter."
        )
    return Table(origin, None, cells[:width], table.rows, titles, int(comment.sum())).keeping(keep)


def _words(lines: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """The columns of an edge list that is laid out with spaces."""
    words = pc.utf8_split_whitespace(lines)
    width = min(pc.max(pc.list_value_length(words)).as_py() or 1, _MAX_WORDS)
    padded = pc.list_slice(words, 0, width, return_fixed_size_list=True)
    return [pc.list_element(padded, index) for index in range(width)]
