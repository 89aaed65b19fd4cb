"""Predictions as a table of a database, which replaces only an earlier table of predictions."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from datamodules.errors import UsageError
from datamodules.sources.database.connections import opened
from datamodules.sources.database.sessions import SCORES, DuckSession, Place, Session, in_quotes
from datamodules.storage.addresses import SqlTable, database_file, database_url, file_url
from zoo.outputs.destinations import check_output

_NEW_FILES = {".db": "sqlite", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".duckdb": "duckdb"}
_TYPES = {
    pa.types.is_boolean: sa.Boolean,
    pa.types.is_integer: sa.BigInteger,
    pa.types.is_floating: sa.Double,
    pa.types.is_date: sa.Date,
    pa.types.is_timestamp: sa.DateTime,
}
_BATCH = 20_000


def destination(output: str | os.PathLike | None, table: str | None) -> Path | SqlTable | None:
    """What `--output` and `--table` name, if it can be written."""
    path, url = Path(output or "").expanduser(), database_url(output or "")
    if url is None and (engine := _NEW_FILES.get(path.suffix.lower())):
        url = file_url(engine, path)
    if url is None:
        if table is not None:
            raise UsageError("--table needs a database as --output, such as sqlite:///shop.db.")
        if output:
            check_output(path)
        return path if output else None
    if not table:
        raise UsageError("--output names a database. Name the table to write with --table.")
    if file := database_file(url):
        check_output(file, (file.suffix.lower(),))
    if not file or (file.exists() and file.stat().st_size):
        with opened(url) as session:
            _replaced(session, SqlTable(url, table))
    return SqlTable(url, table)


def _replaced(session: Session, output: SqlTable) -> tuple[Place, str]:
    """Where the table goes, and the mark of any that is there."""
    place, exists = session.locate(output.name or "")
    mark = session.mark(place) if exists and place.name in session.tables(place.schema) else ""
    if exists and not (mark and mark.startswith(SCORES + _digest(session.columns(place)))):
        raise UsageError(
            f"{output} exists, and is not a table of predictions as the zoo wrote it. Name another "
            "--table."
        )
    return place, mark


def check_unread(output: SqlTable, inputs: Sequence[SqlTable]) -> None:
    """One server has many addresses, and SQL many spellings, so any mention of the name counts."""
    if not inputs:
        return
    files = [database_file(each.url) for each in (output, inputs[0])]
    if any(files) and not (
        files[0] and files[1] and files[0].exists() and files[0].samefile(files[1])
    ):
        return
    with opened(output.url) as session:
        place, exists = session.locate(output.name or "")
        schemas = [s for s in session.schemas() if s != "information_schema"] if exists else []
        views = [view for schema in schemas for view in session.views(schema).items()]
    texts = [each.name or each.query or "" for each in inputs]
    for text in texts:
        texts += [sql for name, sql in views if _mentions(text, name) and sql not in texts]
    if exists and any(_mentions(text, place.name) for text in texts):
        raise UsageError(
            f"The model reads {output}, so it cannot be replaced. Name another --table."
        )


def _mentions(sql: str, name: str) -> bool:
    sql, name = (re.sub("[\"'`]+", '"', each) for each in (sql, name))
    return bool(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", sql))


def write_scores(table: pa.Table, output: SqlTable) -> None:
    """In one transaction. A table with the same columns keeps its views, indexes and grants."""
    table = pa.table(list(map(_typed, table.columns, table.column_names)), table.column_names)
    mark = SCORES + _digest(table.column_names) + _digest(map(str, table.schema.types))
    if file := database_file(output.url):
        file.parent.mkdir(parents=True, exist_ok=True)
    with opened(output.url, write=True) as session:
        place, earlier = _replaced(session, output)
        write = _write_duckdb if isinstance(session, DuckSession) else _write
        write(session, table, place, mark, earlier)


def _write_duckdb(session: Session, table: pa.Table, place: Place, mark: str, earlier: str) -> None:
    name, duck = in_quotes(place), session.connection
    duck.register(mark, table)
    if earlier == mark:
        duck.execute(f"DELETE FROM {name}; INSERT INTO {name} FROM {mark}")
    else:
        duck.execute(f"CREATE OR REPLACE TABLE {name} AS FROM {mark}")
        duck.execute(f"COMMENT ON TABLE {name} IS '{mark}'")


def _write(session: Session, table: pa.Table, place: Place, mark: str, earlier: str) -> None:
    connection, keys = session.connection, [f"c{i}" for i in range(table.num_columns)]
    columns: list[sa.schema.SchemaItem] = []
    for key, field in zip(keys, table.schema, strict=True):
        kind = next((kind for fits, kind in _TYPES.items() if fits(field.type)), sa.Text)
        columns.append(sa.Column(field.name, kind, key=key, quote=True))
    if not connection.dialect.supports_comments:
        columns.append(sa.CheckConstraint("1 = 1", name=mark))
    scores = sa.Table(
        place.name, sa.MetaData(), *columns, schema=place.schema, comment=mark, quote=True
    )
    if earlier == mark:
        connection.execute(scores.delete())
    else:
        scores.drop(connection, checkfirst=True)
        scores.create(connection)
    for batch in filter(len, table.rename_columns(keys).to_batches(_BATCH)):
        connection.execute(scores.insert(), batch.to_pylist())


def _typed(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Ids and times are text until here. They get the types in which they join the user's own."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string()) or column.null_count == len(column):
        return column
    for kind in [pa.int64(), *[pa.date32(), pa.timestamp("s")] * (name == "time")]:
        with suppress(pa.ArrowInvalid):
            if (typed := column.cast(kind)).cast(column.type).equals(column):
                return typed
    return column


def _digest(names: Iterable[str]) -> str:
    """Of their beginnings, since a database may cut a long name short."""
    return hashlib.sha256(b"\0".join(name.encode()[:30] for name in names)).hexdigest()[:8]
