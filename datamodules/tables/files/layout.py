"""Finds the table in a file: what separates its cells, and which rows are titles or comments."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import pieces
from datamodules.errors import UsageError
from datamodules.tables.files.limits import check_length
from datamodules.tables.files.spool import gathered
from datamodules.tables.files.table import (
    UNNAMED,
    Table,
    as_mask,
    counted,
    first_places,
    is_number,
    matches,
    quoted,
    row_numbers,
    starting,
    tidy,
)

_SAMPLE = 200
_MAX_TITLES = 10
_TOP_COMMENTS = re.compile(r"(?:(?:[#%]+(?: [^\r\n]*)?)?[\r\n])*")
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*(?:""[^"]*)*"')
_FRACTION = r"^-?(0[{0}]\d+|\d+[{0}](\d\d?|\d{{4,}}))$"
#: Stands for any run of spaces and tabs. No file holds it, so DuckDB returns whole lines.
SPACES = "\x1f"


def survey(origin: str, top: str, given: str | None, needs_two: bool) -> tuple[str, int, str]:
    """A file's delimiter, the most cells in its first rows, and `top` as DuckDB can read it."""
    head = _TOP_COMMENTS.sub("", top, count=1)
    comments = re.sub(r"[^\r\n]+", "#", top.removesuffix(head))  # They may hold any quotes.
    every = list(filter(str.strip, re.findall(r"[^\r\n]+", _QUOTED.sub('""', head))[:2000]))
    lines = ([line for line in every if line[0] not in "#%"] or every or [""])[:_SAMPLE]
    konect = re.match(r"% (a?sym|bip) ", top)
    delimiter = _delimiter(origin, lines, given or (" " if konect else None), needs_two)
    mark = None if delimiter == SPACES else delimiter
    sizes = [len(line.split(mark)) for line in every] or [1]
    # R's write.table gives its row names, which are quoted or count from 1, no cell in the header.
    if {*sizes[1 : len(lines)]} == {sizes[0] + 1} and not is_number(lines[0][0]):
        names = re.findall(r'\n("[^"]*"|\d+(?=[\t ]))', head)[: len(lines) - 1]
        counting = [name.strip('"') for name in names] == [str(n) for n in range(1, len(lines))]
        if counting or (head[0] == '"' and len({*names}) == len(lines) - 1 and sizes[0] > 1):
            comments += UNNAMED + (mark or " ")
    return delimiter, max(sizes), comments + head


def _delimiter(origin: str, lines: list[str], given: str | None, needs_two: bool) -> str:
    """The mark that splits most of the lines alike. Their quoted cells have been emptied."""

    def agreeing(mark: str | None) -> int:
        sizes = Counter(len(line.split(mark)) for line in lines)
        return max((rows for size, rows in sizes.items() if size > 1), default=0)

    marks = [given.replace("\\t", "\t")] if given else [",", "\t", ";", "|"]
    if not given and max(map(agreeing, marks)) < agreeing("::") == len(lines):
        return "::"
    most = max(map(agreeing, marks))
    best = [mark for mark in marks if agreeing(mark) == most]
    needs_two = needs_two or any(re.match(r'"" +\S', line) for line in lines)
    # Names and addresses hold spaces too, but not in runs, nor between numbers.
    aligned = "  " in lines[-1].strip() or sum(map(is_number, lines[-1].split())) > 1
    needs_two = needs_two or (aligned and agreeing(None) == len(lines) > 1)
    # In `from to` above `1,1 1,2`, the commas belong to the ids.
    outdone = 0 < most < len(lines) == agreeing(None) and f"{best[0]} " not in lines[-1]
    if given == " " or outdone or (needs_two and 2 * most < len(lines)):
        return " " if agreeing(" ") > agreeing(None) or '""' in " ".join(lines) else SPACES
    if most and not given and all(re.match(r"\d+ +\d+\s[^{]", line) for line in lines):
        best.append(" ")
    elif most:
        # In `0,1,Action|Drama` only the comma leaves the ids free of the other mark.
        clean = [mark for mark in best if not {*best} & {*"".join(lines[-1].split(mark)[:2])}]
        best = ["\t"] if "\t" in best else clean or best
    if most and len(best) > 1:
        raise UsageError(
            f"{origin}: the cells of {quoted(lines[0])} could be separated by "
            f"{' or '.join(map(repr, best))}. Set --data.delimiter."
        )
    return best[0]


