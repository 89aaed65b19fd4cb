"""Columns that give one standardised number: amounts, truth values and dates."""

from typing import Literal, Self

import numpy as np

from datamodules.core import drift
from datamodules.core.standardising import Standardiser
from datamodules.core.summary import Summary
from datamodules.tables.columns.base import ColumnEncoder
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column

OTHERWISE = ", or list the column in --data.categorical or --data.ignore"


class NumberColumn(ColumnEncoder, Standardiser):
    kind: Literal["numeric", "boolean", "date"]

    @classmethod
    def fit(cls, column: Column, train: np.ndarray, notation: Notation, kind: str) -> Self:
        return cls.of(_read(column, kind, notation, OTHERWISE)[train], name=column.name, kind=kind)

    def encode(self, column: Column, notation: Notation) -> tuple[np.ndarray, str]:
        values, role = _read(column, self.kind, notation), str(self.kind)
        if missing := int(np.isnan(values).sum()):
            role += f", {missing:,} missing (filled with the training median)"
        if not self.std:
            role += ", constant in training"
        return self.standardised(values), role

    def summary(self, column: Column, notation: Notation) -> Summary | None:
        if not self.std:
            return None
        return drift.of_numbers(_read(column, self.kind, notation), dates=self.kind == "date")


def _read(column: Column, kind: str, notation: Notation, otherwise: str = "") -> np.ndarray:
    if kind == "numeric":
        return notation.numbers(column, otherwise)
    return notation.truths(column) if kind == "boolean" else notation.days(column)
