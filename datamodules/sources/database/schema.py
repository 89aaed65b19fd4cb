"""What a schema says: each table's source, id, links, time and reading options."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import yaml

from datamodules.errors import UsageError, check_choice, check_version, did_you_mean
from datamodules.sources.database.proposal import Found, find_tables, flow, propose, table_files_in
from datamodules.storage.addresses import SqlTable, database_file, database_url
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.reader import Dialect, check_encoding, existing_file
from datamodules.tables.labels import Encoding

_READING = (
    "delimiter",
    "encoding",
    "decimal",
    "thousands",
    "date_format",
    "missing",
    "node_header",
)
_SOURCES = ("file", "table", "query")
_KEYS = (*_SOURCES, "id", "time", "links", "time_scale", "labels", "stray_links")
_TIMES = ("column", "from", "with")
_CHOICES = ("features", "ignore", "categorical", "text")
#: The keys of a table that `TableGraph` has as flags.
OPTIONS = (*_READING, *_CHOICES)
#: A mapping as the user wrote it.
_Entry: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class TableSchema:
    """Attributes:
    source: A path, a `SqlTable`, whatever the table reader takes, or a `Table` that is read.
    composites: The columns of each id or link that has several, by the name `a+b` that it has here.
    time_from: The link whose row gives this row its time.
    is_part: Whether the row came with that linked row, which therefore sees it.
    static: Whether the user says that the rows, which have no time, were always known.
    time_scale: What its times, which are numbers, are multiplied by, if the user says.
    in_days: Whether its times are numbers that another reader has made of dates.
    labels: Whether its rows only hold labels, and so are no events, if the user says.
    keeps_strays: Whether any number of its links may lead to no row.
    links: For each column of links, the table that it points to.
    joins: Whether each row is an edge between the two rows that it links to. From one of those,
        it is seen once the other is.
    """

    source: Any
    id: str | None = None
    time: str | None = None
    time_from: str | None = None
    links: dict[str, str] = field(default_factory=dict)
    dialect: Dialect = field(default_factory=Dialect)
    notation: Notation = field(default_factory=Notation)
    header: bool | None = True
    choice: Choice = field(default_factory=Choice)
    joins: bool = False
    is_part: bool = False
    static: bool = False
    time_scale: float | None = None
    in_days: bool = False
    labels: bool | None = None
    keeps_strays: bool = False
    composites: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Edges(NamedTuple):
    """Links from many rows to many, by row number, as a graph has them."""

    name: str
    source: str
    destination: str
    ends: np.ndarray
    times: np.ndarray | None = None


class Schema(NamedTuple):
    tables: dict[str, TableSchema]
    edges: tuple[Edges, ...] = ()
    #: Whether the zoo has made it, so that the user has chosen none of its tables.
    inferred: bool = False
    #: What the zoo proposed for each table, as YAML. A model keeps it for later data.
    proposed: str | None = None

    def remembering(self, encoding: Encoding) -> "Schema":
        """With the habits of its tables kept in `encoding`."""
        tables = {
            n: replace(t, notation=encoding.remembering(t.notation)) for n, t in self.tables.items()
        }
        return self._replace(tables=tables)


class _Loader(yaml.BaseLoader):
    """It keeps `no`, `1.0` and `2020-01-01` as the text that they are. A list may be a key."""

    def construct_sequence(self, node: Any, deep: bool = False) -> Any:
        return tuple(super().construct_sequence(node, deep))


def read_schema(given: Any, proposed: str | None = None) -> Schema:
    """From a YAML file, whose own files are relative to it, or from a mapping.

    For a folder, a table's file or a database it is proposed, unless a model brings what was.
    """
    if isinstance(given, Schema):
        return given
    if not isinstance(given, str | os.PathLike):
        return _parsed(given, Path(), "The schema")
    if found := find_tables(os.fspath(given)):
        return _inferred(found, proposed or _certain(found))
    path = existing_file(given, "--data.schema")
    try:
        return _parsed(_loaded(path), path.parent, str(path))
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not YAML: {' '.join(str(error).split())}") from None


def _loaded(path: Path) -> Any:
    with path.open("rb") as file:  # An error then quotes no line, which may hold a password.
        return yaml.load(file, _Loader)


def _certain(found: Found) -> str:
    if any((proposal := propose(found)).doubts.values()):
        raise UsageError(
            "Some times are in doubt, and a wrong one would show a model the future. Save this "
            "schema, read each line that says Check, and give that file as --data.schema.\n\n"
            + proposal.as_yaml(found).rstrip()
        )
    return flow(proposal.roles)


def _inferred(found: Found, proposed: str) -> Schema:
    roles = yaml.load(proposed, _Loader)
    for name in roles.keys() - found.sources.keys():
        raise UsageError(f"The model was trained with the table {name!r}, which this data lacks.")
    tables = {name: each | found.entry(name) for name, each in roles.items()}
    schema = _parsed({"url": found.url, "tables": tables}, Path(), "The schema")
    return schema._replace(inferred=True, proposed=proposed)


def _parsed(given: Any, folder: Path, origin: str) -> Schema:
    content = _checked(given, ("tables", "url", "format_version", *_READING), origin)
    version = str(content.get("format_version", 1))
    check_version({"format_version": int(version) if version.isdecimal() else version}, origin, 1)
    if not isinstance(tables := content.get("tables"), Mapping) or not tables:
        raise UsageError(f"{origin} needs `tables`, such as `tables: {{shops: {{file: a.csv}}}}`.")
    url = None
    if "url" in content and not (url := database_url(str(content["url"]), folder)):
        raise UsageError(
            f"{origin}: `url` must be a SQLite or DuckDB file that exists, or a URL such as "
            "postgresql://user@host/shop."
        )
    shared = {key: content[key] for key in _READING if key in content}
    schema = Schema(
        {
            str(name): _table(entry, shared, folder, url, f"{origin}, table {name!r}")
            for name, entry in tables.items()
        }
    )
    _check_links(schema.tables, origin)
    return schema


def table_files(given: Any) -> list[Path]:
    """A schema's file and those that it names, even with a mistake or a missing file."""
    folder, files = Path(), list[Path]()
    with suppress(OSError, yaml.YAMLError, AttributeError, KeyError, TypeError):
        if isinstance(given, str | os.PathLike):
            if url := database_url(given):
                return [file] if (file := database_file(url)) else []
            files.append(path := Path(given).expanduser())
            if tables := table_files_in(path):
                return list(tables.values())
            folder, given = path.parent, _loaded(path)
        if url := database_url(str(given.get("url")), folder):
            files += filter(None, [database_file(url)])
        named = (entry.get("file") for entry in given["tables"].values())
        files += (folder / Path(f).expanduser() for f in named if isinstance(f, str | os.PathLike))
    return files


