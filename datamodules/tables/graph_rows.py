"""A table with a row for each graph: its target, its split and its own columns."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.collection import structure
from datamodules.core import drift
from datamodules.core.graph import Graph
from datamodules.core.nouns import about_graphs
from datamodules.errors import UsageError
from datamodules.tables.base import LabelledTables
from datamodules.tables.columns.selection import Choice, ChosenColumns
from datamodules.tables.columns.summaries import summary_of
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.limits import check_memory
from datamodules.tables.files.table import Table


@dataclass
class GraphRows:
    """Attributes:
    table: By graph number, or `None` if there is none.
    taken: The role of each column that is already in use, by index.
    ids: What tells the graphs apart.
    blank: The graphs that could not be read, and so count as unlabelled.
    scaffolds: Each graph's group in a split by scaffold.
    """

    table: Table | None
    taken: dict[int, str]
    ids: pa.Array
    blank: np.ndarray | None = None
    scaffolds: np.ndarray | None = None

    def read(
        self,
        module: LabelledTables,
        targets: list[str],
        choice: Choice,
        state: dict[str, Any],
        notation: Notation,
    ) -> Graph:
        try:
            rows = self._read(module, targets, choice, state, notation)
        except UsageError as error:
            raise UsageError(about_graphs(str(error))) from None
        notes, warnings = (list(map(about_graphs, each)) for each in (rows.notes, rows.warnings))
        return replace(rows, notes=notes, warnings=warnings)

    def _read(
        self,
        module: LabelledTables,
        targets: list[str],
        choice: Choice,
        state: dict[str, Any],
        notation: Notation,
    ) -> Graph:
        table, taken = self.table, self.taken
        target = module.read_target(table, targets, taken, state, notation)
        if target is not None and self.blank is not None:
            values = target.values.copy()
            values[self.blank] = np.nan if values.dtype.kind == "f" else -1
            target = target._replace(values=values)
        split, _, split_notes = module.read_split(
            table, taken, self.ids, target, state, notation, scaffolds=self.scaffolds
        )
        columns = ChosenColumns(table, taken, notation)
        if module.fitted is None:
            train = np.arange(len(self.ids)) if split is None else split.train
            plans, omitted = columns.fit(choice, train)
            state["graph_columns"] = {"columns": plans, "omitted": omitted}
        plans = state["graph_columns"]["columns"]
        if plans and table is None:
            raise UsageError("The model reads columns of the graphs. Pass them as --data.graphs.")
        blocks, notes = columns.encode(state["graph_columns"])
        named = zip(plans, blocks, strict=True)
        sources = [plan["name"] for plan, block in named for _ in range(block.shape[1])]
        what = f"{len(sources):,} features for {len(self.ids):,} graphs"
        check_memory(4 * len(sources) * len(self.ids), what, "Choose fewer with --data.features.")
        dense = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
        rows = structure.rows_of_graphs(len(self.ids), np.hstack(dense) if dense else None, sources)
        rows.split, rows.preprocessing = split, state
        rows.summaries = self._summaries(plans, notation)
        rows.notes = notes + (target.notes if target else []) + split_notes
        if target is not None:
            rows.target, rows.class_names = target.values, target.class_names
            rows.target_names, rows.label_classes = target.names, target.label_classes
            rows.warnings += target.warnings
        return rows

    def _summaries(self, plans: list[dict[str, Any]], notation: Notation) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self.table is not None:
            sample = self.table.taking(drift.spread_out(len(self.table)))
            for plan in (plan for plan in plans if plan.get("std") != 0):
                column = sample.column(sample.require(plan["name"], "a feature"))
                # A sample can look ambiguous where its whole column does not.
                with suppress(UsageError):
                    name = f"{drift.column_name(plan['name'])} of the graphs"
                    found[name] = summary_of(column, plan, notation)
        return found
