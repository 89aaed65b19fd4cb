"""The one way from a table's columns to features, for every table that any reader has."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np
import scipy.sparse
from pydantic import Field

from datamodules.core import drift
from datamodules.core.graph import Features, as_dense
from datamodules.core.record import Record
from datamodules.core.summary import Summary
from datamodules.errors import UsageError
from datamodules.tables.columns.categories import CategoryColumn
from datamodules.tables.columns.copies import refuse_copies
from datamodules.tables.columns.numbers import NumberColumn
from datamodules.tables.columns.selection import Choice, kind_of
from datamodules.tables.columns.text import TextColumn
from datamodules.tables.columns.values import Notation
from datamodules.tables.columns.vectors import VectorColumn
from datamodules.tables.files.limits import check_memory
from datamodules.tables.files.table import Column, folded, quoted
from datamodules.tables.raw import RawTable

AnyColumn = Annotated[
    NumberColumn | CategoryColumn | TextColumn | VectorColumn, Field(discriminator="kind")
]
_MAX_LINES = 40


@dataclass
class Encoded:
    """Features in blocks of columns, the column that each feature comes from, and notes."""

    blocks: list[Features] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, block: Features, source: str | list[str], *notes: str) -> None:
        self.blocks.append(block)
        self.sources += [source] * block.shape[1] if isinstance(source, str) else source
        self.notes += notes

    @property
    def filled(self) -> int:
        """How many values are not zero."""
        return sum(
            int(np.count_nonzero(b)) if isinstance(b, np.ndarray) else b.nnz for b in self.blocks
        )

    def matrix(self, sparse: bool = False, rows: str = "rows", remedy: str = "") -> Features:
        """`rows` and `remedy` word the refusal of a matrix that would not fit in memory."""
        height, width = self.blocks[0].shape[0], len(self.sources)
        size = 16 * self.filled if sparse else 4 * height * width
        check_memory(size, f"{width:,} features for {height:,} {rows}", remedy)
        if sparse:
            return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, self.blocks)), "csr")
        return np.hstack([as_dense(b) for b in self.blocks])


class TableEncoder(Record):
    """Once fitted it needs nothing of its data, and a row's features depend on that row alone.

    Attributes:
        omitted: Why each column that has no role is no feature.
    """

    columns: list[AnyColumn]
    omitted: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def fit(cls, raw: RawTable, choice: Choice, train: np.ndarray) -> Self:
        chosen, omitted = choice.among(raw)
        columns = [_fitted(column, kind, train, raw.notation) for column, kind in chosen]
        if choice.features is None:
            refuse_copies(raw, {column.name: column.kind for column in columns}, train)
        # Sorted, so that the order of the columns does not change training.
        columns.sort(key=lambda column: (folded(column.name), column.name))
        return cls(columns=columns, omitted=omitted)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def encode(self, raw: RawTable) -> Encoded:
        table, encoded = raw.table, Encoded()
        if missing := [column.name for column in self.columns if not raw.has(column.name)]:
            them = "it" if len(missing) == 1 else "them"
            remedy = f"Add {them} to {table.origin}" if table else ""
            raise UsageError(
                f"The model needs the feature column {', '.join(map(quoted, missing[:10]))}. "
                f"{remedy or 'Pass the node table as --data.nodes'}; cells may be empty."
            )
        if table is None:
            return encoded
        roles = dict(raw.taken)
        for column in self.columns:
            index = table.require(column.name, "a feature")
            if raw.taken.get(index) == "id":
                raise UsageError(
                    f"The first column of {table.origin} is the feature {quoted(column.name)}. "
                    "Name the column of ids with --data.id_column."
                )
            block, roles[index] = column.encode(table.column(index), raw.notation)
            encoded.add(block, column.name)
        for index, name in enumerate(table.names or ()):
            roles.setdefault(index, f"left out ({self.omitted.get(name, 'not used in training')})")
        order = sorted(roles)
        encoded.notes = [
            f"  {quoted(table.column(i).name)}: {roles[i]}" for i in order[:_MAX_LINES]
        ]
        rest = Counter(roles[index].split(",")[0] for index in order[_MAX_LINES:])
        encoded.notes += [f"  {count:,} more: {role}" for role, count in rest.items()]
        return encoded

    def example(self) -> dict[str, object]:
        """A typical cell for each column, of the type that the column holds."""
        return {column.name: _typical(column) for column in self.columns}

    def summaries(self, raw: RawTable) -> dict[str, Summary]:
        """What each feature column holds, by its name."""
        found: dict[str, Summary] = {}
        if raw.table is None or not self.columns:
            return found
        sample = raw.table.taking(drift.spread_out(len(raw.table)))
        for column in self.columns:
            cells = sample.column(sample.require(column.name, "a feature"))
            # A sample can look ambiguous where its whole column, which has been read, does not.
            with suppress(UsageError):
                if summary := column.summary(cells, raw.notation):
                    found[column.name] = summary
        return found


def _fitted(column: Column, kind: str | None, train: np.ndarray, notation: Notation) -> AnyColumn:
    match kind := kind or kind_of(column, notation):
        case "categorical":
            return CategoryColumn.fit(column, train, notation)
        case "text":
            return TextColumn.fit(column, train, notation)
        case "vector":
            return VectorColumn.fit(column, train)
    return NumberColumn.fit(column, train, notation, kind)


def _typical(column: AnyColumn) -> object:
    match column:
        case CategoryColumn():
            return next(iter(column.categories), None)
        case TextColumn():
            return " ".join(column.words[:3])
        case VectorColumn():
            return [entry.fill for entry in column.entries]
    if column.kind == "date":
        return str(np.datetime64(int(column.fill), "D"))
    return bool(column.fill) if column.kind == "boolean" else column.fill