def _checked(content: Any, keys: tuple[str, ...], origin: str) -> _Entry:
    if not isinstance(content, Mapping):
        raise UsageError(f"{origin} must be a mapping with keys such as `{keys[0]}`.")
    for key in content.keys() - set(keys):
        raise UsageError(f"{origin} cannot have the key {key!r}. {did_you_mean(str(key), keys)}")
    return {key: value for key, value in content.items() if value is not None}


def _table(entry: Any, shared: _Entry, folder: Path, url: str | None, origin: str) -> TableSchema:
    own = shared | _checked(entry, (*_KEYS, *OPTIONS), origin)
    if len(kinds := [key for key in _SOURCES if key in own]) != 1:
        raise UsageError(f"{origin} needs a `file`, a `table` or a `query`, and only one of them.")
    if kinds != ["file"] and url is None:
        raise UsageError(f"{origin} has a `{kinds[0]}`, so the schema needs the database's `url`.")
    composites = {}

    def key(value: Any) -> str:
        """The name of one column, or that which several get together."""
        names = tuple(map(str, value if isinstance(value, list | tuple) else [value]))
        if not names:
            raise UsageError(f"{origin} has an empty list of columns.")
        if len(names) > 1:
            composites["+".join(names)] = names
        return "+".join(names)

    def one(key: str, value: Any = None) -> Any:
        if isinstance(value := own.get(key, value), list | tuple | Mapping):
            raise UsageError(f"{origin}: `{key}` takes one name or value, not {value!r}.")
        return None if value is None else str(value)

    def several(key: str) -> list[str]:
        value = own.get(key, [])
        return [str(name) for name in (value if isinstance(value, list | tuple) else [value])]

    source, links, time = own.get("file"), own.get("links", {}), own.get("time")
    if url and source is None:
        source = SqlTable(url, one("table"), one("query"))
    elif isinstance(source, str | os.PathLike):
        source = existing_file(folder / Path(source).expanduser(), f"`file` in {origin}")
    if not isinstance(links, Mapping):
        raise UsageError(f"{origin}: write `links` as {{COLUMN: TABLE}}, not as {links!r}.")

    def truth(key: str) -> bool | None:
        said = one(key) and check_choice(f"{origin}: `{key}`", one(key), ("true", "false"))
        return said == "true" if said else None

    how: _Entry = {} if time in (None, "static") else {"column": time}
    if isinstance(time, Mapping) and len(how := _checked(time, _TIMES, origin)) != 1:
        raise UsageError(f"{origin}: `time` takes one of {', '.join(_TIMES)}.")
    column, lender = how.get("column"), how.get("from", how.get("with"))
    if isinstance(column, list | tuple):
        raise UsageError(f"{origin}: `time` takes one name or value, not {column!r}.")
    scale = one("time_scale")
    if scale is not None and not (re.fullmatch(r"\d+\.?\d*(e-?\d+)?", scale) and float(scale)):
        raise UsageError(f"{origin}: `time_scale` must be a number above 0, not {scale!r}.")
    strays = check_choice(f"{origin}: `stray_links`", one("stray_links", "few"), ("few", "any"))
    return TableSchema(
        source,
        id=key(own["id"]) if "id" in own else None,
        time=None if column is None else str(column),
        time_from=None if lender is None else key(lender),
        is_part="with" in how,
        static=time == "static",
        time_scale=None if scale is None else float(scale),
        labels=truth("labels"),
        keeps_strays=strays == "any",
        links={key(column): str(table) for column, table in links.items()},
        composites=composites,
        dialect=Dialect(one("delimiter"), check_encoding(one("encoding")), one("decimal")),
        notation=Notation(
            one("decimal"), one("thousands"), one("date_format"), tuple(several("missing"))
        ),
        header=truth("node_header") is not False,
        choice=Choice(
            several("features") if "features" in own else None, *map(several, _CHOICES[1:])
        ),
    )


