"""Files and data frames to tables. DuckDB parses; paths and options reach it as parameters."""

import codecs
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.layout import table_from_cells
from datamodules.tables.limits import MAX_COLUMNS
from datamodules.tables.table import Table, quoted, tidy

_ENCODINGS = "Excel on Windows writes cp1252 in western languages, and its Unicode text is utf-16."

# Left alone, DuckDB would also guess types, comments and rows to skip. Those guesses lose data
# silently: `007` becomes 7, `#` cuts a cell short, and a long last row skips all before it.
_AS_TEXT = """header = false, quote = '"', escape = '"', compression = $compression,
    hive_partitioning = false, null_padding = true, parallel = false"""


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None = None
    encoding: str = "utf-8"


def check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise UsageError(f"--data.encoding cannot be {name!r}. {_ENCODINGS}") from None
    return name


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def fetch(connection: duckdb.DuckDBPyConnection, query: str, values: dict[str, Any]) -> pa.Table:
    return connection.sql(query, params=values).to_arrow_table()


def existing_file(path: str | os.PathLike[str], flag: str) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Give {flag} the path of one.")
    if not os.access(file, os.R_OK):
        raise UsageError(f"{file} cannot be read. Check its permissions.")
    return file


def read_table(source: Any, role: str, dialect: Dialect) -> Table:
    """The `role` (edges or nodes) table, from a path or anything that Arrow takes as a table."""
    if not isinstance(source, str | os.PathLike):
        return _typed(f"the {role} table", _to_arrow(source, role))
    path = existing_file(source, f"--data.{role}")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".zip"):
        raise UsageError(f"{path} is not CSV, TSV or Parquet. Save it as one of those.")
    try:
        with connect() as connection:
            if path.suffix.lower() in (".parquet", ".pq"):
                query = "FROM read_parquet($path, hive_partitioning = false)"
                return _typed(str(path), fetch(connection, query, {"path": _literal(path)}))
            with _in_utf8(path, dialect.encoding) as text:
                cells = _read_cells(connection, text, str(path), dialect.delimiter)
    except (duckdb.Error, OSError, UnicodeError, pa.ArrowInvalid) as error:
        raise UsageError(f"Cannot read {path}: {_explained(error)}") from None
    return table_from_cells(str(path), cells, split_spaces=role == "edges")


@contextmanager
def _in_utf8(path: Path, encoding: str) -> Iterator[Path]:
    """DuckDB would have to download an extension for most encodings, so Arrow recodes."""
    if codecs.lookup(encoding).name == "utf-8":
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        recoded = Path(folder, "table.csv")
        with pa.input_stream(path, "detect") as source, recoded.open("wb") as file:
            shutil.copyfileobj(pa.transcoding_input_stream(source, encoding, "utf-8"), file)
        yield recoded


def _read_cells(
    connection: duckdb.DuckDBPyConnection, path: Path, origin: str, delimiter: str | None
) -> list[pa.ChunkedArray]:
    """Every row as text: an empty cell is '', and a cell that the row lacks is null."""
    compression = "gzip" if path.suffix.lower() == ".gz" else "auto"
    file = {"path": _literal(path), "compression": compression}

    def sniff(**options: str) -> tuple[str, int]:
        given = ", ".join(f"{name} = ${name}" for name in options)
        query = f"""SELECT Delimiter, len(Columns)
            FROM sniff_csv($path, {_AS_TEXT}, {given}, all_varchar = true, strict_mode = false)"""
        return connection.execute(query, file | options).fetchall()[0]

    if delimiter is None:
        # Comments must not sway the choice, unless they are all there is: ids may be hashtags.
        delimiter, width = sniff(comment="#")
        if width == 1:
            delimiter, width = sniff(comment="")
        if width == 1:
            delimiter = ","
    _, width = sniff(comment="", delim=delimiter)
    _check_width(origin, width)
    query = f"""FROM read_csv($path, {_AS_TEXT}, auto_detect = false, comment = '', delim = $delim,
        columns = $columns, nullstr = chr(1), allow_quoted_nulls = false, strict_mode = false)"""
    # Outside strict mode, which refuses mixed line endings, DuckDB drops surplus cells and lets an
    # open quote run to the end of the file. Spare columns show the one, the last row the other.
    columns = {f"c{index}": "VARCHAR" for index in range(width + 2)}
    cells = fetch(connection, query, file | {"delim": delimiter, "columns": columns}).columns
    for cell in (column[-1].as_py() for column in cells if len(column)):
        if cell and any(delimiter in line for line in cell.splitlines()[1:]):
            raise UsageError(
                f"{origin}, row {len(cells[0])} has an unmatched quote, before {quoted(cell)}. "
                'Close it, and write "" for a quote inside a cell.'
            )
    return cells


