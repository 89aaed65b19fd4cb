"""Tables of per-node results, and writing them as CSV or Parquet."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from datamodules.base import GraphDataModule
from datamodules.core.graph import Split
from zoo.outputs.destinations import check_writable
from zoo.storage.atomic import replacing

_SUFFIXES = (".csv", ".parquet")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NEEDS_QUOTES = r'[",;\t\r\n]'


def node_table(datamodule: GraphDataModule, columns: Mapping[str, Any]) -> pa.Table:
    """The id, any `kind`, then `columns` (by node number), in the order of the user's rows."""
    rows, ordered = datamodule.dataset.rows, {}
    named, blank = rows.identified(datamodule.dataset.structure.noun), rows.blank
    for name, values in (named | dict(columns)).items():
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(np.asarray(values))
        if blank is not None and name in columns and blank.any():
            values = values.take(pa.array(np.arange(len(blank)), mask=blank))
        ordered[name] = values if rows.input_order is None else values.take(rows.input_order)
    return pa.table(ordered)


def reported_parts(datamodule: GraphDataModule) -> np.ndarray:
    """The number of each row's part of the split, or -1."""
    parts, part = datamodule.parts, np.full(len(datamodule.dataset.rows), -1, np.int8)
    # On new files every labelled node counts as a test node, which is no split worth reporting.
    # Nor is one that was drawn anew, for a model that has no record of its own.
    recorded = datamodule.spec.origin.trained is not None or datamodule.dataset.split is not None
    if (len(parts.train) or len(parts.val)) and (recorded or datamodule.is_as_trained):
        for index, nodes in enumerate(parts):
            part[nodes] = index
    return part


def prediction_table(datamodule: GraphDataModule, columns: Mapping[str, Any]) -> pa.Table:
    """`node_table`, ending with each node's part of the split."""
    rows = datamodule.dataset.rows
    part = reported_parts(datamodule) if rows.part is None else rows.part
    split = pa.array(Split._fields).take(pa.array(part, mask=part < 0))
    answers = datamodule.dataset.report.question and datamodule.dataset.target is None
    table = node_table(datamodule, columns if answers else {**columns, "split": split})
    # Of two kinds of node, the model has learnt about only the one that has the target.
    kind = rows.predicted_kind
    return table.filter(pc.equal(table["kind"], kind)) if kind else table


def write_table(table: pa.Table, path: str | Path) -> None:
    """Write Parquet exactly, or CSV with an apostrophe before text that would run as a formula."""
    path = Path(path)
    check_writable(path, _SUFFIXES)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary, Path(temporary).open("wb") as file:
        if path.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, file)
        else:
            _write_csv(table, file)


def _write_csv(table: pa.Table, file: io.BufferedWriter) -> None:
    header = io.StringIO()
    names = _inert(pa.array(table.column_names)).to_pylist()
    # The csv module quotes only the line breaks that its own terminator holds.
    csv.writer(header, lineterminator="\r\n").writerow(names)
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")

    columns, quoted = [], False
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            column = _inert(column)
            quoted = quoted or _any(pc.match_substring_regex(column, _NEEDS_QUOTES))
        columns.append(column)
    # Arrow quotes either all text or none.
    style = "needed" if quoted else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=style)
    table = pa.table(columns, names=table.column_names)
    with pyarrow.csv.CSVWriter(file, table.schema, write_options=options) as writer:
        # For an empty first batch Arrow writes out its uninitialised buffer.
        for batch in filter(len, table.to_batches()):
            writer.write_batch(batch)


def _inert(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    risky = pc.match_substring_regex(text, _FORMULA)
    if not _any(risky):
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _any(mask: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.any(mask).as_py())
