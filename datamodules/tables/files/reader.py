"""Files and data frames to tables. DuckDB parses; paths and options reach it as parameters."""

import glob
import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import pieces
from datamodules.errors import UsageError
from datamodules.tables.files.formats import format_suffix, read_ntriples, read_sheet
from datamodules.tables.files.layout import SPACES, decimal_mark, survey, table_from_cells, words
from datamodules.tables.files.limits import check_length, check_width
from datamodules.tables.files.spool import NoRoom, by_piece, gathered, writing
from datamodules.tables.files.table import Table, quoted, row_numbers, tidy
from datamodules.tables.files.text import ENCODINGS, other_encoding
from datamodules.tables.files.totals import without_totals

_BLOCK = 2**18
#: DuckDB keeps the text that it has parsed until it reaches its limit.
_TEXT_MEMORY = "200MB"
#: The roles of tables that have several columns of ids, and none that names the row.
_OF_LINKS = ("edges", "triples")

# DuckDB's own guesses lose data silently: `007` becomes 7, `#` cuts a cell short, and a long last
# row skips all before it. So does leaving strict mode, in which `"5" disk` becomes `5 dis`.
_READ_CSV = """FROM read_csv($path, delim = $delimiter, columns = $columns, auto_detect = false,
    strict_mode = true, header = false, quote = '"', escape = '"', comment = '', nullstr = chr(1),
    allow_quoted_nulls = false, null_padding = true, parallel = false, hive_partitioning = false)"""
_DUCKDB_ERRORS: dict[str, type[Exception]] = {
    "Invalid Input": duckdb.InvalidInputException,
    "Out of Memory": duckdb.OutOfMemoryException,
}


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None


def check_encoding(name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise UsageError(f"--data.encoding cannot be {name!r}. {ENCODINGS}") from None
    return name


def connect(memory: str | None = None) -> duckdb.DuckDBPyConnection:
    connection = _database(os.getpid(), memory).cursor()
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


@cache
def _database(process: int, memory: str | None) -> duckdb.DuckDBPyConnection:
    """Opening one takes 40 ms, and a forked process cannot use its parent's."""
    off = ["autoinstall_known_extensions", "autoload_known_extensions"]
    # Its cache would keep a file's bytes after their piece is done.
    config: dict[str, Any] = dict.fromkeys([*off, "enable_external_file_cache"], False)
    limits = {"memory_limit": memory, "temp_directory": ""} if memory else {}
    return duckdb.connect(config=config | limits)


def fetch(
    connection: duckdb.DuckDBPyConnection, query: str, values: Mapping[str, object]
) -> pa.Table:
    return connection.sql(query, params=values).to_arrow_table()


def _parts(
    connection: duckdb.DuckDBPyConnection, query: str, values: Mapping[str, object]
) -> Iterator[pa.Table]:
    """At least one, so that a result without rows still shows its columns."""
    reader = connection.sql(query, params=values).to_arrow_reader(pieces.ROWS)
    try:
        yield pa.Table.from_batches(islice(reader, 1), reader.schema)
        yield from (pa.Table.from_batches([batch]) for batch in reader)
    except OSError as error:  # Arrow's stream keeps only the text of DuckDB's error.
        kind = _DUCKDB_ERRORS.get(str(error).partition(" Error")[0], OSError)
        raise kind(str(error)) from None


def existing_file(path: str | os.PathLike[str], flag: str) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Give {flag} the path of one.")
    if not os.access(file, os.R_OK):
        raise UsageError(f"{file} cannot be read. Check its permissions.")
    return file


def read_table(source: Any, role: str, dialect: Dialect) -> Table:
    """The `role` (such as edges) table, from a path or anything that Arrow takes as a table."""
    return replace(without_totals(_read(source, role, dialect)), role=role)


def _read(source: Any, role: str, dialect: Dialect) -> Table:
    if not isinstance(source, str | os.PathLike):
        return typed_table(f"the {role} table", _to_arrow(source, role))
    path = existing_file(source, f"--data.{role}")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".json", ".zip"):
        raise UsageError(f"{path} is not CSV, TSV, Parquet or .xlsx. Save it as one of those.")
    if suffix in (".xlsx", ".xlsm"):
        origin, cells = read_sheet(path, role, dialect.decimal or ".")
        return table_from_cells(origin, [cells])
    if format_suffix(path) == ".nt":
        return typed_table(str(path), read_ntriples(path))
    try:
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path)
        try:
            return _read_text(path, role, dialect, dialect.encoding or "utf-8")
        except UnicodeDecodeError as error:
            encoding = dialect.encoding or other_encoding(error)
        return _read_text(path, role, dialect, encoding)
    except (duckdb.Error, OSError, UnicodeError, pa.ArrowInvalid) as error:
        raise UsageError(f"Cannot read {path}{_explained(error)}") from None


