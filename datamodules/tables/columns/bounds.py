"""Amounts that are only known to lie beyond a number, such as `>20`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, matches

_NUMBER = r"=?\s*([-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?)$"


def without_bounds(column: Column, notation: Notation) -> tuple[Column, np.ndarray]:
    """The bare numbers, and for each 1 if the amount is at least that, -1 if at most, or else 0.

    Beside words, as among `<5`, `5-9` and `>9`, such cells are classes and stay as they are.
    """
    sides = np.zeros(len(column.values), np.int8)
    if column.values.type != pa.string():
        return column, sides
    text = notation.text(column)
    found = sides + matches(text, f"^[>≥]{_NUMBER}") - matches(text, f"^[<≤]{_NUMBER}")
    if (
        not found.any()
        or notation.kind(replace(column, values=text.filter(found == 0))) != "numeric"
    ):
        return column, sides
    bare = pc.replace_substring_regex(text, f"^[<>≤≥=]{_NUMBER}", r"\1")
    return replace(column, values=bare), found
