"""One table's features, fitted on the rows that training may see."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from datamodules.core import drift
from datamodules.core.graph import Features
from datamodules.core.scaling import fit_scaling
from datamodules.errors import UsageError
from datamodules.sources.database.rows import Rows
from datamodules.sources.table_graph.features import Made
from datamodules.tables.columns.kinds import Plan
from datamodules.tables.columns.selection import Choice, ChosenColumns
from datamodules.tables.columns.summaries import summary_of
from datamodules.tables.columns.values import GAPS
from datamodules.tables.files.limits import check_memory
from datamodules.tables.files.table import NO_TEXT, Table, among, counted, matches, quoted

#: How many of a table's features `Trees` sums up over links.
MAIN_FEATURES = 40
_FITTED_ROWS = 500_000
_MAX_MIXED_CATEGORIES = 100
_NARROW = 32
# More words than this share among numbers suggest another notation, and are an error.
_MOST_STRAY = 0.05


def fit_table(rows: Rows, seen: np.ndarray, scaling: str) -> tuple[Plan, Made]:
    """Not even the kind of a column depends on rows other than `seen`."""
    sample = seen[drift.spread_out(len(seen), _FITTED_ROWS)]
    plan: Plan = {"columns": [], "omitted": {}}
    if len(sample):
        table = rows.table.taking(sample)
        columns = ChosenColumns(table, rows.taken, rows.schema.notation)
        plan["columns"], plan["omitted"] = columns.fit(_choice(rows, table), np.arange(len(table)))
    made = encode_table(rows, plan)
    fitted = made.features[sample]
    filled = np.asarray((fitted != 0).sum(axis=0))
    plan["main"] = np.sort(np.argsort(-filled, kind="stable")[:MAIN_FEATURES]).tolist()
    plan["scaling"] = fit_scaling(scaling if len(sample) else "none", made.features, sample)
    return plan, made


def encode_table(rows: Rows, plan: Plan) -> Made:
    _blank_stray_words(rows, plan)
    blocks, notes = ChosenColumns(rows.table, rows.taken, rows.schema.notation).encode(plan)
    sources = [
        f"{rows.name}.{column['name']}"
        for column, block in zip(plan["columns"], blocks, strict=True)
        for _ in range(block.shape[1])
    ]
    if not sources:
        return Made(np.zeros((len(rows.table), 1), np.float32), [""], notes)
    features: Features
    measured = sum(block.shape[1] for block in blocks if isinstance(block, np.ndarray))
    if len(sources) <= max(_NARROW, 2 * measured):
        size, what = 4 * len(rows.table) * len(sources), f"The features of {rows.name}"
        check_memory(size, what, "Leave some columns out with `ignore`.")
        features = np.hstack([b if isinstance(b, np.ndarray) else b.toarray() for b in blocks])
    else:
        features = scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr")
    return Made(features, sources, notes)


def summaries_of(rows: Rows, plan: Plan) -> dict[str, Any]:
    table = rows.table.taking(drift.spread_out(len(rows.table)))
    found = {}
    for each in (each for each in plan["columns"] if each.get("std") != 0):
        column = table.column(table.require(each["name"], "a feature"))
        # A sample can look ambiguous where its whole column, which has been read, does not.
        with suppress(UsageError):
            name = drift.column_name(f"{rows.name}.{each['name']}")
            found[name] = summary_of(column, each, rows.schema.notation)
    return found


def _choice(rows: Rows, table: Table) -> Choice:
    """A database has many columns that nobody chose, so one that mixes kinds stops nothing."""
    schema = rows.schema
    choice = Choice(schema.features, [*schema.ignore], [*schema.categorical], schema.text)
    named = {table.find(name) for name in (*schema.ignore, *schema.categorical, *schema.text)}
    for index in set(range(len(table.columns))) - named - rows.taken.keys():
        column = table.column(index)
        if schema.features is not None or column.values.type != "string":
            continue
        text = schema.notation.text(column).drop_null()
        text = text.filter(~among(pc.utf8_lower(text), GAPS))
        words = _words(text)
        if words.any() and not words.all() and schema.notation.kind(column) == "numeric":
            few = len(pc.unique(text)) <= _MAX_MIXED_CATEGORIES
            (choice.categorical if few else choice.ignore).append(column.name)
            outcome = "a category" if few else "left out"
            rows.warnings.append(
                f"{rows.name}.{column.name} mixes numbers with values such as "
                f"{quoted(text[int(words.argmax())])}, so it is {outcome}. "
                "If those mean a gap, list them under `missing`."
            )
    return choice


def _words(text: pa.Array) -> np.ndarray:
    return matches(text, r"[\pL:]") & ~matches(text, r"(?i)\de[-+]?\d+$")


def _blank_stray_words(rows: Rows, plan: Plan) -> None:
    """A column that held only numbers in training may hold a few words in later rows."""
    columns = list(rows.table.columns)
    for name in (each["name"] for each in plan["columns"] if each["kind"] == "numeric"):
        index = rows.table.find(name)
        if index is None or columns[index].type != "string":
            continue
        text = rows.schema.notation.text(column := rows.table.column(index))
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
