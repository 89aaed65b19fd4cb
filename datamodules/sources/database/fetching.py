"""Reads the tables of files and databases. What large files held is kept in the zoo's cache."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import sqlalchemy as sa

from datamodules.errors import UsageError
from datamodules.sources.database.connections import cause, opened
from datamodules.storage.addresses import SqlTable, database_file
from datamodules.storage.mapped import Arrays, cached_arrays
from datamodules.tables.files.reader import Dialect, read_table, typed_table
from datamodules.tables.files.table import Table

#: Smaller files are read again by each command.
MIN_BYTES = 8 * 10**6


def file_of(source: Any) -> Path | None:
    if isinstance(source, SqlTable):
        return database_file(source.url)
    return source if isinstance(source, Path) else None


def located(source: Any) -> Any:
    """The same from any working folder."""
    return source.resolve() if isinstance(source, Path) else source


def stamp(files: Iterable[Path]) -> list[tuple]:
    """It changes with any of the files, even if their size and their date are put back."""
    stamps = []
    for file in sorted({file.resolve() for file in files}):
        for each in (file, Path(f"{file}-wal"), Path(f"{file}.wal")):
            with suppress(OSError):
                if (s := each.stat()).st_size:
                    stamps.append((s.st_size, str(each), s.st_ino, s.st_mtime_ns, s.st_ctime_ns))
    return stamps


def cache_key(sources: Iterable[Any]) -> str | None:
    """For large files only. A server may change unseen, and a query or a view with the clock."""
    sources = list(sources)
    files = [file for source in sources if (file := file_of(source))]
    if len(files) < len(sources) or sum(size for size, *_ in stamp(files)) < MIN_BYTES:
        return None
    key = repr((stamp(files), sorted(map(repr, map(located, sources)))))
    for url in {source.url for source in sources if isinstance(source, SqlTable)}:
        with opened(url) as session:
            stored = {name.lower() for name in session.tables()}
        if any(isinstance(s, SqlTable) and (s.name or "").lower() not in stored for s in sources):
            return None
    return key


def fetch(sources: Mapping[str, tuple[Any, Dialect]]) -> dict[str, Table]:
    """Each table by its name. Those of the database are read in one transaction."""
    tables = {}
    in_sql = sorted({s for s, _ in sources.values() if isinstance(s, SqlTable)}, key=repr)
    read = _cached(cache_key(in_sql), partial(_read_sql, in_sql)) if in_sql else []
    for name, (source, dialect) in sources.items():
        if isinstance(source, Table):
            tables[name] = source
        elif isinstance(source, SqlTable):
            tables[name] = replace(read[in_sql.index(source)], role=name)
        else:
            key = cache_key([source])
            reading = partial(_read_file, source, name, dialect)
            (table,) = _cached(key and f"{key} {name} {dialect}", reading)
            tables[name] = replace(table, origin=str(source)) if key else table
    return tables


def _read_file(source: Any, name: str, dialect: Dialect) -> list[Table]:
    return [read_table(source, name, dialect)]


def _read_sql(sources: list[SqlTable]) -> list[Table]:
    tables = []
    with opened(sources[0].url) as session:
        for source in sources:
            try:
                cells = session.read(source)
            except (duckdb.Error, sa.exc.SQLAlchemyError) as error:
                raise UsageError(f"Cannot read {source}: {cause(error)}.") from None
            empty = Table(str(source), cells.column_names, cells.columns, np.zeros(0, np.int64))
            tables.append(typed_table(str(source), cells) if len(cells) else empty)
    return tables


def _cached(key: str | None, read: Callable[[], list[Table]]) -> list[Table]:
    def flattened() -> Arrays:
        tables = read()
        parts = [part for table in tables for part in (table.rows, *table.columns)]
        return Arrays(parts, [vars(t) | {"columns": len(t.columns), "rows": None} for t in tables])

    stored = cached_arrays(key and f"tables {key}", flattened)
    parts = iter(stored.parts)
    return [
        replace(Table(**each), rows=next(parts), columns=[next(parts) for _ in range(width)])
        for each in stored.plain
        for width in [each["columns"]]
    ]
