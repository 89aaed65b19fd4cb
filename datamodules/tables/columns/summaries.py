"""What a graph's tables and tokens hold, in the terms that later files are compared in."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import drift
from datamodules.tables.columns.ids import find_ids
from datamodules.tables.columns.text import words_in
from datamodules.tables.columns.values import Notation
from datamodules.tables.columns.vectors import vectors
from datamodules.tables.files.table import Column, as_mask, quoted


def summary_of(column: Column, plan: dict[str, Any], notation: Notation) -> drift.Summary:
    match plan["kind"]:
        case "categorical":
            return of_labels(notation.labels(column), plan["categories"])
        case "text":
            cells = notation.text(column)
            words = words_in(cells.take(drift.spread_out(len(cells), 1000)))
            return of_labels(words, plan["words"]) | {"missing": cells.null_count / len(cells)}
        case "boolean":
            return drift.of_numbers(notation.truths(column))
        case "date":
            return drift.of_numbers(notation.days(column), dates=True)
        case "vector":
            rows = column.values[: 1 + 2**19 // len(plan["entries"])]
            few = Column(column.name, rows, column.origin, column.rows)
            return drift.of_numbers(vectors(few, len(plan["entries"])).ravel())
    return drift.of_numbers(notation.numbers(column))


def of_labels(labels: pa.Array, known: list[str]) -> drift.Summary:
    missing = as_mask(labels.is_null())
    if missing.all():
        return {"missing": 1.0}
    unseen, filled = (
        (find_ids(labels, pa.array(known, pa.string())) < 0) & ~missing,
        int((~missing).sum()),
    )
    counts = pc.value_counts(labels.drop_null()).field("counts").to_numpy()
    return {
        "missing": float(missing.mean()),
        "unseen": int(unseen.sum()) / filled,
        "unique": int((counts == 1).sum()) / filled,
        "example": quoted(labels[int(unseen.argmax())]) if unseen.any() else "",
    }