def _read_parquet(path: Path) -> Table:
    def plain(part: pa.Table, raw: bool = False) -> pa.Table:
        columns = [plain_column(c) if (c.type == pa.binary()) == raw else c for c in part.columns]
        return pa.table(columns, part.column_names)

    source, values = "FROM read_parquet($path, hive_partitioning = false)", {"path": _literal(path)}
    with connect() as connection:
        counted = fetch(connection, f"SELECT count(*) {source}", values)
        check_length(str(path), counted[0][0].as_py())
        table = gathered(pieces.in_order(plain, _parts(connection, source, values)))
    # Whether bytes are text shows only in their whole column.
    return _with_filled_rows(str(path), plain(table, raw=True))


def _read_text(path: Path, role: str, dialect: Dialect, encoding: str) -> Table:
    def read(newline: str | None, quote: str) -> Table:
        with pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else "detect") as stream:
            text = io.TextIOWrapper(stream, encoding, newline=newline)
            return _parsed(text, path, role, dialect, quote)

    # Only a file that is not standard CSV may have mixed line ends, or R's \" for a quote.
    for newline in ("", None):
        try:
            return read(newline, '""')
        except (duckdb.InvalidInputException, UsageError) as error:
            if isinstance(error, NoRoom):
                raise
    return read(None, '\\"')


def _parsed(text: io.TextIOWrapper, path: Path, role: str, dialect: Dialect, quote: str) -> Table:
    """DuckDB reads a copy in UTF-8, since it would download an extension for most encodings."""
    with writing(), tempfile.TemporaryDirectory() as folder:
        # Files that were joined have a byte-order mark each.
        blocks = (
            block.removeprefix("\ufeff").replace("\n\ufeff", "\n").replace(quote, '""')
            for block in iter(lambda: text.read(_BLOCK) + text.readline(), "")
        )
        first = next(blocks, "")
        if first[:100].count("\0") > 10:  # UTF-16 without its mark, or no text at all.
            raise UnicodeError
        delimiter, width, top = survey(str(path), first, dialect.delimiter, role in _OF_LINKS)
        check_width(str(path), width)
        copy, end = Path(folder, "table.csv"), next(re.finditer(r"\r\n?|\n", top + "\n"))[0]
        with copy.open("w", encoding="utf-8", newline="") as file:
            # DuckDB drops a last cell whose quote stays open, unless a quoted row follows it.
            whole = chain([top], blocks, [f'{end}"end"{end}'])
            file.writelines(_quoted_once(whole, delimiter, path))
        # Spare columns let a row that is too long be shown.
        columns = {f"c{i}": "VARCHAR" for i in range(1 if delimiter == SPACES else width + 2)}
        options = {"path": _literal(copy), "delimiter": delimiter, "columns": columns}

        def parsed(memory: str | None) -> Table:
            with connect(memory) as connection:
                parts = _without_last_row(_parts(connection, _READ_CSV, options))
                spaced = delimiter == SPACES
                cells = (words(part[0], width + 2) if spaced else part.columns for part in parts)
                return table_from_cells(str(path), cells)

        try:
            table = parsed(_TEXT_MEMORY)
        except duckdb.OutOfMemoryException:  # It needs some thousand rows at once, however long.
            table = parsed(None)
    if text.encoding == "cp1252" and dialect.encoding is None:
        table = replace(
            table, remarks=("read as cp1252; if letters look wrong, set --data.encoding",)
        )
    return replace(table, bipartite=first.startswith("% bip "), decimal=decimal_mark(table))