def words(lines: pa.ChunkedArray, width: int) -> list[pa.ChunkedArray]:
    """The first `width` columns of lines that are laid out with spaces."""
    lines = pc.if_else(matches(lines, r"^\s*[#%]+(\s|$)"), "#", tidy(lines))
    padded = pc.list_slice(pc.utf8_split_whitespace(lines), 0, width, return_fixed_size_list=True)
    return [pc.list_element(padded, index) for index in range(width)]


def decimal_mark(table: Table) -> str | None:
    """The mark of the numbers in which it cannot stand between thousands, if they agree."""
    cells = pa.chunked_array(
        [c for column in table.columns for c in column[:_SAMPLE].chunks], pa.string()
    )
    found = [mark for mark in ".," if matches(cells, _FRACTION.format(mark)).any()]
    return found[0] if len(found) == 1 else None


def _tidied(cells: list[pa.ChunkedArray]) -> tuple[pa.Table, np.ndarray]:
    """And for each row: its cells, those that hold something, and the place of the last such."""
    length, filled, reach = sizes = np.zeros((3, len(cells[0])), np.int16)
    for index in range(len(cells)):
        length += as_mask(cells[index].is_valid())
        if pc.any(pc.starts_with(cells[index], "  ")).as_py():  # DuckDB allows one space only.
            cells[index] = pc.replace_substring_regex(cells[index], r'^  +"([^"]*)" *$', r"\1")
        cells[index] = tidy(cells[index])
        holds = as_mask(cells[index].is_valid())
        filled += holds
        reach[holds] = index + 1
    return pa.table(cells, [""] * len(cells)), sizes


def _cells(
    origin: str, parts: Iterable[list[pa.ChunkedArray]]
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    sizes = []

    def tables() -> Iterator[pa.Table]:
        count = 0
        for table, own in pieces.in_order(_tidied, parts):
            check_length(origin, count := count + len(table))
            sizes.append(own)
            yield table

    return gathered(tables()).columns, np.hstack(sizes)


def table_from_cells(origin: str, parts: Iterable[list[pa.ChunkedArray]]) -> Table:
    """Each part has some rows' columns, with '' for an empty cell and null past a row's end."""
    cells, (length, filled, reach) = _cells(origin, parts)
    while len(cells) > 1 and cells[0].null_count == len(length):  # A sheet that starts in column B.
        cells, length, reach = cells[1:], (length - 1).clip(0), (reach - 1).clip(0)
    table = Table(origin, None, cells, row_numbers(len(length)))

    marked = starting(cells[0], "#") | starting(cells[0], "%")
    sample = first_places((filled > 0) & ~marked, _SAMPLE)
    if len(sample) < 2:
        sample = first_places(filled, _SAMPLE)
    if len(sample) == 0:
        raise UsageError(f"{origin} is empty. It needs at least one row.")
    tally = Counter(length[sample].tolist())
    usual = max(tally, key=lambda count: (tally[count], count > 1))
    width = int(reach[sample][length[sample] == usual].max())

    # `#tag,b` has the table's shape, so it may be a row about a node called `#tag`.
    comment = marked & ((length != usual) | (filled < min(2, width)))
    if marked.any():
        comment |= matches(cells[0], r"^#\s") | (matches(cells[0], "^#$") & (filled == 1))
    keep = (filled > 0) & ~comment
    if not keep.any():
        raise UsageError(f"{origin} is empty but for comments. It needs at least one row.")

    def is_title(row: int, below: int) -> bool:
        if filled[row] == 1 and width > 1:
            return width > 2 or reach[row] == 1  # pandas leaves its index without a name.
        words_below = not any(map(is_number, table.row(below)))
        return reach[row] < width and filled[below] > filled[row] and words_below

    top = first_places(keep, _MAX_TITLES + 1).tolist()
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
