"""One transaction on a database: DuckDB's through its own client, and any other's by SQLAlchemy."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import sqlalchemy as sa

from datamodules.errors import UsageError
from datamodules.sources.database.sessions import DuckSession, Session
from datamodules.storage.addresses import (
    PASSWORD,
    database_file,
    engine_of,
    revealed,
    sqlite_connection,
)

#: The driver that a plain scheme gets, and the extra that installs it.
_DRIVERS = {
    "postgres": ("postgresql+psycopg", "postgres"),
    "postgresql": ("postgresql+psycopg", "postgres"),
    "mysql": ("mysql+pymysql", "mysql"),
    "mariadb": ("mariadb+pymysql", "mysql"),
}
_ONE_SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
_BEFORE_READING = {
    "sqlite": ["BEGIN"],
    # A scan that joins another's in mid-table would give each process its own order of rows.
    "postgresql": [_ONE_SNAPSHOT, "SET LOCAL synchronize_seqscans = off", "SET LOCAL TIME ZONE 0"],
    "mysql": [_ONE_SNAPSHOT],
    "mariadb": [_ONE_SNAPSHOT],
    "oracle": ["SET TRANSACTION READ ONLY"],
}
_BEFORE_WRITING = {"sqlite": ["BEGIN IMMEDIATE"]}
_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


@contextmanager
def opened(url: str, write: bool = False) -> Iterator[Session]:
    """Only with `write` is anything committed, or a file made."""
    if (file := database_file(url)) and (file.exists() or not write):
        if not file.is_file():
            raise UsageError(f"There is no database file {file}.")
        if engine_of(file) != url[:6] and (file.stat().st_size or not write):
            raise UsageError(f"{file} is not a {url[:6]} database.")
    try:
        if file and url.startswith("duckdb"):
            with duckdb.connect(str(file), read_only=not write, config=_SEALED) as duck:
                duck.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'; BEGIN")
                yield DuckSession(url, duck)
                duck.execute("COMMIT" if write else "ROLLBACK")
            return
        engine = _sqlite(file, write) if file else _server(url)
        with closing(_connected(engine, url)) as connection, warnings.catch_warnings():
            warnings.simplefilter("ignore", sa.exc.SAWarning)  # About types that are not needed.
            before = (_BEFORE_WRITING if write else _BEFORE_READING).get(engine.name, [])
            for statement in before:
                connection.exec_driver_sql(statement)
            yield Session(url, connection)
            if write:
                connection.commit()
    except (duckdb.Error, sa.exc.SQLAlchemyError) as error:
        verb = "write to" if write else "read"
        raise UsageError(f"Cannot {verb} {file or url}: {cause(error)}.") from None


def cause(error: Exception) -> str:
    lines = str(getattr(error, "orig", None) or error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def _sqlite(file: Path, write: bool) -> sa.Engine:
    connect = partial(sqlite_connection, file, write)
    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)


def _server(url: str) -> sa.Engine:
    scheme = url.partition(":")[0].lower()
    driver, extra = _DRIVERS.get(scheme) or next(
        (each for each in _DRIVERS.values() if each[0] == scheme), (scheme, None)
    )
    try:
        address = sa.make_url(revealed(url)).set(drivername=driver)
        if revealed(url) == url and os.environ.get(PASSWORD):
            address = address.set(password=os.environ[PASSWORD])
        return sa.create_engine(address, poolclass=sa.NullPool)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        package = getattr(error, "name", None) or f"SQLAlchemy's dialect for {scheme}"
        remedy = f", an extra: pip install 'gnn-zoo[{extra}]'" if extra else f". Install {package}"
        raise UsageError(f"{url} needs a driver{remedy}.") from None
    except (ValueError, sa.exc.ArgumentError):
        raise UsageError(f"{url} is no URL such as postgresql://user@host:5432/shop.") from None


def _connected(engine: sa.Engine, url: str) -> sa.Connection:
    try:
        return engine.connect()
    except sa.exc.DBAPIError as error:
        said = cause(error)
        if re.search("(?i)password|denied|login", said):
            said += f". No run stores a password: give it in the URL, or set {PASSWORD}"
        raise UsageError(f"Cannot open {database_file(url) or url}: {said}.") from None
