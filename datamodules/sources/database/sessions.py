"""What the zoo asks of an open database. Names are quoted, so none is ever taken for SQL."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import sqlalchemy as sa

from datamodules.errors import UsageError, did_you_mean
from datamodules.storage.addresses import SqlTable
from datamodules.tables.files.reader import plain_column

#: How the mark begins that the zoo leaves on each table that it writes.
SCORES = "zoo_scores_"
_BATCH = 50_000


class Place(NamedTuple):
    """`schema` is `None` for the database's usual one."""

    schema: str | None
    name: str


class ForeignKey(NamedTuple):
    columns: list[str]
    table: str
    referred: list[str]


class Keys(NamedTuple):
    primary: Sequence[str] = ()
    foreign: Sequence[ForeignKey] = ()


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Rows hold no cycles, and searching them for some would take most of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Session:
    def __init__(self, url: str, connection: Any) -> None:
        self.url, self.connection = url, connection

    @property
    def _catalogue(self) -> sa.Inspector:
        return sa.inspect(self.connection)

    def schemas(self) -> list[str]:
        return self._catalogue.get_schema_names()

    def tables(self, schema: str | None = None) -> list[str]:
        return self._catalogue.get_table_names(schema)

    def partitions(self) -> list[str]:
        """The tables whose rows another table holds too."""
        if self.connection.dialect.name != "postgresql":
            return []
        query = "SELECT relname FROM pg_class WHERE relispartition AND pg_table_is_visible(oid)"
        return list(self.connection.scalars(sa.text(query)))

    def views(self, schema: str | None = None) -> dict[str, str]:
        """With their definitions."""
        catalogue = self._catalogue
        names = catalogue.get_view_names(schema)
        with suppress(NotImplementedError):
            names = names + catalogue.get_materialized_view_names(schema)
        return {name: catalogue.get_view_definition(name, schema) or "" for name in names}

    def keys(self, name: str) -> Keys:
        foreign = [
            ForeignKey(key["constrained_columns"], key["referred_table"], key["referred_columns"])
            for key in self._catalogue.get_foreign_keys(name)
            if key["referred_schema"] is None
        ]
        return Keys(self._catalogue.get_pk_constraint(name)["constrained_columns"], foreign)

    def columns(self, place: Place) -> list[str]:
        return [each["name"] for each in self._catalogue.get_columns(place.name, place.schema)]

    def mark(self, place: Place) -> str:
        """What shows a table to hold the zoo's scores, or else nothing."""
        catalogue, marks = self._catalogue, list[str | None]()
        with suppress(NotImplementedError):
            if self.connection.dialect.supports_comments:
                marks = [catalogue.get_table_comment(place.name, place.schema)["text"]]
            else:
                marks = [c["name"] for c in catalogue.get_check_constraints(*place[::-1])]
        return next((mark for mark in marks if mark and mark.startswith(SCORES)), "")

    def locate(self, name: str) -> tuple[Place, bool]:
        """Where NAME or SCHEMA.NAME is, in any letter case, or would be. Then whether it is."""
        places = [Place(None, name)]
        if "." in name and (schema := spelt(name.partition(".")[0], self.schemas())):
            places.append(Place(schema, name.partition(".")[2]))
        for schema, last in places:
            if found := spelt(last, self.tables(schema)) or spelt(last, [*self.views(schema)]):
                return Place(schema, found), True
        return places[-1], False

    def read(self, source: SqlTable) -> pa.Table:
        if source.name is None:
            # As a subquery it can only select. The line break ends any comment.
            inner = (source.query or "").strip().rstrip(";")
            return self._query(f"SELECT * FROM (\n{inner}\n) AS q")
        place, exists = self.locate(source.name)
        if not exists:
            raise UsageError(f"{source} does not exist. {did_you_mean(source.name, self.tables())}")
        return self._table(place)

    def _query(self, query: str) -> pa.Table:
        # Those two take one statement at a time, and keep a transaction from writing.
        if (engine := self.connection.dialect).name != "sqlite" and engine.driver != "psycopg":
            raise UsageError(
                f"The zoo cannot keep a `query` from writing through {engine.driver}. Make it a "
                "view, and name that as `table`."
            )
        return self._fetched(sa.text(query.replace(":", "\\:")))

    def _table(self, place: Place) -> pa.Table:
        schema, name = (each and sa.quoted_name(each, True) for each in place)
        table = sa.table(name or "", schema=schema)
        return self._fetched(sa.select(sa.literal_column("*")).select_from(table))

    @_without_collecting()
    def _fetched(self, statement: sa.Executable) -> pa.Table:
        result = self.connection.execute(statement, execution_options={"stream_results": True})
        names = list(result.keys())
        chunks: list[list[pa.Array]] = [[] for _ in names]
        for rows in result.partitions(_BATCH):
            for column, cells in zip(chunks, zip(*rows, strict=True), strict=True):
                column += plain_column(pa.chunked_array([_array(cells)])).chunks
        return pa.table(list(map(_of_one_type, chunks)), names=names)


