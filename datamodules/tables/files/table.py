"""Named columns that remember where each row came from, so that errors can point at it."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import pieces
from datamodules.errors import UsageError, did_you_mean
from datamodules.tables.files.spool import by_piece, gathered, pieces_of, taken

NO_TEXT = pa.scalar(None, pa.string())
# Making a scalar takes longer than most steps on a short column.
_EMPTY, _FALSE, _ABSENT = pa.scalar(""), pa.scalar(False), pa.scalar(-1, pa.int32())
#: Holds the place of the header cell that R leaves out above its row names.
UNNAMED = "<unnamed>"
#: The names that pandas and R give to their row numbers.
ROW_NUMBERS = re.compile(r"(?i)|index|level_0|unnamed: \d+|\.\.\.1|row[._ ]?(names?|id|number)?")
_NEO4J_TYPE = re.compile(
    r"(?i):(id(\(.*\))?|int|long|short|byte|float|double|boolean|char|string|(local)?date(time)?)$"
)


def folded(name: str) -> str:
    """A column name without its letter case and word separators."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+.,\d]+", cell))


def shape(cell: str) -> str:
    """What `p1` and `p23` have in common."""
    return re.sub(r"\d+", "0", cell)


def tidy(text: pa.Array) -> pa.Array:
    """Without padding, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(text)
    empty = pc.equal(text, _EMPTY)
    return pc.if_else(empty, NO_TEXT, text) if pc.any(empty).as_py() else text


def as_mask(flags: pa.Array) -> np.ndarray:
    return (flags.fill_null(_FALSE) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return by_piece(lambda part: as_mask(pc.match_substring_regex(part, pattern)), text)


def starting(text: pa.Array, start: str) -> np.ndarray:
    return by_piece(lambda part: as_mask(pc.starts_with(part, start)), text)


def among(text: pa.Array, values: "pa.Array | list[str]") -> np.ndarray:
    values = pa.array(values, pa.string()) if isinstance(values, list) else values
    if len(values) > pieces.ROWS:  # Each piece would hash them again.
        return as_mask(pc.is_in(text, values))
    return by_piece(lambda part: as_mask(pc.is_in(part, values)), text)


def first_places(mask: np.ndarray, count: int) -> np.ndarray:
    """`np.flatnonzero(mask)[:count]`, without listing the others."""
    found = np.zeros(0, np.int64)
    for rows in pieces.slices(len(mask)):
        if len(found := np.append(found, rows.start + np.flatnonzero(mask[rows]))) >= count:
            break
    return found[:count]


def row_numbers(count: int) -> np.ndarray:
    return np.arange(1, count + 1, dtype=np.int32)


def positions(text: pa.Array, values: "pa.Array | list[str]") -> np.ndarray:
    """Where each entry of `text` stands in `values`, or -1."""
    values = pa.array(values, pa.string()) if isinstance(values, list) else values
    return pc.index_in(text, values).fill_null(_ABSENT).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Column:
    """Tidy text, or numbers and times if the source had types. Null is an empty cell.

    `role` and `decimal` are its table's.
    """

    name: str
    values: pa.ChunkedArray
    origin: str
    rows: np.ndarray
    role: str = ""
    decimal: str | None = None

    @property
    def text(self) -> pa.ChunkedArray:
        values = self.values
        if pa.types.is_string(values.type):
            return values
        if pa.types.is_nested(values.type):
            raise UsageError(
                f"{self.origin}, column {quoted(self.name)} holds lists or records. "
                "Give each value a column of its own, or pass token lists as --data.tokens."
            )
        if pa.types.is_floating(values.type):
            # pandas stores whole numbers as floats when some are missing.
            with suppress(pa.ArrowInvalid):
                return by_piece(lambda part: part.cast(pa.int64()).cast(pa.string()), values)
        return by_piece(lambda part: part.cast(pa.string()), values)

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise for the first row in the mask `bad`, if there is one."""
        if (found := np.flatnonzero(bad)).size == 0:
            return
        first = int(found[self.rows[found].argmin()])
        value = self.values[first].as_py()
        others = f" (and {len(found) - 1:,} more)" if len(found) > 1 else ""
        raise UsageError(
            f"{self.origin}, row {self.rows[first]}{others}, column {quoted(self.name)}: "
            f"{'the cell' if value is None else quoted(value)} {problem}"
        )


