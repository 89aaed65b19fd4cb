"""What every kind of feature column can do."""

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.graph import Features
from datamodules.core.record import Record
from datamodules.core.summary import Summary
from datamodules.tables.columns.ids import find_words
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, as_mask, quoted


class ColumnEncoder(Record):
    """A subclass adds its `kind`, the values that it learns, and a `fit` that learns them."""

    name: str

    @property
    def width(self) -> int:
        """The number of features, without one that marks gaps."""
        return 1

    def encode(self, column: Column, notation: Notation) -> tuple[Features, str]:
        """The column's features, and a description of its role."""
        raise NotImplementedError

    def summary(self, column: Column, notation: Notation) -> Summary | None:
        """What the column holds, in the terms that later files are compared in."""
        raise NotImplementedError


def summary_of_labels(labels: pa.Array, known: list[str]) -> Summary:
    missing = as_mask(labels.is_null())
    if missing.all():
        return {"missing": 1.0}
    unseen = (find_words(labels, pa.array(known, pa.string())) < 0) & ~missing
    counts = pc.value_counts(labels.drop_null()).field("counts").to_numpy()
    filled = int(counts.sum())
    return {
        "missing": float(missing.mean()),
        "count": filled,
        "unseen": int(unseen.sum()) / filled,
        "unique": int((counts == 1).sum()) / filled,
        "example": quoted(labels[int(unseen.argmax())]) if unseen.any() else "",
    }