def _check_links(tables: dict[str, TableSchema], origin: str) -> None:
    for name, table in tables.items():
        for column, other in table.links.items():
            where = f"{origin}: {name}.{column} links to {other!r}"
            if other not in tables:
                raise UsageError(f"{where}, which is no table. {did_you_mean(other, tables)}")
            if tables[other].id is None:
                raise UsageError(f"{where}, so that table needs an `id`.")
            ids = tables[other].composites.get(tables[other].id or "", [other])
            if len(table.composites.get(column, [column])) != len(ids):
                raise UsageError(f"{where}, so it needs as many columns as that `id`: {len(ids)}.")
        if table.time_from is not None and table.time_from not in table.links:
            raise UsageError(
                f"{origin}: {name} takes its time from {table.time_from!r}, which is not one of "
                "its `links`."
            )
    for name in tables:
        chain = [name]
        while (lender := tables[chain[-1]].time_from) is not None:
            chain.append(tables[chain[-1]].links[lender])
            if chain[-1] in chain[:-1]:
                raise UsageError(
                    f"{origin}: `time: {{from}}` goes in a cycle ({' to '.join(chain)}). "
                    "Give one of these tables a time column."
                )
        if len(chain) > 1 and tables[chain[-1]].time is None:
            raise UsageError(f"{origin}: {name} takes its time from {chain[-1]}, which has none.")