@dataclass(frozen=True)
class Table:
    """Attributes:
    origin: The file's path, or what to call an object.
    names: `None` while the first row may still be a header.
    rows: The number that each row has in the source.
    titles: The cells of the rows that were skipped above the table.
    bipartite: Whether the file says that its two columns of ids are numbered apart.
    role: What the table is for, which stays the same when a trained model reads new files.
    decimal: The decimal mark of its first rows, if they show one and no other.
    remarks: On how it was read.
    """

    origin: str
    names: list[str] | None
    columns: list[pa.ChunkedArray]
    rows: np.ndarray
    titles: list[list[str]] = field(default_factory=list)
    comments: int = 0
    bipartite: bool = False
    role: str = ""
    decimal: str | None = None
    remarks: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, index: int) -> list[str]:
        return [column[index].as_py() or "" for column in self.columns]

    def keeping(self, keep: np.ndarray) -> "Table":
        if keep.all():
            return self
        first = int(keep.argmax())
        if keep[run := slice(first, first + np.count_nonzero(keep))].all():
            return self.within(run)
        if not self.columns:
            return replace(self, rows=self.rows[keep])
        cells = pa.table(self.columns, [""] * len(self.columns))
        fewer = gathered(part.filter(own) for part, own in pieces_of(cells, keep))
        return replace(self, columns=fewer.columns, rows=self.rows[keep])

    def within(self, rows: slice) -> "Table":
        return replace(self, columns=[each[rows] for each in self.columns], rows=self.rows[rows])

    def taking(self, order: np.ndarray) -> "Table":
        """The rows at `order`, with an empty one for each -1."""
        if len(self) <= pieces.ROWS or (order < np.append(0, order[:-1])).any():
            indices = pa.array(order, mask=order < 0)
            run = pieces.in_order if len(order) > pieces.ROWS else map
            columns = list(run(lambda column: column.take(indices), self.columns))
        else:
            columns = [taken(column, order) for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[order])

    def like_first_row(self) -> np.ndarray:
        """The rows that repeat the first, as the headers of joined files do."""
        same = np.ones(len(self), bool)
        for cell, column in zip(self.row(0), self.columns, strict=True):
            cases = [cell, cell.lower(), cell.upper(), cell.title()] if len(cell) > 1 else [cell]
            same &= among(column, cases) if cell else as_mask(column.is_null())
            if not same[1:].any():
                break
        return same

    def with_header(self) -> "Table":
        """Name the columns after the first row, and drop it wherever joined files repeat it."""
        names, header = self.row(0), self.like_first_row()
        if header[1:].any() and (among(self.columns[0], names[:1]) & ~header).any():
            header[1:] = False  # A node has the column's name, so these rows are about it.
        names = ["" if name == UNNAMED else name for name in names]
        return replace(self.keeping(~header), names=names)

    @cached_property
    def _places(self) -> dict[str, int]:
        """Of the names that one column has."""
        tally = Counter(self.names)
        return {name: index for index, name in enumerate(self.names or ()) if tally[name] == 1}

    def find(self, name: str | None) -> int | None:
        """The index of the column with this name, or else with this name in another case."""
        if name is None:
            return None
        names = self.names or []
        if name in self._places:
            return self._places[name]
        found = [index for index, known in enumerate(names) if folded(known) == folded(name)]
        # Neo4j writes a column's type after its name, as in `age:int`.
        found = found or [
            index
            for index, known in enumerate(names)
            if ":" in known and folded(_NEO4J_TYPE.sub("", known)) == folded(name)
        ]
        if len(found) > 1:
            raise UsageError(
                f"{self.origin} has {len(found)} columns named {quoted(name)}. Rename all but one."
            )
        return found[0] if found else None

    def require(self, name: str, flag: str) -> int:
        index = self.find(name)
        if index is None:
            remedy = did_you_mean(name, self.names or [])
            if name.isdecimal() and flag == "--data.target":
                remedy += " If the file has no header, set --data.node_header false."
            raise UsageError(f"{self.origin} has no column {quoted(name)} for {flag}. {remedy}")
        return index

    def numbered(self, name: str) -> int | None:
        """The index that `name` gives as a position from 1, unless a column has that name."""
        if self.find(name) is None and name.isdecimal() and 0 < int(name) <= len(self.columns):
            return int(name) - 1
        return None

    def locate(self, name: str, flag: str) -> int:
        """The index of a column given by name or by position."""
        index = self.numbered(name)
        return self.require(name, flag) if index is None else index

    def column(self, index: int) -> Column:
        name = self.names[index] if self.names else str(index + 1)
        return Column(name, self.columns[index], self.origin, self.rows, self.role, self.decimal)

    def skipped(self) -> list[str]:
        notes = [f"  skipped the title {quoted(' '.join(row).strip())}" for row in self.titles]
        notes += [f"  {remark}" for remark in self.remarks]
        return notes + [f"  skipped {counted(self.comments, 'comment')}"] * bool(self.comments)
