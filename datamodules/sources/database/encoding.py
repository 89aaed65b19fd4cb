"""The encoder of each table of a database, fitted on the rows that training may see."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from datamodules.core import drift
from datamodules.core.graph import Features
from datamodules.sources.database.feeds import Feed
from datamodules.sources.database.question import Question
from datamodules.sources.database.rows import Rows
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.values import GAPS
from datamodules.tables.encoder import TableEncoder
from datamodules.tables.files.table import among, matches
from datamodules.tables.labels import Encoding

FORMAT_VERSION = 1
_FITTED_ROWS = 500_000
_MAX_MIXED_CATEGORIES = 100
_NARROW = 32
_FEW_WORDS = 0.05


class RelationalEncoding(Encoding):
    """Attributes:
    timed: Of each table with a time, whether it has dates or numbers.
    ordered: Whether rows of one time stand in an order of their own, and not in their file's.
    only_labels: Whether the target's rows are no events, so that none sees another.
    horizon: The `until` of training or, if that was `all`, the time that ages count from.
    beyond: How many rows were from that time or later.
    proposed: The schema of training, if the zoo proposed it.
    repeats: That option, of a question for a list.
    feeds: What each table with a time was like, where predictions are made for one moment.
    """

    tables: dict[str, TableEncoder] = Field(default_factory=dict)
    timed: dict[str, str] = Field(default_factory=dict)
    ordered: bool = False
    only_labels: bool = False
    horizon: float | None = None
    beyond: int = 0
    proposed: str | None = None
    question: Question | None = None
    repeats: bool = True
    feeds: dict[str, Feed] = Field(default_factory=dict)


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
    encoded = encoder.encode(rows)
    if not encoded.sources:
        return EncodedTable(np.zeros((rows.size, 1), np.float32), [""], encoded.notes)
    measured = sum(block.shape[1] for block in encoded.blocks if isinstance(block, np.ndarray))
    sparse = len(encoded.sources) > max(_NARROW, 2 * measured)
    features = encoded.matrix(sparse, f"rows of {rows.name}", "Leave some out with `ignore`.")
    return EncodedTable(features, [f"{rows.name}.{s}" for s in encoded.sources], encoded.notes)


def _choice(rows: Rows) -> Choice:
    """A database has many columns that nobody chose, and codes often mix numbers with words.

    A few words among amounts are no such code, and reading the column refuses them.
    """
    table, choice = rows.table, rows.schema.choice
    ignore, categorical = [*choice.ignore], [*choice.categorical]
    named = {table.find(name) for name in (*ignore, *categorical, *choice.text)}
    for index in set(range(len(table.columns))) - named - rows.taken.keys():
        column = table.column(index)
        if choice.features is not None or column.values.type != "string":
            continue
        text = rows.notation.text(column).drop_null()
        text = text.filter(~among(pc.utf8_lower(text), GAPS))
        words = matches(text, r"[\pL:]") & ~matches(text, r"(?i)\de[-+]?\d+$")
        if not _FEW_WORDS * len(words) < words.sum() < len(words):
            continue
        if rows.notation.kind(column) == "numeric":
            if len(pc.unique(text)) <= _MAX_MIXED_CATEGORIES:
                categorical.append(column.name)
            elif len(pc.unique(text.filter(words))) > _MAX_MIXED_CATEGORIES:
                ignore.append(column.name)  # As free-form as an identifier.
    return replace(choice, ignore=ignore, categorical=categorical)
