"""The data module for a small database."""

import re
from collections import UserDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from datamodules.batching.dataset import Dataset
from datamodules.core import wants
from datamodules.errors import UsageError, check_range, did_you_mean
from datamodules.relational.structure import Relational
from datamodules.sources.database.encoding import FORMAT_VERSION, RelationalEncoding
from datamodules.sources.database.hetero import has_classes, has_masks, schema_from_pyg
from datamodules.sources.database.loading import read_tables
from datamodules.sources.database.rows import read_table_of
from datamodules.sources.database.schema import OPTIONS, Schema, read_schema, table_files
from datamodules.sources.database.stages import read_relational
from datamodules.storage.addresses import concealed
from datamodules.tables.base import LabelledTables, Source

_FLAG = re.compile(rf"--data\.({'|'.join(OPTIONS)}|id(?=_column))(_column)?\b")


class Database(LabelledTables):
    """Several tables that link to each other. A row's prediction sees only earlier rows.

    Args:
        schema: A YAML file that names tables, ids, links and times. Or a folder, a table's file, a
            SQLite or DuckDB file or a database's URL, for which the zoo proposes those. In Python,
            also a mapping whose files are data frames, or a PyG HeteroData.
        target: What to predict, as TABLE.COLUMN, or TABLE.A,B for several columns.
        split_column: A column of the target's table that holds train, val or test.
        until: Hide the other tables' rows from this time on. A target without a time needs it,
            or `all` to see every row.
        lag: Train for tables that are out of date by up to this many days, or units of time. By
            default 0, or with `until` the time from the last training row to it.
    """

    path_arguments = ("schema",)
    shapes = (Relational,)

    def __init__(
        self,
        schema: Source | None = None,
        target: str | None = None,
        split_column: str | None = None,
        until: str | float | None = None,
        lag: float | None = None,
        **kwargs: Any,
    ) -> None:
        if schema is None:
            raise UsageError("Database needs a schema. Pass its path as --data.schema.")
        check_range("--data.lag", lag, at_least=0)
        if isinstance(schema, Mapping) and "url" in schema:
            schema = UserDict({**schema, "url": concealed(schema["url"])})
        self.schema, self.target, self.lag = concealed(schema), target, lag
        self.until = None if until is None else str(until)
        self.split_column = split_column
        if split_column is None and has_masks(schema, target):
            self.split_column = "split"
        elif target and split_column and "." in target:
            self.split_column = split_column.removeprefix(target[: target.index(".") + 1])
        super().__init__(**kwargs)

    def default(self, option: str) -> Any:
        if option == "split" and self.split_column is None and self.target is not None:
            if hasattr(self.schema, "node_types"):
                kind = self.target.rpartition(".")[0]
                timed = kind in self.schema.node_types and "time" in self.schema[kind]
            else:
                own = (schema := self._schema()).tables[self._target_table(schema)]
                timed = bool(own.time or own.time_from)
            if timed:
                return "time"
        return super().default(option)

    @property
    def _target_wants(self) -> wants.Wants:
        asked = super()._target_wants
        return (
            wants.CLASSES if not asked.family and has_classes(self.schema, self.target) else asked
        )

    def read(self) -> Dataset:
        try:
            schema = self._schema()
            table = self._target_table(schema)
            names = (self.target or "").split(",")
            columns = [name.strip().removeprefix(f"{table}.") for name in names if name]
            refusal = "The model was not trained on linked tables. Give it data like its own."
            encoding = self._encoding(RelationalEncoding, FORMAT_VERSION, {"tables"}, refusal)
            if schema.proposed:
                encoding.proposed = schema.proposed
            dataset = read_relational(self, encoding, schema, table, columns, self.until, self.lag)
        except UsageError as error:
            raise UsageError(_in_the_schema(str(error))) from None
        dataset.report.notes = list(map(_in_the_schema, dataset.report.notes))
        return dataset

    def input_files(self) -> list[Path]:
        if hasattr(self.schema, "node_types"):
            return []
        return table_files(self.schema)

    def node_column(self, name: str) -> pa.Array:
        schema = self._schema()
        table = self._target_table(schema)
        rows = read_table_of(table, schema.tables[table])
        return rows.text(name if rows.has(name) else name.removeprefix(f"{table}."))

    def outline(self) -> list[str] | None:
        if self.target is not None:
            return None
        tables = read_tables(self._schema()).values()
        return [line for rows in tables for line in (*rows.describe(), *rows.roles())]

    def _schema(self) -> Schema:
        if hasattr(self.schema, "node_types"):
            return schema_from_pyg(self.schema, self.target, self.fitted and self.fitted.schema)
        return read_schema(self.schema, self.fitted and self.fitted.preprocessing.get("proposed"))

    def _target_table(self, schema: Schema) -> str:
        if self.target is None and self.fitted is not None and self.fitted.schema:
            return self.fitted.schema["tables"][self.fitted.schema["target"]]["name"]
        if self.target is None or "." not in self.target:
            raise UsageError(
                "Name the column to predict with --data.target TABLE.COLUMN. "
                f"The tables are {', '.join(schema.tables)}."
            )
        if found := [name for name in schema.tables if self.target.startswith(f"{name}.")]:
            return max(found, key=len)
        name = self.target.partition(".")[0]
        raise UsageError(f"The schema has no table {name!r}. {did_you_mean(name, schema.tables)}")


def _in_the_schema(message: str) -> str:
    """The readers name the flags of `TableGraph`, which here are a table's keys."""
    return _FLAG.sub(r"the schema's `\1`", message)
