"""Columns of categories, with a feature for each that the training rows have."""

from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from datamodules.core.summary import Summary
from datamodules.errors import UsageError
from datamodules.tables.columns.base import ColumnEncoder, summary_of_labels
from datamodules.tables.columns.spellings import (
    distinct_labels,
    find_labels,
    means_no_label,
    respelling,
)
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.limits import MAX_CATEGORIES
from datamodules.tables.files.table import NO_TEXT, Column, as_mask, counted, quoted


class CategoryColumn(ColumnEncoder):
    kind: Literal["categorical"]
    categories: list[str]
    gaps: bool

    @classmethod
    def fit(cls, column: Column, train: np.ndarray, notation: Notation) -> Self:
        labels = notation.labels(column).take(train)
        found = distinct_labels(labels)
        if len(found) > MAX_CATEGORIES:
            raise UsageError(
                f"{column.origin}, column {quoted(column.name)} has {len(found):,} categories, and "
                f"the limit is {MAX_CATEGORIES:,}. Merge rare ones, or list it in --data.ignore."
            )
        gaps = bool((find_labels(labels, found) < 0).any())
        return cls(name=column.name, kind="categorical", categories=found, gaps=gaps)

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, column: Column, notation: Notation) -> tuple[scipy.sparse.csr_array, str]:
        labels, size = notation.labels(column), self.width
        codes = find_labels(labels, self.categories)
        gaps = as_mask(labels.is_null()) | ((codes < 0) & means_no_label(labels))
        role = f"categorical, {size:,} {'category' if size == 1 else 'categories'}"
        if remark := respelling(labels, self.categories):
            role += f" ({remark})"
        if gaps.any():
            role += f", {gaps.sum():,} missing"
        if (unseen := np.flatnonzero((codes < 0) & ~gaps)).size:
            example = quoted(labels[int(unseen[0])])
            role += f", {counted(len(unseen), 'value')} unseen in training (such as {example})"
        if self.gaps:
            codes = np.where(gaps, size, codes)
        has = codes >= 0
        indptr = np.concatenate([[0], np.cumsum(has)])
        one_hot = (np.ones(indptr[-1], np.float32), codes[has], indptr)
        return scipy.sparse.csr_array(one_hot, (len(codes), size + self.gaps)), role

    def summary(self, column: Column, notation: Notation) -> Summary:
        labels = notation.labels(column)
        codes = find_labels(labels, self.categories)
        known = pa.array(self.categories, pa.string()).take(pa.array(codes, mask=codes < 0))
        others = pc.if_else(means_no_label(labels), NO_TEXT, labels)
        return summary_of_labels(pc.coalesce(known, others), self.categories)
