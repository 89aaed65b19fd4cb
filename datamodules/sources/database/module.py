"""The data module for a small database."""

import re
from collections import UserDict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from datamodules.batching.dataset import Dataset
from datamodules.batching.examples import Examples
from datamodules.batching.structure import Structure
from datamodules.core import wants
from datamodules.core.graph import Graph, Split
from datamodules.errors import UsageError, check_range, did_you_mean
from datamodules.examples.windows import WindowLinks, WindowRounds
from datamodules.network.schedule import Scheduled
from datamodules.network.structure import Network
from datamodules.relational.structure import Relational
from datamodules.sources.database.asking import Asked, read_question
from datamodules.sources.database.columns import read_relational
from datamodules.sources.database.encoding import FORMAT_VERSION, RelationalEncoding
from datamodules.sources.database.expression import asks_for_list
from datamodules.sources.database.hetero import has_classes, has_masks, schema_from_pyg
from datamodules.sources.database.loading import read_tables
from datamodules.sources.database.question import span_of
from datamodules.sources.database.rows import read_table_of
from datamodules.sources.database.schema import OPTIONS, Schema, read_schema, table_files
from datamodules.sources.database.stages import LATEST, Sight
from datamodules.sources.pyg.hetero import is_one_graph, read_hetero, usual_target
from datamodules.storage.addresses import SqlTable, concealed
from datamodules.tables.base import LabelledTables, Source

_FLAG = re.compile(rf"--data\.({'|'.join(OPTIONS)}|id(?=_column))(_column)?\b")


