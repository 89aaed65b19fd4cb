"""The encoder of each table of a database, fitted on the rows that training may see."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from datamodules.core import drift
from datamodules.core.graph import Features
from datamodules.sources.database.rows import Rows
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.values import GAPS
from datamodules.tables.encoder import TableEncoder
from datamodules.tables.files.table import NO_TEXT, among, counted, matches, quoted
from datamodules.tables.labels import Encoding

FORMAT_VERSION = 1
_FITTED_ROWS = 500_000
_MAX_MIXED_CATEGORIES = 100
_NARROW = 32
# More words than this share among numbers suggest another notation, and are an error.
_MOST_STRAY = 0.05


class RelationalEncoding(Encoding):
    """`timed` says of each table with a time whether it has dates or numbers."""

    tables: dict[str, TableEncoder] = Field(default_factory=dict)
    timed: dict[str, str] = Field(default_factory=dict)


class EncodedTable(NamedTuple):
    features: Features
    sources: list[str]
    notes: list[str]


def sample_of(seen: np.ndarray) -> np.ndarray:
    return seen[drift.spread_out(len(seen), _FITTED_ROWS)]


def fit_table(rows: Rows, seen: np.ndarray) -> TableEncoder:
    """Not even the kind of a column depends on rows other than `seen`."""
    if len(seen) == 0:
        return TableEncoder(columns=[], omitted={})
    sample = replace(rows, table=rows.table.taking(seen), ids=None)
    return TableEncoder.fit(sample, _choice(sample), np.arange(len(seen)))


def encode_table(rows: Rows, encoder: TableEncoder) -> EncodedTable:
    _blank_stray_words(rows, encoder)
    encoded = encoder.encode(rows)
    if not encoded.sources:
        return EncodedTable(np.zeros((rows.size, 1), np.float32), [""], encoded.notes)
    measured = sum(block.shape[1] for block in encoded.blocks if isinstance(block, np.ndarray))
    sparse = len(encoded.sources) > max(_NARROW, 2 * measured)
    features = encoded.matrix(sparse, f"rows of {rows.name}", "Leave some out with `ignore`.")
    return EncodedTable(features, [f"{rows.name}.{s}" for s in encoded.sources], encoded.notes)


def _choice(rows: Rows) -> Choice:
    """A database has many columns that nobody chose, so one that mixes kinds stops nothing."""
    table, choice = rows.table, rows.schema.choice
    ignore, categorical = [*choice.ignore], [*choice.categorical]
    named = {table.find(name) for name in (*ignore, *categorical, *choice.text)}
    for index in set(range(len(table.columns))) - named - rows.taken.keys():
        column = table.column(index)
        if choice.features is not None or column.values.type != "string":
            continue
        text = rows.notation.text(column).drop_null()
        text = text.filter(~among(pc.utf8_lower(text), GAPS))
        words = _words(text)
        if words.any() and not words.all() and rows.notation.kind(column) == "numeric":
            few = len(pc.unique(text)) <= _MAX_MIXED_CATEGORIES
            (categorical if few else ignore).append(column.name)
            outcome = "a category" if few else "left out"
            rows.warnings.append(
                f"{rows.name}.{column.name} mixes numbers with values such as "
                f"{quoted(text[int(words.argmax())])}, so it is {outcome}. "
                "If those mean a gap, list them under `missing`."
            )
    return replace(choice, ignore=ignore, categorical=categorical)


def _words(text: pa.Array) -> np.ndarray:
    return matches(text, r"[\pL:]") & ~matches(text, r"(?i)\de[-+]?\d+$")


def _blank_stray_words(rows: Rows, encoder: TableEncoder) -> None:
    """A column that held only numbers in training may hold a few words in later rows."""
    columns = list(rows.table.columns)
    for name in (each.name for each in encoder.columns if each.kind == "numeric"):
        index = rows.table.find(name)
        if index is None or columns[index].type != "string":
            continue
        text = rows.notation.text(column := rows.table.column(index))
        if 0 < (stray := _words(text)).sum() <= _MOST_STRAY * len(text):
            stray[stray] = ~among(pc.utf8_lower(text.filter(stray)), GAPS)
        if 0 < stray.sum() <= _MOST_STRAY * len(text):
            columns[index] = pc.if_else(stray, NO_TEXT, columns[index])
            first = int(stray.argmax())
            rows.warnings.append(
                f"{rows.name}.{name} holds numbers in the rows of training, but "
                f"{counted(int(stray.sum()), 'word')} elsewhere, such as {quoted(text[first])} in "
                f"row {column.rows[first]}. They count as gaps."
            )
    rows.table = replace(rows.table, columns=columns)
