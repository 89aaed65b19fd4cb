"""Database addresses. A password leaves its URL at once, so that nothing can store or print it."""

import hashlib
import os
import re
from contextlib import suppress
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


def concealed_argument(word: str) -> str:
    """The same for a word of a command line, which may be `--flag=URL`."""
    flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
    return flag + equals + concealed(value)


def revealed(url: str) -> str:
    return os.environ.get(_variable(url), url)


def _variable(url: str) -> str:
    return f"ZOO_URL_{hashlib.sha256(url.encode(errors='replace')).hexdigest()[:16].upper()}"


def database_file(url: str) -> Path | None:
    """The file of a SQLite or DuckDB address."""
    found = _OF_A_FILE.match(url)
    return Path(unquote(found[2] or "")).expanduser() if found else None


def engine_of(path: Path) -> str | None:
    """`sqlite` or `duckdb`, if the file begins as theirs do."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(16)
            if start == b"SQLite format 3\0":
                return "sqlite"
            return "duckdb" if start[8:12] == b"DUCK" else None
    return None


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