def _without_last_row(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    last = next(parts)
    for part in parts:
        yield last
        last = part
    yield last[:-1]


def _quoted_once(blocks: Iterable[str], delimiter: str, path: Path) -> Iterator[str]:
    """Refuse a cell such as `"a" "b"`, which DuckDB reads as `a b` even in strict mode."""
    cell = re.compile(rf'(?<![^\r\n{re.escape(delimiter)}]) ?"(?:[^"]++|"")*+"( +"[^"]*"?)?')
    for block in blocks:
        if delimiter not in (" ", SPACES) and re.search('" +"', block):
            for found in filter(lambda match: match[1], cell.finditer(block)):
                raise UsageError(
                    f"{path}: the cell {quoted(found[0])} goes on after its closing quote. Quote "
                    'whole cells and write "" for a quote in one, or set --data.delimiter.'
                )
        yield block


def _literal(path: Path) -> str:
    """DuckDB expands wildcards, and would read other files for a name such as `a[1].csv`."""
    return glob.escape(str(path.absolute()))


def _explained(error: Exception) -> str:
    """DuckDB's report in one line, with a remedy that this command has."""
    report = str(error)
    if isinstance(error, UnicodeError):
        remedy = "Save it as UTF-8, or set --data.encoding, which holds for every table."
        return f": it is in another encoding, or no text. {remedy} {ENCODINGS}"
    if "line size" in report.lower():
        return ": a row is longer than 2 MB. Check for an unmatched quote, or use Parquet."
    if "delimiter option" in report:
        return ": --data.delimiter must be one character."
    if line := re.search(r"CSV Error on Line: (\d+)", report):
        quote = "an unmatched quote, or text after a closing one"
        fault = quote if "unterminated quote" in report else "more cells than the first"
        return f', row {line[1]} has {fault}. Quote whole cells, and write "" for a quote in one.'
    return f": {report.splitlines()[0].rstrip('.')}. Check that it is whole and named rightly."


def _to_arrow(source: Any, role: str) -> pa.Table:
    if not isinstance(source, pd.DataFrame):
        if not isinstance(source, dict) and not hasattr(source, "__arrow_c_stream__"):
            raise UsageError(f"{role} must be a path or a data frame, not {type(source).__name__}.")
        return pa.table(source)
    index = source.index
    holds_ids = index.name is not None or not pd.api.types.is_numeric_dtype(index)
    if role not in _OF_LINKS and holds_ids and index.name not in source.columns:
        source = source.reset_index()
    columns = []
    for _, values in source.items():
        kind = getattr(values.dtype, "categories", values).dtype
        if isinstance(kind, pd.IntervalDtype | pd.PeriodDtype):
            values = values.astype("string")
        columns.append(_from_series(values))
    return pa.table(columns, names=[str(name) for name in source.columns])


def _from_series(values: pd.Series) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        return pa.array(values, from_pandas=True)
    # Tensors, and arrays of different types.
    cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in values]
    with suppress(pa.ArrowException, OverflowError, TypeError):
        return pa.array(cells, from_pandas=True)
    # Mixed objects are judged as the text that a CSV file would hold.
    return pa.array(values.map(str, na_action="ignore"), from_pandas=True)


def typed_table(origin: str, table: pa.Table) -> Table:
    check_length(origin, table.num_rows)
    columns = list(map(plain_column, table.columns))
    return _with_filled_rows(origin, pa.table(columns, table.column_names))


def _with_filled_rows(origin: str, cells: pa.Table) -> Table:
    check_width(origin, cells.num_columns)
    if cells.num_rows == 0:
        raise UsageError(f"{origin} is empty. It needs at least one row.")
    names, columns = [name.strip() for name in cells.column_names], cells.columns
    table = Table(origin, names, columns, row_numbers(cells.num_rows))
    if not all(column.null_count for column in columns):
        return table
    return table.keeping(reduce(np.logical_or, (each.is_valid().to_numpy() for each in columns)))


def plain_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers, dates and nested values as they are, and all else as text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_duration(column.type):
        return pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        gaps = pc.is_nan(column)
        return pc.if_else(gaps, None, column) if pc.any(gaps).as_py() else column
    kept = (pa.types.is_integer, pa.types.is_nested, pa.types.is_timestamp, pa.types.is_date)
    if any(is_kind(column.type) for is_kind in kept):
        return column
    try:
        return by_piece(lambda part: tidy(part.cast(pa.string())), column)
    except pa.ArrowException:  # Raw bytes, such as binary ids.
        return by_piece(_spelled_out, column)


def _spelled_out(column: pa.ChunkedArray) -> pa.ChunkedArray:
    values = [None if value is None else str(value) for value in column.to_pylist()]
    return pa.chunked_array([values], pa.string())