def _literal(path: Path) -> str:
    """DuckDB expands wildcards, and would read other files for a name such as `a[1].csv`."""
    return glob.escape(str(path.absolute()))


def _explained(error: Exception) -> str:
    """DuckDB's report in one line, with a remedy that this command has."""
    report = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", report)
    where = f"line {line[1]}" if line else "it"
    if isinstance(error, UnicodeError) or re.search("unicode|encoded|encoding error", report, re.I):
        return (
            f"{where} is in another encoding. Save it as UTF-8, or set --data.encoding, which "
            f"holds for every table. {_ENCODINGS}"
        )
    if "line size" in report.lower():
        return "a row is longer than 2 MB. Check for an unmatched quote, or use Parquet."
    if "delimiter option" in report:
        return "--data.delimiter must be one character."
    if re.search("sniffing|state machine", report):
        return (
            "its rows cannot be told apart. Check for an unmatched quote, "
            "or set --data.encoding or --data.delimiter."
        )
    return f"{report.splitlines()[0].rstrip('.')}. Check that the file is whole and named rightly."


def _to_arrow(source: Any, role: str) -> pa.Table:
    if not isinstance(source, pd.DataFrame):
        if not isinstance(source, dict) and not hasattr(source, "__arrow_c_stream__"):
            raise UsageError(f"{role} must be a path or a data frame, not {type(source).__name__}.")
        return pa.table(source)
    index = source.index
    holds_ids = index.name is not None or not pd.api.types.is_numeric_dtype(index)
    if role == "nodes" and holds_ids and index.name not in source.columns:
        source = source.reset_index()
    columns = []
    for _, values in source.items():
        kind = getattr(values.dtype, "categories", values).dtype
        if isinstance(kind, pd.IntervalDtype | pd.PeriodDtype):
            values = values.astype("string")
        try:
            columns.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            # Mixed objects are judged as the text that a CSV file would hold.
            columns.append(pa.array(values.map(str, na_action="ignore"), from_pandas=True))
    return pa.table(columns, names=[str(name) for name in source.columns])


def _typed(origin: str, table: pa.Table) -> Table:
    _check_width(origin, table.num_columns)
    if table.num_rows == 0:
        raise UsageError(f"{origin} is empty. It needs at least one row.")
    names = [name.strip() for name in table.column_names]
    columns = [_plain(column) for column in table.columns]
    filled = np.zeros(table.num_rows, bool)
    for column in columns:
        filled |= column.is_valid().to_numpy()
    return Table(origin, names, columns, np.arange(1, table.num_rows + 1)).keeping(filled)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers and nested values as they are, and all else as text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_duration(column.type):
        return pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_integer(column.type) or pa.types.is_nested(column.type):
        return column
    try:
        return tidy(column.cast(pa.string()))
    except pa.ArrowException:  # Raw bytes, such as binary ids.
        values = [None if value is None else str(value) for value in column.to_pylist()]
        return pa.chunked_array([values], pa.string())


def _check_width(origin: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UsageError(
            f"{origin} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Remove some, or pass sparse features as --data.tokens."
        )
