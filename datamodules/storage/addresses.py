"""Database addresses. A password leaves its URL at once, so that nothing can store or print it."""

import hashlib
import os
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

PASSWORD = "ZOO_DATABASE_PASSWORD"
_URL = re.compile(r"[A-Za-z][\w+]+://")
_OF_A_FILE = re.compile(r"(?i)(sqlite|duckdb)(?:\+\w+)?://(?:/(?:file:)?([^?]*))?")
# It ends at the last @, since few people escape theirs. A port and a query are no password.
_BEFORE_HOST = re.compile(r"(?s)^([\w+]+://[^:/]*):(?!\d+/[^@]*\?)(.*)@")
_IN_QUERY = re.compile(r"(?i)(?<=[?&])\w*(passw|pwd|secret|token|odbc_connect)\w*=[^&]*&?")


class SqlTable(NamedTuple):
    """A table or view by its name, or else a query."""

    url: str
    name: str | None
    query: str | None = None

    def __str__(self) -> str:
        what = "a query" if self.name is None else f"table {self.name!r}"
        return f"{database_file(self.url) or self.url}, {what}"


def is_url(given: object) -> bool:
    return isinstance(given, str) and bool(_URL.match(given))


def concealed(given: Any) -> Any:
    """A URL without its secrets, and anything else as it is.

    The whole URL waits in the environment, where this process's workers find it too.
    """
    if not is_url(given):
        return given
    secrets = [found[0].rstrip("&") for found in _IN_QUERY.finditer(given)]
    whole = rest = _IN_QUERY.sub("", given).rstrip("?&")
    if found := _BEFORE_HOST.match(rest):
        host = rest[found.end() :]
        whole, rest = f"{found[1]}:{quote(unquote(found[2]), '')}@{host}", f"{found[1]}@{host}"
    if secrets:
        whole += ("&" if "?" in whole else "?") + "&".join(secrets)
    if whole != rest:
        start, mark, query = whole.partition("?")
        os.environ[_variable(rest)] = start + mark + query.replace("@", "%40")
    return rest


def scrubbed(message: str) -> str:
    """Without the secrets of any URL that was given in the wrong place, or taken for a path."""
    message = re.sub(r"(\w\w:/+[^:/\s]*):(?!\d+/)\S*@", r"\1@", message)
    return re.sub(r"\w\w:/\S*", lambda url: _IN_QUERY.sub("", url[0]), message)


def revealed(url: str) -> str:
    return os.environ.get(_variable(url), url)


def _variable(url: str) -> str:
    return f"ZOO_URL_{hashlib.sha256(url.encode(errors='replace')).hexdigest()[:16].upper()}"


def database_file(url: str) -> Path | None:
    """The file of a SQLite or DuckDB address."""
    found = _OF_A_FILE.match(url)
    return Path(unquote(found[2] or "")).expanduser() if found else None


def engine_of(path: Path) -> str | None:
    """`sqlite` or `duckdb`, if the file is theirs."""
    with suppress(OSError):
        if not path.is_file() or not path.stat().st_size:
            return None
        # SQLite itself must look, since closing a file drops this process's locks on it.
        try:
            with closing(sqlite_connection(path, wait=0)) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB or not os.access(path, os.R_OK):
                with path.open("rb") as file:
                    return "duckdb" if file.read(12)[8:] == b"DUCK" else None
        return "sqlite"
    return None


def sqlite_connection(path: Path, write: bool = False, wait: float = 30) -> sqlite3.Connection:
    # To read, SQLite may start a log beside the file, which only `rw` lets it remove again.
    mode = "rwc" if write else "ro" if Path(f"{path.resolve()}-wal").exists() else "rw"
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, timeout=wait, isolation_level=None, uri=True)
    connection.execute(f"PRAGMA query_only = {int(not write)}")
    return connection


def file_url(engine: str, path: Path) -> str:
    return f"{engine}:///{path.absolute().as_posix().replace('%', '%25').replace('?', '%3F')}"


def database_url(given: str | os.PathLike, folder: Path = Path()) -> str | None:
    """The address of a URL or of a database's file, whose path may be relative to `folder`."""
    if not is_url(text := concealed(os.fspath(given))):
        engine = engine_of(path := folder / Path(text).expanduser())
        return engine and file_url(engine, path)
    if found := _OF_A_FILE.match(text):
        return file_url(found[1].lower(), folder / (database_file(text) or ""))
    return text


def absolute(given: str | Path) -> str:
    """A path or a URL that means the same from any working folder."""
    return (is_url(given) and database_url(given)) or str(Path(given).expanduser().absolute())