class Database(LabelledTables):
    """Several tables that link to each other. A row's prediction sees only earlier rows.

    Args:
        schema: A YAML file that names tables, ids, links and times. Or a folder, a table's file, a
            SQLite or DuckDB file or a database's URL, for which the zoo proposes those. In Python,
            also a mapping whose files are data frames, or a PyG HeteroData.
        target: What to predict, as TABLE.COLUMN, or TABLE.A,B for several columns. With
            `for_each`, a SQL aggregate over one table, such as 'count(orders) > 0', or
            'list(orders.product_id)' for recommendations.
        split_column: A column of the target's table that holds train, val or test.
        until: Hide the other tables' rows from this time on. A target without a time needs it,
            or `all` to see every row.
        lag: Train for tables that are out of date by up to this many days, or units of time. By
            default 0, or with `until` the time from the last training row to it.
        for_each: Ask a question about each row of this table, or each value of this column.
        within: How far the question looks ahead, such as 90d, 12w or 36h.
        every: The time between a question's examples in training. By default `within`.
        active: Ask only about those with a row in this span before the time of asking.
        val_from: When a question's validation begins. By default it takes a tenth of the history.
        test_from: When its test begins. By default likewise.
        at: The time for which a trained model answers its question. `zoo predict` takes `latest`,
            which is just after the latest row.
        windows: Give a new model exact totals of all earlier rows, in several windows of time.
            By default it gets them unless it is trained with a `lag`.
    """

    path_arguments = ("schema",)
    shapes = (Relational, Scheduled)

    def __init__(
        self,
        schema: Source | None = None,
        target: str | None = None,
        split_column: str | None = None,
        until: str | float | None = None,
        lag: float | None = None,
        for_each: str | None = None,
        within: str | float | None = None,
        every: str | float | None = None,
        active: str | float | None = None,
        val_from: str | float | None = None,
        test_from: str | float | None = None,
        at: str | float | None = None,
        windows: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if schema is None:
            raise UsageError("Database needs a schema. Pass its path as --data.schema.")
        check_range("--data.lag", lag, at_least=0)
        if isinstance(schema, Mapping):  # The parser would take a plain one for a wrong path.
            schema = UserDict({k: concealed(x) if k == "url" else x for k, x in schema.items()})
        if target is None and hasattr(schema, "node_types"):
            target = usual_target(schema)
        self.schema, self.target, self.lag = concealed(schema), target, lag
        self.until = None if until is None else str(until)
        self.for_each, self.split_column, self.windows = for_each, split_column, windows
        given = (within, every, active, val_from, test_from, at)
        spans = [None if each is None else str(each) for each in given]
        self.within, self.every, self.active, self.val_from, self.test_from, self.at = spans
        if split_column is None and has_masks(schema, target):
            self.split_column = "split"
        elif target and split_column and "." in target:
            self.split_column = split_column.removeprefix(target[: target.index(".") + 1])
        self._lists = bool(for_each and target and asks_for_list(target))
        of_tables = until or lag or for_each or at or windows or split_column not in (None, "split")
        self._one_graph = is_one_graph(schema) and not of_tables
        super().__init__(**kwargs)
        if self._lists:
            if self.task not in (None, "ranking"):
                raise UsageError(f"A list(...) is for ranking. Leave --data.task {self.task} out.")
            self._take_task("ranking")
        self._check_question()

    @property
    def intake(self) -> str | None:  # type: ignore[override]
        if self.spec.kinds:
            return "datamodules.sources.pyg.intake:HeteroIntake"
        return f"{__package__}.list_intake:ListIntake" if self._lists else None

    def check_honoured(self, shapes: Sequence[type[Structure]]) -> None:
        asked: list[type[Structure]] = [Relational, Network]
        asked = [Scheduled] if self._lists else asked[: 1 + self._one_graph]
        super().check_honoured(shapes if len(shapes) == 1 else asked)

    def _check_question(self) -> None:
        for name in ("within", "every", "active", "val_from", "test_from"):
            if (given := getattr(self, name)) is not None and self.for_each is None:
                raise UsageError(
                    f"--data.{name} belongs to a question, which needs --data.for_each."
                )
            if given is not None and not name.endswith("_from"):
                span_of(f"--data.{name}", given)
        if self.for_each is None:
            if "(" in (self.target or "").partition(".")[0]:
                raise UsageError(
                    "An aggregate as the target needs --data.for_each and --data.within."
                )
            return
        for name in ("lag", "windows") if self._lists else ():
            if getattr(self, name) is not None:
                raise UsageError(f"--data.{name} does not apply to a list(...). Leave it out.")
        sizes = [
            name for name in ("val_size", "test_size") if getattr(self, name) != self.default(name)
        ]
        others = [name for name in ("until", "split_column") if getattr(self, name)]
        for name in [*sizes, *others, *["split"] * (self.split != "time")]:
            raise UsageError(
                f"A question is split in time, by --data.val_from and --data.test_from. "
                f"Leave --data.{name} out."
            )

    @classmethod
    def settings_to_predict(cls, given: Mapping[str, object]) -> dict[str, object]:
        return {"at": LATEST} if given.get("for_each") and given.get("at") is None else {}

    def positive_class(self, names: list[str] | None) -> int | None:
        if self.for_each and self.positive is None and names == ["false", "true"]:
            return 1
        return super().positive_class(names)

    def default(self, option: str) -> Any:
        if option == "repeats":
            learnt = self.fitted.preprocessing if self.fitted else {}
            return self.wants.links and learnt.get("repeats", True)
        if option == "split" and self.for_each is not None:
            return "time"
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

    def read(self) -> Graph | Dataset:
        # A model that was trained on a HeteroData as linked tables goes on reading it so.
        if self._one_graph and not (self.fitted and self.fitted.schema):
            return read_hetero(
                self, self.schema, self.target, 0 if self.split == "column" else None
            )
        try:
            schema = self._schema()
            refusal = "The model was not trained on linked tables. Give it data like its own."
            encoding = self._encoding(RelationalEncoding, FORMAT_VERSION, {"tables"}, refusal)
            if schema.proposed:
                encoding.proposed = schema.proposed
            schema, sight = schema.remembering(encoding), Sight(self.lag, self.windows)
            if encoding.question if self.fitted else self.for_each:
                asked = Asked(*(getattr(self, name) for name in Asked._fields))
                dataset = read_question(self, encoding, schema, asked, sight)
            elif self.at or self.for_each:
                raise UsageError("--data.at and --data.for_each need a model of a question.")
            else:
                table, names = self._target_table(schema), (self.target or "").split(",")
                columns = [name.strip().removeprefix(f"{table}.") for name in names if name]
                dataset = read_relational(self, encoding, schema, table, columns, sight, self.until)
        except UsageError as error:
            raise UsageError(_in_the_schema(str(error))) from None
        dataset.report.notes = list(map(_in_the_schema, dataset.report.notes))
        return dataset

    @property
    def graph(self) -> Graph:
        structure = self.dataset.structure
        return structure.graph if isinstance(structure, Scheduled) else super().graph

    @cached_property
    def examples(self) -> Examples:
        return WindowLinks(self) if self.wants.links else super().examples

    @cached_property
    def rounds(self) -> WindowRounds:
        return WindowRounds(self)

    @property
    def _items(self) -> Split:
        return self.examples.split(self.parts) if self.wants.links else self.parts

    def input_files(self) -> list[Path]:
        if hasattr(self.schema, "node_types"):
            return []
        return table_files(self.schema)

    def input_tables(self) -> list[SqlTable]:
        sources = (table.source for table in self._schema().tables.values())
        return [source for source in sources if isinstance(source, SqlTable)]

    def node_column(self, name: str) -> pa.Array:
        schema, structure = self._schema(), self.dataset.structure
        if not isinstance(structure, Relational):
            return super().node_column(name)
        layout = structure.tables.schema
        if (table := layout["tables"][layout["target"]]["name"]) not in schema.tables:
            return super().node_column(name)
        rows = read_table_of(table, schema.tables[table])
        cells = rows.text(name if rows.has(name) else name.removeprefix(f"{table}."))
        return cells.take(structure.tables.subjects)

    def outline(self) -> list[str] | None:
        if self.target is not None or self.for_each is not None:
            return None
        tables = read_tables(self._schema()).values()
        return [line for rows in tables for line in (*rows.describe(), *rows.roles())]

    def _schema(self) -> Schema:
        fitted = self.fitted
        if hasattr(self.schema, "node_types"):
            return schema_from_pyg(self.schema, self.target, (fitted and fitted.schema) or None)
        proposed = fitted and fitted.preprocessing.get("proposed")
        return read_schema(self.schema, str(proposed) if proposed else None)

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