class DuckSession(Session):
    def _listed(self, what: str, listing: str, schema: str | None, name: str | None = None) -> list:
        query = (
            f"SELECT {what} FROM duckdb_{listing}() WHERE database_name = current_database() "
            f"AND schema_name = coalesce(?, 'main') {'AND table_name = ?' * bool(name)}"
        )
        return self.connection.execute(query, [schema, name] if name else [schema]).fetchall()

    def schemas(self) -> list[str]:
        query = "SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()"
        return [name for (name,) in self.connection.execute(query).fetchall()]

    def tables(self, schema: str | None = None) -> list[str]:
        return [name for (name,) in self._listed("table_name", "tables", schema)]

    def partitions(self) -> list[str]:
        return []

    def views(self, schema: str | None = None) -> dict[str, str]:
        return dict(self._listed("view_name, sql", "views", schema))

    def keys(self, name: str) -> Keys:
        what = "constraint_type, constraint_column_names, referenced_table, referenced_column_names"
        found = self._listed(what, "constraints", None, name)
        primary: list[str] = next((key[1] for key in found if key[0] == "PRIMARY KEY"), [])
        return Keys(primary, [ForeignKey(*key[1:]) for key in found if key[0] == "FOREIGN KEY"])

    def columns(self, place: Place) -> list[str]:
        return [name for (name,) in self._listed("column_name", "columns", *place)]

    def mark(self, place: Place) -> str:
        comments = (comment or "" for (comment,) in self._listed("comment", "tables", *place))
        return next((comment for comment in comments if comment.startswith(SCORES)), "")

    def _query(self, query: str) -> pa.Table:
        if len(duckdb.extract_statements(query)) != 1:
            raise UsageError("A `query` must be one SELECT statement.")
        return self.connection.sql(query).to_arrow_table()

    def _table(self, place: Place) -> pa.Table:
        return self._query(f"FROM {in_quotes(place)}")


def in_quotes(place: Place) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in place if part is not None)


def spelt(name: str, known: Sequence[str]) -> str | None:
    """`name` as the database spells it."""
    return name if name in known else next((k for k in known if k.lower() == name.lower()), None)


def _array(cells: Sequence[object]) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        if not pa.types.is_struct((array := pa.array(cells)).type):
            return array
    # SQLite lets a column mix types. Such cells are judged as the text that a file would hold.
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _of_one_type(chunks: list[pa.Array]) -> pa.ChunkedArray:
    kinds = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)}
    if len(kinds) > 1 and kinds != {pa.int64(), pa.float64()}:
        chunks = [_array([c if c is None else str(c) for c in each.to_pylist()]) for each in chunks]
        kinds = set()
    kind = pa.float64() if len(kinds) > 1 else next(iter(kinds), pa.string())
    filled = (c if c.null_count < len(c) else pa.nulls(len(c), kind) for c in chunks)
    return pa.chunked_array([chunk.cast(kind, safe=False) for chunk in filled], kind)
