"""A column's value in the user's own terms, read back from its features."""

from typing import Any

import numpy as np

from datamodules.core.graph import Features, as_dense
from datamodules.core.standardising import MAX_DEVIATIONS
from datamodules.tables.columns.times import shown_time


def shown(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


class Values:
    """Of one table.

    Args:
        sources: The column behind each feature.
        encoder: The table's encoder as a spec stores it. Without one, features are the values.
    """

    def __init__(self, sources: list[str], encoder: Any, prefix: str = "") -> None:
        self._sources = np.array(sources, dtype=object)
        self._columns = encoder and {prefix + each["name"]: each for each in encoder["columns"]}

    def of(self, name: str, rows: Features) -> tuple[str, np.ndarray | None]:
        """The first row's value in words, if it has any, and each row's number if it is one."""
        places = np.flatnonzero(self._sources == name)
        raw = {"kind": "numeric", "mean": 0.0, "std": 1.0} if len(places) == 1 else None
        column: Any = self._columns.get(name) if self._columns else raw
        if column is None or column["kind"] in ("text", "vector"):
            return "", None
        block = as_dense(rows[:, places])
        first, kind = block[0].astype(float), column["kind"]
        if kind == "categorical":
            return [*column["categories"], "empty"][first.argmax()] if first.any() else "", None
        if not column["std"] or abs(first[0]) == MAX_DEVIATIONS:
            return "", block[:, 0]
        value = column["mean"] + column["std"] * first[0]
        # Features have single precision, and zero must stay zero.
        value *= abs(value) > 1e-6 * abs(column["mean"])
        words = shown_time(round(value), True) if kind == "date" else shown(value + 0.0)
        words = str(value > 0.5).lower() if kind == "boolean" else words
        return "empty" if first[1:].any() else words, block[:, 0]
