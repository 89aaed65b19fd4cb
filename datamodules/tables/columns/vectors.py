"""Columns in which each cell is a list of numbers, all of one length."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import drift
from datamodules.core.standardising import Standardiser
from datamodules.core.summary import Summary
from datamodules.errors import UsageError
from datamodules.tables.columns.base import ColumnEncoder
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.limits import MAX_NUMBER, check_memory
from datamodules.tables.files.table import Column, quoted


def why_no_vectors(column: Column) -> str | None:
    """Why this column of lists or records is no feature, if it is none."""
    if not _holds_numbers(column):
        return "holds lists or records of other things than numbers; --data.tokens takes words"
    lengths = np.setdiff1d(_lengths(column), [0])
    if len(lengths) > 1:
        return f"holds lists of different lengths, {lengths[0]:,} to {lengths[-1]:,}"
    return None if len(lengths) else "empty"


class VectorColumn(ColumnEncoder):
    """Each entry is standardised as a column of its own would be."""

    kind: Literal["vector"]
    entries: list[Standardiser]
    gaps: bool

    @classmethod
    def fit(cls, column: Column, train: np.ndarray) -> Self:
        if reason := why_no_vectors(column):
            raise UsageError(
                f"{column.origin}, column {quoted(column.name)} cannot be a feature ({reason}). "
                "Give each node as many numbers, or pass token lists as --data.tokens."
            )
        values = vectors_of(column, int(_lengths(column).max()))[train]
        entries = [Standardiser.of(entry, gaps=False) for entry in values.T]
        gaps = bool(np.isnan(values).any())
        return cls(name=column.name, kind="vector", entries=entries, gaps=gaps)

    @property
    def width(self) -> int:
        return len(self.entries)

    def encode(self, column: Column, notation: Notation) -> tuple[np.ndarray, str]:
        values = vectors_of(column, self.width)
        gaps = np.isnan(values).any(1, keepdims=True)
        blocks = [*map(Standardiser.standardised, self.entries, values.T), *[gaps] * self.gaps]
        role = f"vector, {self.width:,} long"
        if gaps.any():
            role += f", {gaps.sum():,} with gaps (filled with the training medians)"
        return np.concatenate(blocks, axis=1, dtype=np.float32), role

    def summary(self, column: Column, notation: Notation) -> Summary:
        few = replace(column, values=column.values[: 1 + 2**19 // self.width])
        return drift.of_numbers(vectors_of(few, self.width).ravel())


def vectors_of(column: Column, width: int) -> np.ndarray:
    """A row for each cell, of NaN if the cell or its list is empty."""
    count, wanted = len(column.values), f"is not a list of {width:,} numbers, as in training."
    check_memory(24 * count * width, f"Column {quoted(column.name)}", "Shorten its vectors.")
    values = np.full((count, width), np.nan)
    if not _holds_numbers(column):
        column.refuse(column.values.is_valid().to_numpy(), wanted)
        return values
    lengths = _lengths(column)
    column.refuse((lengths != 0) & (lengths != width), wanted)
    entries = pc.list_flatten(column.values).cast(pa.float64(), safe=False)
    values[lengths > 0] = entries.to_numpy().reshape(-1, width)
    column.refuse(
        np.any(abs(values) > MAX_NUMBER, axis=1), "holds a number that is infinite or too large."
    )
    return values


def _holds_numbers(column: Column) -> bool:
    inner = getattr(column.values.type, "value_type", None)
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return inner is not None and any(is_kind(inner) for is_kind in kinds)


def _lengths(column: Column) -> np.ndarray:
    return pc.list_value_length(column.values).fill_null(0).to_numpy()
