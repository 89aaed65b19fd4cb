"""Named columns that remember where each row came from, so that errors can point at it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError, did_you_mean

NO_TEXT = pa.scalar(None, pa.string())


def folded(name: str) -> str:
    """A column name without its letter case and word separators."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tidy(text: pa.Array) -> pa.Array:
    """Without padding, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(text)
    empty = pc.equal(text, "")
    return pc.if_else(empty, NO_TEXT, text) if pc.any(empty).as_py() else text


def as_mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(text, pattern))


def among(text: pa.Array, values: "pa.Array | list[str]") -> np.ndarray:
    values = pa.array(values, pa.string()) if isinstance(values, list) else values
    return as_mask(pc.is_in(text, values))


def positions(text: pa.Array, values: "pa.Array | list[str]") -> np.ndarray:
    """Where each entry of `text` stands in `values`, or -1."""
    values = pa.array(values, pa.string()) if isinstance(values, list) else values
    return pc.index_in(text, values).fill_null(-1).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Column:
    """Tidy text, or numbers if the source had types. Null is an empty cell."""

    name: str
    values: pa.ChunkedArray
    origin: str
    rows: np.ndarray

    @property
    def text(self) -> pa.ChunkedArray:
        values = self.values
        if pa.types.is_nested(values.type):
            raise UsageError(
                f"{self.origin}, column {quoted(self.name)} holds lists or records. "
                "Give each value a column of its own, or pass token lists as --data.tokens."
            )
        if pa.types.is_floating(values.type):
            # pandas stores whole numbers as floats when some are missing.
            with suppress(pa.ArrowInvalid):
                values = values.cast(pa.int64())
        return values.cast(pa.string())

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
    """

    origin: str
    names: list[str] | None
    columns: list[pa.ChunkedArray]
    rows: np.ndarray
    titles: list[list[str]] = field(default_factory=list)
    comments: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, index: int) -> list[str]:
        return [column[index].as_py() or "" for column in self.columns]

    def keeping(self, keep: np.ndarray) -> "Table":
        if keep.all():
            return self
        first = int(keep.argmax())
        if keep[first:].all():
            columns = [column[first:] for column in self.columns]
        else:
            columns = [column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[keep])

    def taking(self, order: np.ndarray) -> "Table":
        """The rows at `order`, with an empty one for each -1."""
        indices = pa.array(order, mask=order < 0)
        columns = [column.take(indices) for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[order])

    def with_header(self) -> "Table":
        """Name the columns after the first row, and drop it wherever joined files repeat it."""
        names = self.row(0)
        header = np.ones(len(self), bool)
        for name, column in zip(names, self.columns, strict=True):
            header &= as_mask(pc.equal(column, name) if name else column.is_null())
        return replace(self.keeping(~header), names=names)

    def find(self, name: str | None) -> int | None:
        """The index of the column with this name, or else with this name in another case."""
        if name is None:
            return None
        names = self.names or []
        if names.count(name) == 1:
            return names.index(name)
        found = [index for index, known in enumerate(names) if folded(known) == folded(name)]
        if len(found) > 1:
            raise UsageError(
                f"{self.origin} has {len(found)} columns named {quoted(name)}. Rename all but one."
            )
        return found[0] if found else None

    def require(self, name: str, flag: str) -> int:
        index = self.find(name)
        if index is None:
            raise UsageError(
                f"{self.origin} has no column {quoted(name)} for {flag}. "
                f"{did_you_mean(name, self.names or [])}"
            )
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
        return Column(name, self.columns[index], self.origin, self.rows)

    def skipped(self) -> list[str]:
        notes = [f"  skipped the title {quoted(' '.join(row).strip())}" for row in self.titles]
        return notes + [f"  skipped {counted(self.comments, 'comment')}"] * bool(self.comments)
